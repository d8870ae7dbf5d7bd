"""A bad source is refused with its name and the place; damage found later is EIO, never wrong bytes."""
import errno
import gzip
import os
import random
import re
import tarfile
import zipfile

import pytest

from harness import bundlefs, files_of, make_folder, make_tar, run
from samples import (KIB, MIB, archive_of, flip, game_as, joined, member, noise, offset_of, pipe, prose, refusal,
                     tar_bytes)

FILES = {f"folder/file{n}": prose(n * 9 * KIB + 1, n) for n in range(8)}
CHECKSUMMED = ["tar.gz", "tar.zst", "framed.tar.zst", "tar.xz", "tar.bz2", "tar.lz4", "packed.tar", "packed.tar.zst",
               "zip", "7z"]
ROUNDS = int(os.environ.get("BUNDLEFS_DAMAGE_ROUNDS", 12))


def try_extract(archive, target):
    """The files, or None if the archive was refused with its name and a place."""
    result = bundlefs("extract", archive, "-C", target, build="asan", status=None)
    if result.returncode:
        assert result.returncode == 1 and str(archive) in result.stderr
        assert re.search(r"offset \d+", result.stderr), result.stderr
        return None
    return files_of(target)


@pytest.mark.parametrize("kind", ["tar", "newc.cpio", "iso", *CHECKSUMMED])
def test_a_source_cut_anywhere_is_refused_unless_no_file_is_lost(work, kind):
    archive = archive_of(make_folder(work / "game", FILES), kind)
    whole, dice = archive.read_bytes(), random.Random(kind)
    for number in range(ROUNDS):
        length = dice.choice([dice.randrange(1, len(whole)), len(whole) - dice.randint(1, 300)]) | 1
        archive.write_bytes(whole[:length])
        assert try_extract(archive, work / f"out{number}") in [None, FILES], length


@pytest.mark.parametrize("kind", CHECKSUMMED)
def test_a_flipped_byte_never_gives_wrong_bytes_where_there_are_checksums(work, kind):
    archive = archive_of(make_folder(work / "game", FILES), kind)
    size, dice, refused = archive.stat().st_size, random.Random(kind), 0
    for number in range(ROUNDS):
        offset = dice.choice([dice.randrange(size), dice.randrange(size), dice.randrange(60),
                              size - dice.randint(1, 1500)])
        flip(archive, offset)
        files = try_extract(archive, work / f"out{number}")
        # A zip has no checksum of its names.
        assert files in [None, FILES] or kind == "zip" and set(files.values()) <= set(FILES.values()), offset
        refused += files is None
        flip(archive, offset)
    assert refused


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_a_damaged_tar_header_is_refused_with_its_offset_and_the_member_before(work, format):
    archive = make_tar(work / "a.tar", FILES, format=format)
    offset, dice = offset_of(archive, "folder/file3"), random.Random(0)
    for within in dice.sample([*range(148), *range(156, 512)], ROUNDS):
        flip(archive, offset + within)
        assert f"{archive}: header at offset {offset}, after member 'folder/file2'" in refusal("ls", archive)
        flip(archive, offset + within)


@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"])
def test_a_tar_cut_inside_a_member_names_that_member_and_mounts_nothing(work, compress):
    archive = make_tar(work / "a.tar", FILES)
    offset = offset_of(archive, "folder/file7")
    archive.write_bytes(compress(archive.read_bytes())[:offset + 40 * KIB])
    assert f"{archive}: member 'folder/file7' at offset {offset}: " in refusal("mount", archive, work / "mnt")
    assert not os.path.ismount(work / "mnt")


def test_a_damaged_gzip_header_between_two_members_is_not_the_end(work):
    (work / "a.gz").write_bytes(gzip.compress(member("a", b"1")) + b"\0" + gzip.compress(tar_bytes({"b": b"2"}))[1:])
    assert "after member 'a'" in refusal("ls", work / "a.gz")


@pytest.mark.parametrize("headers", [
    {"GNU.sparse.major": "2", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "9999"},
    {"GNU.sparse.size": "9999", "GNU.sparse.map": "0,4096,8192,4096"},
    {"GNU.sparse.size": "9999", "GNU.sparse.map": "2048,512,0,512"},
    {"GNU.sparse.size": "100", "GNU.sparse.map": "0,512,2048,512"},
    {"GNU.sparse.size": "9999", "GNU.sparse.map": "0,512,x"},
], ids=["unknown-version", "longer-than-the-data", "out-of-order", "past-the-end", "not-numbers"])
@pytest.mark.parametrize("compress", [bytes, lambda data: pipe(["xz"], data)], ids=["plain", "xz"])
def test_a_bad_sparse_map_is_refused(work, headers, compress):
    archive = joined(work / "a.tar", member("a", noise(1024), tarfile.PAX_FORMAT, pax_headers=headers),
                     member("b", noise(20 * KIB)))
    archive.write_bytes(compress(archive.read_bytes()))
    assert "at offset" in refusal("ls", archive, build="asan")


def test_each_volume_of_a_split_tar_is_refused(work):
    game = make_folder(work / "game", {"a": noise(30 * KIB)})
    run("tar", "-cM", "-L20", "-f", work / "1.tar", "-f", work / "2.tar", "-C", game, "a")
    assert "truncated" in refusal("ls", work / "1.tar")
    assert "earlier volume" in refusal("ls", work / "2.tar")


def test_a_malformed_pax_record_is_refused(work):
    archive = joined(work / "a.tar", member("x", b"99 path=real-name\n", type=tarfile.XHDTYPE), member("stand-in"))
    assert "at offset 0" in refusal("ls", archive)


def test_a_member_of_no_known_type_is_refused(work):
    archive = archive_of(make_folder(work / "game", {"a": b"1"}), "odc.cpio")
    archive.write_bytes(archive.read_bytes().replace(b"100644", b"030644"))
    assert "type is unknown" in refusal("ls", "-l", archive)


@pytest.mark.parametrize("content", [
    b"", b"x", b"just some text\n" * 99, noise(MIB), gzip.compress(b"text" * 999), bytes(5000), bytes(3 * MIB),
    bytes(KIB) + noise(KIB),
], ids=["empty", "one-byte", "text", "noise", "gzipped-text", "zeros", "unfinished-download", "disk-image"])
def test_what_is_not_an_archive_is_refused(work, content):
    (work / "a.tar").write_bytes(content)
    assert f"{work}/a.tar: not an archive" in refusal("mount", work / "a.tar", work / "mnt")


def test_a_missing_file_and_a_pipe_are_refused(work):
    os.mkfifo(work / "pipe")
    assert f"{work}/pipe: not a regular file" in refusal("ls", work / "pipe")
    assert re.search(f"{work}/missing: .*No such file", refusal("ls", work / "missing"))


@pytest.mark.parametrize("name, options", [
    ("../a", []), ("a/../b", []), ("a/..", []), ("/../a", []), ("..\\a", ["--backslash-paths"]),
    ("../a/b", ["--strip-components=1"]),
])
def test_a_member_with_dot_dot_is_refused(work, name, options):
    message = refusal("extract", joined(work / "a.tar", member("ok"), member(name)), "-C", work / "out", *options)
    assert f"member '{name}' at offset 512: the path contains '..'" in message
    assert not (work / "out").exists()


def test_dot_dot_is_refused_in_a_zip_and_in_a_hard_link(work):
    with zipfile.ZipFile(work / "a.zip", "w") as archive:
        archive.writestr("../a", b"1")
    assert "'..'" in refusal("ls", work / "a.zip")
    assert "'..'" in refusal("ls", joined(work / "a.tar", member("a", type=tarfile.LNKTYPE, linkname="../secret")))


@pytest.mark.parametrize("blocks, cause", [
    ([member("a", type=tarfile.LNKTYPE, linkname="nothing")], "not an earlier file"),
    ([member("a"), member("a/b")], "something other than a directory"),
    ([member("a/b"), member("a")], "not empty"),
    ([member("a", type=tarfile.SYMTYPE, linkname="a"), member("a/b")], "something other than a directory"),
], ids=["link-to-nothing", "under-a-file", "over-a-directory", "link-loop"])
def test_members_that_make_no_tree_are_refused(work, blocks, cause):
    assert cause in refusal("ls", joined(work / "a.tar", *blocks), build="asan")


def test_paths_at_the_limits_are_accepted(work):
    names = ["n" * 255, "d/" * 255 + "f", ("p" * 255 + "/") * 15 + "p" * 255]
    archive = joined(work / "a.tar", *(member(name, b"1") for name in names))
    assert [bundlefs("cat", archive, name).stdout for name in names] == ["1"] * 3
    bundlefs("extract", archive, "-C", work / "out", build="asan")
    assert run("find", work / "out", "-type", "f", "-printf", "%s").stdout == "111"


def test_a_member_that_claims_more_than_the_file_holds_is_refused_at_once(work):
    assert "member 'a' at offset 0" in refusal("ls", joined(work / "a.tar", member("a", size=1 << 59)))


def assert_fails_with_eio(path):
    with pytest.raises(OSError) as failure:
        path.read_bytes()
    assert failure.value.errno == errno.EIO


@pytest.mark.parametrize("kind", ["packed.tar", "packed.tar.zst"])
def test_damage_in_a_packed_bundle_is_eio_for_that_file_alone(work, mount, kind):
    files = {name: noise(MIB, name) for name in "abc"}
    archive = archive_of(make_folder(work / "game", files), kind)
    flip(archive, archive.stat().st_size // 2)
    shown = mount(archive, build="asan")
    assert_fails_with_eio(shown / "b")
    assert_fails_with_eio(shown / "b")
    assert [(shown / name).read_bytes() for name in "ac"] == [files["a"], files["c"]]
    assert (shown / "b").stat().st_size == MIB and shown.status()["io_errors"]
    for command in [["verify", archive], ["cat", archive, "b"]]:
        assert re.search(f"{archive}: member '.*b' at offset", refusal(*command))


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "framed.tar.zst", "packed.tar.zst"])
def test_a_bundle_cut_short_while_mounted_gives_eio(work, mount, kind):
    archive = game_as(work, kind)
    shown = mount(archive, "--no-warming")
    os.truncate(archive, archive.stat().st_size // 2 | 1)
    assert_fails_with_eio(shown / "maps/world")
