"""Work and memory follow what is asked for, not the size of the bundles."""
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import bundlefs, make_folder, make_tar
from samples import KIB, MIB, archive_of, noise, peak_memory, prose

CAP, OVERHEAD = 4 * MIB, 16 * MIB
KINDS = ["tar", "tar.gz", "framed.tar.zst", "packed.tar.zst", "tar.zst", "zip"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Ten times the cap, as each kind of bundle."""
    dice, pool = random.Random(0), noise(3 * MIB) + prose(MIB)
    files = {}
    for number in range(640):
        start, size = dice.randrange(3 * MIB), MIB if number % 16 == 0 else dice.randrange(1, 16 * KIB)
        files[f"d{number % 20}/f{number}"] = pool[start:start + size]
    assert sum(map(len, files.values())) > 10 * CAP
    folder = make_folder(tmp_path_factory.mktemp("large") / "game", files)
    return files, {kind: archive_of(folder, kind) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_32_readers_of_ten_times_the_cap_get_right_bytes_within_it(mount, large, kind):
    files, archives = large
    shown = mount(archives[kind], "--cache-size", CAP)
    names = random.Random(0).sample(list(files), len(files))
    with ThreadPoolExecutor(32) as readers:
        assert all(readers.map(lambda name: (shown / name).read_bytes() == files[name], names))
    assert shown.status()["cache"]["used"] <= CAP
    assert peak_memory(shown.pid) + peak_memory(shown.helper_pid()) <= CAP + OVERHEAD


@pytest.mark.parametrize("kind", ["tar.gz", "packed.tar.zst"])
def test_concurrent_readers_have_no_data_race(mount, large, kind):
    files, archives = large
    shown = mount(archives[kind], "--cache-size=2M", build="tsan")
    with ThreadPoolExecutor(16) as readers:
        assert all(readers.map(lambda name: (shown / name).read_bytes() == files[name], list(files)[:100]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_mount_reads_only_what_is_asked_for(mount, large, kind):
    files, archives = large
    bundlefs("ls", archives[kind])
    shown = mount(archives[kind])
    assert sum(len(names) for _, _, names in os.walk(shown)) == len(files)
    time.sleep(0.1)
    assert shown.status()["bytes_read"] < 4 * KIB
    for name in ["d1/f1", "d10/f310", "d19/f639"]:
        assert (shown / name).read_bytes() == files[name]
    assert shown.status()["bytes_read"] < 4 * MIB


def test_indexing_a_plain_tar_skips_the_data(work, mount):
    shown = mount(make_tar(work / "a.tar", {f"f{n}": bytes(MIB) for n in range(32)}))
    assert shown.status()["bytes_read"] < 512 * KIB


def test_streaming_a_compressed_file_decodes_it_about_once(work, mount):
    content = noise(12 * MIB)
    shown = mount(archive_of(make_folder(work / "game", {"movie": content}), "tar.gz"), "--cache-size", CAP)
    before = shown.status()["bytes_read"]
    assert (shown / "movie").read_bytes() == content
    assert shown.status()["bytes_read"] - before < 1.5 * len(content)


def test_lookups_cost_the_same_in_one_bundle_and_in_500(work, mount):
    files = {f"d/e/f{n}": b"1" for n in range(500)}
    costs = []
    for bundles in [[make_tar(work / "all.tar", files)],
                    [make_tar(work / f"{n}.tar", {name: b"1"}) for n, name in enumerate(files)]]:
        shown = mount(*bundles, "--no-warming")
        before = shown.status()
        assert all((shown / name).exists() and not (shown / f"{name}-missing").exists() for name in files)
        after = shown.status()
        costs.append([after[counter] - before[counter] for counter in ["requests", "bytes_read"]])
    assert costs[0] == costs[1] and costs[0][1] == 0
