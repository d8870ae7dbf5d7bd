"""Writes beside the mount that raise no event in their directory: through a link elsewhere, or a mapping."""
import mmap
import os
import time

import pytest

from harness import eventually, make_folder, make_tar, run
from overlay_tools import Inotify, count_watches, few_descriptors, save, settle


@pytest.fixture
def folder(work):
    return make_folder(work / "folder", {"d/file": b"old"})


@pytest.fixture(params=["loose", "layer", "out of watches"])
def game(request, work, mount, folder):
    limit = "/proc/sys/fs/inotify/max_user_watches"
    if request.param == "out of watches":  # the daemon reads a low limit, though the kernel's stays
        run("mount", "--bind", make_folder(work, {"limit": b"1"}) / "limit", limit)
    yield mount(make_tar(work / "game.tar", {"top": b""}), *([] if request.param == "layer" else ["--loose"]), folder,
                build="asan")
    if request.param == "out of watches":
        run("umount", limit)


def shows(game, content):
    settle(game)
    assert (game / "d/file").stat().st_size == len(content)
    assert (game / "d/file").read_bytes() == content


def test_a_write_through_a_link_that_was_made_later_shows(work, game, folder):
    shows(game, b"old")
    settle(game)
    os.link(folder / "d/file", work / "link")
    for content in [b"new", b"NEW", b"longer"]:
        (work / "link").write_bytes(content)
        shows(game, content)
    os.truncate(work / "link", 4)
    shows(game, b"long")


def test_a_write_through_a_link_that_has_gone_again_shows(work, game, folder):
    shows(game, b"old")
    os.link(folder / "d/file", work / "link")
    with open(work / "link", "ab", 0) as file:
        (work / "link").unlink()
        for count in range(1, 4):
            file.write(b"!")
            shows(game, b"old" + b"!" * count)


@pytest.mark.parametrize("cached_first", [False, True])
def test_each_write_to_a_mapping_shows_while_it_stays_open(game, folder, cached_first):
    if cached_first:
        shows(game, b"old")
        settle(game)
    with open(folder / "d/file", "r+b") as file:
        pages = mmap.mmap(file.fileno(), 0)
    with pages:
        for content in [b"one", b"two"]:
            pages[:] = content
            shows(game, content)
        settle(game)
        for number in range(100, 200):  # once the writer is known, each open sees the bytes of that moment
            pages[:] = b"%d" % number
            assert (game / "d/file").read_bytes() == b"%d" % number
        pages[:] = b"end"
    shows(game, b"end")


def test_a_reader_that_keeps_the_file_open_sees_such_writes_unprompted(work, mount, folder):
    game = mount(make_tar(work / "game.tar", {"top": b""}), "--loose", folder)
    with open(game / "d/file", "rb", 0) as reader, mmap.mmap(reader.fileno(), 0, prot=mmap.PROT_READ) as shown:
        assert shown[:] == b"old"
        with open(folder / "d/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
            for content in [b"one", b"two"]:
                pages[:] = content
                eventually(lambda: shown[:] == content)
        os.link(folder / "d/file", work / "link")
        with open(work / "link", "r+b") as file:
            file.write(b"far")
        eventually(lambda: shown[:] == b"far")
    time.sleep(0.3)
    (game / "d/file").read_bytes()
    reads = game.status()["reads"]
    settle(game)
    assert (game / "d/file").read_bytes() == b"far"
    assert game.status()["reads"] == reads  # with the writers gone it is cached again


def test_a_write_through_a_link_raises_events(work, mount, folder):
    game = mount(make_tar(work / "game.tar", {"top": b""}), "--loose", folder)
    os.link(folder / "d/file", work / "link")
    shows(game, b"old")
    with Inotify(game, folder) as events:
        events.take()
        (work / "link").write_bytes(b"new")
        assert events.take()[-2:] == ["MODIFY d/file", "CLOSE_WRITE,CLOSE d/file"]


def test_a_files_watch_ends_when_the_kernel_forgets_it(work, mount, folder):
    make_folder(folder, {f"d/{number}": b"" for number in range(1500)})
    game = mount(make_tar(work / "game.tar", {"top": b""}), "--loose", folder)
    os.listdir(game / "d")
    settle(game)
    assert count_watches(game.pid) > 1500
    game.forget()
    eventually(lambda: count_watches(game.pid) < 30)


def test_a_replaced_file_that_is_being_read_outlasts_any_number_of_listed_ones(work, mount, folder):
    make_folder(folder, {f"many/{number}": b"" for number in range(1000)})
    game = mount(make_tar(work / "game.tar", {"top": b""}), "--loose", folder, preexec_fn=few_descriptors)
    with open(game / "d/file", "rb", 0) as file:
        assert file.read() == b"old"
        assert len(os.listdir(game / "many")) == 1000
        save(folder / "d/file", b"new", work)
        shows(game, b"new")
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 9, 0) == b"old"
