"""Just past each limit of docs/limits.md, input is refused with the limit's name, in little memory and time."""
# flake8: noqa: F811
import errno
import hashlib
import json
import struct
import tarfile
import zlib

import pytest

from harness import PROGRAMS, bundlefs, make_folder, make_tar, run
from remote_tools import disk_use, mock, publish, site  # noqa: F401
from samples import GIB, KIB, MIB, archive_of, joined, member, noise, pipe, small_disk

TIB = 1 << 40
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:]); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def capped(*arguments, status=1, memory=128 * MIB, seconds=3, written=64 * MIB, **options):
    """The messages of a command that is killed if it takes more. The seconds are the processor's."""
    return run("prlimit", f"--data={memory}", f"--cpu={seconds}", f"--fsize={written}", PROGRAMS["plain"], *arguments,
               status=status, **options).stderr


def sparse_file(path, start, size):
    path.write_bytes(start)
    with open(path, "r+b") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize("at_the_limit, past_it, cause", [
    ("n" * 255, "n" * 256, "limit of 255 bytes"),
    ("d/" * 255 + "f", "d/" * 256 + "f", "limit of 256"),
    (("p" * 255 + "/") * 15 + "p" * 255, ("p" * 255 + "/") * 15 + "p" * 254 + "/p", "limit of 4095 bytes"),
], ids=["name", "depth", "path"])
def test_a_path(work, at_the_limit, past_it, cause):
    capped("ls", joined(work / "a.tar", member(at_the_limit)), status=0)
    assert cause in capped("ls", joined(work / "b.tar", member(past_it)))


def test_a_links_target(work):
    capped("ls", make_tar(work / "a.tar", {"a": "t" * 4095}), status=0)
    assert "1 to 4095 bytes" in capped("ls", make_tar(work / "b.tar", {"a": "t" * 4096}))


def test_the_depth_of_a_folder(work):
    game = make_folder(work / "game", {"d/" * 256 + "f": b""})
    assert "256" in capped("pack", game, "-o", work / "a.tar").replace(str(work), "")


def test_links_in_one_path(work):
    archive = make_tar(work / "a.tar", {"0": b"", **{str(n + 1): str(n) for n in range(41)}})
    capped("cat", archive, "40", status=0)
    assert "Too many levels of symbolic links" in capped("cat", archive, "41")


def test_members(work):
    """In cpio's oldest format, whose headers are the quickest to read."""
    def header(name):
        return struct.pack("<13H", 0o70707, 0, 1, 0o100644, 0, 0, 1, 0, 0, 0, len(name), 0, 0) + name

    many = pipe(["zstd"], header(b"a\0") * 100_000) * 200
    (work / "a.zst").write_bytes(many + pipe(["zstd"], header(b"a\0") + header(b"TRAILER!!!\0") + bytes(1)))
    assert "more members than the limit of 20000000" in capped("ls", work / "a.zst", memory=192 * MIB, seconds=40)


def test_a_cpio_header(work):
    header = b"070701" + b"%08x" * 13 % (1, 0o100644, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2 * GIB - 2, 0)
    (work / "a.zst").write_bytes(pipe(["zstd"], header) + pipe(["zstd"], bytes(16 * MIB)) * 128)
    # libarchive asks for all of the memory at once, and must not get to fill it.
    result = run("/usr/bin/python3", "-c", PEAK_MEMORY, PROGRAMS["plain"], "ls", work / "a.zst")
    assert "longer than the limit of 16 MiB" in result.stderr and int(result.stdout) * KIB < 128 * MIB


def test_a_window(work):
    (work / "a.zst").write_bytes(pipe(["zstd", "--long=29"], joined(work / "a.tar", member("a")).read_bytes()))
    assert "--cache-size 512M" in capped("ls", work / "a.zst", "--cache-size", 512 * MIB - 1)


@pytest.mark.parametrize("extra, kind", [(0, "tar.zst"), (512, "imported")])
def test_a_larger_frame_is_imported(work, mount, extra, kind):
    data = member("a", bytes(8 * MIB - 1536 + extra)) + bytes(1024)
    (work / "a.zst").write_bytes(pipe(["zstd"], data))
    capped("ls", work / "a.zst", status=0)
    assert [layer["kind"] for layer in mount(work / "a.zst").status()["layers"]] == [kind]


def test_a_member_that_would_pass_the_import_limit_is_not_read(work):
    start = pipe(["xz", "-0"], member("a", size=16 * GIB + 1))
    (work / "a.xz").write_bytes(start + pipe(["xz", "-0"], bytes(16 * MIB)) * 1025)
    assert "1000 times its size, and to more than the limit of 16.0 GiB" in capped("ls", work / "a.xz")


def test_a_zip_bomb_is_refused_before_any_of_it_is_imported(work):
    """Its members overlap: each starts with a stored block that quotes the next one's header."""
    count, size = 1025, 16 * MIB
    deflater = zlib.compressobj(wbits=-15)
    body, decoded, headers = deflater.compress(bytes(size)) + deflater.flush(), size, []
    for number in range(count):
        name = b"%04d" % number
        fields = struct.pack("<5H3I2H", 20, 0, 8, 0, 0, 0, len(body), decoded, len(name), 0)
        header = b"PK\3\4" + fields + name
        headers.append((fields, name, len(header + body)))
        archive = header + body
        body, decoded = struct.pack("<B2H", 0, len(header), 0xffff ^ len(header)) + archive, decoded + len(header)
    directory = b"".join(b"PK\1\2\x14\0" + fields + bytes(10) + struct.pack("<I", len(archive) - rest) + name
                         for fields, name, rest in headers)
    end = b"PK\5\6" + struct.pack("<4H2IH", 0, 0, count, count, len(directory), len(archive), 0)
    (work / "a.zip").write_bytes(archive + directory + end)
    assert "limit of 16.0 GiB" in capped("ls", work / "a.zip", written=4 * KIB)


def test_an_import_stops_where_it_passes_the_quota_or_fills_the_disk(work):
    archive = archive_of(make_folder(work / "game", {"a": noise(24 * MIB)}), "zip")
    message = capped("ls", archive, "--disk-quota=2M", written=12 * MIB)
    assert "disk quota of 2.0 MiB; raise --disk-quota" in message and disk_use(work / "cache") < 64 * KIB
    disk = small_disk(work / "disk", "2m")
    message = capped("ls", archive, "--cache-dir", disk)
    assert f"needs room in {disk}" in message and "No space left" in message and disk_use(disk) < 64 * KIB


def test_a_manifest(site, mock):
    assert "limited to 128 MiB" in capped("ls", sparse_file(site / "release.json", b"{" + b" " * MIB, 128 * MIB + 1))

    def claim_more(request, reply):
        reply.body = reply.body[:MIB]
        reply.headers.setdefault("Content-Length", len(reply.body) if request.range else 128 * MIB + 1)

    mock.fault = claim_more
    assert "limited to 128 MiB" in capped("ls", f"{mock.url}/release.json")


def test_a_download(site, mock):
    mock.fault = lambda request, reply: reply.headers.update({"Content-Range": f"bytes 0-65535/{16 * TIB + 1}"})
    assert "limited to 16 TiB" in capped("ls", f"{mock.url}/{make_tar(site / 'a.tar', {'a': bytes(MIB)}).name}")


@pytest.fixture
def manifest(site):
    publish(site, {"core/a": b"1", "lazy/b": b"2"})
    return json.loads((site / "release.json").read_text())


def refusal_of(site, manifest):
    (site / "release.json").write_text(json.dumps(manifest))
    return capped("ls", site / "release.json")


def test_all_of_a_releases_bundles(site, manifest):
    manifest["bundles"][0]["size"] = 16 * TIB + 1 - manifest["bundles"][1]["size"]
    assert "limit of 16 TiB" in refusal_of(site, manifest)


def test_a_catalogue(site, manifest):
    manifest["catalogue"]["size"] = 3 * GIB + 1
    assert "catalogue: it is larger than the limit of 3.0 GiB" in refusal_of(site, manifest)


@pytest.mark.parametrize("size", [2 * GIB, 3 * GIB + 1])
def test_a_catalogue_that_claims_a_huge_size_gets_no_memory_for_it(site, manifest, monkeypatch, size):
    path = site / manifest["catalogue"]["file"]
    stored = path.read_bytes()
    stored = stored[:stored.index(b"\x28\xb5\x2f\xfd") + 4] + struct.pack("<BQ", 0xe0, size) + b"\x01\0\0"
    path.write_bytes(stored)
    manifest["catalogue"].update(size=len(stored), sha256=hashlib.sha256(stored).hexdigest())
    assert "damaged: wrong size" in refusal_of(site, manifest)
    # Under a cap, an allocation that fails looks the same as one that was not tried.
    monkeypatch.setenv("ASAN_OPTIONS", "max_allocation_size_mb=64")
    assert "damaged: wrong size" in bundlefs("ls", site / "release.json", build="asan", status=1).stderr


def test_a_packed_index(work):
    archive = archive_of(make_folder(work / "game", {"a": b"1"}), "packed.tar.zst")
    data = bytearray(archive.read_bytes())
    struct.pack_into("<Q", data, data.rindex(b"BFSPACKD") + 40, 3 * GIB + 1)
    archive.write_bytes(data)
    assert "larger than the limit of 3 GiB" in capped("ls", archive)


def test_a_template(work, mount):
    shown = mount(make_tar(work / "a.tar", {"t/fits": bytes(4 * MIB), "t/past": bytes(4 * MIB + 1)}), "--template", "t")
    assert (shown / "t/fits|").stat().st_size == 4 * MIB
    with pytest.raises(OSError) as failure:
        (shown / "t/past|").stat()
    assert failure.value.errno == errno.EFBIG


def test_the_smallest_cache(work):
    archive = make_tar(work / "a.tar", {"a": b""}, format=tarfile.GNU_FORMAT)
    capped("ls", archive, "--cache-size", MIB, status=0)
    assert "at least 1M" in capped("ls", archive, "--cache-size", MIB - 1, status=2)


def test_key_files(work):
    bundlefs("keygen", "-o", work / "key")
    archive = make_tar(work / "a.tar", {"a": b""})
    capped("ls", archive, *["--key-file", work / "key"] * 16, status=0)
    assert "limit of 16" in capped("ls", archive, *["--key-file", work / "key"] * 17)


def test_a_token(work, mock):
    (work / "token").write_text("t" * (16 * KIB + 1))
    assert "limit of 16 KiB" in capped("ls", f"{mock.url}/a.tar", "--token-file", work / "token")


def test_a_rules_file(work):
    assert "limit of 8.0 MiB" in capped("build", sparse_file(work / "a.yaml", b"", 8 * MIB + 1), "-o", work / "out")


def test_a_file_that_is_searched_for_references(work):
    sparse_file(make_folder(work / "game", {}) / "a", b"", 256 * MIB + 1)
    (work / "a.yaml").write_text("{root: game, rules: [{path: ., pack: collect}], references: [{in: a, match: x}]}")
    assert "limit of 256.0 MiB" in capped("build", work / "a.yaml", "-o", work / "out")


def test_a_profile(work):
    (work / "profile").write_text("bundlefs-profile 1\n" + "found a\n" * 1_000_001)
    game = make_folder(work / "game", {"a": b""})
    assert "more than 1000000 steps" in capped("pack", game, "-o", work / "a.tar", "--order", work / "profile")


def test_the_paths_of_one_command(work, mount):
    folder = "/".join(["d" * 255] * 8)
    game = mount(make_tar(work / "a.tar", {f"{folder}/a": b""}))
    fitting = (4 * MIB - len("preload\0")) // len(f"{folder}/a\0")
    capped("preload", *["a"] * fitting, cwd=game / folder, status=0)
    assert "limit of 4 MiB" in capped("preload", *["a"] * (fitting + 1), cwd=game / folder)
