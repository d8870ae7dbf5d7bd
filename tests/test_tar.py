"""A tar shows the tree that GNU tar extracts."""
import gzip
import lzma
import os
import random
import stat
import tarfile

import pytest

from harness import bundlefs, files_of, make_folder, make_tar, run, snapshot
from samples import (GAME, GIB, KIB, MIB, assert_same_as_tar, by_tar, extracted, joined, member, noise, pipe,
                     refusal, tar_bytes)

SPARSE_FORMATS = [["--format=gnu"], ["--format=oldgnu"],
                  *(["--format=pax", f"--sparse-version={version}"] for version in ["0.0", "0.1", "1.0"])]


def directory(name, mode=0o755):
    return member(name, type=tarfile.DIRTYPE, mode=mode)


def hard_link(name, first):
    return member(name, type=tarfile.LNKTYPE, linkname=first)


def symlink(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target, mode=0o777)


@pytest.mark.parametrize("format", ["v7", "ustar", "oldgnu", "gnu", "pax"])
def test_each_format_keeps_contents_modes_and_times(work, mount, format):
    game = make_folder(work / "game", GAME)
    (game / "main.cfg").chmod(0o751)
    os.utime(game / "main.cfg", ns=(0, 1_500_000_000_123_456_789))
    run("tar", f"--format={format}", "-cf", work / "a.tar", "-C", game, ".")
    shown, wanted = mount(work / "a.tar"), by_tar(work / "a.tar")
    assert_same_as_tar(shown, work / "a.tar")
    for name in GAME:
        assert (shown / name).lstat().st_mtime_ns == (wanted / name).lstat().st_mtime_ns


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_long_and_odd_names_keep_their_bytes(work, mount, format):
    names = ["n" * 255, "/".join(["folder" * 30] * 8), "caf\u00e9", "cafe\u0301", os.fsdecode(b"latin\xe9"),
             "line\nbreak", " space ", "-dash", "...", "a=b"]
    game = make_folder(work / "game", {name: os.fsencode(name) for name in names} | {"link": "t" * 900})
    run("tar", f"--format={format}", "-cf", work / "a.tar", "-C", game, ".")
    assert snapshot(mount(work / "a.tar")) == snapshot(game)


@pytest.mark.parametrize("blocks", [
    pytest.param([member("./a", b"1"), member("././b", b"2"), member("c//d", b"3"), member("/e", b"4")], id="unclean"),
    pytest.param([member("a/b/c", b"1"), directory("empty"), member("late/x", b"2"), directory("late", 0o700)],
                 id="parents"),
    pytest.param([member("./a", b"first"), member("b", b"2"), member("a", b"last", mode=0o600)], id="duplicate"),
    pytest.param([member("a", b"1"), directory("a"), member("a/b", b"2"), directory("c"), member("c", b"3")],
                 id="changes-type"),
    pytest.param([member("a", b"old"), hard_link("b", "./a"), hard_link("c", "b"), member("a", b"new")],
                 id="hard-links"),
    pytest.param([symlink("absolute", "/etc/passwd"), symlink("dangling", "../no//where/"), hard_link("h", "dangling")],
                 id="symlinks"),
    pytest.param([directory("real"), symlink("alias", "real"), member("alias/a", b"1")], id="through-a-symlink"),
    pytest.param([member("old/", mode=0o755), member("old/a", b"1", type=tarfile.AREGTYPE)], id="trailing-slash"),
    pytest.param([member("fifo", type=tarfile.FIFOTYPE), member("contiguous", b"1", type=tarfile.CONTTYPE)],
                 id="other-types"),
    pytest.param([member("label", type=b"V"), member("a", b"1")], id="volume-label"),
    pytest.param([tarfile.TarInfo.create_pax_global_header({"comment": "abc"}), member("a", b"1")], id="global-header"),
    pytest.param([member("past", mtime=-86400), member("future", mtime=1 << 33)], id="far-times"),
    pytest.param([], id="empty"),
])
def test_members_combine_as_in_tar(work, mount, blocks):
    archive = joined(work / "a.tar", *blocks)
    assert_same_as_tar(mount(archive, build="asan"), archive)


def test_a_file_appended_with_tar_replaces_the_first(work, mount):
    run("tar", "-cf", work / "a.tar", "-C", make_folder(work / "one", {"a": b"first"}), "./a")
    run("tar", "-rf", work / "a.tar", "-C", make_folder(work / "two", {"a": b"second"}), "a")
    assert snapshot(mount(work / "a.tar")) == {"a": b"second"}


def test_an_incremental_dump_shows_its_files(work, mount):
    run("tar", "-cf", work / "a.tar", "-g", work / "state", "-C", make_folder(work / "game", GAME), ".")
    assert snapshot(mount(work / "a.tar")) == GAME


@pytest.mark.parametrize("name", [b"BZh91AY&SY", b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"070707"])
def test_a_first_name_like_a_magic_number_is_only_a_name(work, name):
    game = make_folder(work / "game", {os.fsdecode(name): b"data"})
    run("tar", "--format=v7", "-cf", work / "a.tar", "-C", game, name)
    assert snapshot(extracted(work / "a.tar")) == snapshot(game)


def test_set_id_bits_are_dropped(work, mount):
    assert stat.S_IMODE((mount(joined(work / "a.tar", member("a", mode=0o6755))) / "a").stat().st_mode) == 0o755


def write_sparse(path, size, runs):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in runs.items():
            os.pwrite(file.fileno(), data, offset)


@pytest.mark.parametrize("compression", [[], ["-z"], ["-I", "xz -0"]], ids=["plain", "gzip", "xz"])
@pytest.mark.parametrize("format", SPARSE_FORMATS, ids=lambda options: options[-1])
def test_sparse_members_have_the_right_bytes_and_so_has_the_next(work, mount, format, compression):
    game = make_folder(work / "game", {"z-next": b"after"})
    write_sparse(game / "all-hole", MIB, {})
    write_sparse(game / "ends-in-data", MIB + 5, {MIB: b"tail!"})
    write_sparse(game / "many", 4 * MIB, {n * 64 * KIB: noise(5000, n) for n in range(60)})
    write_sparse(game / "one-long-run", MIB, {0: noise(300 * KIB)})
    run("tar", "-S", "--sort=name", *format, *compression, "-cf", work / "a.tar", "-C", game, ".")
    assert (work / "a.tar").stat().st_size < MIB
    assert snapshot(mount(work / "a.tar")) == snapshot(game)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda data: pipe(["xz"], data)], ids=["plain", "gz", "xz"])
@pytest.mark.parametrize("holes", [" 0 4096 12288 16384 20480 20487", " 0 0 12288 16384 20480 20487"])
def test_a_solaris_sparse_member_stores_its_holes(work, holes, compress):
    data, edges = bytearray(20487), [int(edge) for edge in holes.split()]
    for start, end in zip(edges[::2], edges[1::2]):
        data[start:end] = noise(end - start, start)
    archive = joined(work / "a.tar", member("holes", data, tarfile.PAX_FORMAT, pax_headers={"SUN.holesdata": holes}),
                     member("next", b"after"))
    archive.write_bytes(compress(archive.read_bytes()))
    assert files_of(extracted(archive)) == files_of(by_tar(archive)) == {"holes": data, "next": b"after"}


def test_a_sparse_members_data_is_not_read_to_index_it(work, mount):
    write_sparse(make_folder(work / "game", {}) / "a", GIB, {MIB: b"x" * 16 * MIB})
    run("tar", "-Scf", work / "a.tar", "-C", work / "game", "a")
    assert mount(work / "a.tar").status()["bytes_read"] < MIB


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_a_member_over_8_gib_and_the_next_are_right(work, mount, format):
    size, header = 9 * GIB, member("huge", format=format, size=9 * GIB)
    rest = tar_bytes({"next": b"after"})
    end = len(header) + size
    write_sparse(work / "a.tar", end + len(rest), {0: header + b"head", end - 4: b"tail" + rest})
    shown = mount(work / "a.tar")
    assert run("tar", "-xOf", work / "a.tar", "next").stdout == (shown / "next").read_text() == "after"
    with open(shown / "huge", "rb") as huge:
        assert (huge.read(4), huge.seek(-4, os.SEEK_END), huge.read()) == (b"head", size - 4, b"tail")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_of_two_joined_tars_the_first_shows_with_a_note(work, mount, compress):
    first = tar_bytes({"a": b"1"})
    (work / "a.tar").write_bytes(compress(first) + compress(tar_bytes({"b": b"2"})))
    shown = mount(work / "a.tar")
    assert_same_as_tar(shown, work / "a.tar")
    assert f"more data follows the end of the archive at offset {len(first)}" in shown.messages
    assert "more data follows" in bundlefs("ls", work / "a.tar").stderr


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_a_tar_cut_after_any_block_is_refused(work, format, compress):
    comment = tarfile.TarInfo.create_pax_global_header({"comment": "x"}) if format == tarfile.PAX_FORMAT else b""
    blocks = member("a", b"1", format) + comment + member("n" * 200, bytes(600), format) + member("c", b"", format)
    for length in range(512, len(blocks) + 1, 512):
        (work / "a.tar").write_bytes(compress(blocks[:length]))
        message = refusal("ls", work / "a.tar")
        assert "truncated" in message, length
    assert "append 1024 zero bytes" in message
    (work / "a.tar").write_bytes(compress(blocks) + compress(bytes(1024)))
    assert len(bundlefs("ls", work / "a.tar").stdout.split()) == 3


def test_a_tar_from_before_posix_needs_no_end_marker(work, mount):
    game = make_folder(work / "game", {"a": b"1"})
    (work / "a.tar").write_bytes(run("tar", "-c", "--format=v7", "-C", game, "a", text=False).stdout[:1024])
    shown = mount(work / "a.tar")
    assert_same_as_tar(shown, work / "a.tar")
    assert "may be truncated" in shown.messages


@pytest.mark.parametrize("encoding, name", [("GBK", "图片/乗.png"), ("SHIFT_JIS", "表示/ソ~1.png"), ("CP932", "能/①.png")])
def test_legacy_names_are_raw_bytes_unless_their_encoding_is_named(work, mount, encoding, name):
    stored = name.encode(encoding)
    assert b"\\" in stored
    archive = joined(work / "a.tar", member(os.fsdecode(stored), b"1"))
    assert_same_as_tar(mount(archive), archive)
    assert files_of(mount(archive, "--name-encoding", encoding)) == {name: b"1"}
    assert files_of(mount(archive, "--name-encoding", encoding, "--backslash-paths")) == {name: b"1"}


def test_an_encoding_applies_to_links_but_not_to_pax_names(work):
    stored = os.fsdecode("图".encode("GBK"))
    archive = joined(work / "a.tar", member(stored, b"1"), hard_link("hard", stored), symlink("soft", stored),
                     member("片", b"2", tarfile.PAX_FORMAT))
    assert snapshot(extracted(archive, "--name-encoding=GBK")) == {"图": b"1", "hard": b"1", "soft": "图", "片": b"2"}


def test_a_name_outside_the_named_encoding_is_refused(work):
    archive = joined(work / "a.tar", member(os.fsdecode(b"bad\xff")))
    assert "not valid GBK" in refusal("ls", archive, "--name-encoding", "GBK")
    for wrong in ["KLINGON", "UTF-16"]:
        assert "iconv -l" in bundlefs("ls", archive, "--name-encoding", wrong, status=2).stderr


@pytest.mark.parametrize("encoding", [[], ["--name-encoding", "SHIFT_JIS"]])
def test_backslashes_give_a_hint_and_with_the_option_a_tree(work, mount, encoding):
    archive = make_tar(work / "a.tar", {"art\\ui\\a.png": b"1"}, format=tarfile.GNU_FORMAT)
    plain, converted = mount(archive, *encoding), mount(archive, "--backslash-paths", *encoding)
    assert_same_as_tar(plain, archive)
    assert "--backslash-paths" in plain.messages and not converted.messages
    assert snapshot(converted) == {"art": None, "art/ui": None, "art/ui/a.png": b"1"}


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_components_are_stripped_as_in_tar(work, mount, count):
    archive = joined(work / "a.tar", member("top"), member("./dot/a", b"1"), member("/v1/data/b", b"2"),
                     hard_link("v1/data/c", "v1/data/b"), symlink("v1/data/deep/d", "../b"), member("v2/data/b", b"3"))
    assert_same_as_tar(mount(archive, "--strip-components", count), archive, f"--strip-components={count}")


@pytest.mark.parametrize("seed", range(60))
def test_random_members_give_tars_tree_unless_tar_fails_too(work, seed):
    dice, blocks, files = random.Random(seed), [], []
    for number in range(12):
        parents = dice.choices(["d", "e", ".", "d", "e", "a"][:5 if seed % 4 else 6], k=dice.randint(0, 2))
        name = "/".join([*parents, dice.choice("abc")])
        kind = dice.choice(["file", "file", "directory", "symlink", "link"])
        if kind == "link" and files and (first := dice.choice(files))[-1] != name[-1]:
            blocks.append(hard_link(name, first))
        elif kind in ["directory", "symlink"]:
            blocks.append(directory(name, 0o750) if kind == "directory" else symlink(name, "nowhere"))
        else:
            blocks.append(member(name, noise(dice.choice([0, 1, 511, 512, 513]), number)))
            files.append(name)
    archive = joined(work / "a.tar", *blocks)
    (work / "wanted").mkdir()
    if run("tar", "-xf", archive, "-C", work / "wanted", status=None).returncode:
        assert "member '" in refusal("ls", archive)
    else:
        assert snapshot(extracted(archive), modes=True) == snapshot(work / "wanted", modes=True)
