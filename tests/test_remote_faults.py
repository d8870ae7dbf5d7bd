"""Servers that are slow, dead or wrong."""
# flake8: noqa: F811
import email.utils
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import servers
from harness import PROGRAMS, bundlefs, eventually, files_of, has_exited, make_tar
from remote_tools import (KIB, MIB, fails_with_eio, game, mock, noise, pack, publish, publish_as,  # noqa: F401
                          read_at, site)
from servers import answer_with, behave, for_the_next, ignore_ranges, set_range

MUSIC = game()["lazy/music.ogg"]
WRONG_BODIES = [servers.shift_openly, servers.shift_secretly, servers.compress_secretly, servers.cut,
                servers.shorten, servers.swap, servers.show_a_page]


@pytest.mark.parametrize("kind", ["release", "packed"])
@pytest.mark.parametrize("fault", WRONG_BODIES + [answer_with(503), answer_with(404)])
def test_a_wrong_answer_ends_in_eio_is_not_cached_and_a_later_read_succeeds(mount, mock, site, kind, fault):
    mounted = mount(f"{mock.url}/{publish_as(kind, site, game())}", "--network-timeout", 1, build="asan")
    mock.fault = fault
    assert fails_with_eio(mounted / "lazy/music.ogg", 512 * KIB)
    mock.fault = behave
    assert (mounted / "lazy/music.ogg").read_bytes() == MUSIC


@pytest.mark.parametrize("kind", ["release", "packed"])
@pytest.mark.parametrize("fault", WRONG_BODIES + [servers.compress_openly, answer_with(500), answer_with(429)])
def test_one_wrong_answer_goes_unnoticed(mock, site, kind, fault):
    url = f"{mock.url}/{publish_as(kind, site, game())}"
    bundlefs("ls", url)
    once = for_the_next(1, fault)
    mock.fault = lambda request, reply: request.range and request.range[0] and once(request, reply)
    assert bundlefs("cat", url, "lazy/music.ogg", text=False, build="asan").stdout == MUSIC


@pytest.mark.parametrize("kind", ["release", "packed"])
def test_fetch_leaves_nothing_wrong_for_use_offline(mount, mock, site, kind):
    url = f"{mock.url}/{publish_as(kind, site, game())}"
    once = for_the_next(1, servers.swap)
    mock.fault = lambda request, reply: len(reply.body) > 512 * KIB and once(request, reply)
    bundlefs("fetch", "--all", url, build="asan")
    mock.fault = answer_with(503)
    assert files_of(mount(url)) == game()


def test_a_wrong_catalogue_or_archive_is_not_kept(mock, site):
    publish(site, game())
    make_tar(site / "a.tgz", game(), "w:gz")
    mock.fault = lambda request, reply: (request.range[0] or "catalogue" in request.path) and servers.swap(request, reply)
    for name in ["release.json", "a.tgz"]:
        bundlefs("ls", f"{mock.url}/{name}", status=1, build="asan")
    mock.fault = behave
    for name in ["release.json", "a.tgz"]:
        assert bundlefs("cat", f"{mock.url}/{name}", "lazy/music.ogg", text=False).stdout == MUSIC


def test_a_server_that_shortens_every_range_is_asked_for_the_rest(mock, site):
    publish(site, game(4 * MIB))
    mock.fault = lambda request, reply: set_range(reply, request.range[0],
                                                  min(request.range[1], request.range[0] + 100_000))
    bundlefs("fetch", "--all", f"{mock.url}/release.json")
    assert bundlefs("cat", f"{mock.url}/release.json", "lazy/music.ogg", text=False).stdout == noise(4 * MIB)


def test_readers_of_a_server_without_ranges_share_one_download(mount, mock, site):
    publish(site, game(20 * MIB))
    mock.fault = ignore_ranges
    mounted, music = mount(f"{mock.url}/release.json", build="tsan"), noise(20 * MIB)
    with ThreadPoolExecutor(5) as pool:
        offsets = range(0, 20 * MIB, 4 * MIB)
        parts = list(pool.map(lambda offset: read_at(mounted / "lazy/music.ogg", offset, 4096), offsets))
    assert parts == [music[offset:offset + 4096] for offset in offsets]
    assert (mounted / "lazy/music.ogg").read_bytes() == music
    assert mounted.status()["bytes_downloaded"] < 22 * MIB


def test_redirects_that_expire_are_asked_for_again(mount, mock, site):
    url, tickets = f"{mock.url}/{pack(site, game())}", set()

    def grant_each_address_once_and_every_third_never(request, reply):
        if "?" not in request.target:
            ticket = f"{request.path}?ticket={time.monotonic_ns()}"
            if next(turns) % 3:
                tickets.add(ticket)
            answer_with(302, Location=ticket)(request, reply)
        elif request.target in tickets:
            tickets.remove(request.target)
        else:
            answer_with(403)(request, reply)
    turns, mock.fault = iter(range(10_000)), grant_each_address_once_and_every_third_never
    assert files_of(mount(url)) == game()


def test_a_redirect_loop_or_one_to_a_local_file_is_refused(mock, site):
    make_tar(site / "a.tar", {"a": b"1"})
    for target, cause in [("/loop", "more than 10 times"), (f"file://{site}/a.tar", "not HTTP")]:
        mock.fault = answer_with(302, Location=target)
        assert cause in bundlefs("ls", f"{mock.url}/a.tar", status=1, build="asan").stderr
    assert len(mock.requests) == 12


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(mock, site, as_date):
    make_tar(site / "a.tar", {"a": b"1"})
    opens = int(time.time()) + 2
    wait = email.utils.formatdate(opens, usegmt=True) if as_date else 2
    mock.fault = lambda request, reply: time.time() < opens - 0.1 and answer_with(503, Retry_After=wait)(request, reply)
    assert bundlefs("cat", f"{mock.url}/a.tar", "a").stdout == "1"
    assert len(mock.requests) == 2


def test_a_server_that_asks_for_a_long_pause_is_left_alone(mount, mock, site):
    mounted = mount(f"{mock.url}/{pack(site, game())}")
    mock.fault = answer_with(429, Retry_After=200)
    assert fails_with_eio(mounted / "lazy/music.ogg")
    mock.requests.clear()
    assert fails_with_eio(mounted / "lazy/music.ogg", MIB)
    assert not mock.requests


def test_retries_back_off_and_end(mock, site):
    mock.fault = answer_with(500)
    assert "500" in bundlefs("ls", f"{mock.url}/a.tar", "--network-timeout", 2, status=1).stderr
    assert 2 <= len(mock.requests) <= 5


def test_a_silent_server_ends_in_eio_and_shows_as_offline(mount, mock, site):
    mounted = mount(f"{mock.url}/{pack(site, game())}", "--network-timeout", 1)
    mock.fault = mock.hang
    assert fails_with_eio(mounted / "lazy/music.ogg")
    assert mounted.status()["offline"]
    mock.fault = behave
    assert files_of(mounted) == game() and not mounted.status()["offline"]


def start_reader(path, offset=0, *flags):
    return subprocess.Popen(["dd", f"if={path}", "of=/dev/null", "bs=4096", "count=1", f"skip={offset // 4096}",
                             "status=none", *flags])


def test_readers_that_wait_for_a_server_delay_nothing_local(work, mount, mock, site):
    files = game(80 * MIB) | {"lazy/seen.ogg": noise(MIB, 2)}
    publish(site, files)
    local = {"local.bin": noise(3 * MIB, 3)}
    mounted = mount(f"{mock.url}/release.json", make_tar(work / "a.tgz", local, "w:gz"), "--loose", work / "loose",
                    "--cache-size", "1M", "--network-timeout", 600)
    bundlefs("preload", mounted / "lazy/seen.ogg")
    mock.fault, before = mock.hang, mounted.status()["requests"]
    with open(mounted / "lazy/music.ogg", "rb") as music:
        for offset in range(0, 80 * MIB, 256 * KIB):
            os.posix_fadvise(music.fileno(), offset, 4096, os.POSIX_FADV_WILLNEED)
    eventually(lambda: mounted.status()["requests"] >= before + 320)
    blocked = start_reader(mounted / "lazy/music.ogg")
    for name in ["local.bin", "core/atlas.png", "lazy/seen.ogg"]:
        assert (mounted / name).read_bytes() == (files | local)[name]
    (mounted / "core/atlas.png").write_bytes(b"edited")
    assert blocked.poll() is None
    mock.released.set()
    assert blocked.wait(30) == 0


@pytest.mark.parametrize("flags", [[], ["iflag=direct"]])
def test_a_blocked_reader_can_be_interrupted(mount, mock, site, flags):
    mounted = mount(f"{mock.url}/{pack(site, game())}", "--network-timeout", 600, build="asan")
    mock.fault, before = mock.hang, len(mock.requests)
    reader = start_reader(mounted / "lazy/music.ogg", 0, *flags)
    eventually(lambda: len(mock.requests) > before)
    reader.terminate()
    assert reader.wait(20) == -signal.SIGTERM
    mock.released.set()
    assert files_of(mounted) == game()


def test_a_signal_that_is_handled_does_not_fail_a_mapped_read(mount, mock, site):
    mounted = mount(f"{mock.url}/{pack(site, game())}")
    mock.fault = lambda *_: time.sleep(0.4)
    script = """import mmap, signal, sys
file = open(sys.argv[1]); view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); view.madvise(mmap.MADV_RANDOM)
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.05)
print(view[600000])"""
    assert int(subprocess.check_output(["python3", "-c", script, mounted / "lazy/music.ogg"])) == MUSIC[600000]


def test_a_daemon_that_waits_for_a_server_still_ends(mount, mock, site):
    mounted = mount(f"{mock.url}/{pack(site, game())}", "--network-timeout", 600, build="asan")
    mock.fault, before = mock.hang, len(mock.requests)
    waiting = [start_reader(mounted / "lazy/music.ogg", MIB),  # far from what the preload holds locked
               subprocess.Popen([PROGRAMS["plain"], "preload", mounted / "core"]),
               subprocess.Popen([PROGRAMS["plain"], "layers", mounted, "refresh"])]
    eventually(lambda: len(mock.requests) >= before + 3)
    os.kill(mounted.pid, signal.SIGTERM)
    eventually(lambda: has_exited(mounted.pid))
    assert all(process.wait(20) for process in waiting)


@pytest.mark.parametrize("name", ["release.json", "other.tar"])
def test_a_download_that_was_killed_halfway_resumes(mount, mock, site, name):
    files = {"data": noise(16 * MIB)}
    publish(site, files), make_tar(site / "other.tar", files)

    def stop_halfway(request, reply):
        if len(reply.body) >= MIB and request.range[0] >= 8 * MIB:
            mock.hang()
    mock.fault = stop_halfway
    fetch = subprocess.Popen([PROGRAMS["plain"], "fetch", f"{mock.url}/{name}"])
    pages = site.parent / "cache/bundlefs/pages-1"
    eventually(lambda: sum(path.stat().st_blocks for path in pages.iterdir()) * 512 > 4 * MIB)
    fetch.kill()
    fetch.wait()
    mock.fault = behave
    mounted = mount(f"{mock.url}/{name}")
    assert files_of(mounted) == files and mounted.status()["bytes_downloaded"] < 13 * MIB


def test_a_stopped_process_does_not_hold_up_others_that_want_its_blocks(mock, site):
    url = f"{mock.url}/{publish_as('release', site, game())}"
    bundlefs("fetch", url)
    mock.fault = lambda request, reply: "bundles" in request.path and mock.hang()
    before = len(mock.requests)
    stopped = subprocess.Popen([PROGRAMS["plain"], "fetch", "--all", url])
    try:
        eventually(lambda: len(mock.requests) >= before + 2)
        stopped.send_signal(signal.SIGSTOP)
        mock.fault = behave
        assert bundlefs("cat", url, "lazy/music.ogg", "--network-timeout", 1, text=False).stdout == MUSIC
    finally:
        stopped.kill()
        stopped.wait()
