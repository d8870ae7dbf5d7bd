"""`run` and `doctor`, as an ordinary user."""
import json
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from confinement import NOBODY, User, covering, forbid_user_namespaces, make_device
from harness import bundlefs, eventually, files_of, has_exited, make_tar
from studio import Project

SH = "/bin/sh"
REPORT_AND_WAIT = "bundlefs status --json mnt; echo $$; exec /bin/sleep 60"


@pytest.fixture
def game(work):
    return make_tar(work / "game.tar", {"art/a": b"first"})


@pytest.fixture
def user(work):
    with covering("/dev/fuse", make_device(work, "666")):
        yield User(work)


@pytest.fixture
def user_without_device(work):
    with covering("/dev/fuse", make_device(work, "600")):
        yield User(work)


def without_namespaces(user):
    """The filter goes in before the change of user, so that set-uid programs still work."""
    def prepare():
        forbid_user_namespaces()
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)

    user.options.update(user=None, group=None, extra_groups=None, preexec_fn=prepare)
    return user


def mounts_under(folder):
    return [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if f" {folder}/" in line]


def test_a_command_gets_a_mount_of_its_own_and_keeps_its_ids_but_no_capability(user, game):
    script = "/bin/cat mnt/art/a; echo; /usr/bin/id -u; /bin/grep CapEff /proc/self/status; echo new > mnt/art/b"
    result = user.run("run", game, "mnt", "--loose", "loose", "--", SH, "-c", script)
    assert result.stdout.split() == ["first", str(NOBODY), "CapEff:", "0" * 16]
    assert files_of(user.home / "loose") == {"art/b": b"new\n"}
    assert not os.listdir(user.home / "mnt")


def test_root_keeps_its_rights(work, game):
    make_tar(work / "patch.tar", {"art/a": b"second"})
    script = f"cat {work}/mnt/art/a; touch {work}/owned && chown 12:34 {work}/owned"
    result = bundlefs("run", game, "--layer", work / "patch.tar", work / "mnt", "--", SH, "-c", script)
    assert result.stdout == "second" and (work / "owned").stat().st_uid == 12
    assert not mounts_under(work)


@pytest.mark.parametrize("command, status", [([SH, "-c", "exit 7"], 7), ([SH, "-c", "kill -USR1 $$"], -signal.SIGUSR1),
                                             (["no-such-program"], 127), (["mnt/art/a"], 126)])
def test_the_exit_status_passes_through(user, game, command, status):
    user.run("run", game, "mnt", "--", *command, status=status)


def test_the_commands_own_options_and_input_are_left_alone(user, game):
    result = user.run("run", game, "mnt", "--", SH, "-c", '/bin/cat; echo "$@"', "-", "--help", "--", "", input="in ")
    assert result.stdout == "in --help -- \n"
    assert "COMMAND" in user.run("run", game, "mnt", status=2).stderr


def test_a_signal_reaches_the_command_while_the_mount_still_answers(user, game):
    script = "trap '/bin/cat mnt/art/a; exit 3' TERM; echo ready; while :; do /bin/sleep 0.01; done"
    job = user.start("run", game, "mnt", "--", SH, "-c", script)
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert (job.communicate(timeout=10)[0], job.returncode) == ("first", 3)


@pytest.mark.parametrize("namespaces", [True, False])
def test_nothing_is_left_after_kill_9(user, game, namespaces):
    if not namespaces:
        without_namespaces(user).options["env"]["PATH"] += ":" + os.path.dirname(shutil.which("fusermount3"))
    job = user.start("run", game, "mnt", "--", SH, "-c", REPORT_AND_WAIT)
    daemon, command = json.loads(job.stdout.readline())["pid"], int(job.stdout.readline())
    assert bool(mounts_under(user.home)) != namespaces
    job.kill()
    job.wait()
    eventually(lambda: has_exited(daemon) and has_exited(command) and not mounts_under(user.home))


def test_a_bad_source_fails_before_the_command_starts(user, work):
    (work / "bad.tar").write_bytes(b"not a tar" * 100)
    result = user.run("run", work / "bad.tar", "mnt", "--or-extract", "--", SH, "-c", "echo ran", status=1)
    assert "bad.tar" in result.stderr and not result.stdout


def test_without_fuse_it_extracts_only_when_asked_and_removes_only_its_own_files(user_without_device, game):
    user = user_without_device
    command = ["--", SH, "-c", "/bin/cat mnt/art/a; echo kept > mnt/result; exit 4"]
    assert "permission to open /dev/fuse" in user.run("run", game, "mnt", *command, status=1).stderr
    assert "--loose" in user.run("run", game, "mnt", "--or-extract", "--loose", "l", *command, status=1).stderr
    assert user.run("run", game, "mnt", "--or-extract", *command, status=4).stdout == "first"
    assert os.listdir(user.home / "mnt") == ["result"]
    assert "not empty" in user.run("run", game, "mnt", "--or-extract", *command, status=1).stderr


def test_extracting_refuses_a_release_whose_templates_would_not_expand(work, user_without_device):
    project = Project(work, ["sprite/a.cfg"], "rules: [{path: ., pack: collect, template: true}]")
    project.build()
    command = ["run", project.release, "mnt", "--or-extract", "--", SH, "-c", "echo ran"]
    result = user_without_device.run(*command, status=1)
    assert "templates, which need a mount" in result.stderr and not result.stdout


def test_after_extracting_the_command_has_the_callers_limit_on_descriptors(user_without_device, game):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    command = ["run", game, "mnt", "--or-extract", "--", SH, "-c", "ulimit -Sn"]
    assert user_without_device.run(*command, preexec_fn=lower_limit).stdout == "256\n"


def problems(user, status):
    return {check["check"]: check.get("problem")
            for check in json.loads(user.run("doctor", "--json", status=status).stdout)}


def test_doctor_and_a_failed_mount_name_a_closed_device(user_without_device, game):
    problem = problems(user_without_device, 1)["device"]
    assert "--group-add" in problem
    assert problem in user_without_device.run("mount", game, "mnt", status=1).stderr


def test_doctor_names_missing_privilege_and_forbidden_namespaces(user, game):
    found = problems(user, 0)
    assert "--cap-add SYS_ADMIN" in found["privilege"] and not found["namespaces"] and not found["device"]
    found = problems(without_namespaces(user), 1)
    assert "seccompProfile" in found["namespaces"]
    assert found["namespaces"] in user.run("run", game, "mnt", "--", SH, status=1).stderr


def test_doctor_and_a_failed_mount_name_user_allow_other(user, work, game):
    user.options["env"]["PATH"] += ":" + os.path.dirname(shutil.which("fusermount3"))
    (work / "fuse.conf").write_text("#user_allow_other\n")
    with covering("/etc/fuse.conf", work / "fuse.conf"):
        problem = problems(user, 0)["allow-other"]
        assert problem in user.run("mount", game, "mnt", "--allow-other", status=1).stderr
        (work / "fuse.conf").write_text("user_allow_other\n")
        assert not problems(user, 0)["allow-other"]


def test_doctor_names_a_low_inotify_limit(user, work):
    (work / "limit").write_text("8192\n")
    with covering("/proc/sys/fs/inotify/max_user_watches", work / "limit"):
        assert "fs.inotify.max_user_watches" in problems(user, 0)["inotify"]
