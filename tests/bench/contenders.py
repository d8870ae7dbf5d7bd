"""bundlefs and its peers behind one interface. Peers are taken from PATH, and left out when missing."""
import contextlib
import os
import resource
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from measure import cpu_seconds, sh

ARCHIVE_PEERS = ["ratarmount", "fuse-archive"]
IMAGE_PEERS = ["squashfuse", "overlay+squash"]
READ_ONLY = ["fuse-archive", "squashfuse"]


@dataclass
class Packaging:
    """One tree, as an archive and as a squashfs image. `last` names a file whose bytes show that a mount is ready."""
    archive: Path
    image: Path
    last: str


def package(assets, form, work, last, with_image=True):
    archive, image = work / ("assets.tar.zst" if form == "packed" else f"assets.{form}"), work / "assets.sqfs"
    if form == "packed":
        sh("bundlefs", "pack", assets, "-o", archive)
    else:
        sh("tar", "--sort=name", "-caf", archive, "-C", assets, ".")
    if with_image and shutil.which("squashfuse_ll"):
        packing = ["-noI", "-noD", "-noF"] if form == "tar" else ["-comp", "zstd", "-Xcompression-level", 3]
        sh("mksquashfs", assets, image, "-noappend", *packing)
    os.sync()
    return Packaging(archive, image, last)


def mount_commands(name, source, state):
    """The commands that mount contender `name` at state/mnt."""
    mnt, loose, lower = state / "mnt", state / "loose", state / "lower"

    def overlay_on(folder):
        return ["fuse-overlayfs", "-o", f"lowerdir={folder},upperdir={loose},workdir={state / 'scratch'}", mnt]

    return {
        "ratarmount": [["ratarmount", "--index-file", state / "cache/index", "-w", loose, source, mnt]],
        "fuse-archive": [["fuse-archive", "-o", "notrim", source, mnt]],
        "squashfuse": [["squashfuse_ll", source, mnt]],
        "overlay+squash": [["squashfuse_ll", source, lower], overlay_on(lower)],
        "fuse-overlayfs": [overlay_on(source)],
        "bundlefs": [["bundlefs", "mount", source, mnt, "--loose", loose, "--cache-dir", state / "cache"]],
    }[name]


def is_installed(name):
    return all(shutil.which(argv[0]) for argv in mount_commands(name, "", Path()))


def installed(only=None):
    """The contenders on PATH, of those in a comma-separated list."""
    return [name for name in [*ARCHIVE_PEERS, *IMAGE_PEERS, "bundlefs"]
            if is_installed(name) and (not only or name in only.split(","))]


def evict(paths):
    """Drops these files from the page cache, and no others."""
    os.sync()
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass
class Mount:
    root: Path
    seconds: float
    daemons: list
    launcher_cpu: float

    def cpu(self):
        return self.launcher_cpu + cpu_seconds(self.daemons)


def processes_here():
    """Those in the benchmark's own mount namespace."""
    here, found = os.readlink("/proc/self/ns/mnt"), set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(folder / "ns/mnt") == here:
                found.add(int(folder.name))
    return found


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@contextlib.contextmanager
def mounted(name, packaging, work, keep_index=True, cold=False, options=()):
    state, source = work / name, packaging.image if name in IMAGE_PEERS else packaging.archive
    for folder in ["loose", "scratch"] + ([] if keep_index else ["cache"]):
        shutil.rmtree(state / folder, ignore_errors=True)
    for folder in ["mnt", "loose", "lower", "scratch", "cache"]:
        (state / folder).mkdir(parents=True, exist_ok=True)
    if cold:
        evict([source, *(path for path in (state / "cache").rglob("*") if path.is_file())])
    elif os.path.isfile(source):
        subprocess.run(["cat", source], check=True, stdout=subprocess.DEVNULL)
    before, used = processes_here(), children_cpu()
    try:
        start = time.perf_counter()
        for argv in mount_commands(name, source, state):
            subprocess.run([*map(str, argv), *options], check=True,
                           stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        (state / "mnt" / packaging.last).read_bytes()
        seconds = time.perf_counter() - start
        yield Mount(state / "mnt", seconds, list(processes_here() - before), children_cpu() - used)
    finally:
        for folder in ["mnt", "lower"]:
            subprocess.run(["umount", "-l", state / folder], stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 10
        while processes_here() - before and time.monotonic() < deadline:
            time.sleep(0.02)


def race(names, runs, measure):
    """Each contender's medians of `measure(name)`, a tuple that starts with seconds, or a word for its failure."""
    samples, failures = {name: [] for name in names}, {}
    for _ in range(runs):
        for name in (name for name in names if name not in failures):
            try:
                samples[name].append(measure(name))
            except subprocess.TimeoutExpired:
                failures[name] = "timeout"
            except (subprocess.CalledProcessError, OSError):
                failures[name] = "failed"
            except AssertionError:
                failures[name] = "wrong"
    return {name: failures.get(name) or tuple(map(statistics.median, zip(*samples[name]))) for name in names}


def lead(results, rivals):
    """How many times faster bundlefs is than the fastest of `rivals`."""
    times = {name: result[0] for name, result in results.items() if isinstance(result, tuple)}
    theirs = [times[name] for name in rivals if name in times and name != "bundlefs"]
    return min(theirs) / times["bundlefs"] if theirs and "bundlefs" in times else 0


def lead_cell(results, rivals):
    ratio = lead(results, rivals)
    return f"{ratio:.1f}x" if ratio else ""


def print_heading(columns):
    print(f"| Seconds (daemon CPU) | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|", flush=True)


def print_row(label, cells):
    def text(cell):
        if isinstance(cell, tuple):
            return f"{cell[0]:.3f} ({cell[1]:.2f})"
        return f"{cell:.3f}" if isinstance(cell, float) else cell or ""
    print(f"| {label} | {' | '.join(map(text, cells))} |", flush=True)
