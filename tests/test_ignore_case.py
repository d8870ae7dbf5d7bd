"""--ignore-case."""
import os
import random

import pytest

from harness import bundlefs, files_of, make_folder, make_tar, snapshot
from overlay_tools import Inotify, save, settle


@pytest.fixture
def game(work, mount):
    bundles = [make_tar(work / "1.tar", {"Meshes/a": b"one", "Straße": b"street", "Caf\u00e9": b"cafe"}),
               make_tar(work / "2.tar", {"meshes/b": b"two"})]
    return mount(*bundles, "--loose", work / "loose", "--ignore-case")


def test_spellings_merge_across_layers_and_the_top_one_shows(work, game):
    make_folder(work / "loose", {"MESHES/A": b"override"})
    settle(game)
    assert files_of(game) == {"MESHES/A": b"override", "MESHES/b": b"two", "Straße": b"street", "Café": b"cafe"}
    assert (game / "mEsHeS/a").read_bytes() == b"override"


def test_names_match_by_unicode_folding_and_normalisation(game):
    assert (game / "STRASSE").read_bytes() == b"street"
    assert (game / "CAFE\u0301").read_bytes() == b"cafe"
    assert not (game / "cafe").exists()


def test_a_write_keeps_the_stored_spelling(work, game):
    (game / "MESHES/A").write_bytes(b"edited")
    assert files_of(work / "loose") == {"meshes/a": b"edited"}
    with pytest.raises(FileExistsError):
        (game / "MESHES").mkdir()


@pytest.mark.parametrize("folders", [[""], ["meshes/", "MESHES/"]])
def test_every_spelling_follows_changes_through_the_mount_at_once(game, folders):
    rng, expected = random.Random(1), {}
    spellings = [folder + name for name in ["new", "NEW", "New", "other", "OTHER"] for folder in folders]
    for number in range(600):
        name, target = rng.choice(spellings), rng.choice(spellings)
        if name.lower() not in expected or rng.random() < 0.3:
            expected[name.lower()] = b"%d" % number
            (game / name).write_bytes(b"%d" % number)
        elif rng.random() < 0.5:
            (game / name).unlink()
            del expected[name.lower()]
        else:
            (game / name).rename(game / target)
            expected[target.lower()] = expected.pop(name.lower())
        for name in spellings:
            assert ((game / name).read_bytes() if (game / name).exists() else None) == expected.get(name.lower())


def test_every_spelling_follows_direct_edits(work, game):
    with Inotify(game, work / "loose") as events:
        for content in [b"one", b"two", None]:
            before = [(game / name).exists() for name in ["new", "NEW"]]
            save(work / "loose/New", content, work) if content else (work / "loose/New").unlink()
            assert {event.split()[1] for event in events.take()} == {"New"}
            assert before == [content != b"one"] * 2
            assert all((game / name).read_bytes() == content if content else not (game / name).exists()
                       for name in ["new", "NEW"])


def test_a_deletion_hides_every_spelling_after_a_remount(game):
    for name in ["MESHES/A", "MESHES/B"]:
        (game / name).unlink()
    (game / "MESHES").rmdir()
    game.remount()
    assert sorted(os.listdir(game)) == ["Café", "Straße"]


def test_a_repeated_miss_costs_no_request(game):
    assert not (game / "meshes/missing").exists()
    before = game.status()["requests"]
    assert not any((game / "meshes/missing").exists() for _ in range(1000))
    assert game.status()["requests"] - before < 10


def test_wines_probe_is_answered_but_not_listed(work, game, mount):
    assert (game / ".ciopfs").exists() and (game / "meshes/.ciopfs").exists()
    assert sorted(os.listdir(game / "meshes")) == ["a", "b"]
    assert not (mount(work / "1.tar") / ".ciopfs").exists()


def test_the_kernel_keeps_a_rename_to_another_spelling_to_itself(work, game):
    (game / "meshes/a").rename(game / "meshes/A")
    assert sorted(os.listdir(game / "meshes")) == ["a", "b"] and snapshot(work / "loose") == {}


def test_a_patch_keeps_a_new_spelling(work, game, mount):
    (game / "meshes/a").rename(game / "aside")
    (game / "aside").rename(game / "meshes/A")
    bundlefs("commit", game, "-o", work / "patch.tar")
    assert snapshot(mount(work / "1.tar", work / "2.tar", work / "patch.tar", "--ignore-case")) == snapshot(game)
