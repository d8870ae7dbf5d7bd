"""The cache directory saves time, and nothing that happens to it gives wrong bytes."""
import os
import random
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import bundlefs, files_of, make_folder, make_tar, run
from samples import KIB, MIB, archive_of, assert_is_game, extracted, flip, game_as, noise, refusal, small_disk

IN_PLACE = ["tar", "tar.gz", "framed.tar.zst", "packed.tar.zst"]


def cached_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def unusable_cache(work, fault):
    if fault == "missing":
        return make_folder(work, {"file": b""}) / "file/cache"
    disk = small_disk(work / "disk", "4k")
    (disk / "filler").write_bytes(bytes(4 * KIB))
    if fault == "read-only":
        run("mount", "-o", "remount,ro", disk)
    return disk


@pytest.mark.parametrize("fault", ["missing", "read-only", "full"])
@pytest.mark.parametrize("kind", IN_PLACE)
def test_an_unusable_cache_directory_only_costs_time(work, mount, kind, fault):
    assert_is_game(mount(game_as(work, kind), "--cache-dir", unusable_cache(work, fault), build="asan"))


@pytest.mark.parametrize("fault", ["missing", "read-only", "full"])
@pytest.mark.parametrize("kind", ["zip", "tar.xz"])
def test_an_import_says_that_it_needs_the_cache_directory(work, kind, fault):
    archive, cache = game_as(work, kind), unusable_cache(work, fault)
    message = refusal("mount", archive, work / "mnt", "--cache-dir", cache, build="asan")
    assert all(str(part) in message for part in [archive, cache, "--cache-dir"])


@pytest.mark.parametrize("kind", [*IN_PLACE, "zip"])
def test_the_cache_directory_may_be_deleted_under_a_mount(work, mount, kind):
    shown = mount(game_as(work, kind))
    shutil.rmtree(work / "cache")
    assert_is_game(shown)
    shown.remount()
    assert_is_game(shown)


@pytest.mark.parametrize("kind", [*IN_PLACE, "zip"])
def test_a_damaged_cache_is_made_again(work, kind):
    archive, dice = game_as(work, kind), random.Random(kind)
    bundlefs("ls", archive)
    for number in range(10):
        for record in cached_files(work / "cache"):
            size = record.stat().st_size
            if number % 3:
                flip(record, dice.choice([dice.randrange(size), size - dice.randint(1, min(size, 600))]))
            else:
                os.truncate(record, dice.randrange(size))
        assert_is_game(extracted(archive, build="asan"))


@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
def test_many_processes_may_fill_one_cache_directory_at_once(work, kind):
    archive = game_as(work, kind)
    with ThreadPoolExecutor(8) as pool:
        for target in pool.map(extracted, [archive] * 8):
            assert_is_game(target)
    assert len(cached_files(work / "cache/bundlefs/bundles")) == 1


@pytest.mark.parametrize("in_place", [True, False])
def test_a_tar_replaced_by_one_of_the_same_size_and_mtime_is_indexed_again(work, in_place):
    archive = make_tar(work / "a.tar", {"old": b"1"})
    before = archive.stat()
    assert bundlefs("ls", archive).stdout == "old\n"
    make_tar(archive if in_place else work / "b.tar", {"new": b"2"}).rename(archive)
    os.utime(archive, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert archive.stat().st_size == before.st_size
    assert files_of(extracted(archive)) == {"new": b"2"}


def test_an_index_made_with_other_options_is_not_used(work):
    archive = make_tar(work / "a.tar", {"d/a\\b": b"1"})
    for options, name in [([], "d/a\\b"), (["--backslash-paths"], "d/a/b"), (["--strip-components=1"], "a\\b")] * 2:
        assert files_of(extracted(archive, *options)) == {name: b"1"}


def test_other_users_cannot_read_an_import(work):
    bundlefs("ls", archive_of(make_folder(work / "game", {"secret": noise(MIB)}), "zip"))
    record, = cached_files(work / "cache/bundlefs/bundles")
    run("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups", "cat", record, status=1)


def test_2000_bundles_in_a_read_only_folder_mount_with_no_home_and_256_descriptors(work, mount):
    folder = small_disk(work / "bundles", "64m")
    wanted = {f"d{n % 7}/f{n}": b"%d" % n for n in range(2000)}
    bundles = [make_tar(folder / f"{n}.tar", {name: content}) for n, (name, content) in enumerate(wanted.items())]
    run("mount", "-o", "remount,ro", folder)
    # Without HOME the home in the user database is used, so that one is made read-only too.
    home = os.path.expanduser(f"~{run('id', '-un').stdout.strip()}")
    run("mount", "--bind", "-o", "ro", home, home)
    try:
        shown = mount(*bundles, env={"PATH": os.environ["PATH"]}, cwd=folder,
                      preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    finally:
        run("umount", "--lazy", home)
    assert files_of(shown) == wanted
    assert len(os.listdir(folder)) == 2000


@pytest.mark.parametrize("nanoseconds", [0, 500_000_000, 123_456_789])
def test_damage_to_an_import_is_noticed_whenever_it_was_done(work, nanoseconds):
    archive = game_as(work, "zip")
    bundlefs("ls", archive)
    record = max(cached_files(work / "cache"), key=os.path.getsize)
    flip(record, 20)
    os.utime(record, ns=(0, 1_700_000_000_000_000_000 + nanoseconds))
    assert_is_game(extracted(archive))
