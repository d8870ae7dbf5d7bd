"""What the benchmarks share."""
import contextlib
import json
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


def regular_files(assets):
    return sorted(path.relative_to(assets) for path in assets.rglob("*") if path.is_file() and not path.is_symlink())


def daemons_of(mountpoint):
    """The process ids of a bundlefs mount's daemon and helper."""
    daemon = json.loads(sh("bundlefs", "status", "--json", mountpoint))["pid"]
    return [daemon, *Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()]


def cpu_seconds(pids):
    """What these processes have used so far, in all their threads."""
    return sum(time.clock_gettime(~int(pid) << 3 | 2) for pid in pids)  # as clock_getcpuclockid names the clock


def resident_mib(pids, field="VmRSS"):
    """The sum for the processes, which counts the libraries that they share twice."""
    return sum(int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) for pid in pids) / 1024


def build_workload(work):
    sh("cc", "-O2", "-pthread", "-D_GNU_SOURCE", HERE / "workload.c", "-o", work / "workload")


def run_workload(work, *arguments, timeout=20):
    """Returns its seconds, and a checksum of the answers that it got."""
    seconds, checksum = sh(work / "workload", *arguments, timeout=timeout).split()
    return float(seconds), checksum
