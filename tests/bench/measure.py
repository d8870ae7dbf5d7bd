"""What the benchmarks share."""
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def enter_mount_namespace():
    """Starts the script again in a mount namespace of its own, so that no mount can outlive it."""
    if "BENCH_UNSHARED" not in os.environ:
        os.execvpe("unshare", ["unshare", "-m", sys.executable, "-B", *sys.argv], {**os.environ, "BENCH_UNSHARED": "1"})


def sh(*argv, timeout=900, **options):
    return subprocess.run([str(a) for a in argv], check=True, capture_output=True, text=True,
                          timeout=timeout, **options).stdout


def timed(*argv, **options):
    start = time.perf_counter()
    sh(*argv, **options)
    return time.perf_counter() - start


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="bundlefs-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def mounted(work, *arguments):
    """Mounts at work/mnt, with work/loose on top."""
    sh("bundlefs", "mount", *arguments, work / "mnt", "--loose", work / "loose", "--cache-dir", work / "cache")
    try:
        yield work / "mnt"
    finally:
        sh("bundlefs", "unmount", work / "mnt")
