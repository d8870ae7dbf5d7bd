"""Each write of an operation fails in its turn. The error names the cause, nothing is lost, and a retry works."""
# flake8: noqa: F811
import errno
import itertools
import mmap
import os
import shutil
import struct

import pytest

from harness import BUILD, Mount, bundlefs, files_of, make_folder, make_tar, snapshot
from remote_tools import mock, publish, publish_as, site  # noqa: F401
from samples import KIB, archive_of, extracted, noise, prose, small_disk
from servers import answer_with

OLD = {"core/same": prose(3 * KIB), "lazy/changed": noise(9 * KIB), "core/link": "same"}
NEW = {**OLD, "lazy/changed": noise(280 * KIB, 1), "core/new": b"new"}
FOREVER = 1 << 30


class FailingDisk:
    """The test's side of inject/failing_disk.c. `options` start a command under it."""

    def __init__(self, work, code, lasting):
        self.code, self.lasting, self.cause = code, lasting, os.strerror(code)
        (work / "plan").write_bytes(bytes(KIB))
        with open(work / "plan", "r+b") as file:
            self.plan = mmap.mmap(file.fileno(), 0)
        self.options = {"env": {**os.environ, "FAILING_DISK": str(work / "plan"),
                                "LD_PRELOAD": str(BUILD / "tests/inject/failing_disk.so")}}

    def turns(self):
        """Goes on until an operation has ended before its failing call."""
        for self.turn in itertools.count(1):
            yield
            if not self.failed:
                assert self.turn > 3
                return

    def __enter__(self):
        self.plan[:] = struct.pack("4i1008x", 0, self.turn, FOREVER if self.lasting else self.turn, self.code)

    def __exit__(self, *_):
        self.plan[8:12] = bytes(4)
        self.failed = self.plan[16:].rstrip(b"\0").decode()
        print(self.turn, self.failed)

    def attempt(self, *arguments, names):
        """Whether a command succeeded. If not, it gave the cause and one of `names`."""
        with self:
            result = bundlefs(*arguments, status=None, **self.options)
        print(result.stderr)
        if result.returncode:
            assert result.returncode == 1 and self.failed
            assert self.cause in result.stderr and any(str(name) in result.stderr for name in names)
        return not result.returncode

    def failed_a_sync(self):
        return "sync" in self.failed.split(" ")[0]


@pytest.fixture(params=[(errno.EIO, False), (errno.ENOSPC, True)], ids=["EIO-once", "ENOSPC-from-then-on"])
def disk(request, work, site):
    return FailingDisk(work, *request.param)


@pytest.fixture
def out(work):
    """In memory, where thousands of syncs take no time."""
    return small_disk(work / "out", "64m")


def reset(folder, like=None):
    for child in folder.iterdir():
        shutil.rmtree(child) if child.is_dir() else child.unlink()
    if like:
        shutil.copytree(like, folder, symlinks=True, dirs_exist_ok=True)


def litter(folder):
    return [path for path in folder.rglob(".*") if path.name.startswith((".wh..wh.draft", ".bundlefs-draft", ".staged"))]


def shown_by(source, cache):
    target = cache.parent / "shown"
    shutil.rmtree(target, ignore_errors=True)
    bundlefs("extract", source, "-C", target, "--cache-dir", cache)
    return files_of(target)


def test_an_import(work, out, disk):
    archive, cache = archive_of(make_folder(work / "game", NEW), "zip"), out / "cache"
    for _ in disk.turns():
        reset(out)
        disk.attempt("ls", archive, "--cache-dir", cache, names=[cache])
        assert not litter(out) and shown_by(archive, cache) == NEW


def test_an_index_that_cannot_be_saved_only_costs_time(work, out, disk):
    files = {**NEW, "past-a-checkpoint": noise(600 * KIB)}
    archive, cache = archive_of(make_folder(work / "game", files), "tar.gz"), out / "cache"
    for _ in disk.turns():
        reset(out)
        assert disk.attempt("ls", archive, "--cache-dir", cache, names=[cache])
        assert not litter(out) and shown_by(archive, cache) == files


def serve(kind, site, mock):
    if kind == "zip":
        return f"{mock.url}/{archive_of(make_folder(site / 'game', NEW), kind).name}"
    return f"{mock.url}/{publish_as(kind, site, NEW)}"


@pytest.mark.parametrize("kind", ["release", "packed", "zip"])
def test_a_fetch(site, mock, out, disk, kind):
    url, cache = serve(kind, site, mock), out / "cache"
    fetch = ["fetch", "--all", url, "--cache-dir", cache]

    def copy():
        return {name: data for name, data in files_of(cache).items() if name.startswith(("pages", "manif", "vers"))}

    bundlefs(*fetch)
    whole = copy()
    for _ in disk.turns():
        reset(out)
        if not disk.attempt(*fetch, names=[cache]):
            bundlefs(*fetch)
        assert not litter(out) and copy() == whole
    mock.fault = answer_with(503)
    assert shown_by(url, cache) == NEW


def test_a_mount_of_a_url(work, site, mock, out, disk):
    url, cache, point = serve("release", site, mock), out / "cache", work / "mnt"
    point.mkdir()
    for _ in disk.turns():
        reset(out)
        with disk:
            result = bundlefs("mount", url, point, "--cache-dir", cache, status=None, **disk.options)
            try:
                assert result.returncode or files_of(point) == NEW
            except OSError as error:
                assert error.errno == errno.EIO
        if result.returncode:
            assert disk.cause in result.stderr and str(cache) in result.stderr and not os.path.ismount(point)
            assert shown_by(url, cache) == NEW
        else:
            assert files_of(point) == NEW
            bundlefs("unmount", point)
        assert not litter(out)


def test_a_build(work, site, out, disk):
    publish(site, OLD)
    shutil.rmtree(work / "assets")
    make_folder(work / "assets", NEW)
    release = out / "release"
    build = ["build", work / "bundlefs.yaml", "-o", release, "--cache-dir", out / "cache"]
    bundlefs(*build)
    wanted = files_of(release)
    for _ in disk.turns():
        reset(out)
        shutil.copytree(site, release)
        built = disk.attempt(*build, names=[release])
        assert not (built and disk.failed_a_sync()) and not litter(out)
        assert shown_by(release / "release.json", out / "cache") in ([NEW] if built else [OLD, NEW])
        bundlefs(*build)
        assert files_of(release) == {**files_of(site), **wanted}


def check_writing_a_bundle(out, disk, name, *command):
    bundlefs(*command, "-o", out / name)
    wanted = (out / name).read_bytes()
    for _ in disk.turns():
        (out / name).write_bytes(b"old")
        written = disk.attempt(*command, "-o", out / name, names=[out / name])
        assert not (written and disk.failed_a_sync()) and os.listdir(out) == [name]
        assert (out / name).read_bytes() in ([wanted] if written else [b"old", wanted])


@pytest.mark.parametrize("name", ["a.tar", "a.tar.zst"])
def test_a_pack(work, out, disk, name):
    check_writing_a_bundle(out, disk, name, "pack", make_folder(work / "game", NEW))


def test_a_commit(work, mount, out, disk):
    shown = mount(make_tar(work / "a.tar", OLD), "--loose", make_folder(work / "loose", {"core/.wh.link": b"", "a": b"1"}))
    check_writing_a_bundle(out, disk, "patch.tar.zst", "commit", shown.path)


@pytest.mark.parametrize("kind", ["tar", "packed.tar.zst"])
def test_an_extract_over_older_files(work, out, disk, kind):
    new = {**NEW, "core/link": "new"}
    archive, old = archive_of(make_folder(work / "game", new), kind), make_folder(work / "old", OLD)
    whole = snapshot(extracted(archive), modes=True)
    for _ in disk.turns():
        reset(out, like=old)
        if not disk.attempt("extract", archive, "-C", out, names=[out]):
            left = files_of(out)
            assert left.keys() <= new.keys() and all(left.get(name) in (OLD.get(name), new[name]) for name in new)
            bundlefs("extract", archive, "-C", out)
        assert snapshot(out, modes=True) == whole


def overwrite(root):
    with open(root / "lazy/changed", "r+b", buffering=0) as file:
        file.write(b"edit")
        os.fsync(file.fileno())


def overwrite_many(root, numbers):
    for number in numbers:
        with open(root / f"many/{number}", "r+b", buffering=0) as file:
            file.write(b"edit")


EDITS = {
    "write": overwrite,
    "burst": lambda root: overwrite_many(root, [8, 9]),
    "truncate": lambda root: os.truncate(root / "lazy/changed", 100),
    "chmod": lambda root: os.chmod(root / "lazy/changed", 0o600),
    "rename": lambda root: os.rename(root / "lazy/changed", root / "core/same"),
    "rename-folder": lambda root: os.rename(root / "core", root / "lazy/moved"),
}


@pytest.mark.parametrize("edit, kind", [*((edit, "tar") for edit in EDITS), ("write", "packed.tar.zst")])
def test_a_copy_up(work, out, disk, edit, kind):
    game = make_folder(work / "game", {**NEW, **{f"many/{number}": b"original" for number in range(10)}})
    archive = archive_of(game, kind)
    prelude = range(8 if edit == "burst" else 0)  # after so many, copies are synced together
    overwrite_many(game, prelude)
    before = snapshot(game, modes=True)
    EDITS[edit](game)
    after = snapshot(game, modes=True)

    def check(shown):
        """Each file is as it was or as it should be, and a rename has happened or not."""
        now = snapshot(shown, modes=True)
        if edit == "burst":
            assert now.keys() == before.keys() and all(now[name] in (before[name], after[name]) for name in now)
        else:
            assert now in (before, after)
        return now

    for _ in disk.turns():
        reset(out)
        shown = Mount(work / "mnt", [archive, "--loose", out], **disk.options)
        overwrite_many(shown.path, prelude)
        try:
            with disk:
                EDITS[edit](shown.path)
            assert snapshot(shown, modes=True) == after
        except OSError as error:
            assert error.errno == disk.code
        now = check(shown)
        shown.remount()
        assert check(shown) == now and not litter(out)
        if now != after:
            EDITS[edit](shown.path)
        assert snapshot(shown, modes=True) == after
        shown.unmount()
