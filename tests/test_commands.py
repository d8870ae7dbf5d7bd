"""ls, cat, extract and verify, and what all commands share."""
import json
import os
import re
import stat
import tarfile

import pytest

from harness import PROGRAMS, bundlefs, files_of, make_folder, make_tar, run, snapshot
from samples import (GAME, GIB, KIB, KINDS, MIB, archive_of, assert_same_as_tar, by_tar, extracted, flip,
                     game_as, joined, member, noise, refusal, small_disk)

AS_USER = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"]


def test_ls_prints_sorted_paths_details_or_json(work, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    archive = make_tar(work / "a.tar", {"d": None, "d/b": b"123", "a": "d/b"})
    assert bundlefs("ls", archive).stdout == "a\nd/\nd/b\n"
    assert [line.split() for line in bundlefs("ls", "-l", archive).stdout.splitlines()] == [
        ["lrwxrwxrwx", "3", "2020-09-13", "12:26", "a", "->", "d/b"], ["drwxr-xr-x", "0", "2020-09-13", "12:26", "d/"],
        ["-rw-r--r--", "3", "2020-09-13", "12:26", "d/b"]]
    assert json.loads(bundlefs("ls", "--json", archive).stdout)[2] == {
        "path": "d/b", "type": "file", "size": 3, "mode": 0o644, "mtime": 1_600_000_000}
    assert json.loads(bundlefs("ls", "--json", joined(work / "empty.tar")).stdout) == []


@pytest.mark.parametrize("layers", [["base"], ["deep/down=base"], ["base", "patch"], ["base", "patch", "alone/b=dir"],
                                    ["base", "patch", "--ignore-case"]], ids=" ".join)
def test_ls_and_extract_give_the_tree_that_a_mount_shows(work, mount, monkeypatch, layers):
    monkeypatch.chdir(work)
    make_tar(work / "base", {"alone/a/x": b"1", "alone/A/x": b"22", "alone/a/.wh.x": b"", "alone/a/.wh.y": b"",
                             "alone/.wh..wh..opq": b"", "alone/link": "a/x", "both/kept": b"3", "both/gone/x": b"4",
                             "hidden/x": b"5", "replaced/x": b"6", "empty": None})
    make_tar(work / "patch", {"both/.wh.gone": b"", "both/new/x": b"7", "hidden/.wh..wh..opq": b"", "hidden/y": b"8",
                              "replaced": b"9"})
    make_folder(work / "dir", {"sub/x": b"0", "link": "sub"})
    shown = snapshot(mount(*layers), modes=True)
    listed = json.loads(bundlefs("ls", "--json", *layers, build="asan").stdout)
    assert [(entry["path"], entry["mode"], entry["size"]) for entry in listed] == [
        (path, stat.S_IMODE(shown[path][0]), len(shown[path][1] or ""))
        for path in sorted(shown, key=lambda path: path.split("/"))]
    bundlefs("extract", *layers, "-C", "out", build="asan")
    assert snapshot(work / "out", modes=True) == shown


def test_a_control_character_is_escaped_at_any_place_in_a_name(work):
    names = sorted("x" * place + control + "x" * (20 - place) for place in range(20) for control in "\x01\x1f\x7f")
    printed = bundlefs("ls", make_tar(work / "a.tar", dict.fromkeys(names, b""))).stdout
    assert printed.splitlines() == [re.sub("[^x]", lambda found: f"\\x{ord(found[0]):02x}", name) for name in names]


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(work):
    name = "a\nb\x1b[2J\u009b\""
    archive = make_tar(work / "a.tar", {name: b"", os.fsdecode(b"z\xff"): b""}, format=tarfile.GNU_FORMAT)
    assert bundlefs("ls", archive, text=False).stdout == b'a\\x0ab\\x1b[2J\\xc2\\x9b"\nz\xff\n'
    assert [entry["path"] for entry in json.loads(bundlefs("ls", "--json", archive).stdout)] == [name, "z\ufffd"]
    assert "\x1b" not in refusal("ls", joined(work / "b.tar", member("\x1b/..")))


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "packed.tar.zst"])
def test_cat_writes_a_file_and_follows_links(work, kind):
    archive = game_as(work, kind)
    for path, name in [("maps/world", "maps/world"), ("empty", "empty"), ("/./art//current", "art/hero.png")]:
        assert bundlefs("cat", archive, path, text=False, build="asan").stdout == GAME[name]


def test_cat_explains_what_it_cannot_write_and_never_leaves_the_tree(work):
    make_folder(work, {"secret": b"1"})
    archive = make_tar(work / "a.tar", {"d/a": b"1", "absolute": str(work / "secret"), "up": "../secret", "o": "o"})
    assert "d is a directory" in refusal("cat", archive, "d")
    assert "d/b: No such file" in refusal("cat", archive, "d/b")
    for path in ["absolute", "up", "../secret", "o", "d/a/b"]:
        assert bundlefs("cat", archive, path, status=1, cwd=work).stdout == ""


@pytest.mark.parametrize("command", [["cat", "a.tar", "a"], ["ls", "a.tar"]])
def test_output_that_cannot_be_written_is_a_failure(work, command):
    make_tar(work / "a.tar", {"a": b"1"})
    result = run("sh", "-c", '"$@" > /dev/full', "-", PROGRAMS["plain"], *command, cwd=work, status=1)
    assert "No space" in result.stderr


def test_extract_gives_tars_modes_and_times(work):
    archive = joined(work / "a.tar", member("d", type=tarfile.DIRTYPE, mode=0o555, mtime=1000),
                     member("d/a", b"1", mode=0o400, mtime=2000), member("pipe", type=tarfile.FIFOTYPE, mtime=3000),
                     member("link", type=tarfile.SYMTYPE, linkname="d", mtime=4000))
    target, wanted = extracted(archive, build="asan"), by_tar(archive)
    assert_same_as_tar(target, archive)
    assert all((target / name).lstat().st_mtime == (wanted / name).lstat().st_mtime for name in snapshot(wanted))


def test_a_user_can_extract_read_only_directories_twice(work):
    archive = joined(work / "a.tar", member("d", type=tarfile.DIRTYPE, mode=0o555), member("d/a", b"1", mode=0o466))
    program = make_folder(work, {"program": PROGRAMS["plain"].read_bytes(), "out": None}) / "program"
    program.chmod(0o755)
    os.chown(work / "out", 1234, 1234)
    for _ in range(2):
        run(*AS_USER, program, "extract", archive, "-C", work / "out", umask=0o022)
        assert snapshot(work / "out", modes=True) == {"d": (0o40555, None), "d/a": (0o100444, b"1")}


def test_extract_keeps_holes(work):
    with open(make_folder(work / "game", {}) / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"1", GIB)
    run("tar", "-Scf", work / "a.tar", "-C", work / "game", "sparse")
    status = (extracted(work / "a.tar") / "sparse").stat()
    assert status.st_size == GIB + 1 and status.st_blocks < 100


def test_extract_replaces_links_in_the_target_and_never_writes_through_them(work):
    outside = make_folder(work / "outside", {"a": b"safe", "b": b"safe"})
    target = make_folder(work / "out", {"d": str(outside), "soft": str(outside / "a"), "was-folder": None, "own": b"1"})
    os.link(outside / "b", target / "hard")
    members = {"d": None, "d/a": b"new", "soft": b"new", "hard": b"new", "was-folder": b"new"}
    bundlefs("extract", make_tar(work / "a.tar", members), "-C", target, build="asan")
    assert snapshot(target) == members | {"own": b"1"}
    assert snapshot(outside) == {"a": b"safe", "b": b"safe"}


@pytest.mark.parametrize("target", ["../outside", "{work}/outside"])
def test_an_archives_own_link_cannot_lead_extract_outside(work, target):
    outside = make_folder(work / "outside", {})
    link, file = {"d": target.format(work=work)}, {"d/a": b"1"}
    refusal("extract", make_tar(work / "both.tar", link | file), "-C", work / "out")
    bundlefs("extract", make_tar(work / "a.tar", link), make_tar(work / "b.tar", file), "-C", work / "out")
    assert (snapshot(outside), files_of(work / "out")) == ({}, file)


def test_extract_makes_no_device_and_no_set_id_file(work):
    folder = make_folder(work / "game", {"tool": b"1"})
    (folder / "tool").chmod(0o4755)
    archive = joined(work / "a.tar", member("disk", type=tarfile.BLKTYPE, devmajor=8))
    assert "disk: left out" in bundlefs("extract", archive, folder, "-C", work / "out").stderr
    assert snapshot(work / "out", modes=True) == {"tool": (stat.S_IFREG | 0o755, b"1")}


def test_extract_refuses_to_write_into_a_source(work):
    folder = make_folder(work / "game", {"a": b"1", "game/a": b"2"})
    for target in [folder, folder / "out", work]:
        assert "into the source" in refusal("extract", folder, "-C", target)
    assert files_of(folder) == {"a": b"1", "game/a": b"2"}


@pytest.mark.parametrize("kind", ["tar", "packed.tar.zst"])
def test_extract_onto_a_full_disk_leaves_the_old_file_and_no_part_of_a_new_one(work, kind):
    disk = make_folder(small_disk(work / "disk", "256k"), {"a": b"old"})
    for name in "ab":
        message = refusal("extract", archive_of(make_folder(work / name, {name: noise(MIB)}), kind), "-C", disk)
        assert f"{disk}/{name}" in message and "No space left" in message
        assert snapshot(disk) == {"a": b"old"}


@pytest.mark.parametrize("suffix, build", [("tar", "asan"), ("tar.zst", "tsan")])
def test_extract_shares_a_large_file_between_threads(work, suffix, build):
    files = {"huge": noise(13 * MIB + 1), "large": noise(4 * MIB + 1), "small": b"x"}
    bundlefs("pack", make_folder(work / "in", files), "-o", work / f"a.{suffix}")
    bundlefs("extract", work / f"a.{suffix}", "-C", work / "out", build=build)
    assert files_of(work / "out") == files
    bundlefs("verify", work / f"a.{suffix}", build=build)
    flip(work / f"a.{suffix}", 11 * MIB)
    for command in [["verify"], ["extract", "-C", work / "out"]]:
        assert "member 'huge'" in bundlefs(*command, work / f"a.{suffix}", build=build, status=1).stderr
    assert files_of(work / "out") == files


def test_extract_replaces_each_type_with_each_other(work):
    kinds = {"file": b"x", "directory": None, "link": "nowhere"}
    make_folder(work / "out", {f"{old}-{new}": kinds[old] for old in kinds for new in kinds})
    wanted = {f"{old}-{new}": kinds[new] and kinds[new] * 2 for old in kinds for new in kinds}
    bundlefs("extract", make_tar(work / "a.tar", wanted), "-C", work / "out", build="asan")
    assert snapshot(work / "out") == wanted


def test_extract_has_no_data_race(work):
    files = {f"d{n % 9}/f{n}": noise(n * 20, n) for n in range(900)}
    assert files_of(extracted(archive_of(make_folder(work / "game", files), "packed.tar.zst"), build="tsan")) == files


def test_verify_passes_every_sound_source_and_says_which_have_no_checksums(work):
    sources = {kind: game_as(work, kind) for kind in KINDS} | {"directory": work / "game"}
    lines = dict(zip(sources, bundlefs("verify", *sources.values(), build="asan").stdout.splitlines(), strict=True))
    assert all(line.startswith(f"{sources[kind]}: OK") for kind, line in lines.items())
    assert [kind for kind, line in lines.items() if "no checksums" in line] == ["tar", "directory"]


@pytest.mark.parametrize("kind", ["tar.gz", "packed.tar", "packed.tar.zst", "zip"])
def test_verify_finds_damage_even_in_a_hidden_layer(work, kind):
    archive = archive_of(make_folder(work / "game", {"a": noise(MIB)}), kind)
    bundlefs("verify", archive)
    flip(archive, 500 * KIB)
    assert str(archive) in refusal("verify", archive, make_tar(work / "top.tar", {"a": b"1"}))


@pytest.mark.parametrize("arguments, complaint", [
    ([], "Usage"), (["dance"], "unknown command"), (["ls"], "usage"), (["mount", "a.tar"], "usage"),
    (["ls", "--colour", "a.tar"], "--colour"), (["ls", "-x", "a.tar"], "-x"), (["extract", "a.tar"], "-C"),
    (["ls", "a.tar", "--cache-size"], "needs a value"), (["ls", "a.tar", "--cache-size=lots"], "not a size"),
    (["ls", "a.tar", "--cache-size=1K"], "at least 1M"), (["ls", "a.tar", "--strip-components=-1"], "whole number"),
    (["ls", "a.tar", "--progress=loud"], "bar, json or none"), (["mount", "a.tar", ""], "empty"),
    (["mount", "a.tar", "m", "-o", "colour"], "colour"), (["mount", "a.tar", "m", "-o", "loose"], "needs a value"),
    (["mount", "a.tar", "m", "-o", "ro,loose=l"], "writable"), (["pack", "."], "-o"),
])
def test_wrong_usage_exits_with_2_and_does_nothing(work, arguments, complaint):
    make_tar(work / "a.tar", {"a": b"1"})
    result = bundlefs(*arguments, status=2, cwd=work, build="asan")
    assert complaint in result.stderr and not result.stdout
    assert os.listdir(work) == ["a.tar"]


def test_every_command_has_help():
    commands = [line.split()[0] for line in bundlefs("--help").stdout.splitlines() if line.startswith("  ")]
    assert {"mount", "unmount", "status", "ls", "cat", "extract", "verify", "pack"} <= set(commands)
    for command in commands:
        assert bundlefs(command, "--help").stdout.startswith(f"Usage: bundlefs {command} ")


def test_work_that_lasts_reports_progress_as_json_lines(work):
    archive = archive_of(make_folder(work / "game", {"a": noise(4 * MIB)}), "tar.gz")
    slowed = ["strace", "-f", "-o", work / "trace", "-e", "inject=preadv2:delay_exit=25ms", PROGRAMS["plain"]]
    result = run(*slowed, "ls", archive, "--progress=json")
    events = [json.loads(line) for line in result.stderr.splitlines()]
    assert result.stdout == "a\n"
    assert {(event["task"], event["subject"]) for event in events} == {("indexing", str(archive))}
    assert [event["done"] for event in events] == sorted(event["done"] for event in events)
    assert events[-1]["done"] == events[-1]["total"] == archive.stat().st_size


def test_a_value_in_an_option_list_keeps_its_commas_in_double_quotes(work, mount):
    archive = make_tar(work / "a.tar", {"a": b""})
    (mount(archive, "-o", f'loose="{work}/x,y",locale="zh-CN,en",noexec') / "b").touch()
    assert os.listdir(work / "x,y") == ["b"]
    assert "double quotes" in bundlefs("mount", archive, work / "mnt", "-o", "locale=zh-CN,en", status=2).stderr


def test_reading_an_indexed_archive_loads_none_of_the_large_libraries(work):
    archive = make_tar(work / "a.tar", {"a": b"x"})
    first, again = (bundlefs("cat", archive, "a", env={**os.environ, "LD_DEBUG": "files"}).stderr for _ in range(2))
    assert "libarchive" in first and not re.search("libarchive|libcrypto|libcurl", again)
