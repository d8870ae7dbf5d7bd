"""which, changes, revert, commit and watch."""
import json
import os
import shutil
import stat

import pytest

from harness import bundlefs, files_of, make_folder, make_tar, run, snapshot
from overlay_tools import save, swap_bundle, watch

BASE = {"art/a": b"base a", "art/b": b"b", "art/deep/c": b"c", "art/deep/d": b"d", "link": "art/a", "top": b"top"}
PATCH = {"art/a": b"patch a"}


@pytest.fixture
def game(work, mount):
    return mount(make_tar(work / "base.tar", BASE), make_tar(work / "patch.tar", PATCH), "--loose", work / "loose")


def changes(game):
    return bundlefs("changes", game).stdout.splitlines()


def test_which_names_the_layer_that_serves_a_file_and_those_it_hides(work, game):
    assert bundlefs("which", game / "art/a").stdout == f"{work}/patch.tar\nhides {work}/base.tar\n"
    make_folder(work / "loose", {"art/a": b"mine"})
    assert [layer["source"] for layer in json.loads(bundlefs("which", "--json", "a", cwd=game / "art").stdout)] == [
        f"{work}/loose", f"{work}/patch.tar", f"{work}/base.tar"]
    (game / "top").unlink()
    assert bundlefs("which", game / "top", status=1).stdout == f"deleted by {work}/loose\nhides {work}/base.tar\n"
    assert "no layer has it" in bundlefs("which", game / "missing", status=1).stderr
    assert str(work) in bundlefs("which", work, status=1).stderr


def test_changes_lists_real_differences_only(work, game):
    assert changes(game) == []
    (game / "art/a").write_bytes(b"patch a")
    (game / "art/b").write_bytes(b"B")
    (game / "top").chmod(0o755)
    shutil.rmtree(game / "art/deep")
    make_folder(work / "loose", {"new/file": b"", "empty": None, ".wh.never-there": b""})
    assert changes(game) == ["M art/b", "D art/deep/c", "D art/deep/d", "A empty", "A new/file", "M top"]
    assert len(json.loads(bundlefs("changes", "--json", game).stdout)) == 6


def test_a_name_with_a_line_break_stays_one_line(game):
    (game / "two\nlines").touch()
    assert len(changes(game)) == 1
    assert json.loads(bundlefs("changes", "--json", game).stdout)[0]["path"] == "two\nlines"


def test_revert_drops_overrides_and_deletions(game):
    (game / "art/a").write_bytes(b"mine")
    (game / "top").unlink()
    (game / "art/b").unlink()
    bundlefs("revert", game / "art/a", game / "top")
    assert changes(game) == ["D art/b"]
    assert (game / "art/a").read_bytes() == b"patch a"


def test_revert_brings_one_file_back_from_a_deleted_directory(game):
    shutil.rmtree(game / "art")
    bundlefs("revert", game / "art/deep/c")
    assert files_of(game / "art") == {"deep/c": b"c"}


def test_revert_deletes_nothing_that_exists_only_loose_unless_forced(game):
    (game / "art/a").write_bytes(b"mine")
    (game / "art/deep/new").write_bytes(b"precious")
    refusal = bundlefs("revert", game / "art", status=1).stderr
    assert "art/deep/new" in refusal and "--force" in refusal
    assert changes(game) == ["M art/a", "A art/deep/new"]
    bundlefs("revert", "--force", game / "art")
    assert files_of(game) == BASE | PATCH
    assert "missing" in bundlefs("revert", game / "missing", status=1).stderr


def test_a_patch_holds_only_the_changes_and_gives_the_mounted_tree(work, game, mount):
    (game / "art/a").write_bytes(b"patch a")
    shutil.rmtree(game / "art/deep")
    (game / "art/deep").write_bytes(b"now a file")
    (game / "art/b").unlink()
    (game / "top").unlink()
    make_folder(game.path, {"top/inner": b"now a directory"})
    os.mkfifo(game / "pipe")
    before = snapshot(work / "loose")
    bundlefs("commit", game, "-o", work / "out.tar.zst")
    assert sorted(name.rstrip("/") for name in run("tar", "-tf", work / "out.tar.zst").stdout.split()) == [
        "art", "art/.wh.b", "art/deep", "pipe", "top", "top/inner"]
    patched = mount(work / "base.tar", work / "patch.tar", work / "out.tar.zst")
    assert snapshot(patched, modes=True) == snapshot(game, modes=True)
    assert snapshot(work / "loose") == before
    bundlefs("layers", game, "add", work / "out.tar.zst")
    assert changes(game) == []


def test_watch_prints_changes_from_every_layer(work, game):
    with watch(game) as feed, watch(game, "--json") as records:
        save(work / "loose/art/deep/c", b"direct", work)
        feed.wait_for("M art/deep/c")
        (game / "new").write_bytes(b"through the mount")
        feed.wait_for("A new")
        with open(game / "new", "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, 1 << 20)
        feed.wait_for("M new")
        swap_bundle(work / "patch.tar", PATCH | {".wh.top": b"", "more/x": b""})
        feed.wait_for("D top", "A more", "A more/x")
        game.unmount()
        assert (feed.process.wait(10), records.process.wait(10)) == (0, 0)
    assert {line[2:] for line in feed.lines} == {"art/deep/c", "new", "top", "more", "more/x"}
    assert [json.loads(line)["path"] for line in records.lines] == [line[2:] for line in feed.lines]


def test_watch_is_the_feed_of_a_read_only_mount(work, mount):
    game = mount(make_tar(work / "base.tar", BASE))
    with watch(game) as feed:
        swap_bundle(work / "base.tar", {"top": b"new", "link": "art/a"})
        feed.wait_for("M top", "D art")
    assert set(feed.lines) == {"M top", "D art", "D art/a", "D art/b", "D art/deep", "D art/deep/c", "D art/deep/d"}


def test_every_command_that_writes_can_write_onto_a_mount(work, game):
    (game / "top").write_bytes(b"edited")
    bundlefs("commit", game, "-o", game / "patch.tar.zst")
    assert bundlefs("cat", game / "patch.tar.zst", "top", "--cache-dir", game / "cache").stdout == "edited"
    bundlefs("extract", work / "base.tar", "-C", game)
    assert (game / "top").read_bytes() == b"top"
    bundlefs("init", game / "art")
    bundlefs("keygen", "-o", game / "key")
    bundlefs("pack", game / "art", "-o", game / "art.tar")
    for _ in range(2):
        (game / "art/b").write_bytes(os.urandom(9))
        bundlefs("build", game / "art", "-o", game / "out", "--report", game / "report.html")
        bundlefs("verify", game / "out/release.json", game / "art.tar")
    assert not list((work / "loose").rglob("*draft*"))


def test_commit_keeps_a_pipe_and_leaves_a_socket_out(work, game):
    (game / "top").unlink()
    for name, kind in [("top", stat.S_IFSOCK), ("socket", stat.S_IFSOCK), ("pipe", stat.S_IFIFO)]:
        os.mknod(game / name, kind | 0o644)
    assert "socket: left out" in bundlefs("commit", game, "-o", work / "mine.tar").stderr
    assert run("tar", "-tf", work / "mine.tar").stdout.split() == ["pipe", ".wh.top"]


def test_the_repository_that_the_loose_directory_is_kept_in_is_neither_shipped_nor_reverted(work, game):
    run("git", "init", work / "loose")
    history = files_of(work / "loose/.git")
    (game / "top").write_bytes(b"edited")
    assert changes(game) == ["M top"]
    bundlefs("commit", game, "-o", work / "mine.tar")
    assert bundlefs("ls", work / "mine.tar").stdout == "top\n"
    for options in [], ["--force"]:
        bundlefs("revert", *options, game)
        assert os.listdir(work / "loose") == [".git"] and files_of(work / "loose/.git") == history
    bundlefs("revert", "--force", game / ".git")
    assert os.listdir(work / "loose") == []
