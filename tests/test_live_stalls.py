"""Invalidations that the kernel keeps waiting."""
# flake8: noqa: F811
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PROGRAMS, bundlefs, eventually, files_of, has_exited, make_folder, make_tar
from overlay_tools import LIBC, Feed, checked, save
from remote_tools import game, mock, publish, site  # noqa: F401

PTRACE_SEIZE, PTRACE_INTERRUPT, ALL_THREADS = 0x4206, 0x4207, 0x40000000


def threads_of(pid, prefix):
    return [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text().startswith(prefix)]


def waits_for_a_lock(pid):
    return any("(disk sleep)" in (task / "status").read_text() for task in threads_of(pid, "notify"))


@pytest.mark.parametrize("build", ["plain", "tsan"])
def test_edits_elsewhere_show_while_a_directory_waits_for_a_server(work, mount, mock, site, build):
    publish(site, game())
    loose = make_folder(work / "loose", {"lazy": None, "other/file": b"old"})
    shown = mount(f"{mock.url}/release.json", "--loose", loose, build=build)
    assert (shown / "other/file").read_bytes() == b"old" and not (shown / "lazy/0").exists()
    asked, mock.fault = len(mock.requests), mock.hang
    with (Feed(["inotifywait", "-m", "-e", "close_write", "--format", "%f", shown / "other"], "established") as events,
          subprocess.Popen(["mv", shown / "lazy/music.ogg", shown / "lazy/moved.ogg"]) as mover):
        try:
            eventually(lambda: len(mock.requests) > asked)
            for number in range(100):
                (loose / f"lazy/{number}").touch()
            eventually(lambda: waits_for_a_lock(shown.pid))
            save(loose / "other/file", b"new", work)
            eventually(lambda: (shown / "other/file").read_bytes() == b"new")
            assert mover.poll() is None and len(threads_of(shown.pid, "notify")) < 10
        finally:
            mock.released.set()
        events.wait_for("file")
    eventually(lambda: len(os.listdir(shown / "lazy")) == 101 and (shown / "lazy/0").exists())
    assert mover.returncode == 0 and shown.status()["helper_running"]
    shown.unmount()


@pytest.mark.parametrize("remedy", ["mount", "unmount"])
def test_a_command_frees_the_programs_that_a_kill_of_both_processes_left_waiting(work, mount, remedy):
    """The daemon is killed while an invalidation waits for a program whose request it has yet to read."""
    shown = mount(make_tar(work / "game.tar", {"d/a": b"a"}), "--loose", work / "loose", "--no-polling")
    assert files_of(shown) == {"d/a": b"a"}
    directory, helper = os.open(shown / "d", os.O_PATH), shown.helper_pid()
    os.stat(directory)
    requests = int(threads_of(shown.pid, "requests")[0].name)
    eventually(lambda: "poll" in Path(f"/proc/{requests}/wchan").read_text())
    checked(LIBC.ptrace(PTRACE_SEIZE, requests, 0, 0))
    checked(LIBC.ptrace(PTRACE_INTERRUPT, requests, 0, 0))
    os.waitpid(requests, ALL_THREADS)
    program = subprocess.Popen(["rmdir", f"/proc/self/fd/{directory}/missing"], pass_fds=[directory],
                               stderr=subprocess.PIPE)
    os.close(directory)
    eventually(lambda: "request_wait_answer" in Path(f"/proc/{program.pid}/wchan").read_text())
    make_folder(work / "loose", {"d/new": b"new"})
    with subprocess.Popen([PROGRAMS["plain"], "layers", shown, "refresh"], stderr=subprocess.DEVNULL):
        eventually(lambda: waits_for_a_lock(shown.pid))
        os.kill(helper, signal.SIGKILL)
        eventually(lambda: has_exited(helper))
        os.kill(shown.pid, signal.SIGKILL)
        os.waitpid(requests, ALL_THREADS)
    killed = shown.pid
    assert "has died" in bundlefs("status", timeout=10).stdout
    if remedy == "mount":
        shown.start()
        assert files_of(shown) == {"d/a": b"a", "d/new": b"new"}
    else:
        bundlefs("unmount", shown.path)
    assert b"rmdir" in program.communicate(timeout=10)[1]
    eventually(lambda: has_exited(killed))
