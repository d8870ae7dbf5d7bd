"""What the tests of the overlay and of live changes share."""
import contextlib
import ctypes
import os
import stat
import subprocess
import threading

from harness import PROGRAMS, bundlefs, eventually, make_tar

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
OPAQUE = ".wh..wh..opq"


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename_with_flags(old, new, flags):
    checked(LIBC.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags))


def save(path, content):
    """Replaces a file by rename, from outside its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.parents[len(path.parts) - 4] / "staged"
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
        settle(self.prefix)
        (self.loose / f"fence{self.fences}").symlink_to("nowhere")
        self.wait_for(f"CREATE {self.prefix}fence{self.fences}", timeout=60)
        lines, self.lines[:] = self.lines[:], []
        return [line.replace(self.prefix, "") for line in lines if "fence" not in line]
