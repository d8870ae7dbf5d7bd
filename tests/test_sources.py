"""Sources stack into one tree, the same for a mount and for the commands."""
import errno
import os

import pytest

from harness import bundlefs, make_folder, make_tar, snapshot
from samples import archive_of, extracted, refusal


@pytest.fixture
def merged(mount):
    def merge(*arguments):
        tree = snapshot(mount(*arguments))
        assert snapshot(extracted(*arguments)) == tree
        assert sorted(line.rstrip("/") for line in bundlefs("ls", *arguments).stdout.splitlines()) == sorted(tree)
        return tree
    return merge


@pytest.fixture(params=["tar", "zip", "packed.tar.zst", "directory"])
def source(request, work):
    def make(name, members):
        folder = make_folder(work / name, members)
        return folder if request.param == "directory" else archive_of(folder, request.param)
    return make


def test_later_sources_win_and_directories_merge(merged, source):
    base = source("base", {"d/a": b"base", "d/b": b"base", "was-file": b"1", "was-folder/x": b"1"})
    patch = source("patch", {"d/a": b"patch", "d/c": b"patch", "was-file/y": b"2", "was-folder": b"2"})
    assert merged(base, patch) == {"d": None, "d/a": b"patch", "d/b": b"base", "d/c": b"patch", "was-file": None,
                                   "was-file/y": b"2", "was-folder": b"2"}
    assert merged(patch, base) == {"d": None, "d/a": b"base", "d/b": b"base", "d/c": b"patch", "was-file": b"1",
                                   "was-folder": None, "was-folder/x": b"1"}


def test_markers_in_a_patch_hide_only_what_is_below_it(work, merged, source):
    base = make_tar(work / "a.tar", dict.fromkeys(["gone", "back", "both", "tree/x", "opaque/old", "kept"], b"base"))
    patch = source("patch", {".wh.gone": b"", ".wh.back": b"", ".wh.both": b"", "both": b"patch", ".wh.tree": b"",
                             "opaque/.wh..wh..opq": b"", "opaque/new": b"patch", ".wh.never-there": b""})
    top = make_tar(work / "c.tar", {"back": b"top"})
    assert merged(base, patch, top) == {"back": b"top", "both": b"patch", "kept": b"base", "opaque": None,
                                        "opaque/new": b"patch"}


def test_a_source_can_be_placed_under_a_directory(work, merged, source):
    base, mod = make_tar(work / "a.tar", {"mods/readme": b"1"}), source("mod", {"a": b"2"})
    assert merged(base, f"mods/x/y={mod}", f"/again/={mod}") == {
        "mods": None, "mods/readme": b"1", "mods/x": None, "mods/x/y": None, "mods/x/y/a": b"2", "again": None,
        "again/a": b"2"}
    assert "'..'" in refusal("ls", f"../up={mod}")


def test_a_file_whose_name_has_an_equals_sign_is_a_source(work):
    make_tar(work / "v=1.tar", {"a": b"1"})
    assert bundlefs("ls", "v=1.tar", "d=v=1.tar", cwd=work).stdout == "a\nd/\nd/a\n"


def test_components_are_stripped_from_every_kind_of_source(work, merged):
    folder = make_folder(work / "game", {"top": b"0", "v1/data/a": b"1", "v2/data/b": b"2"})
    for source in [folder, archive_of(folder, "zip"), archive_of(folder, "packed.tar")]:
        assert merged(source, "--strip-components=1") == {"data": None, "data/a": b"1", "data/b": b"2"}


def test_without_a_loose_directory_nothing_can_be_written(work, mount):
    folder = make_folder(work / "game", {"a": b"1"})
    shown = mount(folder)
    for change in [lambda: (shown / "a").write_bytes(b"2"), (shown / "a").unlink, (shown / "d").mkdir]:
        with pytest.raises(OSError) as failure:
            change()
        assert failure.value.errno == errno.EROFS
    assert snapshot(folder) == {"a": b"1"}


def test_bundle_files_belong_to_whoever_mounts_them(work, mount):
    folder = make_folder(work / "game", {"a": b"1"})
    os.chown(folder / "a", 1234, 1234)
    assert (mount(archive_of(folder, "tar")) / "a").stat().st_uid == os.getuid()


def test_a_mount_that_would_hide_its_own_source_is_refused(work):
    folder = make_folder(work / "game", {"plain/a": b"1"})
    for source in [make_tar(folder / "b.tar", {"b": b"2"}), folder / "plain", folder]:
        assert str(source) in refusal("mount", source, folder)
