"""Every compression and every other archive format gives the same tree."""
import gzip
import os
import random
import struct
import zipfile
import zlib

import pytest

from harness import bundlefs, files_of, make_folder, run, snapshot
from samples import (KIB, KINDS, MIB, archive_of, assert_is_game, extracted, game_as, noise, pipe, prose, refusal,
                     tar_bytes)

IN_PLACE = {"tar": "tar", "tar.gz": "tar.gz", "framed.tar.zst": "tar.zst", "packed.tar": "packed",
            "packed.tar.zst": "packed", "tar.zst": "tar.zst", "tar.pzst": "tar.zst"}


def kind_of(mounted):
    return mounted.status()["layers"][0]["kind"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_known_by_content_and_read_in_place_or_imported_once(work, mount, kind):
    shown = mount(game_as(work, kind).rename(work / "nameless"), build="asan")
    assert (shown.messages, kind_of(shown)) == ("", IN_PLACE.get(kind, "imported"))
    assert_is_game(shown)
    shown.remount()
    assert shown.status()["bytes_read"] < 4 * KIB
    assert_is_game(shown)


@pytest.mark.parametrize("kind", ["odc.cpio", "newc.cpio", "iso", "zip", "7z"])
def test_hard_links_and_modes_survive_other_formats(work, kind):
    game = make_folder(work / "game", {"a": b"shared", "z": b"last"})
    os.link(game / "a", game / "b")
    os.link(game / "a", game / "c")
    (game / "z").chmod(0o755)
    shown = extracted(archive_of(game, kind))
    assert snapshot(shown) == snapshot(game)
    assert os.access(shown / "z", os.X_OK) and not os.access(shown / "a", os.X_OK)


@pytest.mark.parametrize("kind", ["zip", "7z", "iso", "newc.cpio"])
def test_unicode_names_survive_other_formats_in_any_locale(work, monkeypatch, kind):
    game = make_folder(work / "game", {"图片/é.png": b"1"})
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    archive = archive_of(game, kind)
    monkeypatch.setenv("LC_ALL", "C")
    assert snapshot(extracted(archive)) == snapshot(game)


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    """Names given as bytes are stored as they are, without the flag that says UTF-8."""
    stand_ins = {name: chr(ord("Q") + n) * len(name) for n, name in enumerate(members) if isinstance(name, bytes)}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(stand_ins.get(name, name), content)
    for name, stand_in in stand_ins.items():
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    return path


@pytest.mark.parametrize("encoding, name", [("GBK", "图片/乗.png"), ("SHIFT_JIS", "表示/ソ~1.png"), ("CP437", "ä/ü.png")])
def test_a_zip_may_mix_legacy_and_utf8_names(work, encoding, name):
    archive = zip_of(work / "a.zip", {name.encode(encoding): b"1", "é.txt": b"2"})
    assert files_of(extracted(archive)) == {os.fsdecode(name.encode(encoding)): b"1", "é.txt": b"2"}
    assert files_of(extracted(archive, "--name-encoding", encoding)) == {name: b"1", "é.txt": b"2"}


def test_a_zip_keeps_names_that_differ_only_in_normalisation(work):
    members = {"caf\u00e9": b"composed", "cafe\u0301": b"decomposed"}
    assert files_of(extracted(zip_of(work / "a.zip", members))) == members


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_each_zip_method_is_read_even_after_an_executable(work, method):
    members = {"main.lua": prose(200 * KIB), "conf.lua": b"1"}
    archive = zip_of(work / "game.love", members, method)
    assert files_of(extracted(archive)) == members
    archive.write_bytes(b"\x7fELF" + noise(100 * KIB) + archive.read_bytes())
    assert files_of(extracted(archive)) == members


def test_a_zip_written_to_a_pipe_and_an_empty_one_are_read(work):
    game = make_folder(work / "game", {"a": prose(100 * KIB), "b": b""})
    (work / "a.zip").write_bytes(run("zip", "-qr", "-", ".", cwd=game, text=False).stdout)
    assert snapshot(extracted(work / "a.zip")) == snapshot(game)
    assert snapshot(extracted(zip_of(work / "empty.zip", {}))) == {}


def test_a_zip_with_a_password_is_refused(work):
    run("zip", "-qP", "secret", work / "a.zip", "a", cwd=make_folder(work / "game", {"a": b"1"}))
    assert "password" in refusal("ls", work / "a.zip")


def test_a_zip_inside_a_tar_is_only_a_file(work):
    members = {"inner.zip": zip_of(work / "a.zip", {"a": b"1"}).read_bytes()}
    (work / "a.tar").write_bytes(tar_bytes(members))
    assert files_of(extracted(work / "a.tar")) == members


def assert_reads_anywhere(mounted, members, dice):
    """Reads pieces in random order, past the kernel's cache, and then everything."""
    for name in dice.choices(list(members), k=12):
        offset, length = dice.randint(0, len(members[name])), dice.choice([1, 4 * KIB, 700 * KIB])
        fd = os.open(mounted / name, os.O_RDONLY | os.O_DIRECT)
        piece = os.pread(fd, length, offset)
        os.close(fd)
        assert piece == members[name][offset:offset + length]
    assert files_of(mounted) == members


def deflate(dice, data):
    """Deflates with one of zlib's strategies, and blocks of a few bytes, of a round size or of its own choice."""
    level, memory = dice.choice([0, 1, 1, 6]), dice.choice([1, 8, 9])
    strategy = dice.choice([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE])
    coder = zlib.compressobj(level, zlib.DEFLATED, -dice.choice([9, 15, 15]), memory, strategy)
    step = dice.choice([37, 4 * KIB, 32 * KIB, 64 * KIB, 448 * KIB, len(data) + 1, len(data) + 1])
    flush = dice.choice([zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_BLOCK])
    return b"".join(coder.compress(data[at:at + step]) + coder.flush(flush)
                    for at in range(0, len(data), step)) + coder.flush()


def gzip_member(data, deflated, flags=0):
    header = struct.pack("<3sB6x", b"\x1f\x8b\x08", flags)
    header += (struct.pack("<H", 60000) + bytes(60000) if flags & gzip.FEXTRA else b"")
    header += (b"name\0" if flags & gzip.FNAME else b"") + (b"comment\0" if flags & gzip.FCOMMENT else b"")
    header += struct.pack("<H", zlib.crc32(header) & 0xffff) if flags & gzip.FHCRC else b""
    return header + deflated + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.mark.parametrize("seed", range(int(os.environ.get("BUNDLEFS_GZIP_SEEDS", 40))))
def test_any_gzip_stream_reads_right_in_any_order(work, mount, seed):
    dice = random.Random(seed)
    fillers = [noise, prose, lambda size, seed: bytes(3 * size), lambda size, seed: noise(32 * KIB - 9) * (size >> 15)]
    members = {f"f{n}": dice.choice(fillers)(dice.randint(0, MIB), seed) for n in range(5)}
    data = tar_bytes(members)
    cuts = sorted(dice.choice([dice.randrange(len(data)), min(len(data), dice.choice([0, 448, 640]) * KIB)])
                  for _ in range(dice.choice([0, 0, 1, 6])))
    parts = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)])]
    stream = b"".join(gzip_member(part, deflate(dice, part), dice.randrange(32)) for part in parts)
    assert gzip.decompress(stream) == data
    (work / "a.gz").write_bytes(stream + bytes(dice.choice([0, 1, 512])))
    shown = mount(work / "a.gz", "--cache-size=2M", "--no-warming", build="asan" if seed % 4 == 0 else "plain")
    assert kind_of(shown) == "tar.gz"
    assert_reads_anywhere(shown, members, dice)


def one_block(head, zeros):
    """`head`, which has only bytes below 144, and then zeros, as one deflate block with the fixed codes."""
    bits = "110" + "".join(f"{byte + 0x30:08b}" for byte in head + bytes(1 + (zeros - 1) % 258))
    bits += "1100010100000" * ((zeros - 1) // 258) + "0000000"
    return int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little")


@pytest.mark.parametrize("size, kind", [(5 * MIB, "tar.gz"), (70 * MIB, "imported")])
def test_one_huge_gzip_block_is_read_in_place_up_to_the_limit(work, mount, size, kind):
    members = {"text": b"0123456789" * 70 * KIB, "zeros": bytes(size)}
    data = tar_bytes(members)
    head = data.rstrip(b"\0")
    (work / "a.gz").write_bytes(gzip_member(data, one_block(head, len(data) - len(head))))
    shown = mount(work / "a.gz")
    assert kind_of(shown) == kind
    assert_reads_anywhere(shown, members, random.Random(0))


def test_a_tar_split_and_gzipped_in_parts_reads_across_the_seam_both_ways(work, mount):
    content = prose(MIB)
    data, seam = tar_bytes({"a": content}), 600_001
    (work / "a.gz").write_bytes(gzip.compress(data[:seam]) + gzip.compress(data[seam:]))
    offsets = range(seam - 6000, seam + 3000, 700)
    for order in [offsets, reversed(offsets)]:
        with open(os.open(mount(work / "a.gz") / "a", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            assert all(os.pread(file.fileno(), 2000, at) == content[at:at + 2000] for at in order)


def test_many_tiny_gzip_members_are_read_about_once(work, mount):
    members = {"a": prose(MIB)}
    data = tar_bytes(members)
    (work / "a.gz").write_bytes(b"".join(gzip.compress(data[at:at + 50]) for at in range(0, len(data), 50)))
    shown = mount(work / "a.gz")
    assert shown.status()["bytes_read"] < 3 * (work / "a.gz").stat().st_size
    assert files_of(shown) == members


@pytest.mark.parametrize("command, kind", [
    ("zstd -c a.tar", "imported"), ("zstd < a.tar", "imported"), ("pzstd -1 -c a.tar", "tar.zst"),
    ("cat a.tar | zstd --long=27", "imported"), ("zstd --no-check -c a.tar", "imported"),
])
def test_stock_piped_parallel_and_long_window_zstd_give_the_same_bytes(work, mount, command, kind):
    members = {"a": prose(MIB) * 9, "b": noise(MIB)}
    (work / "a.tar").write_bytes(tar_bytes(members))
    run("sh", "-c", f"{command} > a.zst", cwd=work)
    shown = mount(work / "a.zst")
    assert kind_of(shown) == kind
    assert_reads_anywhere(shown, members, random.Random(0))
    if "long" not in command:
        assert files_of(mount(work / "a.zst", "--cache-size=1M")) == members


def test_a_zstd_window_beyond_the_cap_is_refused_with_the_size_that_works(work):
    (work / "a.zst").write_bytes(pipe(["zstd", "--long=29"], tar_bytes({"a": b"1"})))
    assert "--cache-size 512M" in refusal("ls", work / "a.zst")
    assert bundlefs("cat", work / "a.zst", "a", "--cache-size", "512M").stdout == "1"


@pytest.mark.parametrize("command, size", [
    (["xz", "--lzma2=preset=0,dict=12M"], "12M"), (["xz", "-T2", "--x86", "--lzma2=preset=0,dict=8M"], "8M"),
    (["xz", "--format=lzma", "--lzma1=preset=0,dict=8M"], "8M"), (["lz4"], "8M"),
])
def test_other_windows_count_against_the_cap_once_they_are_used(work, command, size):
    for name, content in {"small": b"1", "large": bytes(16 * MIB)}.items():
        (work / name).write_bytes(pipe(command, tar_bytes({"a": content})))
    assert bundlefs("ls", work / "small", "--cache-size=4M").stdout == "a\n"
    assert f"--cache-size {size}" in refusal("ls", work / "large", "--cache-size=4M")
    assert bundlefs("ls", work / "large", "--cache-size", size).stdout == "a\n"


@pytest.mark.parametrize("method", ["lzma1", "lzma2", "zip"])
def test_the_windows_inside_7z_and_zip_count_too(work, method):
    archive, files = work / "archive", {"a": "b", "b": bytes(9 * MIB), "c": bytes(9 * MIB)}
    if method == "zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as writer:
            for name, content in files.items():
                writer.writestr(name, content)
    else:
        run("bsdtar", "-cf", archive, "--format=7zip", f"--options=compression={method}", *files,
            cwd=make_folder(work / "game", files))
    assert "--cache-size 8M" in refusal("ls", archive, "--cache-size=7M")
    assert bundlefs("ls", archive, "--cache-size=8M").stdout.split() == list(files)


def test_skippable_and_empty_zstd_frames_are_passed_over(work):
    members = {"a": prose(100 * KIB)}
    data, skippable = tar_bytes(members), struct.pack("<II", 0x184D2A50, 3) + b"abc"
    frames = [pipe(["zstd"], part) for part in [data[:5000], b"", data[5000:]]]
    (work / "a").write_bytes(skippable.join([b"", *frames, b""]))
    assert files_of(extracted(work / "a")) == members
