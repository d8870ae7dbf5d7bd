"""Edits made beside the mount, and the events that they raise on it."""
import contextlib
import ctypes
import errno
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from harness import bundlefs, eventually, files_of, make_folder, make_tar, run, snapshot, stopped
from overlay_tools import (AT_FDCWD, LIBC, OPAQUE, Inotify, as_user, both_kinds_of_open, checked, forbid_watches, save,
                           settle, swap_bundle, watch)

GAME = {"art/a": b"old a", "art/b": b"old b", "art/deep/c": b"old c", "top": b"top"}


@pytest.fixture
def loose(work):
    return make_folder(work / "loose", {})


@pytest.fixture
def game(request, work, mount, loose):
    return mount(make_tar(work / "game.tar", GAME), "--loose", loose, *getattr(request, "param", []))


def modified(*paths):
    return [f"{event} {path}" for path in paths for event in ["MODIFY", "CLOSE_WRITE,CLOSE"]]


def created(path):
    return [f"CREATE {path}", *modified(path)]


@pytest.mark.parametrize("place", ["loose", "layer", "unwatchable"])
def test_known_names_follow_direct_edits(work, mount, place):
    folder = make_folder(work / "folder", {})
    game = mount(make_tar(work / "game.tar", GAME), *([] if place == "layer" else ["--loose"]), folder,
                 preexec_fn=forbid_watches if place == "unwatchable" else None)
    assert bool(game.status()["unwatched_directories"]) == (place == "unwatchable")

    def shows(changes):
        expected = {name: content for name, content in (GAME | changes).items() if content is not None}
        if place != "unwatchable":
            settle(game)
        assert files_of(game) == expected
        assert (game / "art/new").exists() == ("art/new" in expected)

    shows({})
    make_folder(folder, {"art/a": b"first", "art/new": b"new"})
    shows({"art/a": b"first", "art/new": b"new"})
    before = (folder / "art/a").stat()
    (folder / "art/a").write_bytes(b"other")
    os.utime(folder / "art/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    shows({"art/a": b"other", "art/new": b"new"})
    os.truncate(folder / "art/a", 2)
    (folder / "art/new").unlink()
    (folder / "art/.wh.b").touch()
    shows({"art/a": b"ot", "art/b": None})
    assert (game / "art/a").stat().st_mtime_ns == (folder / "art/a").stat().st_mtime_ns
    (folder / "art" / OPAQUE).touch()
    shows({"art/a": b"ot", "art/b": None, "art/deep/c": None})
    shutil.rmtree(folder / "art")
    shows({})
    if place != "layer":
        with open(game / "art/a", "ab") as file:
            file.write(b"!")
        shows({"art/a": b"old a!"})
        assert files_of(folder) == {"art/a": b"old a!"}
    game.unmount()


@both_kinds_of_open
def test_each_kind_of_edit_raises_its_event(work, game, loose):
    (loose / "art").mkdir()
    with Inotify(game, loose) as events:
        save(loose / "art/a", b"override", work)
        assert events.take() == modified("art/a")
        save(loose / "art/new", b"new", work)
        assert events.take() == created("art/new")
        (loose / "art/a").chmod(0o600)
        assert events.take() == ["ATTRIB art/a"]
        (loose / "art/a").unlink()
        assert events.take() == modified("art/a")
        (loose / "art/new").rename(loose / "art/newer")
        assert sorted(events.take()) == sorted(["DELETE art/new", *created("art/newer")])
        (loose / "art/.wh.b").touch()
        assert events.take() == ["DELETE art/b"]
        (loose / "art/.wh.b").unlink()
        assert events.take() == created("art/b")
        (loose / "art/folder").mkdir()
        assert events.take() == ["CREATE,ISDIR art/folder"]
        (loose / "art/folder").chmod(0o700)
        assert "ATTRIB,ISDIR art/folder" in events.take()
        (loose / "art/.wh.deep").touch()
        assert sorted(events.take()) == ["DELETE art/deep/c", "DELETE,ISDIR art/deep", "DELETE_SELF art/deep/"]
    assert files_of(loose) == {"art/newer": b"new", "art/.wh.deep": b""}


@both_kinds_of_open
def test_an_event_comes_only_once_the_new_bytes_are_readable(work, game, loose):
    close_write = 8
    watcher = LIBC.inotify_init()
    checked(LIBC.inotify_add_watch(watcher, bytes(game.path), close_write))
    with open(watcher, "rb", 0) as events:
        for number in range(300):
            content = b"%d" % number * (number % 7 * 1000 + 1)
            save(loose / "top", content, work)
            assert b"top" in events.read(4096)
            assert (game / "top").read_bytes() == content


def save_by_moving_aside(path, content):
    path.rename(path.with_name("backup~"))
    path.write_bytes(content)
    path.with_name("backup~").unlink()


def save_by_linking(path, content):
    with open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY), "wb", 0) as file:
        file.write(content)
        path.unlink()
        follow = ctypes.c_int(0x400)
        checked(LIBC.linkat(AT_FDCWD, b"/proc/self/fd/%d" % file.fileno(), AT_FDCWD, bytes(path), follow))


@pytest.mark.parametrize("watched", ["art", "art/a"])
@pytest.mark.parametrize("method", [lambda path, content: save(path, content, path.parent), save_by_moving_aside,
                                    save_by_linking, Path.write_bytes])
def test_a_watcher_lives_through_every_way_of_saving(game, loose, method, watched):
    make_folder(loose, {"art/a": b"zero"})
    settle(game)
    with Inotify(game, loose, watched) as events:
        for content in [b"first", b"second, longer", b"3"]:
            method(loose / "art/a", content)
            assert [event for event in events.take() if event.endswith(" art/a")][-2:] == modified("art/a")
            assert (game / "art/a").read_bytes() == content


def test_edits_through_the_mount_raise_what_they_would_on_a_plain_directory(work, game, loose):
    plain = make_folder(work / "plain", GAME)
    script = """echo 1 >> art/a; echo 2 > art/new; chmod 600 art/b; ln art/new art/link; mv top art/top
                rm art/deep/c; ln -s a art/symlink; chmod 700 art/deep; mv art/deep art/moved; sleep 0.3"""
    heard = []
    for root, beside in [(plain, plain), (game, loose)]:
        with Inotify(root, beside) as events:
            run("sh", "-ec", script, cwd=root)
            heard.append(events.take())
    assert heard[1] == heard[0]
    assert game.status()["events"] == 2  # the fence came and went


def test_a_tree_that_is_moved_in_and_out_shows_whole(work, game, loose):
    tree = {"a": b"new a", "deep/c": b"new c", "deep/er/d": b"d"}
    with Inotify(game, loose) as events:
        make_folder(work / "tree", tree).rename(loose / "art")
        assert set(events.take()) == {*modified("art/a", "art/deep/c"), "CREATE,ISDIR art/deep/er"}
        assert files_of(game) == GAME | {f"art/{name}": content for name, content in tree.items()}
        save(loose / "art/deep/er/d", b"again", work)
        assert events.take() == modified("art/deep/er/d")
        (loose / "art").rename(work / "tree")
        assert set(events.take()) == {*modified("art/a", "art/deep/c"), "DELETE art/deep/er/d",
                                      "DELETE_SELF art/deep/er/", "DELETE,ISDIR art/deep/er"}
        (work / "tree/a").write_bytes(b"no longer ours")
        assert events.take() == []
    assert files_of(game) == GAME


def test_a_burst_loses_no_event_while_a_program_reads(work, game, loose):
    names = [f"art/deep/{number}" for number in range(1000)]
    (loose / "art/deep").mkdir(parents=True)
    with Inotify(game, loose) as events:
        for name in names:
            (loose / name).write_bytes(b"new")
            (game / name).exists()
        assert set(events.take()) == {event for name in names for event in created(name)}
        for name in names:
            (loose / name).unlink()
            (game / name).exists()
        assert sorted(events.take()) == sorted(f"DELETE {name}" for name in names)


@pytest.mark.parametrize("overflow", [False, True])
def test_a_git_checkout_leaves_no_stale_file(work, game, loose, overflow):
    def git(*arguments):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "--git-dir", work / "git",
            "--work-tree", loose, *arguments)

    versions = [{f"d{number % 20 + shift}/s/{number}": b"%d" % shift for number in range(600)} |
                {f"art/{number}": b"%d" % shift for number in range(400)} for shift in (0, 1)]
    git("init")
    for number, version in enumerate(versions):
        run("find", loose, "-mindepth", "1", "-delete")
        make_folder(loose, version)
        git("add", "--all")
        git("commit", "--message", "version")
        git("tag", f"v{number}")
    settle(game)
    assert files_of(game) == GAME | versions[1]
    with watch(game) as feed:
        with stopped(game.pid) if overflow else contextlib.nullcontext():
            queue_length = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
            for _ in range(queue_length // 2 + 1 if overflow else 0):
                os.utime(loose / "art/0")
                os.utime(loose / "art/1")
            git("checkout", "v0")
        settle(game)
        assert files_of(game) == GAME | versions[0]
        eventually(lambda: {*versions[0], *versions[1]} <= {line[2:] for line in feed.lines})


def test_rsync_brings_a_tree_in(work, game, loose):
    for tree in [{"art/a": b"one", "extra/x": b"x"}, {"art/a": b"three", "art/b": b"b"}]:
        shutil.rmtree(work / "source", ignore_errors=True)
        run("rsync", "--archive", "--delete", f"{make_folder(work / 'source', tree)}/", loose)
        settle(game)
        assert files_of(game) == GAME | tree


def test_a_hard_link_made_in_the_loose_directory_is_one_file(game, loose):
    (loose / "first").write_bytes(b"old")
    settle(game)
    assert (game / "first").read_bytes() == b"old"
    os.link(loose / "first", loose / "second")
    (loose / "second").write_bytes(b"new")
    settle(game)
    assert (game / "first").read_bytes() == b"new"
    with open(game / "second", "r+b") as file:
        file.write(b"N")
    assert (game / "first").read_bytes() == b"New"
    assert os.path.samefile(game / "first", game / "second")


@both_kinds_of_open
def test_a_swap_raises_events_only_for_files_that_differ(work, game, loose):
    before = {name: (game / name).stat() for name in ["art/a", "top", "art"]}
    with Inotify(game, loose) as events, open(game / "art/a", "rb") as opened:
        version = {"art/a": b"new a", "art/added": b"", "art/deep/c": b"old c", "top": b"top"}
        swap_bundle(work / "game.tar", version)
        eventually(lambda: files_of(game) == version)
        assert sorted(events.take()) == sorted([*modified("art/a"), *created("art/added"), "DELETE art/b"])
        assert opened.read() == b"old a"
    assert (game / "top").stat() == before["top"]
    assert (game / "art/a").stat().st_mtime > before["art/a"].st_mtime
    assert (game / "art").stat().st_mtime > before["art"].st_mtime


def test_a_read_only_mount_raises_events_and_stays_read_only(work, mount):
    layer = make_folder(work / "layer", {})
    game = mount(make_tar(work / "game.tar", GAME), layer)
    with Inotify(game, layer) as events:
        swap_bundle(work / "game.tar", {"art/a": b"new a", "art/added": b"", "art/deep/c": b"old c", "top": b"top"})
        bundlefs("layers", game, "refresh")
        assert sorted(events.take()) == sorted([*modified("art/a"), *created("art/added"), "DELETE art/b"])
    assert os.statvfs(game).f_flag & os.ST_RDONLY and not os.access(game / "top", os.W_OK)
    with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
        open(game / "top", "r+b")
    game.unmount()


def test_an_ordinary_user_gets_events_from_a_read_only_run(work):
    def action():
        make_folder(work / "layer", {})
        script = """inotifywait --timeout 30 --event create --format %f mnt 2>&1 |
                    while read -r line; do case $line in Watches*) touch layer/new ;; new) echo heard ;; esac; done"""
        heard = bundlefs("run", make_tar(work / "game.tar", GAME), "layer", "mnt", "--", "sh", "-c", script)
        assert heard.stdout == "heard\n"

    as_user(work, action)


def test_a_file_gets_a_new_time_with_each_swap_that_changes_it(work, game):
    times = []
    for content in [b"top", b"one", b"two", b"top"]:
        swap_bundle(work / "game.tar", GAME | {"top": content})
        bundlefs("layers", game, "refresh")
        times.append(int((game / "top").stat().st_mtime))
        game.forget()
    assert times == sorted(set(times))


def test_layers_are_added_and_removed_while_mounted(work, game, loose):
    patch = make_tar(work / "patch.tar", {"art/a": b"patched", "art/b": b"old b", ".wh.top": b"", "new": b"n"})
    with Inotify(game, loose) as events:
        bundlefs("layers", game, "add", patch)
        assert files_of(game) == {"art/a": b"patched", "art/b": b"old b", "art/deep/c": b"old c", "new": b"n"}
        assert sorted(events.take()) == sorted([*modified("art/a"), *created("new"), "DELETE top"])
        assert [line.split()[0] for line in bundlefs("layers", game).stdout.splitlines()] == [
            str(work / "game.tar"), str(patch), str(loose)]
        bundlefs("layers", game, "remove", patch)
        assert files_of(game) == GAME
        assert sorted(events.take()) == sorted([*modified("art/a"), *created("top"), "DELETE new"])
    assert "not a layer" in bundlefs("layers", game, "remove", patch, status=1).stderr
    assert "missing.tar" in bundlefs("layers", game, "add", work / "missing.tar", status=1).stderr
    assert files_of(game) == GAME


@pytest.mark.parametrize("flags", [0, os.O_TRUNC])
def test_a_bundle_overwritten_in_place_gives_an_error_or_a_whole_version(work, mount, flags):
    old, new = ({f"{number}": letter * 300_000 for number in range(8)} for letter in (b"o", b"n"))
    game = mount(make_tar(work / "game.tar", old), "--no-warming")
    replacement = make_tar(work / "new.tar", new).read_bytes()
    with open(game / "0", "rb", 0) as begun:
        assert begun.read(1) == b"o"
        bundle = open(os.open(work / "game.tar", os.O_WRONLY | flags), "wb", 0)
        for number, offset in enumerate(range(0, len(replacement), 400_000), 1):
            bundle.write(replacement[offset:offset + 400_000])
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                (game / f"{number}").read_bytes()
        bundle.close()
        eventually(lambda: files_of(game) == new)
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            os.pread(begun.fileno(), 1, 299_999)


def test_a_broken_replacement_leaves_the_old_version_and_shows_in_status(work, game):
    whole = make_tar(work / "next.tar", {"top": bytes(5000)}).read_bytes()
    save(work / "game.tar", whole[:2000], work)
    assert "game.tar" in eventually(lambda: game.status()["layers"][0].get("error"))
    assert "not replaced" in bundlefs("status", game).stdout
    assert files_of(game) == GAME
    save(work / "game.tar", whole, work)
    eventually(lambda: snapshot(game) == {"top": bytes(5000)})
    eventually(lambda: "error" not in game.status()["layers"][0])


def test_reads_stay_right_after_the_helper_has_died(work, game, loose):
    assert files_of(game) == GAME
    os.kill(game.helper_pid(), signal.SIGKILL)
    with watch(game) as feed:
        make_folder(loose, {"art/a": b"new", ".wh.top": b""})
        feed.wait_for("M art/a", "D top")
    assert files_of(game) == {"art/a": b"new", "art/b": b"old b", "art/deep/c": b"old c"}
    eventually(lambda: not game.status()["helper_running"])
    game.unmount()


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_the_loose_directory_may_be_removed_or_replaced_whole(work, mount, loose, build):
    game = mount(make_tar(work / "game.tar", GAME), "--loose", loose, build=build)
    (game / "art/a").write_bytes(b"mine")
    shutil.rmtree(loose)
    settle(game)
    assert files_of(game) == GAME
    (game / "art/b").write_bytes(b"saved")
    assert files_of(loose) == {"art/b": b"saved"}
    with Inotify(game, loose) as events:
        loose.rename(work / "backup")
        make_folder(work / "mod", {"art/b": b"other", "top": b"mod"}).rename(loose)
        assert sorted(events.take()) == sorted(modified("art/b", "top"))
    (game / "new").write_bytes(b"new")
    assert files_of(game) == GAME | {"art/b": b"other", "top": b"mod", "new": b"new"}
    assert files_of(work / "backup") == {"art/b": b"saved"}
    game.unmount()


@pytest.mark.parametrize("prefix", ["", "art/deep/"])
def test_a_directory_layer_may_be_built_again_from_nothing(work, mount, prefix):
    output = make_folder(work / "output", {"sub/x": b"0"})
    game = mount(make_tar(work / "game.tar", GAME), f"{prefix}={output}" if prefix else output, build="asan")
    for version in [{"sub/x": b"1", "y": b"y"}, {"sub/x": b"2"}]:
        files_of(game)
        shutil.rmtree(output)
        make_folder(output, version)
        settle(game)
        assert files_of(game) == GAME | {prefix + name: content for name, content in version.items()}


@pytest.mark.parametrize("successor", [b"a file", "a link"])
def test_a_directory_in_use_stays_one_when_something_else_takes_its_name(game, loose, successor):
    make_folder(loose, {"art/deep": None, f"art/{OPAQUE}": b""})
    settle(game)
    held = os.open(game / "art/deep", os.O_RDONLY)
    # The first edit makes the mount look at the directory again, by when the second has replaced it.
    with stopped(game.pid):
        (loose / "art" / OPAQUE).unlink()
        (loose / "art/deep").rmdir()
        make_folder(loose, {"art/deep": successor})
    settle(game)
    assert stat.S_ISDIR(os.fstat(held).st_mode)
    os.close(held)
    assert snapshot(game / "art")["deep"] == successor
