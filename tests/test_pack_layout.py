"""How `pack` lays a bundle out, and how hard it compresses."""
import random

import pytest

from harness import bundlefs, make_folder, run, snapshot
from studio import named


def mixed_files():
    chance = random.Random(3)
    words = [chance.randbytes(4).hex().encode() for _ in range(500)]
    return {f"d{i % 7}/{i}": chance.randbytes(size) if i % 2 else b" ".join(chance.choices(words, k=size // 9))
            for i, size in enumerate(chance.choices([0, 100, 5000, 40_000, 131_072, 400_000], k=120))}


@pytest.mark.parametrize("name", ["b.tar.zst", "b.tar"])
def test_any_number_of_threads_writes_the_same_bundle(work, name):
    root = make_folder(work / "in", mixed_files())
    written = set()
    for threads, build in [(1, "asan"), (2, "plain"), (7, "tsan")]:
        bundlefs("pack", root, "-o", work / name, "--threads", threads, build=build)
        written.add((work / name).read_bytes())
    assert len(written) == 1
    run("tar", "-C", work, "--one-top-level=out", "-xf", work / name)
    assert snapshot(work / "out") == snapshot(root)


def test_repeats_shrink_even_in_data_that_looks_random(work):
    root = make_folder(work / "in", {"tiles": random.Random(4).randbytes(8191) * 500})
    bundlefs("pack", root, "-o", work / "b.tar.zst")
    assert (work / "b.tar.zst").stat().st_size < 8191 * 500 / 10


def test_a_profile_puts_the_files_that_it_read_first(work):
    root = make_folder(work / "in", named(["a/1", "a/2", "b/3", "b/4"]))
    (work / "profile").write_text("bundlefs-profile 1\nread 0 1 b/4\nread 0 1 gone\nread 0 1 a/2\n")
    bundlefs("pack", root, "-o", work / "b.tar.zst", "--order", work / "profile", build="asan")
    assert run("tar", "-tf", work / "b.tar.zst").stdout.split() == ["a/", "b/", "b/4", "a/2", "a/1", "b/3"]
    bundlefs("extract", work / "b.tar.zst", "-C", work / "out")
    assert snapshot(work / "out") == snapshot(root)


def test_a_full_disk_fails_the_pack_and_keeps_the_old_bundle(work):
    root = make_folder(work / "in", mixed_files())
    (work / "small").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1m", "none", work / "small")
    (work / "small/b.tar.zst").write_bytes(b"old")
    assert "No space left" in bundlefs("pack", root, "-o", work / "small/b.tar.zst", status=1, build="asan").stderr
    assert snapshot(work / "small") == {"b.tar.zst": b"old"}
