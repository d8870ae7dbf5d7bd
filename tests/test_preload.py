"""`preload`, and the profiles of `--record` and `--preload`."""
# flake8: noqa: F811
import os
import signal
import subprocess
import time

import pytest

from harness import ROOT, bundlefs, eventually, make_folder, make_tar
from remote_tools import (KIB, MIB, RULES, game, mock, noise, pack, progress_events,  # noqa: F401
                          publish, publish_as, read_at, site)
from servers import answer_with

REFERENCES = RULES + """
references:
  - {in: "**/*.level", match: 'use (\\S+)', path: '\\1'}
"""
LEVELS = {"lazy/one.level": b"use lazy/two.level", "lazy/two.level": b"use lazy/one.level use lazy/art/tree.png",
          "lazy/art/tree.png": noise(MIB), "lazy/art/rock.png": noise(MIB, 1), "lazy/other.png": noise(MIB, 2)}


def is_local(mounted, name):
    try:
        return (mounted / name).read_bytes() == LEVELS[name.removeprefix("game/")]
    except OSError:
        return False


@pytest.mark.parametrize("prefix", ["", "game/"])
def test_preload_brings_in_a_file_and_all_that_it_refers_to(mount, mock, site, prefix):
    publish(site, LEVELS, rules=REFERENCES)
    mounted = mount(f"{prefix}={mock.url}/release.json", build="asan")
    mock.fault = lambda *_: time.sleep(0.7)  # short work shows no progress
    before = mounted.status()["bytes_downloaded"]
    result = bundlefs("preload", mounted / f"{prefix}lazy/one.level", "--progress", "json", build="asan")
    last = progress_events(result, "preloading")[-1]
    assert last["done"] == last["total"] == mounted.status()["bytes_downloaded"] - before
    mock.fault = answer_with(404)
    assert [name for name in LEVELS if is_local(mounted, prefix + name)] == list(LEVELS)[:3]


@pytest.mark.parametrize("kind", ["release", "packed"])
def test_preload_takes_folders_and_several_paths(mount, mock, site, kind):
    mounted = mount(f"{mock.url}/{publish_as(kind, site, LEVELS)}", build="tsan")
    bundlefs("preload", "art", "one.level", cwd=mounted / "lazy")
    mock.fault = answer_with(404)
    assert is_local(mounted, "lazy/art/tree.png") and is_local(mounted, "lazy/art/rock.png")
    assert is_local(mounted, "lazy/one.level") and not is_local(mounted, "lazy/other.png")
    bundlefs("preload", mounted / "lazy/art")


def test_preload_fails_unless_all_is_there(work, mount, mock, site):
    publish(site, LEVELS)
    mounted = mount(f"{mock.url}/release.json", "--disk-quota", "2M", build="asan")
    assert "nothing" in bundlefs("preload", mounted / "nothing", status=1).stderr
    assert "--disk-quota" in bundlefs("preload", mounted, status=1).stderr
    mock.fault = answer_with(404)
    assert "404" in bundlefs("preload", mounted / "lazy/other.png", status=1).stderr
    assert "not on a bundlefs mount" in bundlefs("preload", work, status=1).stderr


def test_preload_has_nothing_to_do_for_local_files(work, mount):
    mounted = mount(make_tar(work / "a.tar", {"a": b"1", "link": "a", "dead": "x"}), make_folder(work / "d", {"b": b"2"}))
    bundlefs("preload", mounted)
    assert mounted.status()["bytes_read"] < 100 * KIB


ODD_NAMES = ["with space", "new\nline", "100%", "é", os.fsdecode(b"\xff"), " edge ", "#hash"]
LAUNCHED = {f"lazy/{i:02}/{name}": noise(20 * KIB, i) for i in range(8) for name in ODD_NAMES}
UNUSED = {"lazy/movie": noise(20 * MIB)}


def launch(root):
    assert not any((root / f"lazy/{i:02}/missing").exists() for i in range(8))
    assert len(os.listdir(root / "lazy")) == 9
    assert all(read_at(root / name, 0, MIB) == content for name, content in LAUNCHED.items())
    assert read_at(root / "lazy/movie", 10 * MIB, 4096) == UNUSED["lazy/movie"][10 * MIB:10 * MIB + 4096]


@pytest.mark.parametrize("build", ["asan", "tsan"])
@pytest.mark.parametrize("where", ["local", "writable", "remote"])
def test_a_recorded_launch_is_answered_without_the_daemon_once_it_is_preloaded(work, mount, mock, site, where, build):
    name = pack(site, LAUNCHED | UNUSED)
    recording = mount(site / name, "--record", work / "profile", build=build)
    launch(recording)
    assert "missing lazy/00/missing\n" in (work / "profile").read_text()
    options = {"local": [site / name], "writable": [site / name, "--loose", work / "loose"],
               "remote": [f"{mock.url}/{name}"]}[where]
    mounted = mount(*options, "--preload", work / "profile", build=build)
    eventually(lambda: not mounted.status()["preloading"] and mounted.status()["reads"] > len(LAUNCHED))
    before = mounted.status()["requests"]
    launch(mounted)
    opens_and_releases = 2 * (len(LAUNCHED) + 2) if "--real-opens" in mounted.common_arguments else 0
    assert mounted.status()["requests"] - before < 10 + opens_and_releases
    assert len(mock.requests) < 8 and mock.sent() < 2 * MIB


def test_one_profile_is_made_by_the_first_launch_and_grows_with_later_ones(work, mount):
    bundle = make_tar(work / "a.tar", {"a": b"1", "b": b"2"})
    for name in "ab":
        mounted = mount(bundle, "--record", work / "profile", "--preload", work / "profile")
        eventually(lambda: not mounted.status()["preloading"])
        (mounted / name).read_bytes()
        os.kill(mounted.pid, signal.SIGKILL)
    assert (work / "profile").read_text().splitlines() == [
        "bundlefs-profile 1", "found a", "read 0 4096 a", "found b", "read 0 4096 b"]


def test_a_stale_profile_does_no_harm_and_cannot_lead_off_the_mount(work, mount):
    os.mkfifo(work / "pipe")
    writer = subprocess.Popen(["sh", "-c", "echo opened > pipe"], cwd=work)
    (work / "profile").write_bytes("\ufeffbundlefs-profile 1\r\nmissing a\r\nfound gone\r\nread 9999 9999 a\r\n\r\n"
                                   "read 0 1 out/pipe\r\nread 0 1 link\r\nlist a\r\nread 0 1 .\r\nread 0".encode())
    mounted = mount(make_tar(work / "a.tar", {"a": b"1", "out": str(work), "link": str(work / "pipe")}),
                    "--preload", work / "profile", build="asan")
    eventually(lambda: not mounted.status()["preloading"])
    assert (mounted / "a").read_bytes() == b"1" and mounted.status()["helper_running"]
    assert writer.poll() is None and (work / "pipe").read_text() == "opened\n" and writer.wait() == 0


@pytest.mark.parametrize("text, cause", [
    ("", "not a profile"), ("bundlefs-profile 2\n", "newer format"), ("bundlefs-profile 1\nopen a\n", "profile:2"),
    ("bundlefs-profile 1\nread -1 2 a\n", "offset"), ("bundlefs-profile 1\nfound ../a\n", "profile:2"),
    ("bundlefs-profile 1\nfound 5%\n", "%25"), ("bundlefs-profile 1\nfound " + "a" * 20_000 + "\n", "profile:2")])
def test_a_bad_profile_is_refused(work, text, cause):
    (work / "profile").write_text(text)
    result = bundlefs("mount", make_tar(work / "a.tar", {"a": b"1"}), work / "mnt", "--preload", work / "profile",
                      status=1, build="asan")
    assert cause in result.stderr


def test_a_profile_that_waits_for_a_server_holds_up_neither_the_mount_nor_its_end(work, mount, mock, site):
    bundles = publish(site, game())
    mock.fault = lambda request, reply: bundles["lazy/music"]["file"] in request.path and mock.hang()
    (work / "profile").write_text("bundlefs-profile 1\nread 0 2000000 lazy/music.ogg\n")
    mounted = mount(f"{mock.url}/release.json", "--preload", work / "profile", "--network-timeout", 600, build="asan")
    assert (mounted / "main.lua").read_bytes() == game()["main.lua"] and mounted.status()["preloading"]
    mounted.unmount()


def test_the_first_format_of_profiles_still_replays(work, mount):
    mounted = mount(make_tar(work / "a.tar", {"art/100% é.png": b"1"}), "--preload", ROOT / "tests/fixtures/profile-1")
    eventually(lambda: mounted.status()["reads"] == 1)
