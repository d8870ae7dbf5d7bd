"""The disk cache: sharing, the quota, damage and `gc`."""
# flake8: noqa: F811
import hashlib
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT, bundlefs, eventually, files_of, has_exited, make_folder, make_tar, run
from remote_tools import KIB, MIB, disk_use, game, mock, nginx, noise, pack, publish, site  # noqa: F401
from servers import answer_with, compress_openly, ignore_ranges


@pytest.fixture
def cache(work):
    return work / "cache/bundlefs"


def age(cache, seconds):
    for path in cache.rglob("*"):
        then = path.stat().st_mtime_ns - seconds * 10**9
        os.utime(path, ns=(then, then))


@pytest.mark.parametrize("name", ["release.json", "game.tar.zst", "other.tar", "whole/other.tar"])
def test_eight_mounts_download_each_block_once_between_them(work, mount, nginx, site, name):
    files = game(20 * MIB) | {"core/level.bin": noise(20 * MIB, 5)}
    make_tar(site / "other.tar", files) if "other" in name else pack(site, files) if "game" in name else publish(
        site, files)

    def play(cache):
        mounted = mount(f"{nginx.url}/{name}", "--cache-dir", cache)
        assert files_of(mounted) == files
        return mounted.status()["bytes_downloaded"]
    alone = play(work / "alone")
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(play, [work / "shared"] * 8)) <= 1.1 * alone


def flip_a_byte(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)
        file.seek(-len(byte), os.SEEK_CUR)
        file.write(bytes(value ^ 1 for value in byte))


DAMAGE = [flip_a_byte, lambda path: os.truncate(path, path.stat().st_size // 2), lambda path: path.unlink(),
          lambda path: path.write_bytes(noise(path.stat().st_size, 7))]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["release.json", "game.tar.zst", "other.tar", "other.tgz", "gzip/other.tar"])
def test_a_corrupt_entry_is_fetched_again(mount, nginx, site, cache, name, damage):
    publish(site, game()), pack(site, game())
    make_tar(site / "other.tar", game()), make_tar(site / "other.tgz", game(), "w:gz", compresslevel=1)
    bundlefs("fetch", "--all", f"{nginx.url}/{name}")
    for path in [path for path in cache.rglob("*") if path.is_file()]:
        damage(path)
    mounted = mount(f"{nginx.url}/{name}", build="asan")
    for path in (cache / "pages-1").iterdir():
        damage(path)
    assert files_of(mounted) == game()


def test_a_cache_in_the_first_format_still_opens_offline(mock, cache):
    url = f"{mock.url}/a.tar"
    run("tar", "-xf", ROOT / "tests/fixtures/cache-1.tar.gz", "-C", make_folder(cache, {}))
    next(cache.glob("versions/*")).rename(cache / "versions" / hashlib.sha256(url.encode()).hexdigest())
    mock.fault = answer_with(503)
    assert bundlefs("cat", url, "a", build="asan").stdout == "kept\n" * 5000


def test_the_cache_may_be_deleted_under_a_mount(mount, nginx, site, cache):
    publish(site, game())
    mounted = mount(f"{nginx.url}/release.json")
    shutil.rmtree(cache)
    assert files_of(mounted) == game()


@pytest.mark.parametrize("quota", [1, 12])
def test_on_demand_data_streams_through_a_small_quota_and_built_in_data_stays(mount, mock, site, cache, quota):
    files = game(30 * MIB)
    publish(site, files)
    mounted = mount(f"{mock.url}/release.json", "--disk-quota", f"{quota}M", build="asan")
    with open(mounted / "lazy/music.ogg", "rb") as music:
        for offset in range(0, 30 * MIB, MIB):
            assert music.read(MIB) == files["lazy/music.ogg"][offset:offset + MIB]
    assert disk_use(cache) <= (quota + 2) * MIB
    mock.fault = answer_with(404)
    assert (mounted / "core/atlas.png").read_bytes() == files["core/atlas.png"]


def test_many_readers_get_through_the_smallest_quota_together(mount, nginx, site):
    music = noise(48 * MIB)
    publish(site, {"lazy/music.ogg": music})
    mounted = mount(f"{nginx.url}/release.json", "--disk-quota", "1M")
    with open(mounted / "lazy/music.ogg", "rb") as file, ThreadPoolExecutor(16) as pool:
        parts = pool.map(lambda offset: os.pread(file.fileno(), 3 * MIB, offset), range(0, len(music), 3 * MIB))
        assert b"".join(parts) == music
    assert mounted.status()["io_errors"] == 0


def test_what_was_used_longest_ago_is_evicted(mock, site, cache):
    def downloads(name):
        before = mock.sent()
        assert bundlefs("cat", f"{mock.url}/{name}", name, "--disk-quota", "7M", text=False).stdout == noise(2 * MIB)
        age(cache, 100)
        return mock.sent() - before > MIB
    for name in "abcd":
        make_tar(site / name, {name: noise(2 * MIB)})
    assert [downloads(name) for name in "abcad"] == [True, True, True, False, True]
    assert disk_use(cache) <= 7 * MIB
    assert [downloads(name) for name in "acdb"] == [False, False, False, True]


def test_imports_count_towards_the_quota_and_are_evicted_by_last_use(work, cache):
    def record_of(name):
        before = set(cache.glob("bundles/*"))
        bundlefs("ls", work / name, "--disk-quota", "5M")
        return set(cache.glob("bundles/*")) - before
    for name in "abc":
        make_tar(work / name, {name: noise(2 * MIB)}, "w:bz2")
    a, b = record_of("a"), record_of("b")
    time.sleep(0.02)  # file times move in ticks
    assert a and b and not record_of("a")
    c = record_of("c")
    assert set(cache.glob("bundles/*")) == a | c
    assert "--disk-quota" in bundlefs("ls", work / "b", "--disk-quota", "1M", status=1).stderr


@pytest.mark.parametrize("name", ["release.json", "other.tar", "whole/other.tar", "gzip/other.tar"])
def test_what_cannot_fit_is_refused_before_it_is_downloaded(work, nginx, site, cache, name):
    files = {"data": noise(8 * MIB)}
    publish(site, files), make_tar(site / "other.tar", files)
    result = bundlefs("mount", f"{nginx.url}/{name}", work / "mnt", "--disk-quota", "4M", status=1, build="asan")
    assert "raise --disk-quota" in result.stderr and disk_use(cache) < MIB


def test_a_download_of_unknown_size_stops_at_the_quota(work, mock, site, cache):
    make_tar(site / "a.tar", {"zeros": bytes(30 * MIB)})
    mock.fault = lambda request, reply: (ignore_ranges(request, reply), compress_openly(request, reply))
    assert "--disk-quota" in bundlefs("ls", f"{mock.url}/a.tar", "--disk-quota", "4M", status=1, build="asan").stderr
    assert disk_use(cache) <= 4 * MIB


def test_a_full_or_read_only_disk_is_named(work, nginx, site):
    publish(site, {"data": noise(4 * MIB)})
    (work / "small").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1M", "tmpfs", work / "small")
    fetch = ["fetch", f"{nginx.url}/release.json", "--cache-dir"]
    assert "free in" in bundlefs(*fetch, work / "small/a", status=1).stderr
    run("mount", "-o", "remount,ro", work / "small")
    assert "Read-only" in bundlefs(*fetch, work / "small/b", status=1).stderr


def test_nothing_evicts_what_a_mount_depends_on(work, mount, mock, site, cache):
    publish(site, game())
    make_tar(site / "big.tar", {"big": noise(3 * MIB, 4)})
    imported = {"imported": noise(2 * MIB, 3)}
    mounted = mount(f"{mock.url}/release.json", make_tar(work / "a.tbz", imported, "w:bz2"))
    bundlefs("preload", mounted / "lazy")
    assert "in use" in bundlefs("fetch", f"{mock.url}/big.tar", "--disk-quota", "4M", status=1).stderr
    bundlefs("gc", "--all", build="asan")
    assert 2 * MIB < disk_use(cache) < 3 * MIB
    mock.fault = answer_with(503)
    for name in ["imported", "core/atlas.png"]:
        assert (mounted / name).read_bytes() == (game() | imported)[name]
    assert "main.lua" in bundlefs("ls", f"{mock.url}/release.json").stdout

    os.kill(mounted.pid, signal.SIGKILL)
    eventually(lambda: has_exited(mounted.pid))
    bundlefs("gc", "--all")
    assert disk_use(cache) <= 4 * KIB


def test_gc_trims_to_the_quota_and_touches_nothing_of_the_users(work, nginx, site, cache):
    assert "freed 0" in bundlefs("gc").stdout and not cache.exists()
    publish(site, game(20 * MIB))
    bundlefs("fetch", "--all", f"{nginx.url}/release.json")
    bundlefs("gc")
    assert disk_use(cache) > 20 * MIB
    bundlefs("gc", "--disk-quota", "10M")
    assert 3 * MIB < disk_use(cache) <= 10 * MIB
    before = files_of(site)
    bundlefs("gc", "--all", "--cache-dir", site)
    assert before.items() <= files_of(site).items()
