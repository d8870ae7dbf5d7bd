"""s3:// sources on SeaweedFS, which checks signatures. `make test-s3` runs this."""
# flake8: noqa: F811
import http.client
import json
import subprocess
from urllib.parse import quote

import pytest

from harness import BUILD, bundlefs, eventually, files_of, make_tar
from remote_tools import game, pack, publish, site  # noqa: F401
from servers import free_port, is_listening

FOLDER = "games/v1 ü+=&(x)"


def put(port, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("PUT", quote(path), body)
    return connection.getresponse().status == 201


@pytest.fixture
def upload(work, site, monkeypatch):
    """Starts the server. upload() copies the site to FOLDER."""
    identity = {"name": "player", "credentials": [{"accessKey": "key", "secretKey": "se/cr+et"}], "actions": ["Read"]}
    (work / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (work / "data").mkdir()
    ports = {f"{part}.port{kind}": free_port() for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]}
    with open(work / "weed.log", "w") as log:
        server = subprocess.Popen(
            [BUILD / "weed", "server", "-dir=data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
             "-master.volumeSizeLimitMB=16", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
             "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
             *[f"-{name}={port}" for name, port in ports.items()]], cwd=work, stdout=log, stderr=log)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "se/cr+et")

    def copy():
        for name, body in files_of(site).items():
            assert put(ports["filer.port"], f"/buckets/{FOLDER}/{name}", body)
    try:
        eventually(lambda: is_listening(ports["s3.port"]), timeout=90)
        yield copy
    finally:
        server.kill()
        server.wait()


def test_every_kind_of_source_is_read_with_the_right_key_and_none_without(mount, site, upload, monkeypatch):
    publish(site, game()), pack(site, game()), make_tar(site / "other.tar", game())
    upload()
    urls = [f"s3://{FOLDER}/{name}" for name in ["release.json", "game.tar.zst", "other.tar"]]
    for url in urls:
        assert files_of(mount(url)) == game()
    assert "404" in bundlefs("ls", f"s3://{FOLDER}/missing", status=1).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "refused access (403)" in bundlefs("ls", urls[0], status=1).stderr
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "refused access (403)" in bundlefs("ls", urls[0], status=1).stderr
