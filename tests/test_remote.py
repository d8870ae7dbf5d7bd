"""Bundles and releases at URLs, from servers that behave."""
# flake8: noqa: F811
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import bundlefs, eventually, files_of, make_tar, run
from remote_tools import (KIB, MIB, RULES, game, mock, nginx, noise, pack, progress_events, publish,  # noqa: F401
                          publish_as, read_at, site)
from samples import peak_memory
from servers import compress_openly, ignore_ranges

KINDS = ["release", "packed"]


@pytest.mark.parametrize("folder", ["", "whole/", "gzip/"])
@pytest.mark.parametrize("name", ["release.json", "game.tar.zst", "game.tar", "other.tar", "other.tgz", "other.txz"])
def test_every_kind_of_source_mounts_from_every_kind_of_server(mount, nginx, site, name, folder):
    files = game(700 * KIB)
    if name.startswith("other"):
        make_tar(site / name, files, {"tar": "w", "tgz": "w:gz", "txz": "w:xz"}[name[-3:]])
    else:
        publish(site, files) if name == "release.json" else pack(site, files, name)
    mounted = mount(f"{nginx.url}/{folder}{name}", build="asan")
    assert files_of(mounted) == files
    first = mounted.status()["bytes_downloaded"]
    assert 1000 * KIB <= first < 1300 * KIB
    mounted.remount()
    assert files_of(mounted) == files
    assert mounted.status()["bytes_downloaded"] < 400 * KIB  # a server without ranges is cut off late


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_takes_a_url(work, nginx, site, kind):
    files = game()
    url = f"{nginx.url}/{publish_as(kind, site, files)}"
    assert "data/lazy/music.ogg" in bundlefs("ls", f"data={url}?a=b", build="asan").stdout
    assert bundlefs("cat", url, "lazy/music.ogg", text=False, build="asan").stdout == files["lazy/music.ogg"]
    bundlefs("extract", url, "-C", work / "out", build="asan")
    assert files_of(work / "out") == files
    assert bundlefs("verify", url, build="asan").stdout == f"{url}: OK\n"


@pytest.mark.parametrize("kind", KINDS)
def test_verify_checks_the_server_and_not_the_cache(nginx, site, kind):
    url = f"{nginx.url}/{publish_as(kind, site, game())}"
    bundlefs("fetch", "--all", url)
    largest = max(site.rglob("*.zst"), key=lambda path: path.stat().st_size)
    times = largest.stat()
    with open(largest, "r+b") as file:
        file.seek(MIB)
        file.write(b"rot")
    os.utime(largest, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert largest.name in bundlefs("verify", url, "--network-timeout", 1, status=1).stderr


def test_names_with_spaces_and_other_scripts_work_raw_or_escaped(nginx, site):
    make_tar(site / "my gäme+1.tar", {"a": b"1"})
    for name in ["my gäme+1.tar", "my%20g%C3%A4me%2B1.tar"]:
        assert bundlefs("cat", f"{nginx.url}/{name}", "a").stdout == "1"


def test_only_built_in_bundles_come_before_the_mount_is_ready(mount, mock, site):
    bundles = publish(site, game())
    mounted = mount(f"{mock.url}/release.json")
    assert [path.name for path in (mounted / "lazy").iterdir()] == ["music.ogg"]
    asked = {request.path[1:] for request in mock.requests}
    assert {name for name, bundle in bundles.items() if bundle["file"] in asked} == {"root", "core"}
    mock.requests.clear()
    assert (mounted / "core/atlas.png").read_bytes() == game()["core/atlas.png"]
    assert not mock.requests


def test_built_in_bundles_download_in_parallel_with_exact_progress(work, mock, site):
    bundles = publish(site, {f"part{i}/data": noise(100 * KIB + i, i) for i in range(4)})
    names, waiting = {"/" + bundle["file"] for bundle in bundles.values()}, set()

    def answer_only_all_together(request, reply):
        if request.path in names:
            waiting.add(request.path)
            eventually(lambda: waiting == names)
            time.sleep(0.6)  # short work shows no progress
    mock.fault = answer_only_all_together
    last = progress_events(bundlefs("fetch", f"{mock.url}/release.json", "--progress", "json"), "downloading")[-1]
    assert last["done"] == last["total"] == sum(bundle["size"] for bundle in bundles.values())
    assert last["rate"] > 0 and last["seconds_left"] == 0
    assert len([request for request in mock.requests if request.path in names]) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_read_in_a_large_file_downloads_little(mount, nginx, site, kind):
    files = game(40_000_000)
    mounted = mount(f"{nginx.url}/{publish_as(kind, site, files)}")
    for offset in [0, 20_000_000, 39_000_000]:
        before = mounted.status()["bytes_downloaded"]
        assert read_at(mounted / "lazy/music.ogg", offset, 4096) == files["lazy/music.ogg"][offset:offset + 4096]
        assert mounted.status()["bytes_downloaded"] - before < MIB
    mounted.unmount()
    assert nginx.sent() < 2 * MIB


def test_a_stream_is_fetched_ahead_in_long_requests_on_few_connections(mount, nginx, site):
    files = game(40 * MIB)
    publish(site, files)
    mounted = mount(f"{nginx.url}/release.json", build="tsan")
    assert read_at(mounted / "lazy/music.ogg", 0, 8 * MIB) == files["lazy/music.ogg"][:8 * MIB]
    eventually(lambda: mounted.status()["bytes_downloaded"] > 12 * MIB)
    assert mounted.status()["bytes_downloaded"] < 20 * MIB
    assert (mounted / "lazy/music.ogg").read_bytes() == files["lazy/music.ogg"]
    assert mounted.status()["bytes_downloaded"] < 41 * MIB
    assert len(nginx.log()) < 40 * MIB / (128 * KIB) / 2
    assert len({connection for _, connection, _ in nginx.log()}) <= 24


def test_only_the_chosen_locales_are_fetched(mount, nginx, site):
    files = {f"voice/{locale}/hello.ogg": noise(200 * KIB, i) for i, locale in enumerate(["de", "en", "fr"])}
    publish(site, files, rules=RULES + "  - {path: voice, locales: true}\n")
    bundlefs("fetch", "--all", "--locale", "de", f"{nginx.url}/release.json")
    mounted = mount(f"{nginx.url}/release.json", "--locale", "de")
    assert files_of(mounted) == {"voice/hello.ogg": files["voice/de/hello.ogg"]}
    assert nginx.sent() < 300 * KIB


def test_an_encrypted_release_is_fetched_without_its_key_and_cached_sealed(work, mount, nginx, site):
    bundlefs("keygen", "-o", work / "key")
    files = {"lazy/hidden-name.bin": noise(200 * KIB)}
    publish(site, files, "--key-file", work / "key", rules=RULES.replace("on-demand", "on-demand, encrypt: true")
            .replace("file-path", "rule-path"))
    bundlefs("fetch", "--all", f"{nginx.url}/release.json")
    assert "key" in bundlefs("ls", f"{nginx.url}/release.json", status=1).stderr
    assert files_of(mount(f"{nginx.url}/release.json", "--key-file", work / "key")) == files
    cached = b"".join(files_of(work / "cache").values())
    assert b"hidden-name" not in cached and noise(200 * KIB)[1000:1032] not in cached


@pytest.mark.parametrize("kind", KINDS)
def test_a_pin_admits_only_its_own_bytes(nginx, site, kind):
    name = publish_as(kind, site, game())
    digest = hashlib.sha256((site / name).read_bytes()).hexdigest()
    url = f"{nginx.url}/{name}#sha256="
    assert digest in bundlefs("ls", url + "0" * 64, status=1, build="asan").stderr
    assert "main.lua" in bundlefs("ls", url + digest.upper(), build="asan").stdout
    assert "64 hexadecimal digits" in bundlefs("ls", url + "abc", status=1).stderr
    nginx.stop()
    assert "main.lua" in bundlefs("ls", url + digest).stdout
    assert "not the pinned one" in bundlefs("ls", url + "0" * 64, status=1).stderr


@pytest.mark.parametrize("path", ["../secret", "/secret", "a/../../secret", "%2e%2e/secret", "//127.0.0.1/secret"])
def test_a_manifest_cannot_name_a_path_outside_its_folder(mock, site, path):
    publish(site, game())
    manifest = json.loads((site / "release.json").read_text())
    manifest["bundles"][0]["file"] = path
    (site / "release.json").write_text(json.dumps(manifest))
    bundlefs("fetch", "--all", f"{mock.url}/release.json", status=1, build="asan")
    assert [request.path for request in mock.requests] == ["/release.json"]


def test_a_manifest_longer_than_the_first_request_is_read_whole(nginx, site):
    files = {f"lazy/{i}": b"%d" % i for i in range(500)}
    publish(site, files)
    assert (site / "release.json").stat().st_size > 64 * KIB
    for folder in ["", "whole/", "gzip/"]:
        assert bundlefs("cat", f"{nginx.url}/{folder}release.json", "lazy/499", build="asan").stdout == "499"


def test_a_bundle_that_is_always_sent_compressed_works(mock, site):
    files = game()
    name = pack(site, files)
    mock.fault = lambda request, reply: compress_openly(request, reply)
    assert bundlefs("cat", f"{mock.url}/{name}", "lazy/music.ogg", text=False).stdout == files["lazy/music.ogg"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_server_that_cannot_say_what_changed_never_gives_old_bytes(mock, site, ranges):
    mock.fault = lambda request, reply: (ranges or ignore_ranges(request, reply), reply.headers.pop("ETag"))
    for last in [b"1", b"2"]:
        make_tar(site / "a.tar", {"first": noise(MIB), "last": last})
        assert bundlefs("cat", f"{mock.url}/a.tar", "last", text=False).stdout == last


def test_a_new_release_downloads_only_what_changed_and_swaps_in_on_refresh(mount, nginx, site):
    files = game()
    publish(site, files)
    mounted = mount(f"{nginx.url}/release.json", build="asan")
    assert files_of(mounted) == files
    inode, before = (mounted / "core/atlas.png").stat().st_ino, len(nginx.log())
    bundlefs("layers", mounted, "refresh")
    files["main.lua"] = b"print('again')\n"
    bundles = publish(site, files)
    assert (mounted / "main.lua").read_bytes() != files["main.lua"]
    bundlefs("layers", mounted, "refresh")
    assert files_of(mounted) == files and (mounted / "core/atlas.png").stat().st_ino == inode
    assert [path for _, _, path in nginx.log()[before:] if ".tar" in path] == ["/" + bundles["root"]["file"]]


def test_a_replaced_bundle_is_never_mixed_with_the_mounted_one(mount, mock, site):
    name = pack(site, game())
    mounted = mount(f"{mock.url}/{name}", "--network-timeout", 1)
    files = game() | {"lazy/music.ogg": noise(2 * MIB, 9)}
    pack(site, files)
    with pytest.raises(OSError):
        (mounted / "lazy/music.ogg").read_bytes()
    bundlefs("layers", mounted, "refresh")
    assert files_of(mounted) == files


def test_urls_are_added_to_and_removed_from_a_running_mount(work, mount, nginx, site):
    make_tar(site / "dlc.tar", {"b": b"2"})
    mounted = mount(make_tar(work / "base.tar", {"a": b"1"}))
    bundlefs("layers", mounted, "add", f"dlc={nginx.url}/dlc.tar?key=1")
    assert files_of(mounted) == {"a": b"1", "dlc/b": b"2"}
    bundlefs("layers", mounted, "remove", f"{nginx.url}/dlc.tar")
    assert files_of(mounted) == {"a": b"1"}


def test_an_on_demand_file_is_copied_up_whole(work, mount, nginx, site):
    publish(site, game())
    mounted = mount(f"{nginx.url}/release.json", "--loose", work / "loose", build="asan")
    with open(mounted / "lazy/music.ogg", "ab") as file:
        file.write(b"more")
    assert (work / "loose/lazy/music.ogg").read_bytes() == game()["lazy/music.ogg"] + b"more"


def test_with_the_server_down_the_newest_complete_release_mounts_and_says_so(mount, nginx, site):
    url = f"{nginx.url}/release.json"
    for version in [b"1", b"2"]:
        publish(site, game() | {"main.lua": version})
        bundlefs("fetch", url)
    (site / publish(site, game() | {"main.lua": b"3"})["root"]["file"]).unlink()
    assert "404" in bundlefs("fetch", url, status=1).stderr
    nginx.stop()
    mounted = mount(url, "--network-timeout", 1, build="asan")
    assert "offline" in mounted.messages and "offline" in bundlefs("status", mounted).stdout
    assert mounted.status()["offline"] and mounted.status()["layers"][0]["offline"]
    assert (mounted / "main.lua").read_bytes() == b"2"
    bundlefs("layers", mounted, "refresh", status=1)
    bundlefs("fetch", url, "--network-timeout", 1, status=1)

    nginx.start()
    publish(site, game())
    bundlefs("layers", mounted, "refresh")
    assert files_of(mounted) == game()
    assert not mounted.status()["offline"] and not mounted.status()["layers"][0]["offline"]


@pytest.mark.parametrize("name", ["release.json", "game.tar.zst", "other.tar", "gzip/other.tar"])
def test_what_was_fetched_works_offline_in_full(mount, nginx, site, name):
    publish(site, game()), pack(site, game()), make_tar(site / "other.tar", game())
    bundlefs("fetch", "--all", f"{nginx.url}/{name}", build="asan")
    nginx.stop()
    assert files_of(mount(f"{nginx.url}/{name}")) == game()


def test_failures_name_the_url_and_the_cause(work, nginx, site):
    (site / "empty").touch()
    (site / "page").write_text("<html>Welcome</html>" * 100)
    for name, cause in [("missing", "404"), ("empty", "empty"), ("page", "archive")]:
        message = bundlefs("mount", f"{nginx.url}/{name}", work / "mnt", status=1, build="asan").stderr
        assert f"{nginx.url}/{name}: " in message and cause in message
    bundlefs("fetch", site / "page", status=2)
    nginx.stop()
    assert "no complete copy" in bundlefs("ls", f"{nginx.url}/page", "--network-timeout", 1, status=1).stderr


def test_local_work_does_not_load_libcurl(work, mount):
    mounted = mount(make_tar(work / "a.tar", {"a": b"1"}))
    assert "libcurl" not in run("cat", f"/proc/{mounted.pid}/maps").stdout


def test_many_downloads_at_once_stay_within_a_small_cap(mount, nginx, site):
    files = {f"lazy/{number}": noise(MIB, number) for number in range(24)}
    publish(site, {**files, "lazy/first": b"1"})
    shown = mount(f"{nginx.url}/release.json", "--cache-size=4M")
    assert (shown / "lazy/first").read_bytes() == b"1"
    loaded = peak_memory(shown.pid)
    with ThreadPoolExecutor(len(files)) as readers:
        assert all(readers.map(lambda name: (shown / name).read_bytes() == files[name], files))
    assert peak_memory(shown.pid) - loaded <= 4 * MIB + 4 * MIB  # the cap, and threads
