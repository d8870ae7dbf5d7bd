"""mount, unmount and status, from start to any kind of end."""
import json
import mmap
import os
import signal
import stat
import subprocess
import tarfile

import pytest

from harness import PROGRAMS, bundlefs, eventually, files_of, has_exited, make_folder, make_tar, run
from overlay_tools import count_watches, settle
from samples import GIB, MIB, refusal, small_disk

FILES = {"d/a": b"1"}


@pytest.fixture
def bundle(work):
    return make_tar(work / "a.tar", FILES)


def listed(path):
    return [entry for entry in json.loads(bundlefs("status", "--json").stdout) if entry["mountpoint"] == str(path)]


def kill(mounted):
    helper = mounted.helper_pid()
    os.kill(mounted.pid, signal.SIGKILL)
    eventually(lambda: has_exited(mounted.pid) and has_exited(helper))


@pytest.mark.parametrize("name", ["new/nested", "with space,comma\\and\nnewline"])
def test_mount_creates_the_mount_point_and_unmount_ends_both_processes(work, mount, name):
    shown = mount(make_tar(work / "odd, name\\.tar", FILES), at=work / name, build="asan")
    helper = shown.helper_pid()
    assert files_of(shown) == FILES
    assert listed(shown) == [{"mountpoint": str(shown), "source": f"{work}/odd, name\\.tar", "alive": True}]
    bundlefs("unmount", f"{shown}/")
    assert has_exited(shown.pid) and has_exited(helper) and not listed(shown) and not os.listdir(shown)


def test_relative_paths_work_and_the_daemon_holds_no_directory(work, bundle):
    bundlefs("mount", "a.tar", "m", "--loose", "l", "--cache-dir", "c", cwd=work)
    (work / "m/b").write_bytes(b"2")
    status = json.loads(bundlefs("status", "--json", "m/d", cwd=work).stdout)
    assert os.readlink(f"/proc/{status['pid']}/cwd") == "/"
    bundlefs("unmount", "m", cwd=work)
    assert files_of(work / "l") == {"b": b"2"} and files_of(work / "c")


def test_a_mount_point_that_is_a_file_or_is_taken_is_refused(mount, bundle):
    assert "as the mount point" in refusal("mount", bundle, bundle)
    shown = mount(bundle)
    assert "already mounted" in refusal("mount", bundle, shown.path)
    assert files_of(shown) == FILES


def test_unmount_takes_only_its_own_mount_points(work, mount, bundle):
    shown = mount(bundle)
    assert "not on a bundlefs mount" in refusal("unmount", work)
    assert "not a mount point" in refusal("unmount", shown / "d")
    run("mount", "-t", "tmpfs", "tmpfs", shown.path)
    assert "mounted over" in refusal("unmount", shown.path)
    run("umount", shown.path)
    (work / "link").symlink_to(shown)
    bundlefs("unmount", work / "link")
    assert not listed(shown)


@pytest.mark.parametrize("use", ["directory", "file"])
def test_a_busy_mount_names_its_user_and_can_be_detached(mount, bundle, use):
    shown = mount(bundle)
    with open(shown / "d/a") as file:
        user = subprocess.Popen(["sleep", "60"], **({"cwd": shown} if use == "directory" else {"stdin": file}))
    try:
        assert f"sleep ({user.pid})" in refusal("unmount", shown.path)
        assert files_of(shown) == FILES
        bundlefs("unmount", "--lazy", shown.path)
        assert not listed(shown) and not has_exited(shown.pid)
    finally:
        user.kill()
        user.wait()
    eventually(lambda: has_exited(shown.pid))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, "umount"])
def test_a_signal_or_umount_ends_a_foreground_mount_cleanly(work, bundle, ending):
    command = [PROGRAMS["asan"], "mount", "-f", bundle, work / "m", "--loose", work / "l"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        eventually((work / "m/d/a").exists)
        (work / "m/b").write_bytes(b"2")
        run("umount", work / "m") if ending == "umount" else daemon.send_signal(ending)
        assert (daemon.wait(20), daemon.stderr.read()) == (0, b"")
    assert not listed(work / "m") and files_of(work / "l") == {"b": b"2"}


def test_sigterm_unmounts_even_a_busy_mount(mount, bundle):
    shown = mount(bundle)
    os.chdir(shown / "d")
    os.kill(shown.pid, signal.SIGTERM)
    eventually(lambda: has_exited(shown.pid))
    assert not listed(shown)


def test_sigterm_to_both_processes_still_saves_a_mappings_writes(work, mount, bundle):
    shown = mount(bundle, "--loose", work / "l")
    helper = shown.helper_pid()
    with open(shown / "d/a", "r+b") as file:
        pages = mmap.mmap(file.fileno(), 0)
    with pages:
        pages[:] = b"2"
        for pid in [helper, shown.pid]:
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: has_exited(shown.pid) and has_exited(helper))
        assert files_of(work / "l") == {"d/a": b"2"}


def test_memory_comes_back_when_the_kernel_forgets(work, mount):
    names = [f"{folder}/{number}" for folder in range(40) for number in range(1000)]
    (work / "many.tar").write_bytes(b"".join(tarfile.TarInfo(name).tobuf() for name in names) + bytes(1024))
    shown = mount(work / "many.tar", "--loose", work / "l")
    before = shown.resident_mib()
    assert len(run("find", shown, "-type", "f").stdout.split()) == len(names)
    used = shown.resident_mib() - before
    assert used > 4
    eventually(lambda: shown.forget() or shown.resident_mib() - before < used / 4)


def test_a_huge_top_directory_is_listed_at_its_first_use(work, mount, bundle):
    loose = small_disk(work / "l", "64m")
    for number in range(10_000):
        os.mknod(loose / str(number))
    shown = mount(bundle, "--loose", loose, build="asan")
    assert not count_watches(shown.pid, on=loose)
    (loose / "new").mkdir()
    assert os.stat(shown).st_nlink == 4 and count_watches(shown.pid, on=loose)
    (loose / "0").unlink()
    settle(shown)
    assert len(os.listdir(shown)) == 10_001


def test_mounting_again_clears_a_dead_mount_and_keeps_the_loose_files(work, mount, bundle):
    shown = mount(bundle, "--loose", work / "l")
    (shown / "d/a").write_bytes(b"edited")
    kill(shown)
    assert [entry["alive"] for entry in listed(shown)] == [False]
    assert "the daemon has died" in refusal("status", shown.path)
    shown.start()
    assert files_of(shown) == {"d/a": b"edited"} and len(listed(shown)) == 1


def test_a_dead_mount_can_be_unmounted(mount, bundle):
    shown = mount(bundle)
    kill(shown)
    bundlefs("unmount", shown.path)
    assert os.listdir(shown) == []


def test_a_user_can_mount_be_told_it_is_busy_and_clear_a_dead_mount(work, bundle):
    home = make_folder(small_disk(work / "home", "64m"), {"bundlefs": PROGRAMS["plain"].read_bytes()})
    os.mknod(home / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    (home / "fuse").chmod(0o666)
    (home / "bundlefs").chmod(0o755)
    user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    program, point = [*user, home / "bundlefs"], home / "m"
    run("mount", "--bind", home / "fuse", "/dev/fuse")
    try:
        run(*program, "mount", bundle, point)
        pid = json.loads(run(*program, "status", "--json", point).stdout)["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: has_exited(pid))
        run(*program, "mount", bundle, point)
        assert run(*user, "cat", point / "d/a").stdout == "1"
        inside = run(*user, "env", "-C", point, home / "bundlefs", "unmount", point, status=1)
        assert "is busy: in use by bundlefs" in inside.stderr
        run(*program, "unmount", point)
        assert not listed(point)
    finally:
        run("umount", "--lazy", "/dev/fuse")


def test_status_shows_the_layers_and_counts_what_is_read(work, mount, bundle):
    shown = mount(bundle, f"x={make_folder(work / 'folder', {})}", "--loose", work / "l", "--no-warming")
    before = shown.status()
    assert files_of(shown) == FILES
    after = shown.status()
    assert [layer["kind"] for layer in after["layers"]] == ["tar", "directory", "loose"]
    assert [after[counter] - before[counter] for counter in ["bytes_read", "bytes_served"]] == [1, 1]
    text = bundlefs("status", shown.path).stdout
    assert f"{bundle} (tar)" in text and f"x={work}/folder (directory)" in text and f"pid {shown.pid}" in text
    assert f"{bundle} on {shown}" in bundlefs("status").stdout


@pytest.mark.parametrize("size, capacity", [("8m", 8 * MIB), ("2048K", 2 * MIB), ("1.5GiB", 1.5 * GIB)])
def test_options_may_be_given_as_in_fstab(work, mount, bundle, size, capacity):
    shown = mount(bundle, "-o", f"rw,nofail,_netdev,x-systemd.automount,cache-size={size},loose={work}/l",
                  "-o", "strip-components=1,allow_other,dev,suid")
    assert shown.status()["cache"]["capacity"] == capacity and shown.status()["writable"]
    assert files_of(shown) == {"a": b"1"}
    assert os.statvfs(shown).f_flag & (os.ST_NOSUID | os.ST_NODEV) == os.ST_NOSUID | os.ST_NODEV


@pytest.mark.parametrize("options, status", [([], 1), (["--allow-other"], 0)])
def test_other_users_get_in_only_when_allowed(mount, bundle, options, status):
    run("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups", "cat", mount(bundle, *options) / "d/a",
        status=status)
