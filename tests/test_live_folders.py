"""A clean build, or a deployment, replaces the folders that a mount's sources lie in."""
import json
import os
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


def point(link, target, owner=0):
    draft = link.with_name("draft")
    draft.symlink_to(target)
    os.lchown(draft, owner, owner)
    draft.rename(link)


@pytest.mark.parametrize("make", [make_bundle, make_release, make_layer])
@pytest.mark.parametrize("named", ["current", "stable", "v0/../current"])
def test_a_source_follows_a_link_to_its_folder(work, mount, make, named):
    """`stable` leads to `current`. One version is linked before it is made, and one while there is no link."""
    inside = make(work / "v0/source", {"art/a": b"0"})[0].relative_to(work / "v0")
    point(work / "current", "v0")
    point(work / "stable", work / "current")
    game = mount(f"{work}/{named}/{inside}", build="asan")
    assert files_of(game) == {"art/a": b"0"}
    for version in "1234":
        files = {"art/a": version.encode(), version: b""}
        if version != "2":
            make(work / version / "source", files)
        if version == "3":
            (work / "current").unlink()
            settle(game)
        point(work / "current", version)
        if version == "2":
            make(work / version / "source", files)
        eventually(lambda: files_of(game) == files)
        assert game.status()["layers"][0]["source"] == str(work / version / inside)
    shutil.rmtree(work / "4")
    make(work / "4/source", {"rebuilt": b""})
    eventually(lambda: files_of(game) == {"rebuilt": b""})


def test_an_added_directory_follows_its_link_and_open_files_keep_their_bytes(work, mount):
    game = mount(make_tar(work / "game.tar", {"base": b""}), build="tsan")
    point(work / "current", make_folder(work / "v1", {"a": b"old"}))
    bundlefs("layers", game, "add", "mods=current", cwd=work)
    with open(game / "mods/a", "rb") as held:
        assert held.read(1) == b"o"
        point(work / "current", make_folder(work / "v2", {"a": b"newer"}))
        eventually(lambda: files_of(game) == {"base": b"", "mods/a": b"newer"})
        shutil.rmtree(work / "v1")
        assert os.pread(held.fileno(), 9, 0) == b"old"
    (work / "v2/a").write_bytes(b"edited")
    eventually(lambda: files_of(game) == {"base": b"", "mods/a": b"edited"})
    bundlefs("layers", game, "remove", "current", cwd=work)
    assert files_of(game) == {"base": b""}


@pytest.mark.parametrize("target, owner, cause", [
    ("secret", 1001, "a new link of another user"), ("bound", 1000, "leads into this mount"),
    ("loose", 1000, "overlaps the loose directory"), ("broken", 0, "not an archive")])
def test_a_link_that_cannot_be_followed_leaves_the_mount_as_it_was(work, mount, target, owner, cause):
    point(work / "current", make_folder(work / "v1", {"a": b"old"}), owner=1000)
    game = mount(work / "current", "--loose", work / "loose", build="asan")
    make_folder(work, {"secret/key": b"", "broken": b"no archive", "v2/a": b"new"})
    (work / "bound").mkdir()
    run("mount", "--bind", game, work / "bound")
    point(work / "current", target, owner)
    eventually(lambda: "error" in game.status()["layers"][0])
    assert cause in game.status()["layers"][0]["error"]
    assert files_of(game) == {"a": b"old"}
    point(work / "current", "v2", owner=1000)
    eventually(lambda: files_of(game) == {"a": b"new"})
    assert "error" not in game.status()["layers"][0]
    run("umount", work / "bound")


def test_stripped_levels_are_live(work, mount):
    top = make_folder(work / "top", {"x/1/a": b"a"})
    game = mount(top, "--strip-components", 2, build="asan")
    inode = (game / "a").stat().st_ino
    make_folder(top, {"y/2/b": b"b"})
    eventually(lambda: files_of(game) == {"a": b"a", "b": b"b"})
    (top / "y/2").rename(work / "away")
    eventually(lambda: files_of(game) == {"a": b"a"})
    assert (game / "a").stat().st_ino == inode
    shutil.rmtree(top)
    make_folder(top, {"z/3/c": b"c"})
    eventually(lambda: files_of(game) == {"c": b"c"})
    top.rename(work / "old")
    top.symlink_to(make_folder(work / "outside", {"x/1/secret": b""}))
    assert "mount again" in bundlefs("layers", game, "refresh", status=1).stderr
    assert files_of(game) == {"c": b"c"}
