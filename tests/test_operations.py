"""What an operator relies on: installing, fstab, systemd, metrics, logs and sharing a host."""
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from confinement import NOBODY, User, covering
from harness import BUILD, PROGRAMS, ROOT, bundlefs, eventually, files_of, has_exited, make_folder, make_tar, run


@pytest.fixture
def game(work):
    return make_tar(work / "game.tar", {"art/a": b"first"})


def make(target, *settings):
    run("make", "-C", ROOT, f"BUILD={BUILD}", target, *settings, timeout=250,
        env={name: value for name, value in os.environ.items() if not name.startswith("MAKE")})


def test_an_fstab_line_mounts_through_the_installed_helper(work, game):
    make("install", f"PREFIX={work}/root")
    make_tar(work / "patch.tar", {"art/b": b"second"})
    (work / "mnt").mkdir()
    (work / "fstab").write_text(f"{game} {work}/mnt bundlefs defaults,nofail,noexec,relatime,suid,dev,_netdev,"
                                f"x-systemd.automount,layer={work}/patch.tar,loose={work}/loose,cache-size=8M 0 0\n")
    with covering(os.path.realpath("/sbin"), work / "root/sbin"):
        for _ in range(2):
            run("mount", "--all", "--fstab", work / "fstab")
    assert files_of(work / "mnt") == {"art/a": b"first", "art/b": b"second"}
    options = run("findmnt", "-no", "VFS-OPTIONS", work / "mnt").stdout.strip().split(",")
    assert {"rw", "nosuid", "nodev", "noexec"} <= set(options)
    run("umount", work / "mnt")


def test_uninstall_removes_all_that_install_wrote(work):
    root = work / "root"
    make("install", f"DESTDIR={root}", "PREFIX=/usr")
    assert "strip-components" in (root / "usr/share/man/man1/bundlefs.1").read_text().replace("\\-", "-")
    make("uninstall", f"DESTDIR={root}", "PREFIX=/usr")
    assert files_of(root) == {}


def test_the_page_of_commands_agrees_with_the_help():
    described = run(ROOT / "packaging/describe-commands", PROGRAMS["plain"]).stdout
    assert described == (ROOT / "docs/commands.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("words, expected", [(["un"], "unmount"), (["mount", "--loo"], "--loose"),
                                             (["mount", "--foreg"], "--foreground"), (["layers", "m", "a"], "add")])
def test_bash_completes_commands_and_options(words, expected):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _bundlefs "$1"; echo "${COMPREPLY[@]}"'
    completions = ROOT / "packaging/completions/bundlefs.bash"
    assert run("bash", "-c", script, completions, PROGRAMS["plain"], *words).stdout.split() == [expected]


@pytest.mark.parametrize("words, expected", [([""], "unmount:Unmount"), (["mount", "--"], "--loose:The writable")])
def test_zsh_offers_commands_and_options_with_their_descriptions(words, expected):
    script = 'words=("$@"); CURRENT=$#; PREFIX=$words[-1]; _describe() { print -l -- "${(@P)2}" }; f() { . $file }; f'
    offered = run("zsh", "-c", f"file={ROOT}/packaging/completions/_bundlefs; {script}", "-", PROGRAMS["plain"], *words)
    assert any(line.startswith(expected) for line in offered.stdout.splitlines())


def test_a_service_manager_hears_once_the_mount_answers(work, game):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(work / "notify"))
        manager.settimeout(20)
        daemon = subprocess.Popen([PROGRAMS["plain"], "mount", "-f", game, work / "mnt"],
                                  env={**os.environ, "NOTIFY_SOCKET": str(work / "notify")})
        assert manager.recv(100) == b"READY=1"
    assert (work / "mnt/art/a").read_bytes() == b"first"
    daemon.terminate()
    assert daemon.wait(timeout=20) == 0


def test_a_descriptor_that_is_not_fuse_is_refused(game):
    assert "not an open /dev/fuse" in bundlefs("mount", game, "/dev/fd/99", status=1).stderr


def test_metrics_cover_every_mount_and_keep_names_as_text(work, mount, game):
    odd, dead = mount(game, at=work / 'a"b\\c\nd'), mount(game)
    (odd / "art/a").read_bytes()
    os.kill(dead.pid, signal.SIGKILL)
    eventually(lambda: has_exited(dead.pid))
    lines = bundlefs("status", "--prometheus").stdout.splitlines()
    assert all(re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+\{mountpoint="([^"\\]|\\.)*"\} \d+', line) for line in lines)
    label = f'{{mountpoint="{work}/a\\"b\\\\c\\nd"}}'
    assert {f"bundlefs_up{label} 1", f"bundlefs_served_bytes_total{label} 5",
            f"bundlefs_downloaded_bytes_total{label} 0", f'bundlefs_up{{mountpoint="{dead}"}} 0'} <= set(lines)


def test_the_log_level_chooses_the_messages(work):
    odd = make_tar(work / "odd.tar", {"a\\b": b""})
    assert "--backslash-paths" in bundlefs("ls", odd).stderr
    assert bundlefs("ls", odd, "--log-level", "error").stderr == ""
    assert "notice" in bundlefs("ls", odd, "--log-level", "loud", status=2).stderr


@pytest.mark.parametrize("limits, capacity", [({"memory.max": "134217728"}, 32 << 20),
                                              ({"memory.max": "max"}, 256 << 20),
                                              ({"a/memory.max": "67108864", "a/b/memory.max": "max"}, 16 << 20)])
def test_the_cache_follows_a_version_2_cgroup(work, game, limits, capacity):
    make_folder(work / "groups", {name: f"{limit}\n".encode() for name, limit in limits.items()})
    (work / "cgroup").write_text("0::/a/b\n")
    # The daemon must be the process whose file is covered, so it stays in the foreground.
    script = f"mount --bind {work}/cgroup /proc/$$/cgroup && exec {PROGRAMS['plain']} mount -f {game} {work}/mnt"
    with covering("/sys/fs/cgroup", work / "groups"):
        daemon = subprocess.Popen(["sh", "-c", script])
        eventually(lambda: bundlefs("status", work / "mnt", status=None).returncode == 0)
        report = bundlefs("status", "--prometheus", work / "mnt").stdout
    daemon.terminate()
    daemon.wait(timeout=20)
    assert f'bundlefs_cache_capacity_bytes{{mountpoint="{work}/mnt"}} {capacity}' in report.splitlines()


@pytest.fixture
def shared(work, mount):
    """Root's mount, open to others, with one folder that anyone may write to."""
    assets = make_folder(work / "assets", {"open/file": b"anyone", "closed/file": b"root", "secret": b"hidden"})
    for name, mode in [("open", 0o777), ("open/file", 0o666), ("secret", 0o600)]:
        (assets / name).chmod(mode)
    bundlefs("pack", assets, "-o", work / "game.tar")
    return mount(work / "game.tar", "--loose", work / "loose", "--allow-other")


def shell(user, script):
    return run("/bin/sh", "-c", script, status=None, **{**user.options, "env": {}})


def test_another_user_gets_only_what_the_modes_allow_and_owns_what_they_make(work, shared):
    user = User(work)
    for script in ["cat secret", "echo >> closed/file", "echo > closed/new", "rm -f closed/file", "chmod 777 secret"]:
        assert shell(user, f"cd {shared} && {script}").returncode != 0, script
    assert shell(user, f"cd {shared}/open && echo >> file && echo > f && mkdir d && ln -s f l").returncode == 0
    for root in [shared.path, work / "loose"]:
        assert [(root / "open" / name).lstat().st_uid for name in ["file", "f", "d", "l"]] == [0] + [NOBODY] * 3


@pytest.mark.parametrize("command", [["status"], ["changes"], ["revert"], ["layers", "refresh"], ["unmount"]])
def test_another_user_cannot_control_the_mount(work, shared, command):
    User(work).run(command[0], shared.path, *command[1:], status=1)
    assert shared.status()["pid"] == shared.pid


def test_links_planted_in_the_loose_directory_lead_the_daemon_nowhere(work, shared):
    outside = make_folder(work / "outside", {"file": b"root's own"})
    before = [(path.lstat().st_mode, path.lstat().st_uid, path.lstat().st_ctime_ns)
              for path in [outside, outside / "file"]]
    user = User(work)
    assert shell(user, f"mkdir {shared}/open/first").returncode == 0
    planting = subprocess.Popen(["/bin/sh", "-c", f"""cd {work}/loose/open; while :; do
        rm -rf d f; ln -s {outside} d; ln -s {outside}/file f; rm -f d f; mkdir d; touch f d/file; done"""],
                                stderr=subprocess.DEVNULL, **{**user.options, "env": {}})
    try:
        edits = shell(user, f"""cd {shared}/open; for i in $(seq 150); do
            echo x > d/file && echo done; echo x > d/new; echo x >> f; chmod 777 f d d/file; touch -h f d
            mkdir d/sub; mv d/file d/moved; rm -f d/file; done""")
    finally:
        planting.kill()
        planting.wait()
    assert "done" in edits.stdout
    assert files_of(outside) == {"file": b"root's own"} and not Path(outside / "sub").exists()
    assert before == [(path.lstat().st_mode, path.lstat().st_uid, path.lstat().st_ctime_ns)
                      for path in [outside, outside / "file"]]
