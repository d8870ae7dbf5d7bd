"""A release: what it holds, how it mounts, and what a rebuild changes."""
import errno
import fcntl
import hashlib
import json
import os
import random
import re
import shutil

import pytest

from harness import PROGRAMS, bundlefs, eventually, files_of, make_folder, make_tar, run, snapshot
from studio import COLLECT_ALL, Project, flip_byte, named

NOISE = random.Random(1).randbytes(700_000)
TREE = {"a/noise": NOISE, "a/copy": NOISE, "a/empty": b"", "b/text": b"text\n" * 90_000, "b/link": "../a/noise",
        "b/" + "long" * 50: b"long", "hollow": None, "c/\udcff\n": b"odd", "run": b"#!/bin/sh\n"}


def read_error(path):
    with pytest.raises(OSError) as raised:
        path.read_bytes()
    return raised.value.errno


def test_a_release_mounts_as_its_folder_and_any_tar_extracts_its_bundles(work, mount):
    project = Project(work, TREE)
    (project.root / "run").chmod(0o755)
    project.build()
    assert snapshot(mount(project.release, build="asan"), modes=True) == snapshot(project.root, modes=True)
    (work / "x").mkdir()
    for bundle in project.bundles():
        stored = (project.out / bundle["file"]).read_bytes()
        assert (bundle["sha256"], bundle["size"]) == (hashlib.sha256(stored).hexdigest(), len(stored))
        assert bundle["sha256"][:32] in bundle["file"]
        run("tar", "-C", work / "x", "-xf", project.out / bundle["file"])
    assert files_of(work / "x") == files_of(project.root)
    assert project.run("verify", project.release).stdout.endswith(": OK\n")


def test_no_bundle_is_needed_until_it_is_read(work, mount):
    project = Project(work, ["a/x", "b/y"])
    project.build()
    first = project.out / project.bundles()[0]["file"]
    first.rename(work / "away")
    mounted = mount(project.release)
    assert (mounted / "a/x").stat().st_size == 3 and (mounted / "b/y").read_bytes() == b"b/y"
    assert read_error(mounted / "a/x") == errno.EIO
    (work / "away").rename(first)
    assert (mounted / "a/x").read_bytes() == b"a/x"


def test_a_bundle_that_is_copied_over_itself_stays_readable(work, mount):
    project = Project(work, {"x": NOISE})
    project.build()
    with open(mount(project.release) / "x", "rb", buffering=0) as file:
        assert file.read(10) == NOISE[:10]
        stored = project.out / project.bundles()[0]["file"]
        stored.write_bytes(stored.read_bytes())
        assert file.read() == NOISE[10:]


def test_a_mounted_release_swaps_when_it_is_rebuilt(work, mount):
    project = Project(work, {"a/x": NOISE, "b/same": b"same", "b/gone": b""})
    project.build()
    mounted = mount(project.release, build="asan")
    inode = (mounted / "b/same").stat().st_ino
    with open(mounted / "a/x", "rb") as held:
        make_folder(project.root, {"a/x": b"new", "c/added": b"added"})
        (project.root / "b/gone").unlink()
        project.build()
        eventually(lambda: files_of(mounted) == files_of(project.root))
        assert held.read() == NOISE
    assert (mounted / "b/same").stat().st_ino == inode


def test_the_same_content_and_key_give_the_same_bytes(work):
    bundlefs("keygen", "-o", work / "key")
    files = {**TREE, "a/large": NOISE * 25, **named(f"d/{i}" for i in range(50))}
    rules = "rules: [{path: ., pack: collect, label: folder-path}, {path: b, encrypt: true}]"
    first = Project(work / "first", files, rules)
    second = Project(work / "second", dict(reversed(files.items())), rules)
    for number, path in enumerate(second.root.rglob("*")):
        os.utime(path, (number, number), follow_symlinks=False)
        os.lchown(path, 1234, 1234)
        if not path.is_symlink():
            path.chmod(0o770 if path.is_dir() else 0o600)
    (second.root / "a/copy").unlink()
    os.link(second.root / "a/noise", second.root / "a/copy")
    first.build("--key-file", work / "key", "--threads", 1)
    second.build("--key-file", work / "key", "--threads", 5, build="tsan")
    assert files_of(first.out) == files_of(second.out)


def test_one_edit_opens_and_rewrites_one_bundle(work):
    project = Project(work, [f"{folder}/{name}" for folder in "abc" for name in "xy"],
                      COLLECT_ALL + "references: [{in: '**', match: nothing}]")
    project.build()
    before = {path: path.stat().st_ino for path in (project.out / "bundles").iterdir()}
    then = (project.root / "b/x").stat()
    (project.root / "b/x").write_bytes(b"new")
    os.utime(project.root / "b/x", ns=(then.st_atime_ns, then.st_mtime_ns))
    run("strace", "-ff", "-y", "-e", "openat", "-o", work / "trace", PROGRAMS["plain"], "build", "-o", "out", cwd=work)
    trace = "".join(path.read_text() for path in work.glob("trace.*"))
    assert set(re.findall(r"= \d+<.*/assets/(\w/\w)>", trace)) == {"b/x", "b/y"}
    assert not re.search(r"= \d+<.*tar\.zst>", trace)
    after = {path: path.stat().st_ino for path in (project.out / "bundles").iterdir()}
    assert before.items() <= after.items()
    assert sorted(path.suffix for path in after.keys() - before.keys()) == [".catalogue", ".zst"]
    assert project.extracted() == files_of(project.root)


def test_a_rebuild_mends_the_output_whatever_became_of_it_or_of_the_cache(work):
    project = Project(work, ["a/x", "b/x", "c/x"])
    project.build()
    whole = files_of(project.out)
    first, second, _ = (project.out / bundle["file"] for bundle in project.bundles())
    first.unlink()
    flip_byte(second, 20)
    assert "(2 new)" in project.build().stdout
    memo, = (work / "cache/bundlefs/builds").iterdir()
    flip_byte(memo, 60)
    assert "(0 new)" in project.build().stdout
    assert files_of(project.out) == whole


def test_size_and_mtime_tell_a_changed_file_from_an_unchanged_one(work):
    project = Project(work, {"a/x": b"one", "a/big": NOISE + b"1", "a/same": b"same"})

    def times(name):
        project.build()
        project.run("extract", project.release, "-C", work / name)
        run("tar", "-C", work / name, "--one-top-level=tar", "-xf", project.out / project.bundles()[0]["file"])
        return {path: int((work / name / path).stat().st_mtime) for path in files_of(work / name)}

    before = times("before")
    make_folder(project.root, {"a/x": b"two", "a/big": NOISE + b"2"})
    after = times("after")
    assert {path for path in before if before[path] == after[path]} == {"a/same", "tar/a/same"}


def test_old_bundles_stay_until_they_are_pruned(work):
    project = Project(work, ["a/x", "b/x"])
    project.build()
    shutil.copy(project.release, project.out / "old.json")
    make_folder(work, {"assets/a/x": b"new", "out/bundles/notes.txt": b"mine"})
    project.build()
    assert project.run("cat", "out/old.json", "a/x").stdout == "a/x"
    assert "2 removed" in project.build("--prune").stdout
    manifest = json.loads(project.release.read_text())
    listed = {file["file"] for file in [manifest["catalogue"], *manifest["bundles"]]}
    assert set(files_of(project.out)) == listed | {"release.json", "old.json", "bundles/notes.txt"}


@pytest.mark.parametrize("call, count", [("pwrite64", 2), ("fsync", 1), ("renameat", 2), ("renameat", 4)])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
def test_a_killed_or_failed_build_leaves_the_last_release_whole(work, call, count, fault):
    project = Project(work, ["a/x", "b/x"])
    project.build()
    make_folder(project.root, {"a/x": b"new", "b/x": b"newer"})
    result = run("strace", "-f", "-o", os.devnull, "-e", f"inject=/^{call}2?$:{fault}:when={count}",
                 PROGRAMS["plain"], "build", "-o", "out", "--threads", 1, "--prune", cwd=work, status=None)
    assert result.returncode == -9 if "KILL" in fault else "No space left" in result.stderr
    assert project.extracted() == named(["a/x", "b/x"])
    project.build("--prune")
    assert project.extracted() == files_of(project.root)
    assert len(files_of(project.out)) == 4


def test_a_file_that_changes_during_the_build_fails_it(work):
    project = Project(work, ["a/x", "b/x"])
    project.build()
    before = files_of(project.out)
    project.set_rules(COLLECT_ALL + "references: [{in: a/x, command: [sh, -c, 'printf new > assets/b/x']}]")
    assert "b/x changed during the build" in project.build(status=1).stderr
    assert files_of(project.out) == before


def test_two_builds_never_share_an_output(work):
    project = Project(work, ["x"])
    project.out.mkdir()
    held = os.open(project.out, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert "another build is writing" in project.build(status=1).stderr
    os.close(held)


VOICES = ["v/en/hi", "v/en/bye", "v/zh-CN/hi", "v/zh-CN/sub/x", "v/fr/oui", "v/hi", "v/all"]


@pytest.mark.parametrize("locales, shown", [
    (None, {path: path for path in VOICES}),
    ("zh-CN,en", {"v/hi": "v/zh-CN/hi", "v/bye": "v/en/bye", "v/sub/x": "v/zh-CN/sub/x", "v/all": "v/all"}),
    ("EN, zh_cn", {"v/hi": "v/en/hi", "v/bye": "v/en/bye", "v/sub/x": "v/zh-CN/sub/x", "v/all": "v/all"}),
    ("de", {"v/hi": "v/hi", "v/all": "v/all"}),
])
def test_the_first_locale_that_has_a_file_wins(work, mount, locales, shown):
    project = Project(work, VOICES, "rules: [{path: v, pack: collect, locales: true}]")
    project.build()
    options = ["--locale", locales] if locales else []
    mounted = mount(project.release, *options)
    assert files_of(mounted) == project.extracted(*options) == {path: text.encode() for path, text in shown.items()}
    assert project.run("cat", project.release, "v/hi", *options).stdout == shown["v/hi"]
    assert ("has none of the locales" in mounted.messages) == (locales == "de")


def test_a_release_brings_its_template_folders(work, mount):
    project = Project(work, {"s/t/1.cfg": b"$A $0 $1", "s/raw/1.cfg": b"", "other/1.cfg": b""},
                      "rules: [{path: ., pack: collect}, {path: s, template: true}, {path: s/raw, template: false}]")
    project.build()
    mounted = mount(f"data={project.release}")
    assert (mounted / "data/s/t/1.cfg|x").read_text() == "t/1 t x"
    assert not (mounted / "data/other/1.cfg|x").exists()
    assert not (mounted / "data/s/raw/1.cfg|x").exists()
    assert (mount(project.release, "--strip-components", 1) / "t/1.cfg|y").read_text() == "t/1 t y"


def test_a_profile_orders_each_bundle(work):
    project = Project(work, ["v/en/a", "v/en/b", "v/en/c"],
                      "rules: [{path: v, pack: collect, label: rule-path, locales: true}]")
    project.build()
    (work / "profile").write_text("bundlefs-profile 1\nread 0 1 v/c\nread 0 1 v/en/b\n")
    project.build("--order", "profile")
    assert project.layout() == {"v en": ["v/en/c", "v/en/b", "v/en/a"]}


def test_diff_lists_files_and_bundles_and_counts_the_download(work):
    project = Project(work, ["a/x", "a/y", "b/x", "c/x"],
                      "rules: [{path: ., pack: collect, label: folder-path}, {path: d, delivery: on-demand}]")
    project.build()
    shutil.copytree(project.out, work / "old")
    make_folder(project.root, {"a/x": b"new", "d/x": NOISE})
    shutil.rmtree(project.root / "c")
    project.build()
    new = {name: len(data) for name, data in files_of(project.out).items() if not (work / "old" / name).exists()}
    lines = project.run("diff", "old/release.json", project.release).stdout.splitlines()
    assert [line.split(" (")[0] for line in lines] == [
        "M a/x", "D c/x", "A d/x", "bundle M a", "bundle A d", "bundle D c", f"download: {sum(new.values())} bytes"]
    later = max(new.values())
    assert json.loads(project.run("diff", "--json", "old", "out").stdout)["download"] == {
        "builtin": sum(new.values()) - later, "on-demand": later}
    assert project.run("diff", "out", "out").stdout.startswith("download: 0 bytes")
    assert project.run("diff", "assets", "out").stdout == ""


@pytest.mark.parametrize("edit, message", [
    (lambda m: m.update(format=2), "upgrade bundlefs"),
    (lambda m: m.pop("bundles"), "not a release"),
    (lambda m: m.pop("catalogue"), "catalogue: "),
    (lambda m: m["bundles"].reverse(), "other bundles than the manifest lists"),
    (lambda m: m["bundles"].pop(), "other bundles than the manifest lists"),
    (lambda m: m["bundles"][0].update(size=-1), "out of range"),
    (lambda m: m["bundles"][0].update(encrypted=True), "no key_id"),
    (lambda m: m["catalogue"].update(sha256="0" * 64), "SHA-256 is not the one"),
    *((lambda m, name=name: m["bundles"][0].update(file=name), "inside the release's folder")
      for name in ["../x", "/x", "a/../../x", "%2e%2e/x", "http://x/y", ""]),
])
def test_a_bad_manifest_is_refused(work, edit, message):
    project = Project(work, ["a/x", "b/x"])
    project.build(build="plain")
    manifest = json.loads(project.release.read_text())
    edit(manifest)
    project.release.write_text(json.dumps(manifest))
    errors = project.run("ls", project.release, status=1).stderr
    assert "release.json: " in errors and message in errors


def test_a_damaged_catalogue_with_a_matching_digest_never_crashes(work):
    project = Project(work, {"v/en/x": b"<y>", "y": b"y"}, """
        rules: [{path: ., pack: collect, template: true}, {path: v, locales: true}]
        references: [{in: "**", match: "<(.*)>"}]""")
    project.build()
    manifest = json.loads(project.release.read_text())
    catalogue = project.out / manifest["catalogue"]["file"]
    stored, start, chance = catalogue.read_bytes(), 24 + 2 * 32, random.Random(1)
    body = run("zstd", "-d", input=stored[start:], text=False).stdout
    statuses = set()
    for _ in range(60):
        damaged = bytearray(body)
        damaged[chance.choice([chance.randrange(len(body)), -chance.randrange(1, 60)])] = chance.randrange(256)
        data = stored[:start] + run("zstd", f"--stream-size={len(body)}", input=damaged, text=False).stdout
        catalogue.write_bytes(data)
        manifest["catalogue"].update(size=len(data), sha256=hashlib.sha256(data).hexdigest())
        project.release.write_text(json.dumps(manifest))
        statuses.add(project.run("verify", project.release, "--locale", "en", status=None).returncode)
    assert statuses == {0, 1}


def test_verify_finds_damage_outside_the_files_too(work):
    project = Project(work, ["x"])
    project.build()
    flip_byte(project.out / project.bundles()[0]["file"], -20)
    assert "SHA-256" in project.run("verify", project.release, status=1).stderr


def test_a_tar_whose_first_name_starts_with_a_brace_is_no_manifest(work):
    assert bundlefs("cat", make_tar(work / "release.json", {"{a}": b"a"}), "{a}").stdout == "a"


def test_starting_to_encrypt_fails_until_the_clear_copies_are_pruned(work):
    project = Project(work, {"script/finale": b"the butler", "art/x": b"old"})
    project.build()
    earlier = files_of(project.out).keys()
    project.set_rules("rules: [{path: ., pack: collect, label: folder-path}, {path: script, encrypt: true}]")
    project.run("keygen", "-o", "key")
    message = project.build("--key-file", "key", status=1).stderr
    assert "'script/finale' in clear" in message and "--prune" in message
    assert earlier <= files_of(project.out).keys()
    project.build("--key-file", "key", "--prune")
    assert not any(b"finale" in data or b"butler" in data for data in files_of(project.out).values())
    (project.root / "art/x").write_bytes(b"new")
    assert "earlier releases: 2 kept" in project.build("--key-file", "key").stdout
