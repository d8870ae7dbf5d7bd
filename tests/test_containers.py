"""The product in real containers."""
import hashlib
import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from confinement import Podman, covering, make_device
from harness import eventually, make_tar, run

PRIVILEGED = ["--device", "/dev/fuse", "--cap-add", "SYS_ADMIN"]


@pytest.fixture(scope="module")
def engine():
    folder = Path(tempfile.mkdtemp(prefix="bundlefs-podman-"))
    yield Podman(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def podman(engine, work):
    make_tar(work / "game.tar", {"art/a": b"first"})
    with covering("/dev/fuse", make_device(work, "666")):
        yield engine
        engine("rm", "--all", "--force", "--time", 0)


@pytest.fixture
def data(work):
    return ["--volume", f"{work}:/data:ro"]


def test_with_sys_admin_it_mounts(podman, data):
    script = "bundlefs mount /data/game.tar /assets && cat /assets/art/a && bundlefs unmount /assets"
    assert podman.run(data + PRIVILEGED, "sh", "-c", script).stdout == "first"


@pytest.mark.parametrize("settings, fix", [([], "--device /dev/fuse"),
                                           (["--device", "/dev/fuse"], "--cap-add SYS_ADMIN")])
def test_a_failed_mount_names_the_missing_setting(podman, data, settings, fix):
    assert fix in podman.run(data + settings, "bundlefs", "mount", "/data/game.tar", "/assets", status=1).stderr


def test_with_no_capability_run_works_as_the_first_process(podman, data):
    settings = ["--device", "/dev/fuse", "--cap-drop", "ALL", "--user", "1234", "--security-opt", "no-new-privileges",
                "--env", "BUNDLEFS_SOURCES=/data/game.tar", "--env", "BUNDLEFS_OPTIONS=loose=/tmp/loose"]
    script = "echo -n + >> /assets/art/a; cat /assets/art/a; id -u; exit 5"
    assert podman.run(data + settings, "bundlefs-entrypoint", "sh", "-c", script, status=5).stdout == "first+1234\n"


def test_with_no_device_run_extracts(podman, data):
    command = ["bundlefs", "run", "--or-extract", "/data/game.tar", "/assets", "--", "cat", "/assets/art/a"]
    assert podman.run(data + ["--cap-drop", "ALL"], *command).stdout == "first"


def test_an_inherited_descriptor_needs_no_device_or_capability(podman, data, work):
    (work / "mnt").mkdir()
    mount_then_start = f"""exec 3<>/dev/fuse
        mount -i -t fuse.bundlefs -o fd=3,rootmode=40000,user_id=0,group_id=0,default_permissions game {work}/mnt
        exec "$@" """
    podman.command[:0] = ["sh", "-ec", mount_then_start, "-"]
    try:
        name = podman.run(["--volume", f"{work}/game.tar:/game.tar:ro", "--detach", "--cap-drop", "ALL",
                           "--preserve-fds", 1], "bundlefs", "mount", "/game.tar", "/dev/fd/3").stdout.strip()
    finally:
        del podman.command[:4]
    assert run("cat", work / "mnt/art/a", timeout=20).stdout == "first"
    run("umount", work / "mnt")
    assert podman("wait", name).stdout == "0\n"


def test_a_sidecar_is_killed_and_restarted_under_a_running_consumer(podman, data, work):
    shared = work / "shared"
    shared.mkdir()
    run("mount", "-t", "tmpfs", "--make-shared", "tmpfs", shared)
    podman.run(PRIVILEGED + ["--volume", f"{work}/game.tar:/game.tar:ro", "--volume", f"{shared}:/shared:rshared",
                             "--detach", "--name", "sidecar", "--env", "BUNDLEFS_SOURCES=/game.tar",
                             "--env", "BUNDLEFS_MOUNTPOINT=/shared/assets"], "bundlefs-entrypoint")
    podman.run(["--volume", f"{shared}:/shared:rslave", "--detach", "--name", "consumer", "--cap-drop", "ALL",
                "--user", "1234"], "sleep", 100)

    def is_ready():
        return podman("exec", "sidecar", "bundlefs", "status", "/shared/assets", status=None).returncode == 0

    def consumed():
        return podman("exec", "consumer", "cat", "/shared/assets/art/a", status=None).stdout

    eventually(is_ready)
    assert "ok   propagation" in podman("exec", "sidecar", "bundlefs", "doctor", "/shared/other").stdout
    assert ":rshared" in podman("exec", "sidecar", "bundlefs", "doctor", "/tmp").stdout
    podman("kill", "sidecar")
    podman("wait", "sidecar")
    assert consumed() == ""
    podman("start", "sidecar")
    eventually(is_ready)
    assert consumed() == "first"
    podman("stop", "sidecar")
    assert podman("wait", "sidecar").stdout == "0\n"
    assert os.listdir(shared / "assets") == []


def test_the_first_process_reaps_orphans(podman, data):
    script = "(sleep 0.05 &); sleep 0.5; cat /proc/[0-9]*/stat | grep -c ') Z'"
    command = ["bundlefs", "run", "/data/game.tar", "/assets", "--", "sh", "-c", script]
    assert podman.run(data + PRIVILEGED, *command, status=1).stdout == "0\n"


def test_under_a_memory_limit_the_cache_shrinks_and_every_byte_is_right(podman, data, work):
    rng = random.Random(1)
    members = {f"d{n % 10}/f{n:03}": rng.randbytes(20_000) * 20 for n in range(500)}
    make_tar(work / "large.tar.gz", members, "w:gz", compresslevel=1)
    script = "cd /assets; find . -type f | sort | xargs cat | md5sum; bundlefs status --json /assets"
    digest, status = podman.run(data + PRIVILEGED + ["--memory", "64m"], "bundlefs", "run", "/data/large.tar.gz",
                                "/assets", "--", "sh", "-c", script).stdout.splitlines()
    assert digest.split()[0] == hashlib.md5(b"".join(members[name] for name in sorted(members))).hexdigest()
    assert json.loads(status)["cache"]["capacity"] == 16 << 20
