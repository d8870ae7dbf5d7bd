"""Warming follows demand, and never puts a wrong byte into the kernel."""
import mmap
import os
import random
import threading
import time

import pytest

from harness import bundlefs, eventually, files_of, make_folder, make_tar

PAGE = 4096


def assets(count, seed=1, sizes=(1, 700, PAGE, 3 * PAGE, 70_000, 300_000)):
    rng = random.Random(seed)
    weights = [20, 20, 20, 20, 2, 1][:len(sizes)]
    return {f"d{number % 23}/e{number % 3}/f{number}": rng.randbytes(rng.choices(sizes, weights)[0])
            for number in range(count)}


def shuffled(names, seed=2):
    return random.Random(seed).sample(sorted(names), len(names))


@pytest.mark.parametrize("build", ["plain", "asan", "tsan"])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_loader_is_got_ahead_of_and_gets_right_bytes(work, mount, build, mode):
    members = assets(2000)
    game = mount(make_tar(work / "game.tar", members, mode), "--loose", work / "loose", build=build)
    for name in shuffled(members):
        assert (game / name).read_bytes() == members[name]
    status = game.status()
    assert status["bytes_warmed"] > 0 and status["reads"] < len(members)


def test_files_that_were_listed_before_they_are_loaded_get_right_bytes(work, mount):
    members = assets(2000)
    game = mount(make_tar(work / "game.tar", members), "--loose", work / "loose")
    assert sum(len(files) for _, _, files in os.walk(game)) == len(members)
    for name in shuffled(members):
        assert (game / name).read_bytes() == members[name]
    assert files_of(game) == members


@pytest.mark.parametrize("count, options", [(10, []), (2000, ["--no-warming"])])
def test_nothing_is_guessed_for_a_few_files_or_when_it_is_turned_off(work, mount, count, options):
    members = assets(2000)
    game = mount(make_tar(work / "game.tar", members), *options)
    for name in shuffled(members)[:count]:
        assert (game / name).read_bytes() == members[name]
    assert game.status()["bytes_warmed"] == 0


def test_a_program_that_seeks_is_not_taken_for_a_loader(work, mount):
    members = {f"d/f{number}": bytes([number]) * 10 * PAGE for number in range(200)}
    game = mount(make_tar(work / "game.tar", members))
    for number, name in enumerate(members):
        with open(game / name, "rb", buffering=0) as file:
            assert os.pread(file.fileno(), 1, number % 2 * 5 * PAGE) == members[name][:1]
    assert game.status()["bytes_warmed"] == 0


def test_warming_stops_with_the_reader(work, mount):
    members = {f"d{number // 50}/f{number}": bytes(60_000) for number in range(2000)}
    game = mount(make_tar(work / "game.tar", members))
    for name in shuffled(members)[:22]:
        (game / name).read_bytes()

    def is_idle():
        before = game.status()
        time.sleep(0.3)
        return all(game.status()[counter] == before[counter] for counter in ["requests", "bytes_read"])

    eventually(is_idle)
    assert game.status()["bytes_warmed"] < 60_000 * len(members) / 4


def overwrite_page(fd):
    os.pwrite(fd, b"w" * PAGE, PAGE)


def overwrite_through_mapping(fd):
    with mmap.mmap(fd, 0) as mapping:
        mapping[PAGE:2 * PAGE] = b"w" * PAGE


def cut(fd):
    os.ftruncate(fd, 10)


@pytest.mark.parametrize("edit", [overwrite_page, overwrite_through_mapping, cut])
def test_edits_made_while_their_neighbours_are_warmed_are_kept(work, mount, edit):
    members = {name: data * 3 for name, data in assets(3000, sizes=(PAGE,)).items()}
    game = mount(make_tar(work / "game.tar", members), "--loose", work / "loose")
    names = shuffled(members)
    edited = names[:600]
    loader = threading.Thread(target=lambda: [(game / name).read_bytes() for name in names[600:]])
    loader.start()
    for name in edited:
        with open(game / name, "r+b", buffering=0) as file:
            edit(file.fileno())
        old = members[name]
        members[name] = old[:10] if edit is cut else old[:PAGE] + b"w" * PAGE + old[2 * PAGE:]
    loader.join()
    assert files_of(game) == members
    game.unmount()
    assert files_of(work / "loose") == {name: members[name] for name in edited}


@pytest.mark.parametrize("build", ["plain", "tsan"])
@pytest.mark.parametrize("layer", ["directory", "loose"])
def test_files_on_disk_are_read_ahead_and_still_follow_direct_edits(work, mount, layer, build):
    members = assets(1000, sizes=(PAGE,))
    make_folder(work / "directory", {"other": b""})
    make_folder(work / layer, members)
    game = mount(work / "directory", "--loose", work / "loose", build=build)
    names = shuffled(members)
    for name in names[:500]:
        assert (game / name).read_bytes() == members[name]
    eventually(lambda: game.status()["bytes_served"] > 500 * PAGE)
    for name in names[400:]:
        members[name] = name.encode()
        (work / layer / name).write_bytes(members[name])
    bundlefs("which", game / "other")
    assert files_of(game) == members | {"other": b""}
