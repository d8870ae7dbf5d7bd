"""What the tests of the overlay and of live changes share."""
import contextlib
import ctypes
import errno
import multiprocessing
import os
import resource
import shutil
import stat
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PROGRAMS, bundlefs, eventually, make_tar, run

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
OPAQUE = ".wh..wh..opq"
NOBODY = 65534
# For a test whose `game` fixture takes mount options.
both_kinds_of_open = pytest.mark.parametrize("game", [[], ["--real-opens"]], ids=["default", "real"], indirect=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename_with_flags(old, new, flags):
    checked(LIBC.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags))


def mount_tmpfs(path, options="size=64m"):
    path.mkdir()
    run("mount", "-t", "tmpfs", "-o", options, "tmpfs", path)
    return path


def as_user(work, action):
    """Calls `action` in a process of an ordinary user, who owns `work` and may use /dev/fuse and the program."""
    system = mount_tmpfs(work / "system")
    run("mknod", "-m", "666", system / "fuse", "c", 10, 229)
    shutil.copy(PROGRAMS["plain"], system)
    os.chown(work, NOBODY, NOBODY)

    def child():
        PROGRAMS["plain"] = system / "bundlefs"
        os.chdir(work)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        action()

    run("mount", "--bind", system / "fuse", "/dev/fuse")
    try:
        process = multiprocessing.Process(target=child)
        process.start()
        process.join()
    finally:
        run("umount", "--lazy", "/dev/fuse")
    assert process.exitcode == 0


def forbid_watches():
    """As a preexec_fn: the program finds the limit on inotify watches reached."""
    allow, fail_with = 0x7FFF0000, 0x00050000
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    call = seccomp.seccomp_syscall_resolve_name(b"inotify_add_watch")
    assert not seccomp.seccomp_rule_add(rules, fail_with | errno.ENOSPC, call, 0) and not seccomp.seccomp_load(rules)


def few_descriptors():
    """As a preexec_fn."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))


def count_watches(pid, on=None):
    """All of a process's inotify watches, or those on one path."""
    count, mark = 0, "inotify wd:"
    if on:
        status = os.stat(on)
        mark = f" ino:{status.st_ino:x} sdev:{os.major(status.st_dev) << 20 | os.minor(status.st_dev):x} "
    for description in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += description.read_text().count(mark)
    return count


def save(path, content, staging):
    """Replaces a file by rename from another folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = staging / "staged"
    staged.write_bytes(content)
    staged.rename(path)


def swap_bundle(path, members, **options):
    make_tar(path.with_name("next.tar"), members, **options).rename(path)


def settle(game):
    """Returns once the mount shows every edit made so far, as any command but `status` does."""
    bundlefs("which", game)


def merge(*layers):
    """The tree that layers give, lowest first. Each is {path: (mode, content)}, parents first."""
    tree = {}

    def hide(prefix):
        for path in [path for path in tree if path.startswith(prefix)]:
            del tree[path]

    for layer in layers:
        for path, (mode, _) in layer.items():
            name = os.path.basename(path)
            folder = path[:-len(name)]
            if name == OPAQUE:
                hide(folder)
            elif name.startswith(".wh.") or not stat.S_ISDIR(mode):
                tree.pop(folder + name.removeprefix(".wh."), None)
                hide(folder + name.removeprefix(".wh.") + "/")
        tree.update({path: entry for path, entry in layer.items() if not os.path.basename(path).startswith(".wh.")})
    return tree


class Feed:
    """The lines that a program prints once it has said on stderr that it is ready."""

    def __init__(self, argv, ready):
        self.process = subprocess.Popen([os.fspath(a) for a in argv], text=True, errors="surrogateescape",
                                        stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert any(ready in line for line in self.process.stderr)
        self.lines = []
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            self.lines.append(line.rstrip("\n"))

    def wait_for(self, *lines, timeout=10):
        with contextlib.suppress(AssertionError):
            eventually(lambda: set(lines) <= set(self.lines), timeout)
        assert not set(lines) - set(self.lines), self.lines[-50:]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        self.reader.join()
        self.process.stdout.close()
        self.process.stderr.close()


def watch(game, *options):
    return Feed([PROGRAMS["plain"], "watch", game, *options], "watching")


class Inotify(Feed):
    """inotifywait on a mount's tree, or on some paths of it. Lines are like "MODIFY art/a"."""

    def __init__(self, game, loose, *paths):
        self.prefix, self.loose, self.fences = f"{game}/", loose, 0
        super().__init__(["inotifywait", "--monitor", "--format", "%e %w%f", "--event",
                          "create,delete,modify,close_write,attrib,move,delete_self",
                          game, *([game / path for path in paths] or ["--recursive"])], "established")

    def take(self):
        """All events up to now: they come in order, so a last edit shows where they end."""
        self.fences += 1
        bundlefs("which", self.prefix, status=None)  # settles a mount
        fence = f"fence{self.fences}"
        (self.loose / fence).symlink_to("nowhere")
        self.wait_for(f"CREATE {self.prefix}{fence}", timeout=60)
        (self.loose / fence).unlink()
        self.wait_for(f"DELETE {self.prefix}{fence}")
        lines, self.lines[:] = self.lines[:], []
        return [line.replace(self.prefix, "") for line in lines if "fence" not in line]
