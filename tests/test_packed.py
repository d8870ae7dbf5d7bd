"""A packed bundle is an ordinary tar to other tools, and needs no scan here."""
import os
import struct
import tarfile

import pytest

from harness import ROOT, bundlefs, files_of, make_folder, run, snapshot
from samples import GAME, KIB, MIB, archive_of, by_tar, extracted, noise, pipe, prose, refusal, scratch, small_disk

KINDS = ["packed.tar", "packed.tar.zst"]
ODD = {"n" * 100: b"1", "n" * 101: b"2", "d" * 200 + "/" + "f" * 255: b"3", "far": "t" * 300, "caf\u00e9": b"4",
       "cafe\u0301": b"5", os.fsdecode(b"latin\xe9"): b"6", "z" * 150: b"3"}


@pytest.mark.parametrize("tool", [["tar"], ["tar", "-i"], ["bsdtar"]], ids=" ".join)
@pytest.mark.parametrize("kind", KINDS)
def test_other_tools_extract_it_without_a_warning(work, kind, tool):
    game = make_folder(work / "game", GAME | ODD)
    (game / "main.cfg").chmod(0o750)
    os.mkfifo(game / "pipe")
    archive = archive_of(game, kind)
    target = scratch(archive)
    assert run(*tool, "-xf", archive, "-C", target).stderr == ""
    assert snapshot(target, modes=True) == snapshot(extracted(archive), modes=True) == snapshot(game, modes=True)


@pytest.mark.parametrize("kind", KINDS)
def test_identical_files_are_stored_once_and_stay_separate_files(work, mount, kind):
    content = noise(MIB)
    files = {f"copy{n}": content for n in range(5)} | {"near": content[:-1] + b"!"}
    archive = archive_of(make_folder(work / "game", files), kind)
    assert archive.stat().st_size < 2.1 * MIB
    assert files_of(by_tar(archive)) == files
    shown = mount(archive, "--loose", work / "loose")
    (shown / "copy1").write_bytes(b"edited")
    assert files_of(shown) == files | {"copy1": b"edited"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_mount_reads_only_the_index(work, mount, kind):
    files = {f"f{n}": noise(5 * KIB, n) for n in range(1000)}
    shown = mount(archive_of(make_folder(work / "game", files), kind))
    assert shown.status()["bytes_read"] < 64 * KIB
    assert files_of(shown) == files


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_folder_packs(work, kind):
    archive = archive_of(make_folder(work / "game", {}), kind)
    assert snapshot(by_tar(archive)) == snapshot(extracted(archive)) == {}


def test_the_bytes_do_not_depend_on_the_number_of_threads(work):
    game = make_folder(work / "game", {f"f{n}": prose(MIB, n) for n in range(4)})
    for threads in [1, 7]:
        bundlefs("pack", game, "-o", work / f"{threads}.tar.zst", "--threads", threads, build="asan")
    assert (work / "1.tar.zst").read_bytes() == (work / "7.tar.zst").read_bytes()


def test_the_seek_table_is_zstds_standard_one(work):
    data = archive_of(make_folder(work / "game", GAME), "packed.tar.zst").read_bytes()
    count, _, magic = struct.unpack("<IBI", data[-9:])
    assert magic == 0x8F92EAB1
    start = 0
    for stored, size in struct.iter_unpack("<II", data[-9 - 8 * count:-9]):
        assert len(pipe(["zstd", "-d"], data[start:start + stored])) == size
        start += stored
    assert struct.unpack_from("<II", data, start) == (0x184D2A5E, len(data) - start - 8)


@pytest.mark.parametrize("tool", ["tar", "bsdtar"])
@pytest.mark.parametrize("size", [1, 100 * KIB])
def test_what_tar_appends_afterwards_shows(work, tool, size):
    files = {f"f{n}": b"%d" % n for n in range(2000)}
    archive = archive_of(make_folder(work / "game", files), "packed.tar")
    bundlefs("ls", archive)
    added = {"f1": noise(size), "new": b"1"}
    run(tool, "-rf", archive, "-C", make_folder(work / "more", added), *added)
    assert files_of(extracted(archive)) == files_of(by_tar(archive)) == files | added


@pytest.mark.parametrize("kind", KINDS)
def test_of_two_joined_bundles_the_first_shows_as_in_tar(work, kind):
    one, two = (archive_of(make_folder(work / name, {name: b"1"}), kind) for name in ["one", "two"])
    one.write_bytes(one.read_bytes() + two.read_bytes())
    assert files_of(extracted(one)) == files_of(by_tar(one)) == {"one": b"1"}


def test_a_bundle_inside_the_folder_does_not_pack_itself(work):
    game = make_folder(work / "game", {"a": b"1"})
    for _ in range(2):
        bundlefs("pack", ".", "-o", "out.tar", cwd=game)
    with tarfile.open(game / "out.tar") as archive:
        assert archive.getnames() == ["a"]


def test_a_full_disk_leaves_the_old_bundle(work):
    disk = make_folder(small_disk(work / "disk", "256k"), {"a.tar.zst": b"old"})
    assert "No space" in refusal("pack", make_folder(work / "game", {"a": noise(MIB)}), "-o", disk / "a.tar.zst")
    assert snapshot(disk) == {"a.tar.zst": b"old"}


@pytest.mark.parametrize("name", ["packed-v1.tar", "packed-v1.tar.zst"])
def test_bundles_of_version_1_still_open(mount, name):
    shown = mount(ROOT / "tests/fixtures" / name)
    assert shown.status()["layers"][0]["kind"] == "packed"
    assert snapshot(shown) == {"d": None, "d/a": b"hello\n", "d/copy": b"hello\n", "empty": b"", "link": "d/a"}
    assert bundlefs("verify", ROOT / "tests/fixtures" / name).stdout.endswith(": OK\n")


@pytest.mark.parametrize("name", ["packed-v1.tar", "packed-v1.tar.zst"])
def test_a_later_version_asks_for_an_upgrade(work, name):
    data = (ROOT / "tests/fixtures" / name).read_bytes()
    (work / name).write_bytes(data.replace(b"BFSPACKD\1", b"BFSPACKD\77"))
    assert "upgrade bundlefs" in refusal("ls", work / name)
