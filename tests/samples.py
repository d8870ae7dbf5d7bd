"""Sample trees and archives of every kind, and GNU tar as the oracle for them."""
import gzip
import io
import os
import random
import tarfile
import tempfile
from pathlib import Path

from harness import bundlefs, files_of, make_folder, run, snapshot

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def prose(size, seed=0):
    """Bytes that compress about threefold, with matches at every distance."""
    dice = random.Random(seed)
    words = [dice.randbytes(dice.randint(2, 24)) for _ in range(1500)]
    return b"".join(dice.choices(words, k=size // 10 + 1))[:size].ljust(size, b".")


GAME = {
    "main.cfg": b"title = demo\n",
    "empty": b"",
    "art": None,
    "art/hero.png": noise(300 * KIB + 1),
    "art/current": "hero.png",
    "maps": None,
    "maps/block": prose(512),
    "maps/world": prose(1500 * KIB),
    "saves": None,
}
GAME_FILES = {name: content for name, content in GAME.items() if content is not None}

COMPRESSORS = {"gz": ["gzip"], "zst": ["zstd"], "pzst": ["pzstd", "-1", "-c"], "xz": ["xz", "-1"],
               "bz2": ["bzip2"], "lz4": ["lz4"], "lzma": ["xz", "-1", "--format=lzma"]}
BSDTAR = {"tar.lz": ["--lzip"], "tar.Z": ["-Z"], "7z": ["--format=7zip"], "odc.cpio": ["--format=cpio"],
          "newc.cpio": ["--format=newc"], "cpio.gz": ["--format=newc", "-z"], "iso": ["--format=iso9660"]}
KINDS = ["tar", *(f"tar.{suffix}" for suffix in COMPRESSORS), "framed.tar.zst", "packed.tar", "packed.tar.zst",
         "zip", *BSDTAR]


def pipe(command, data):
    return run(*command, input=data, text=False).stdout


def archive_of(folder, kind):
    """Writes a folder beside itself as one of KINDS."""
    path = folder.with_name(f"{folder.name}.{kind}")
    if kind.startswith("packed"):
        bundlefs("pack", folder, "-o", path)
    elif kind == "zip":
        run("zip", "-qry", path, ".", cwd=folder)
    elif kind in BSDTAR:
        run("bsdtar", "-cf", path, *BSDTAR[kind], "-C", folder, ".")
    else:
        data = run("tar", "-c", "--sort=name", "-C", folder, ".", text=False).stdout
        if kind == "framed.tar.zst":
            step = max(200 * KIB, len(data) // 64)
            data = b"".join(pipe(["zstd"], data[at:at + step]) for at in range(0, len(data), step))
        elif kind == "tar.gz":
            data = gzip.compress(data, 1, mtime=0)
        elif kind != "tar":
            data = pipe(COMPRESSORS[kind.split(".")[1]], data)
        path.write_bytes(data)
    return path


def game_as(work, kind):
    folder = work / "game"
    return archive_of(folder if folder.exists() else make_folder(folder, GAME), kind)


def member(name, data=b"", format=tarfile.GNU_FORMAT, **fields):
    """The blocks of one member, with any fields of TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(format) + data + bytes(-len(data) % 512)


def joined(path, *blocks):
    path.write_bytes(b"".join(blocks) + bytes(1024))
    return path


def tar_bytes(members):
    return b"".join(member(name, data) for name, data in members.items()) + bytes(1024)


def offset_of(path, name):
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as archive:
        return archive.getmember(name).offset


def scratch(beside):
    return Path(tempfile.mkdtemp(dir=beside.parent))


def by_tar(archive, *options):
    target = scratch(archive)
    run("tar", "-xf", archive, "-C", target, *options)
    return target


def extracted(archive, *arguments, **options):
    target = scratch(archive)
    bundlefs("extract", archive, *arguments, "-C", target, **options)
    return target


def assert_same_as_tar(shown, archive, *options):
    assert snapshot(shown, modes=True) == snapshot(by_tar(archive, *options), modes=True)


def refusal(*arguments, **options):
    """The message with which a command fails."""
    return bundlefs(*arguments, status=1, **options).stderr


def flip(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0x55]), offset)


def small_disk(path, size):
    path.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path)
    return path


def peak_memory(pid):
    """The most bytes that a process has had resident."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * KIB


def assert_is_game(shown):
    assert files_of(shown) == GAME_FILES
    assert os.listdir(Path(shown, "saves")) == []
