"""How soon an edit of the loose directory reaches a program that watches or reads the mount."""
import ctypes
import os
import select
import statistics
import subprocess
import time

from measure import enter_mount_namespace, mounted, scratch, sh

SAVES = 1000
FILES = 10_000
LARGE_MIB = 2048
IN_CLOSE_WRITE = 0x8
libc = ctypes.CDLL(None)


def save_in_place(path, data):
    path.write_bytes(data)


def save_by_rename(path, data):
    draft = path.parent.parent.parent / "draft"
    draft.write_bytes(data)
    draft.rename(path)


def save_to_event(work, mnt, save):
    """Milliseconds from the start of each save to its event on the mount, after which the bytes must be new."""
    watcher = libc.inotify_init1(0)
    libc.inotify_add_watch(watcher, bytes(mnt / "art"), IN_CLOSE_WRITE)
    samples = []
    for number in range(SAVES):
        data = f"{save.__name__} {number}".encode() * 200
        start = time.perf_counter()
        save(work / "loose/art/hero.png", data)
        assert select.select([watcher], [], [], 5)[0], "no event"
        samples.append((time.perf_counter() - start) * 1000)
        assert (mnt / "art/hero.png").read_bytes() == data, "stale bytes after the event"
        time.sleep(0.003)  # long enough for every thread to go back to sleep
        os.read(watcher, 65536)
    os.close(watcher)
    return samples


def checkout(work, mnt):
    """Seconds for `git checkout` in the loose directory, and then until a whole pass finds no stale file."""
    loose = work / "loose"
    names = [f"levels/{number // 100}/{number}.lua" for number in range(FILES)]
    git = ["git", "-C", loose, "--git-dir", work / "git", "--work-tree", ".", "-c", "user.name=bench",
           "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    sh(*git, "init")
    for version in ["old", "new"]:
        for name in names:
            (loose / name).parent.mkdir(parents=True, exist_ok=True)
            (loose / name).write_text(f"{version} {name}")
        sh(*git, "add", ".")
        sh(*git, "commit", "-m", version)
    while any((mnt / name).read_text() != f"new {name}" for name in names):
        pass
    start = time.perf_counter()
    sh(*git, "checkout", "HEAD~")
    checked_out = time.perf_counter()
    while names:
        names = [name for name in names if not os.path.exists(mnt / name) or (mnt / name).read_text() != f"old {name}"]
    return checked_out - start, time.perf_counter() - checked_out


def longest_wait(work, mnt, command):
    """Milliseconds for the slowest of many lookups, while a command gets rid of a large loose file."""
    sh("dd", "if=/dev/zero", f"of={work}/loose/large", "bs=1M", f"count={LARGE_MIB}", "conv=fsync")
    sh("bundlefs", "which", mnt / "large")
    sh("head", "-c", "1", mnt / "large")
    waits, deadline = [], time.perf_counter() + 1.5
    with subprocess.Popen(command):
        while (start := time.perf_counter()) < deadline:
            os.path.exists(mnt / f"art/{start}")
            waits.append(time.perf_counter() - start)
            time.sleep(0.001)
    return max(waits) * 1000


def main():
    enter_mount_namespace()
    with scratch() as work:
        (work / "game/art").mkdir(parents=True)
        (work / "loose/art").mkdir(parents=True)
        (work / "game/art/hero.png").write_bytes(b"first")
        sh("tar", "-cf", work / "game.tar", "-C", work / "game", ".")
        with mounted(work, work / "game.tar") as mnt:
            print(f"{'save to event, ms':20}{'median':>10}{'p99':>10}  (targets 1 and 10)")
            for label, save in [("in place", save_in_place), ("by rename", save_by_rename)]:
                samples = save_to_event(work, mnt, save)
                print(f"{label:20}{statistics.median(samples):10.2f}{statistics.quantiles(samples, n=100)[-1]:10.2f}")
            git, settled = checkout(work, mnt)
            print(f"git checkout of {FILES} files: {git:.2f} s; all read back new {settled:.2f} s later (target 2)")
            for label, *command in [("deleted directly", "rm", work / "loose/large"), ("deleted", "rm", mnt / "large"),
                                    ("emptied", "truncate", "--size=0", mnt / "large")]:
                print(f"slowest lookup while {LARGE_MIB} MiB are {label}: {longest_wait(work, mnt, command):.1f} ms")


if __name__ == "__main__":
    main()
