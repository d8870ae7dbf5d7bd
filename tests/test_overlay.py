"""Writing through the mount."""
import contextlib
import errno
import mmap
import os
import random
import shutil
import sqlite3
import stat
import sys
import tarfile
import threading

import pytest

from harness import ROOT, Mount, bundlefs, eventually, files_of, make_folder, make_tar, run, snapshot
from overlay_tools import (NOBODY, OPAQUE, Feed, Inotify, as_user, both_kinds_of_open, mount_tmpfs, rename_with_flags,
                           save, settle)

GAME = {"art/a": b"old a", "art/b": b"old b", "art/deep/c": b"old c", "top": b"top"}
LONG = "n" * 255


@pytest.fixture
def game(request, work, mount):
    return mount(make_tar(work / "game.tar", GAME), "--loose", work / "loose", *getattr(request, "param", []))


def fails_with(code, action, *arguments):
    with pytest.raises(OSError) as failure:
        action(*arguments)
    assert failure.value.errno == code


def test_a_directory_spread_over_layers_moves_without_its_deleted_child(work, mount):
    bundles = [make_tar(work / "1.tar", {"d/one": b"1", "d/sub/gone": b"x"}),
               make_tar(work / "2.tar", {"d/two": b"2", "d/sub/kept": b"k"})]
    game = mount(*bundles, "--loose", make_folder(work / "loose", {"d/three": b"3"}))
    before = [bundle.read_bytes() for bundle in bundles]
    (game / "d/sub/gone").unlink()
    (game / "d").rename(game / "e")
    game.remount()
    assert files_of(game) == {"e/one": b"1", "e/two": b"2", "e/three": b"3", "e/sub/kept": b"k"}
    assert os.listdir(game) == ["e"]
    assert [bundle.read_bytes() for bundle in bundles] == before


@both_kinds_of_open
def test_descriptors_and_mappings_follow_a_copy_up_but_not_a_replacement(game):
    with open(game / "top", "rb", 0) as reader, mmap.mmap(reader.fileno(), 0, prot=mmap.PROT_READ) as pages:
        assert pages[:] == b"top"
        with open(game / "top", "r+b") as writer:
            writer.write(b"T")
        assert (reader.read(), pages[:]) == (b"Top", b"Top")
        (game / "art/a").rename(game / "top")
        os.posix_fadvise(reader.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert (os.pread(reader.fileno(), 9, 0), pages[:], (game / "top").read_bytes()) == (b"Top", b"Top", b"old a")


def test_a_full_disk_gives_enospc_and_keeps_the_old_content(work, mount):
    big = random.Random(1).randbytes(4 << 20)
    loose = mount_tmpfs(work / "loose", "size=1m")
    game = mount(make_tar(work / "game.tar", {"d/big": big, "d/small": b"s", LONG: b"long"}), "--loose", loose)
    with open(game / "d/big", "ab", 0) as file:
        fails_with(errno.ENOSPC, file.write, b"more")
    fails_with(errno.ENOSPC, os.rename, game / "d", game / "e")
    fails_with(errno.ENOSPC, (game / "new").write_bytes, big)
    assert os.statvfs(game).f_bavail == 0
    (game / "new").unlink()
    (game / LONG).unlink()
    assert files_of(game) == {"d/big": big, "d/small": b"s"}
    game.remount()
    assert files_of(game) == {"d/big": big, "d/small": b"s"}
    assert os.statvfs(loose).f_bavail > 200


def test_running_out_of_inodes_at_any_step_changes_nothing(work, mount):
    bundle = make_tar(work / "game.tar", GAME)
    for inodes in range(1, 12):
        game = mount(bundle, "--loose", mount_tmpfs(work / f"loose{inodes}", f"nr_inodes={inodes}"))
        try:
            (game / "art").rename(game / "moved")
            expected = {name.replace("art/", "moved/"): content for name, content in GAME.items()}
        except OSError as error:
            assert error.errno == errno.ENOSPC
            expected = GAME
        assert files_of(game) == expected
        game.remount()
        assert files_of(game) == expected
    assert expected != GAME


def test_truncating_to_zero_reads_nothing_from_the_bundle(work, mount):
    game = mount(make_tar(work / "game.tar", {"big": bytes(8 << 20)}), "--loose", work / "loose")
    before = game.status()["bytes_read"]
    (game / "big").write_bytes(b"small")
    assert game.status()["bytes_read"] == before
    assert files_of(work / "loose") == {"big": b"small"}


@both_kinds_of_open
def test_inode_numbers_are_stable_unique_and_small(game):
    def numbers():
        found = {}
        for folder, _, _ in os.walk(game):
            for entry in os.scandir(folder):
                assert entry.inode() == os.lstat(entry.path).st_ino < 2**31
                found[entry.name] = entry.inode()
        assert len(set(found.values())) == len(found)
        return found

    (game / "new").touch()
    before = numbers()
    (game / "art/a").write_bytes(b"edited")
    (game / "art/deep").rename(game / "deep")
    (game / "top").rename(game / "art/top")
    game.forget()
    assert numbers() == before


def test_directory_offsets_fit_31_bits_and_survive_deletions(work, mount):
    names = {f"d/{number:04}" for number in range(3000)}
    game = mount(make_tar(work / "game.tar", dict.fromkeys(names, b"")), "--loose", work / "loose")
    directory, seen = os.open(game / "d", os.O_RDONLY), []
    for entry in os.scandir(directory):
        assert 0 < os.lseek(directory, 0, os.SEEK_CUR) < 2**31
        os.unlink(entry.name, dir_fd=directory)
        seen.append("d/" + entry.name)
    os.close(directory)
    assert sorted(seen) == sorted(names)


def test_programs_libraries_and_databases_work(work, mount):
    library = next(line.split()[-1] for line in open("/proc/self/maps") if "libsqlite3" in line)
    with tarfile.open(work / "game.tar", "w", dereference=True) as archive:
        archive.add(shutil.which("echo"), "echo")
        archive.add(library, "library.so")
    game = mount(work / "game.tar", "--loose", work / "loose")
    assert run(game / "echo", "hello").stdout == "hello\n"
    shutil.copy(game / "echo", game / "copy")
    assert run(game / "copy", "again").stdout == "again\n"
    run(sys.executable, "-c", "import ctypes, sys; assert ctypes.CDLL(sys.argv[1]).sqlite3_libversion_number()",
        game / "library.so")
    writer = sqlite3.connect(game / "save.db")
    assert writer.execute("pragma journal_mode=wal").fetchone() == ("wal",)
    writer.executescript("create table scores(points); insert into scores values (7)")
    run(sys.executable, "-c", "import sqlite3, sys; sqlite3.connect(sys.argv[1])"
        ".executescript('insert into scores select points + 1 from scores')", game / "save.db")
    writer.close()
    game.remount()
    reader = sqlite3.connect(game / "save.db")
    assert reader.execute("select * from scores").fetchall() == [(7,), (8,)]
    reader.close()


@pytest.mark.parametrize("filesystem", ["tmpfs", "overlay"])
def test_an_ordinary_user_recreates_a_deleted_directory_empty(work, filesystem):
    disk = mount_tmpfs(work / "disk")
    if filesystem == "overlay":
        make_folder(disk, dict.fromkeys(["lower", "upper", "work", "merged"]))
        run("mount", "-t", "overlay", "-o", "lowerdir=lower,upperdir=upper,workdir=work", "overlay", "merged", cwd=disk)
        (disk := disk / "merged").chmod(0o777)

    def action():
        game = Mount(work / "mnt", [make_tar(work / "game.tar", GAME), "--loose", disk / "loose"])
        shutil.rmtree(game / "art")
        (game / "art").mkdir()
        with open(game / "top", "ab") as file:
            file.write(b"!")
        game.remount()
        assert snapshot(game) == {"art": None, "top": b"top!"}
        assert files_of(disk / "loose") == {f"art/{OPAQUE}": b"", "top": b"top!"}
        game.unmount()

    as_user(work, action)


def test_an_ordinary_user_works_with_read_only_files_of_another_owner(work):
    source = make_folder(work / "source", {"art/a": b"a", "locked/b": b"b", "locked/c": b"c"})
    (source / "art/a").chmod(0o444)
    (source / "locked").chmod(0o555)
    run("tar", "--owner=4242", "--group=4242", "-cf", work / "game.tar", "-C", source, ".")

    def action():
        loose = work / "loose"
        game = Mount(work / "mnt", [work / "game.tar", "--loose", loose])
        assert (game / "art/a").stat().st_uid == NOBODY
        run("cp", game / "art/a", game / "art/copy")
        (game / "art/sibling").write_bytes(b"s")
        fails_with(errno.EACCES, (game / "art/a").write_bytes, b"no")
        fails_with(errno.EACCES, (game / "locked/new").write_bytes, b"no")
        (game / "locked/b").write_bytes(b"B")
        (game / "art/a").rename(game / "art/moved")
        game.remount()
        assert files_of(game) == {"art/moved": b"a", "art/copy": b"a", "art/sibling": b"s",
                                  "locked/b": b"B", "locked/c": b"c"}
        bundlefs("revert", game / "locked/b")
        assert (game / "locked/b").read_bytes() == b"b"
        assert stat.S_IMODE((game / "locked").stat().st_mode) == 0o555
        (game / "locked").rename(game / "elsewhere")
        bundlefs("revert", game / "locked/c")
        assert os.listdir(game / "locked") == ["c"]
        bundlefs("revert", "--force", game)
        assert snapshot(game, modes=True) == snapshot(source, modes=True)
        game.unmount()

    as_user(work, action)


def test_an_ordinary_user_gets_events_for_read_only_files(work):
    def action():
        loose = make_folder(work / "loose", {"art/a": b"1"})
        game = Mount(work / "mnt", [make_tar(work / "game.tar", GAME), "--loose", loose])
        with Inotify(game, loose) as events:
            for name in ["a", "new"]:
                (work / "staged").touch(0o444)
                (work / "staged").rename(loose / "art" / name)
            assert events.take() == ["MODIFY art/a", "CLOSE_WRITE,CLOSE art/a",
                                     "CREATE art/new", "MODIFY art/new", "CLOSE_WRITE,CLOSE art/new"]
        assert stat.S_IMODE((game / "art/a").stat().st_mode) == 0o444
        fails_with(errno.EACCES, (game / "art/a").write_bytes, b"no")
        game.unmount()

    as_user(work, action)


def test_a_second_daemon_on_the_same_loose_directory_is_refused(work, game):
    (work / "alias").symlink_to("loose")
    refusal = bundlefs("mount", work / "game.tar", work / "second", "--loose", work / "alias", status=1)
    assert "already in use" in refusal.stderr and str(work / "loose") in refusal.stderr
    assert files_of(game) == GAME


def test_nothing_is_written_through_a_link_that_leads_out_of_the_loose_directory(work, game):
    outside = make_folder(work / "outside", {"a": b"theirs", "deep/c": b"theirs"})
    before = snapshot(outside, modes=True)
    directory, file = os.open(game / "art", os.O_RDONLY), os.open(game / "art/a", os.O_RDWR)
    (work / "loose/art").symlink_to(outside)
    os.write(file, b"mine")
    fails_with(errno.ENOENT, lambda: os.open("new", os.O_CREAT, dir_fd=directory))
    assert os.pread(file, 9, 0) == b"minea"
    os.close(file)
    os.close(directory)
    bundlefs("revert", game / "art")
    assert snapshot(outside, modes=True) == before
    assert files_of(game) == GAME


def test_marker_names_and_unsupported_renames_are_refused(game):
    fails_with(errno.EINVAL, (game / ".wh.top").touch)
    fails_with(errno.EINVAL, os.rename, game / "art/a", game / "art" / OPAQUE)
    fails_with(errno.EEXIST, rename_with_flags, game / "art/a", game / "top", 1)
    fails_with(errno.EINVAL, rename_with_flags, game / "art/a", game / "top", 2)
    assert files_of(game) == GAME


def test_a_mount_without_a_loose_directory_is_read_only(work, mount):
    fails_with(errno.EROFS, (mount(make_tar(work / "game.tar", GAME)) / "top").write_bytes, b"")


@both_kinds_of_open
def test_watchers_of_the_loose_directory_hear_of_writes_to_a_copy(work, game):
    with open(game / "top", "ab", 0) as file:
        file.write(b"1")
        with Feed(["inotifywait", "-m", "--format", "%e %f", work / "loose"], "established") as events:
            file.write(b"2")
            events.wait_for("MODIFY top", "CLOSE_WRITE,CLOSE top")


def test_an_open_file_outlives_its_bundle_however_many_loose_files_were_used(work, mount):
    loose = make_folder(work / "loose", {f"many/{number}": b"" for number in range(9000)})
    game = mount(make_tar(work / "game.tar", GAME), "--loose", loose)
    with open(game / "top", "rb") as file:
        assert len(os.listdir(game / "many")) == 9000
        save(work / "game.tar", make_tar(work / "next.tar", {"top": b"new"}).read_bytes(), work)
        eventually(lambda: (game / "top").read_bytes() == b"new")
        assert file.read() == b"top"


def test_a_stored_loose_directory_still_opens(work, mount):
    loose = shutil.copytree(ROOT / "tests/fixtures/loose-1", work / "loose")
    bundle = {"kept": b"kept\n", "edited": b"old\n", "deleted": b"", "back": b"old\n", LONG: b"", "emptied/old": b""}
    game = mount(make_tar(work / "game.tar", bundle), "--loose", loose)
    assert files_of(game) == {"kept": b"kept\n", "edited": b"new\n", "back": b"new\n", "emptied/new": b"new\n"}


@pytest.mark.parametrize("same_boot", [False, True])
def test_copies_that_a_power_cut_may_have_torn_are_set_aside(work, mount, same_boot):
    """A burst is stopped with its batch open. Another boot's number then stands for the power cut."""
    names = [f"d/{number}" for number in range(3000)]
    loose = work / "loose"
    game = mount(make_tar(work / "game.tar", dict.fromkeys(names, b"old")), "--loose", loose)

    def append(name, sync=False):
        with open(game / name, "ab", 0) as file:
            file.write(b"+")
            if sync:
                os.fsync(file.fileno())

    def is_marked(name):
        return os.listxattr(loose / name) == ["user.bundlefs.unsynced"]

    for synced, unsynced in zip(names[::2], names[1::2]):
        append(synced, sync=True)
        append(unsynced)
        if is_marked(unsynced):
            break
    os.kill(game.pid, 9)
    assert is_marked(unsynced) and not is_marked(synced)
    [batch] = loose.glob(".wh..wh.unsynced.*")
    if not same_boot:
        batch = batch.rename(loose / ".wh..wh.unsynced.0000000000000000.1")
        os.setxattr(loose / unsynced, "user.bundlefs.unsynced", batch.name.encode())
    eventually(lambda: "has died" in bundlefs("status").stdout)
    game.start()
    assert (game / synced).read_bytes() == b"old+"
    assert (game / unsynced).read_bytes() == (b"old+" if same_boot else b"old")
    assert not batch.exists()
    if not same_boot:
        assert unsynced in game.messages
        assert files_of(loose / ".wh..wh.aside.0000000000000000.1") == {unsynced: b"old+"}


def test_a_burst_of_copies_leaves_no_bookkeeping(work, mount):
    names = [f"d/{number}" for number in range(200)]
    game = mount(make_tar(work / "game.tar", dict.fromkeys(names, b"old")), "--loose", work / "loose")
    for name in names:
        os.chmod(game / name, 0o600)
    game.unmount()
    assert files_of(work / "loose") == dict.fromkeys(names, b"old")
    assert not any(os.listxattr(work / "loose" / name) for name in names)


def test_the_end_of_a_burst_makes_no_file_look_changed(work, mount):
    """tar, and `commit`, fail on a file whose ctime moves while they read it."""
    names = [f"d/{number}" for number in range(200)]
    game = mount(make_tar(work / "game.tar", dict.fromkeys(names, b"old")), "--loose", work / "loose")
    for name in names:
        os.chmod(game / name, 0o600)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(game / name, "rb")) for name in names]
        before = [os.fstat(file.fileno()).st_ctime_ns for file in files]
        eventually(lambda: not any(os.listxattr(work / "loose" / name) for name in names))
        assert {file.read() for file in files} == {b"old"}  # which makes the kernel ask again
        assert [os.fstat(file.fileno()).st_ctime_ns for file in files] == before
    os.chmod(game / names[-1], 0o644)
    assert (game / names[-1]).stat().st_ctime_ns == (work / "loose" / names[-1]).stat().st_ctime_ns


@pytest.mark.parametrize("build", ["plain", "tsan"])
def test_warming_never_puts_old_bytes_over_an_edit(work, mount, build):
    names = [f"d{folder}/{number}" for folder in range(30) for number in range(60)]
    expected, loose = dict.fromkeys(names, b"o" * 9000), work / "loose"
    game = mount(make_tar(work / "game.tar", expected), "--loose", loose, build=build)
    rng = random.Random(1)
    reader = threading.Thread(target=run, args=["cat", *names], kwargs={"cwd": game, "status": None})
    reader.start()
    for number, name in enumerate(rng.sample(names, 600)):
        if number % 3 == 0:
            with open(game / name, "r+b") as file:
                file.write(b"new")
            expected[name] = b"new" + expected[name][3:]
        elif number % 3 == 1:
            os.truncate(game / name, 5)
            expected[name] = b"ooooo"
        else:
            (game / name).rename(game / f"{name}.moved")
            (loose / f"{name}.moved").write_bytes(b"direct")
            expected[f"{name}.moved"] = b"direct"
            del expected[name]
    reader.join()
    settle(game)
    assert files_of(game) == expected
    assert game.status()["bytes_warmed"]
    game.unmount()


def test_a_file_that_a_swap_adds_during_a_directory_rename_is_not_lost(work, mount):
    members = {f"d/{number}": b"x" for number in range(1000)}
    game = mount(make_tar(work / "game.tar", members), "--loose", work / "loose")
    patch = make_tar(work / "patch.tar", {"d/late": b"late"})
    mover = threading.Thread(target=os.rename, args=(game / "d", game / "e"))
    mover.start()
    eventually((work / "loose/d/0").exists)
    bundlefs("layers", game, "add", patch)
    in_time = not (work / "loose/e").exists()
    mover.join()
    assert len(os.listdir(game / "e")) >= 1000 + in_time


def test_recovery_moves_nothing_through_a_link(work):
    batch, outside = ".wh..wh.unsynced.0.1", make_folder(work / "outside", {})
    loose = make_folder(work / "loose", {batch: b"", "d/file": b"x", ".wh..wh.aside.0.1": str(outside)})
    os.setxattr(loose / "d/file", "user.bundlefs.unsynced", batch.encode())
    refusal = bundlefs("mount", make_tar(work / "game.tar", GAME), work / "mnt", "--loose", loose, status=1)
    assert ".wh..wh.aside.0.1" in refusal.stderr
    assert (snapshot(outside), (loose / "d/file").read_bytes()) == ({}, b"x")


def test_a_bundles_device_never_reaches_the_loose_directory(work, mount):
    run("tar", "-cf", work / "game.tar", "-C", "/dev", "null")
    game = mount(work / "game.tar", "--loose", work / "loose")
    fails_with(errno.EPERM, os.chmod, game / "null", 0o600)
    fails_with(errno.EPERM, os.rename, game / "null", game / "moved")
    (game / "null").unlink()
    assert snapshot(work / "loose") == {".wh.null": b""}


def test_an_edit_right_after_its_loose_directory_was_removed_makes_it_again(work, mount):
    game = mount(make_tar(work / "game.tar", {"art/kept": b"old"}), "--loose", work / "loose")
    for number in range(200):
        (game / f"art/{number}").mkdir()
        for miss in range(20):  # while requests keep coming, the daemon reads inotify only now and then
            os.path.exists(game / f"art/{number}-{miss}")
        os.rmdir(work / f"loose/art/{number}")
        os.rmdir(work / "loose/art")
    os.truncate(game / "art/kept", 1)
    assert files_of(work / "loose") == {"art/kept": b"o"}
