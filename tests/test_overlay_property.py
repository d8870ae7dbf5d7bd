"""A mount behaves like a plain directory, whatever is done to it."""
import errno
import mmap
import os
import random
import stat
import time

import pytest

from harness import bundlefs, make_folder, make_tar, snapshot
from overlay_tools import LIBC, as_user, checked, few_descriptors, rename_with_flags

NAMES = ["a", "b", "c", "d", "é", "n" * 255]
STEPS = int(os.environ.get("BUNDLEFS_STEPS", 1500))
FIRST_SEED = int(os.environ.get("BUNDLEFS_SEED", 0))
BUNDLE_TIME = 1_600_000_000


def random_bytes(rng):
    return rng.randbytes(rng.choice([0, 1, 100, 4096, 5000, 150_000]))


def random_layer(rng, prefix="", depth=0):
    """The first two names are always directories, so that layers merge."""
    members = {}
    for name in rng.sample(NAMES, 5):
        if name in NAMES[:2] and depth < 3:
            members |= {prefix + name: None} | random_layer(rng, f"{prefix}{name}/", depth + 1)
        elif name != "d" or depth:
            members[prefix + name] = random_bytes(rng) if name != "d" else "c"
    return members


def describe(status):
    """Times are compared where they were set; the rest need only be recent on both sides."""
    return (status.st_mode, status.st_nlink, None if stat.S_ISDIR(status.st_mode) else status.st_size,
            status.st_mtime_ns if status.st_mtime < time.time() - 86400 else "recent")


class Side:
    """One of the two trees, with its open files. Each public method is an operation."""

    def __init__(self, root):
        self.root, self.files = root, {}

    def write(self, step):
        (self.root / step.path).write_bytes(step.data)

    def append(self, step):
        with open(self.root / step.path, "ab") as file:
            file.write(step.data)

    def read(self, step):
        return (self.root / step.path).read_bytes()

    def truncate(self, step):
        os.truncate(self.root / step.path, step.offset)

    def mkdir(self, step):
        os.mkdir(self.root / step.path, step.mode)

    def rmdir(self, step):
        os.rmdir(self.root / step.path)

    def empty(self, step):
        for child in sorted((self.root / step.path).iterdir(), key=lambda path: path.name.lower()):
            child.unlink()

    def unlink(self, step):
        os.unlink(self.root / step.path)

    def rename(self, step):
        os.rename(self.root / step.path, self.root / step.other)

    def rename_without_replacing(self, step):
        rename_with_flags(self.root / step.path, self.root / step.other, 1)

    def link(self, step):
        os.link(self.root / step.path, self.root / step.other, follow_symlinks=False)

    def symlink(self, step):
        os.symlink(os.path.basename(step.path), self.root / step.other)

    def chmod(self, step):
        os.chmod(self.root / step.path, step.mode)

    def set_times(self, step):
        os.utime(self.root / step.path, ns=(0, 10**18 + step.offset), follow_symlinks=False)

    def stat(self, step):
        return describe(os.lstat(self.root / step.path))

    def list(self, step):
        return sorted((entry.name.lower(), entry.is_symlink()) for entry in os.scandir(self.root / step.path))

    def open(self, step):
        self.close(step)
        self.files[step.file] = os.open(self.root / step.path, os.O_RDWR | step.flags, step.mode)

    def close(self, step):
        if step.file in self.files:
            os.close(self.files.pop(step.file))

    def pread(self, step):
        return os.pread(self.files[step.file], 200_000, step.offset), describe(os.fstat(self.files[step.file]))

    def pwrite(self, step):
        return os.pwrite(self.files[step.file], step.data, step.offset)

    def ftruncate(self, step):
        os.ftruncate(self.files[step.file], step.offset)

    def fchmod(self, step):
        os.fchmod(self.files[step.file], step.mode)

    def fsync(self, step):
        os.fsync(self.files[step.file])

    def allocate(self, step):
        punch_hole = 3
        checked(LIBC.fallocate(self.files[step.file], step.file % 2 * punch_hole, step.offset, 5000))
        os.utime(self.files[step.file])

    def map(self, step):
        size = os.fstat(self.files[step.file]).st_size
        if size:
            with mmap.mmap(self.files[step.file], size) as pages:
                pages[step.offset % size] ^= 0xFF
                pages.flush()
                os.utime(self.files[step.file])
                return pages[:]


OPERATIONS = [name for name in vars(Side) if not name.startswith("_")] + ["rename", "open", "mkdir"]


class Step:
    def __init__(self, rng, paths, modes):
        self.operation = rng.choice(OPERATIONS)
        self.path, self.other = (self.choose_path(rng, paths, known) for known in (0.75, 0.3))
        self.data, self.offset = random_bytes(rng), rng.choice([0, 1, 4095, 4096, 70_000, 200_000])
        self.mode, self.file = rng.choice(modes), rng.randrange(4)
        self.flags = rng.choice([0, 0, 0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC])

    @staticmethod
    def choose_path(rng, paths, known):
        path = rng.choice(paths or NAMES)
        if rng.random() < known:
            return path
        return os.path.join(rng.choice([path, os.path.dirname(path)]), rng.choice(NAMES))

    def outcome(self, side):
        try:
            return getattr(side, self.operation)(self)
        except KeyError:
            return "no such open file"
        except OSError as error:
            return errno.errorcode[error.errno]

    def __repr__(self):
        return f"{self.operation} {self.path} {self.other} file {self.file}".replace(NAMES[-1], "LONG")


class Identities:
    """Each file keeps one inode number, which no other file has."""

    def __init__(self):
        self.numbers, self.kept = {}, []

    def check(self, plain, mounted, paths):
        for path in paths:
            theirs, ours = os.lstat(plain / path).st_ino, os.lstat(mounted / path).st_ino
            if theirs not in self.numbers:  # held open, so that its number is not used again
                self.kept.append(os.open(plain / path, os.O_PATH | os.O_NOFOLLOW))
            assert self.numbers.setdefault(theirs, ours) == ours, path
        assert len(set(self.numbers.values())) == len(self.numbers)

    def clear(self):
        self.numbers.clear()
        while self.kept:
            os.close(self.kept.pop())


def paths_in(root):
    return sorted(os.path.relpath(os.path.join(folder, name), root)
                  for folder, directories, files in os.walk(root) for name in directories + files)


def make_sources(work, rng):
    """Two bundles under a directory layer, and the plain directory that equals them."""
    layers = [random_layer(rng) for _ in range(3)]
    folders = [make_folder(work / "layer", layers[2]), make_folder(work / "plain", layers[0] | layers[1] | layers[2])]
    for folder in folders:
        for path in paths_in(folder):
            os.utime(folder / path, (BUNDLE_TIME, BUNDLE_TIME), follow_symlinks=False)
    return [make_tar(work / "0.tar", layers[0]), make_tar(work / "1.tgz", layers[1], "w:gz"), work / "layer"]


class AnySpelling:
    """A root under which each name is given in a random case."""

    def __init__(self, root, rng):
        self.root, self.rng = root, rng

    def __truediv__(self, path):
        return self.root.joinpath(*(self.rng.choice([name, name.upper()]) for name in path.split("/")))


def folded_snapshot(root):
    return {path.lower(): entry for path, entry in snapshot(root, modes=True).items()}


def exercise(rng, game, plain):
    """Applies the same operations to both, and compares each outcome and now and then the whole trees."""
    is_root = os.getuid() == 0
    modes = [0o755, 0o700, 0o644, 0o444] if is_root else [0o755, 0o700, 0o700, 0o555]
    sides = [Side(plain), Side(AnySpelling(game.path, rng) if "--ignore-case" in game.arguments else game.path)]
    identities, history = Identities(), []

    def compare_trees():
        paths = paths_in(plain)
        assert folded_snapshot(game) == folded_snapshot(plain), str(history[-30:])
        for path in paths:
            assert describe(os.lstat(game / path)) == describe(os.lstat(plain / path)), f"{path} {history[-30:]}"
        identities.check(plain, game, paths)

    def close_files():
        identities.clear()
        for side in sides:
            while side.files:
                os.close(side.files.popitem()[1])

    try:
        for number in range(STEPS):
            if number % 10 == 0:
                paths = paths_in(plain)
            history.append(step := Step(rng, paths, modes))
            assert step.outcome(sides[1]) == step.outcome(sides[0]), str(history[-30:])
            if rng.random() < 0.02 and is_root:
                game.forget()
            if rng.random() < 0.01:
                compare_trees()
            if rng.random() < 0.004:
                close_files()
                game.remount()
        compare_trees()
    finally:
        close_files()


def check_seed(work, mount, seed, options, **settings):
    rng = random.Random(FIRST_SEED + seed)
    sources = make_sources(work, rng)
    game = mount(*sources, "--loose", work / "loose", *options, **settings)
    layer_before, tree_before = snapshot(work / "layer", modes=True), snapshot(work / "plain", modes=True)
    exercise(rng, game, work / "plain")
    bundlefs("commit", game, "-o", work / "patch.tar.zst", build=game.build)
    patched = mount(*sources, work / "patch.tar.zst", *options, **settings)
    assert snapshot(patched, modes=True) == snapshot(game, modes=True)
    bundlefs("revert", "--force", game, build=game.build)
    assert snapshot(game, modes=True) == tree_before
    assert snapshot(work / "layer", modes=True) == layer_before
    patched.unmount()
    game.unmount()


@pytest.mark.parametrize("seed, build, options, limit", [
    (1, "plain", [], None), (2, "plain", ["--real-opens"], None), (3, "plain", [], few_descriptors),
    (4, "asan", ["--ignore-case"], None), (5, "asan", [], None), (6, "asan", ["--real-opens"], few_descriptors)])
def test_random_operations_give_what_a_plain_directory_gives(work, mount, seed, build, options, limit):
    check_seed(work, mount, seed, options, build=build, preexec_fn=limit)


def test_random_operations_by_an_ordinary_user_do_too(work, mount):
    as_user(work, lambda: check_seed(work, mount, 7, []))
