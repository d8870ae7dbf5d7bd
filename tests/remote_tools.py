"""Fixtures and data for the tests of URLs."""
import errno
import json
import random
from pathlib import Path

import pytest

from harness import bundlefs, make_folder
from servers import Mock, Nginx, network_variables

KIB, MIB = 1 << 10, 1 << 20
RULES = """
root: assets
rules:
  - {path: ., pack: collect, label: folder-path}
  - {path: lazy, delivery: on-demand, label: file-path}
"""


@pytest.fixture(autouse=True)
def site(work, monkeypatch):
    """The folder that the servers show. No proxy or credentials of the user's reach a test."""
    for name in network_variables():
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(work))
    (work / "site").mkdir()
    return work / "site"


@pytest.fixture
def nginx(work, site):
    server = Nginx(work / "nginx", site)
    yield server
    server.stop()


@pytest.fixture
def mock(site):
    server = Mock(site)
    yield server
    server.stop()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def game(lazy_size=2 * MIB):
    return {"main.lua": b"print('hello')\n", "core/atlas.png": noise(300 * KIB, 1), "lazy/music.ogg": noise(lazy_size)}


def publish(site, files, *options, rules=RULES):
    """Builds the files as site/release.json, and returns its bundles by name."""
    make_folder(site.parent / "assets", files)
    (site.parent / "bundlefs.yaml").write_text(rules)
    bundlefs("build", site.parent / "bundlefs.yaml", "-o", site, "--cache-dir", site.parent / "studio", *options)
    return {bundle["name"]: bundle for bundle in json.loads((site / "release.json").read_text())["bundles"]}


def pack(site, files, name="game.tar.zst"):
    bundlefs("pack", make_folder(site.parent / "assets", files), "-o", site / name)
    return name


def publish_as(kind, site, files):
    """The name to ask a server for, of a release or of a packed bundle."""
    return "release.json" if kind == "release" and publish(site, files) else pack(site, files)


def read_at(path, offset, length):
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        return file.read(length)


def fails_with_eio(path, offset=0):
    with pytest.raises(OSError) as failure:
        read_at(path, offset, 4096)
    return failure.value.errno == errno.EIO


def disk_use(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*") if path.is_file())


def progress_events(result, task):
    events = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    return [event for event in events if event["task"] == task]
