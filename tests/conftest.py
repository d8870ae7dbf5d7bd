import itertools
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from harness import PROGRAMS, Mount, eventually, has_exited, run

TEST_SECONDS = 300


def pytest_addoption(parser):
    parser.addoption("--real-opens", action="store_true", help="give every mount this option")
    parser.addoption("--soak-seconds", type=int, default=0, help="how long soak.py runs")
    parser.addoption("--soak-seed", type=int, default=0)
    parser.addoption("--soak-build", choices=PROGRAMS, default="plain")


def pytest_configure(config):
    Mount.common_arguments = ["--real-opens"] if config.getoption("--real-opens") else []


def unmount_all_under(folder):
    """Forces every mount under a folder off, which also ends a deadlocked one."""
    points = [line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    for point in reversed([point.decode("unicode_escape").encode("latin-1") for point in points]):
        if point.startswith(bytes(folder) + b"/"):
            run("umount", "--force", "--lazy", "--no-canonicalize", point, status=None)


@pytest.fixture(autouse=True)
def work(monkeypatch, pytestconfig):
    """A scratch folder that any user may enter. A sanitizer's report from any process fails the test."""
    folder = Path(tempfile.mkdtemp(prefix="bundlefs-test-")).resolve()
    folder.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("G_SLICE", "always-malloc")
    for variable in ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]:
        monkeypatch.setenv(variable, f"log_path={folder}/sanitizer")
    watchdog = threading.Timer(TEST_SECONDS + pytestconfig.getoption("--soak-seconds"), unmount_all_under, [folder])
    watchdog.start()
    yield folder
    watchdog.cancel()
    os.chdir("/")
    unmount_all_under(folder)
    reports = "".join(report.read_text() for report in folder.glob("sanitizer.*"))
    shutil.rmtree(folder, ignore_errors=True)
    assert not reports, reports


@pytest.fixture
def mount(work):
    """mount(SOURCE..., OPTION..., build="plain") gives a Mount, which ends with the test."""
    mounts, numbers = [], itertools.count()

    def start(*arguments, at=None, **options):
        mounts.append(Mount(at or work / f"mnt{next(numbers)}", arguments, **options))
        return mounts[-1]

    yield start
    os.chdir("/")
    unmount_all_under(work)
    for ended in mounts:
        eventually(lambda: has_exited(ended.pid))
