"""A clean build, or a deployment, replaces the folders that a mount's sources lie in."""
import json
import shutil

import pytest

from harness import bundlefs, eventually, files_of, make_folder, make_tar, run
from overlay_tools import count_watches, forbid_watches, settle


def make_bundle(path, files):
    path.parent.mkdir(parents=True)
    return [make_tar(path, files)]


def make_release(path, files):
    bundlefs("build", make_folder(path.with_name("assets"), files), "-o", path)
    return [path / "release.json"]


def make_layer(path, files):
    return [make_folder(path, files)]


def make_loose(path, files):
    return [make_folder(path.parents[2] / "empty", {}), "--loose", make_folder(path, files)]


@pytest.mark.parametrize("make", [make_bundle, make_release, make_layer, make_loose])
@pytest.mark.parametrize("top", ["build", "build/linux"])
@pytest.mark.parametrize("removal", ["delete", "rename"])
def test_a_source_shows_again_after_a_folder_above_it_was_replaced(work, mount, make, top, removal):
    source = work / "build/linux/source"
    game = mount(*make(source, {"art/a": b"0", "first": b""}))
    assert files_of(game) == {"art/a": b"0", "first": b""}
    for version in "123":
        shutil.rmtree(work / top) if removal == "delete" else (work / top).rename(work / version)
        if version == "2":
            settle(game)
        files = {"art/a": version.encode(), version: b""}
        make(source, files)
        eventually(lambda: files_of(game) == files)


def test_a_write_makes_the_loose_directory_again_with_its_parents(work, mount):
    game = mount(make_tar(work / "game.tar", {"a": b"old"}), "--loose", work / "build/linux/loose", build="asan")
    shutil.rmtree(work / "build")
    (game / "a").write_bytes(b"new")
    assert files_of(work / "build") == {"linux/loose/a": b"new"}


def test_a_link_in_place_of_a_folder_above_the_loose_directory_is_not_followed(work, mount):
    game = mount(make_tar(work / "game.tar", {"a": b"old"}), "--loose", work / "build/loose")
    outside = make_folder(work / "outside", {"loose/secret": b""})
    shutil.rmtree(work / "build")
    (work / "build").symlink_to(outside)
    settle(game)
    with pytest.raises(OSError):
        (game / "a").write_bytes(b"new")
    assert (files_of(game), files_of(outside)) == ({"a": b"old"}, {"loose/secret": b""})


def test_a_layer_that_cannot_be_watched_may_be_replaced_too(work, mount):
    game = mount(make_folder(work / "layer", {"a": b"old"}), preexec_fn=forbid_watches)
    assert files_of(game) == {"a": b"old"} and not count_watches(game.pid)
    shutil.rmtree(work / "layer")
    make_folder(work / "layer", {"b": b"new"})
    eventually(lambda: files_of(game) == {"b": b"new"})


@pytest.mark.parametrize("covered", ["build", "build/layer"])
def test_the_mount_may_be_bound_over_its_own_source(work, mount, covered):
    game = mount(make_folder(work / "build/layer", {"layer/a": b"1"}))
    run("mount", "--bind", game, work / covered)
    settle(game)
    assert files_of(work / covered) == {"layer/a": b"1"}


def test_a_release_that_is_copied_manifest_first_goes_live_once_it_is_whole(work, mount):
    """rsync copies a folder's files before its subfolders."""
    old, new = {"a/1": b"old", "b/2": b"old"}, {"a/1": b"new", "b/2": b"newer"}
    game = mount(*make_release(work / "old/out", old))
    manifest = json.loads(make_release(work / "new/out", new)[0].read_text())
    for name in ["release.json", manifest["catalogue"]["file"], *(bundle["file"] for bundle in manifest["bundles"])]:
        if name != "release.json":
            assert "cannot open" in bundlefs("layers", game, "refresh", status=1).stderr
        assert files_of(game) == old
        shutil.copy(work / "new/out" / name, work / "old/out" / name)
    eventually(lambda: files_of(game) == new)
    assert not game.status()["io_errors"] and "error" not in game.status()["layers"][0]
