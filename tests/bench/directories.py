#!/usr/bin/env python3
"""Very large directories, at a tenth of their size and at all of it. Time that is linear grows tenfold."""
import argparse
import contextlib
import os
import signal
import tarfile
import time
from pathlib import Path

from measure import cpu_seconds, daemons_of, enter_mount_namespace, resident_mib, scratch, sh

PER_FOLDER = 100
QUIET_SECONDS = 0.11  # longer than the daemon puts work off


def names_of(count, nested):
    return [f"{number // PER_FOLDER}/{number}" if nested else str(number) for number in range(count)]


def make_bundle(path, names):
    with open(path, "wb") as bundle:
        bundle.writelines(tarfile.TarInfo(name).tobuf(tarfile.USTAR_FORMAT) for name in names)
        bundle.write(bytes(2 * tarfile.BLOCKSIZE))


def create(root, names):
    for folder in {os.path.dirname(name) for name in names} - {""}:
        os.mkdir(f"{root}/{folder}")
    for name in names:
        os.mknod(f"{root}/{name}")


def delete(root, names):
    for name in names:
        os.unlink(f"{root}/{name}")


def stat(root, names):
    for name in names:
        os.stat(f"{root}/{name}")


def list_all(root, names):
    assert sum(len(files) for _, _, files in os.walk(root)) == len(names)


class Daemon:
    """Mounts work/bundle.tar under work/loose, and notes (wall seconds, its CPU seconds, its MiB) for each step."""

    def __init__(self, work):
        self.point, self.loose, self.steps, self.pid = work / "mnt", work / "loose", {}, None
        sh("bundlefs", "ls", work / "bundle.tar", "--cache-dir", work / "cache")
        with self.step("mount"):
            sh("bundlefs", "mount", work / "bundle.tar", self.point, "--loose", self.loose,
               "--cache-dir", work / "cache")

    def wait_until_idle(self):
        self.pid = self.pid or daemons_of(self.point)[0]
        used, quiet_since = -1, time.monotonic()
        while time.monotonic() - quiet_since < QUIET_SECONDS:
            if (now := cpu_seconds([self.pid])) != used:
                used, quiet_since = now, time.monotonic()
            time.sleep(0.01)
        return used

    @contextlib.contextmanager
    def step(self, label):
        """The CPU time includes what the daemon does afterwards."""
        used, start = cpu_seconds([self.pid]) if self.pid else 0, time.perf_counter()
        yield
        wall = time.perf_counter() - start
        used = self.wait_until_idle() - used
        self.steps[label] = wall, used, resident_mib([self.pid])

    def forget(self, label):
        with self.step(label):
            sh("mount", "-i", "-o", "remount", self.point)

    def overflow(self, names):
        os.kill(self.pid, signal.SIGSTOP)
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
            os.utime(self.loose / names[number % 2])
        (self.loose / names[-1]).write_bytes(b"unreported")
        with self.step("recover from lost events"):
            os.kill(self.pid, signal.SIGCONT)
            sh("bundlefs", "which", self.point)
            assert (self.point / names[-1]).read_bytes() == b"unreported"


def measure(count, loose, nested):
    names = names_of(count, nested)
    with scratch() as work:
        sh("mount", "-t", "tmpfs", "-o", "nr_inodes=0", "tmpfs", work)  # so that no disk's own time is in the figures
        make_bundle(work / "bundle.tar", [] if loose else [f"d/{name}" for name in names])
        (work / "loose").mkdir()
        create(work / "loose", names if loose else [])
        daemon = Daemon(work)
        root = daemon.point if loose else daemon.point / "d"
        with daemon.step("first file"):
            stat(root, names[-1:])
        with daemon.step("list"):
            list_all(root, names)
        daemon.forget("kernel forgets")
        with daemon.step("stat each"):
            stat(root, names)
        if loose:
            daemon.overflow(names)
        with daemon.step("delete each"):
            delete(root, names)
        if loose:
            with daemon.step("create each"):
                create(root, [f"new{name}" for name in names])
        sh("bundlefs", "unmount", daemon.point)
        sh("umount", "--lazy", work)
        return daemon.steps


CASES = {"bundle": ("One directory in a bundle", 200_000, False, False),
         "flat": ("One loose directory", 200_000, True, False),
         "nested": (f"Loose directories of {PER_FOLDER}", 100_000, True, True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES)
    only = parser.parse_args().only
    enter_mount_namespace()
    for title, count, loose, nested in [CASES[only]] if only else CASES.values():
        small, large = measure(count // 10, loose, nested), measure(count, loose, nested)
        print(f"\n| {title} | {count // 10:,} files: s | CPU s | MiB | {count:,} files: s | CPU s | MiB |")
        print("|---" * 7 + "|")
        for label in large:
            cells = ["%.3f | %.3f | %.1f" % steps[label] for steps in (small, large)]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
