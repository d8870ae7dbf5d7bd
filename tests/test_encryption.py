"""Encrypted releases: what stays secret, what keys do, and what tampering gets."""
import errno
import hashlib
import hmac
import io
import json
import os
import random
import tarfile

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from harness import ROOT, bundlefs, files_of, run
from studio import Project, flip_byte

SECRET = random.Random(2).randbytes(600_000)
FILES = {"script/finale-twist.lua": SECRET, "script/notes-on-villain.cfg": b"<script/finale-twist.lua>",
         "script/open/x": b"clear", "art/x": b"art"}
RULES = """
    rules:
      - {path: ., pack: collect}
      - {path: script, encrypt: true}
      - {path: script/open, encrypt: false}
    references: [{in: "**/*.cfg", match: "<(.*)>"}]
    """
FIXTURE_KEY = "bundlefs-key-1:" + "01" * 32


@pytest.fixture
def project(work):
    project = Project(work, FILES, RULES)
    project.key = ["--key-file", work / "key"]
    bundlefs("keygen", "-o", work / "key")
    project.build(*project.key)
    return project


def largest(project):
    return project.out / max(project.bundles(), key=lambda bundle: bundle["size"])["file"]


def test_keygen_makes_a_private_new_key_and_never_replaces_one(work):
    printed = bundlefs("keygen", "-o", work / "a", umask=0).stdout
    bundlefs("keygen", "-o", work / "b")
    key = (work / "a").read_text()
    assert (work / "a").stat().st_mode & 0o777 == 0o600
    assert key != (work / "b").read_text() and key.strip()[-16:] not in printed
    assert "exists" in bundlefs("keygen", "-o", work / "a", status=1).stderr
    assert (work / "a").read_text() == key


def test_the_key_comes_from_a_file_a_pipe_or_the_environment(work, project, mount):
    bundlefs("keygen", "-o", work / "other")
    key = (work / "key").read_text()
    assert files_of(mount(project.release, "--key-file", work / "other", *project.key, build="asan")) == FILES
    assert files_of(mount(project.release, env={**os.environ, "BUNDLEFS_KEY_FILE": str(work / "key")})) == FILES
    project.run("verify", project.release, "--key-file", "/dev/stdin", input="\ufeff" + key.strip() + "\r\n")
    assert sorted(bundle["encrypted"] for bundle in project.bundles()) == [False, False, True, True]


def test_a_missing_or_wrong_key_fails_with_a_message_that_holds_no_key(work, project):
    bundlefs("keygen", "-o", work / "other")
    key = (work / "key").read_text().strip()
    (work / "cut").write_text(key[:-1])
    for options, message in [([], "it is encrypted; give the key"), (["--key-file", "other"], "wrong key"),
                             (["--key-file", "cut"], "not a key file"), (["--key-file", key], "in place of"),
                             (["--key-file", "none"], "cannot read the key file none")]:
        errors = project.run("mount", project.release, work / "mnt", *options, status=1, build="plain").stderr
        assert message in errors and key[-20:-4] not in errors
    assert "needs --key-file" in project.build(status=1).stderr


def test_no_secret_is_in_the_release_or_the_cache(work, project, mount):
    assert files_of(mount(project.release, *project.key)) == FILES
    digest = bytes.fromhex(run("xxh128sum", input=SECRET, text=False).stdout.split()[0].decode())[::-1]
    stored = {**files_of(project.out), **files_of(work / "cache")}
    assert any("builds/" in name for name in stored)
    for name, data in stored.items():
        starts = [i for i in range(len(data)) if data.startswith(b"\x28\xb5\x2f\xfd", i)]
        decoded = b"".join(run("zstd", "-dc", input=data[i:], text=False, status=None).stdout for i in starts)
        for secret in [b"finale", b"villain", SECRET[1000:1016], digest]:
            assert secret not in name.encode() + data + decoded, name


def test_a_key_among_the_assets_is_not_packed(work):
    project = Project(work, FILES, RULES)
    bundlefs("keygen", "-o", project.root / "secret")
    bundlefs("keygen", "-o", project.root / "art/old.key")
    assert "art/old.key: left out" in project.build("--key-file", "assets/secret").stderr
    assert project.extracted("--key-file", "assets/secret") == FILES


def test_a_misspelt_folder_to_encrypt_fails_the_build(work, project):
    project.set_rules(RULES.replace("script,", "scripts,"))
    assert "bundlefs.yaml:4: there is no 'scripts' to encrypt" in project.build(*project.key, status=1).stderr


def test_another_key_rewrites_only_the_encrypted_bundles(work, project):
    bundlefs("keygen", "-o", work / "other")
    assert "(2 new)" in project.build("--key-file", "other").stdout
    assert project.extracted("--key-file", "other") == FILES


def test_tampering_is_eio_for_that_frame_alone(project, mount):
    flip_byte(largest(project), 300_000)
    fd = os.open(mount(project.release, *project.key) / "script/finale-twist.lua", os.O_RDONLY)
    assert os.pread(fd, 100, 550_000) == SECRET[550_000:550_100]
    with pytest.raises(OSError) as raised:
        os.pread(fd, 100, 300_000)
    os.close(fd)
    assert raised.value.errno == errno.EIO
    assert "fails authentication" in project.run("verify", project.release, *project.key, status=1).stderr


def test_a_catalogue_or_manifest_that_was_edited_is_refused(project):
    manifest = json.loads(project.release.read_text())
    cleared = [{**bundle, "encrypted": False} for bundle in manifest["bundles"]]
    project.release.write_text(json.dumps({**manifest, "bundles": cleared}))
    assert "other bundles" in project.run("ls", project.release, *project.key, status=1).stderr
    catalogue = project.out / manifest["catalogue"]["file"]
    flip_byte(catalogue, -40)
    manifest["catalogue"]["sha256"] = hashlib.sha256(catalogue.read_bytes()).hexdigest()
    project.release.write_text(json.dumps(manifest))
    assert "fails authentication" in project.run("ls", project.release, *project.key, status=1).stderr


def open_sealed(work, purpose, sealed):
    """Decrypts as docs/release-format.md says, and checks that the nonce follows from the data."""
    master = bytes.fromhex((work / "key").read_text().split(":")[1])
    data_key, nonce_key = (HKDF(SHA256(), 32, None, f"bundlefs 1 {purpose} {use}".encode()).derive(master)
                           for use in ["data", "nonce"])
    clear = AESGCM(data_key).decrypt(sealed[-28:-16], sealed[:-28] + sealed[-16:], None)
    assert sealed[-28:-16] == hmac.digest(nonce_key, clear, "sha256")[:12]
    return run("zstd", "-d", input=clear, text=False).stdout


def test_another_implementation_decrypts_it_by_the_documented_format(work, project):
    manifest = json.loads(project.release.read_text())
    bundles = [(project.out / bundle["file"]).read_bytes() for bundle in manifest["bundles"]]
    blocks = b"".join(hashlib.sha256(data[at:at + 65536]).digest()
                      for data in bundles for at in range(0, len(data), 65536))
    catalogue = (project.out / manifest["catalogue"]["file"]).read_bytes()
    assert catalogue[24:].startswith(blocks)
    assert b"finale-twist.lua" in open_sealed(work, "catalogue", catalogue[24 + len(blocks):])
    smallest = min((data for data, bundle in zip(bundles, manifest["bundles"]) if bundle["encrypted"]), key=len)
    with tarfile.open(fileobj=io.BytesIO(open_sealed(work, "frames", smallest))) as archive:
        assert archive.extractfile("script/notes-on-villain.cfg").read() == FILES["script/notes-on-villain.cfg"]


def test_a_frame_from_an_earlier_release_is_refused(work):
    project = Project(work, {"x": SECRET}, "rules: [{path: ., pack: collect, encrypt: true}]")
    bundlefs("keygen", "-o", work / "key")
    project.build("--key-file", "key")
    old = largest(project).read_bytes()
    (project.root / "x").write_bytes(SECRET[:-1] + b"!")
    project.build("--key-file", "key")
    new = largest(project).read_bytes()
    largest(project).write_bytes(new[:-200_000] + old[-200_000:])
    assert "wrong checksum" in project.run("verify", project.release, "--key-file", "key", status=1).stderr


def test_a_release_of_format_1_still_opens(work, mount):
    (work / "key").write_text(FIXTURE_KEY)
    mounted = mount(ROOT / "tests/fixtures/release-1/release.json", "--key-file", work / "key", "--locale", "fr")
    assert files_of(mounted) == {"script/a.cfg": b"<voice/hi> $A $1", "voice/hi": b"salut"}
    assert (mounted / "script/a.cfg|b").read_bytes() == b"<voice/hi> a b"
