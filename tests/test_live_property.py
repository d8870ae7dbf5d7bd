"""Whatever happens to the layers on disk while programs read, the mount ends up showing their merge."""
import contextlib
import errno
import multiprocessing
import os
import random
import shutil
import stat

import pytest

from harness import bundlefs, eventually, make_folder, make_tar, snapshot
from overlay_tools import OPAQUE, forbid_watches, merge, save, settle, swap_bundle, watch

NAMES = ["a", "b", "c", "d"]
WHOLE = "whole"  # files of this name are only ever replaced, so a reader must never see a mix
ROUNDS = int(os.environ.get("BUNDLEFS_STEPS", 1500)) // 10
FIRST_SEED = int(os.environ.get("BUNDLEFS_SEED", 0))
SIZES = [1, 50, 4096, 9000, 140_000]
# What a reader may meet when the tree changes under it.
PASSING_ERRORS = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL}


def random_content(rng):
    """One byte, repeated, which also tells the size."""
    byte = rng.randrange(10)
    return bytes([byte]) * SIZES[byte % len(SIZES)]


def random_layer(rng, prefix="", depth=0):
    members = {prefix + WHOLE: random_content(rng)}
    for name in rng.sample(NAMES, 3):
        if depth < 2 and rng.random() < (0.9 if name < "c" else 0.1):
            members |= {prefix + name: None} | random_layer(rng, f"{prefix}{name}/", depth + 1)
        else:
            members[prefix + name] = random_content(rng) if rng.random() < 0.9 else "nowhere"
    return members


def with_modes(members):
    modes = {type(None): stat.S_IFDIR | 0o755, str: stat.S_IFLNK | 0o777, bytes: stat.S_IFREG | 0o644}
    return {path: (modes[type(content)], content) for path, content in members.items()}


def read_until(stop, root):
    while not stop.is_set():
        for folder, _, files in os.walk(root):
            for name in files:
                try:
                    with open(os.path.join(folder, name), "rb") as file:
                        content = file.read()
                except OSError as error:
                    assert error.errno in PASSING_ERRORS, error
                    continue
                assert name != WHOLE or content == content[:1] * SIZES[content[0] % len(SIZES)], (folder, len(content))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def edit_directly(rng, root, outside):
    path, other = (root.joinpath(*rng.choices(NAMES, [3, 3, 1, 1], k=rng.randint(1, 3))) for _ in range(2))
    content = random_content(rng)

    def move_tree_in():
        shutil.rmtree(outside, ignore_errors=True)
        make_folder(outside, random_layer(rng, depth=1)).rename(path)

    def move_tree_out():
        shutil.rmtree(outside, ignore_errors=True)
        if path.is_dir():
            path.rename(outside)

    def overwrite_keeping_times():
        before = path.stat()
        path.write_bytes(content[:1] * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    edit = rng.choice([
        lambda: path.write_bytes(content), lambda: save(path, content, outside.parent),
        lambda: save(path / WHOLE, content, outside.parent),
        overwrite_keeping_times, move_tree_in, move_tree_out, path.mkdir, lambda: remove(path),
        lambda: path.rename(other), lambda: path.chmod(0o700), lambda: path.symlink_to("/nowhere/at/all"),
        path.with_name(".wh." + path.name).touch, path.with_name(".wh." + path.name).unlink,
        (path / OPAQUE).touch, (path / OPAQUE).unlink])
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        edit()


def edit_through_mount(rng, root):
    path, other = (root.joinpath(*rng.choices(NAMES, k=rng.randint(1, 3))) for _ in range(2))
    content = random_content(rng)
    edit = rng.choice([lambda: path.is_symlink() or path.write_bytes(content), lambda: os.truncate(path, 30),
                       path.mkdir, lambda: remove(path), lambda: path.rename(other)])
    try:
        edit()
    except OSError as error:
        # rmtree gives no errno for a directory that has just become a link.
        assert error.errno in PASSING_ERRORS | {errno.EEXIST, errno.ENOTEMPTY, errno.ESTALE, None}


@pytest.mark.parametrize("seed, build, options, limit", [
    (1, "plain", [], None), (2, "plain", ["--ignore-case"], None), (3, "asan", [], None), (4, "tsan", [], None),
    (5, "plain", [], forbid_watches)])
def test_the_mount_follows_direct_edits_and_swaps_while_readers_run(work, mount, seed, build, options, limit):
    rng = random.Random(FIRST_SEED + seed)
    bundles = {work / name: random_layer(rng) for name in ["0.tar", "1.tar"]}
    folder, loose, extra = make_folder(work / "layer", random_layer(rng)), work / "loose", None
    game = mount(*(make_tar(*bundle) for bundle in bundles.items()), folder, "--loose", loose, *options, build=build,
                 preexec_fn=limit)
    stop = multiprocessing.Event()
    readers = [multiprocessing.Process(target=read_until, args=(stop, game)) for _ in range(2)]

    def expected():
        return merge(*map(with_modes, bundles.values()), snapshot(folder, modes=True), with_modes(extra or {}),
                     snapshot(loose, modes=True))

    with contextlib.ExitStack() as stack:
        for reader in readers:
            reader.start()
            stack.callback(reader.join)
        stack.callback(stop.set)
        feed, before = None, expected()
        for number in range(ROUNDS // 3 if limit else ROUNDS):  # nothing is cached without watches
            if number == ROUNDS // 2 and not limit:  # with a follower the whole tree stays loaded
                feed = stack.enter_context(watch(game))
            for _ in range(rng.randrange(8)):
                edit_directly(rng, rng.choice([loose, loose, folder]), work / "outside")
                if not feed and rng.random() < 0.5:
                    edit_through_mount(rng, game.path)
            if rng.random() < 0.2:
                path = rng.choice(list(bundles))
                bundles[path] = random_layer(rng)
                swap_bundle(path, bundles[path])
                bundlefs("layers", game, "refresh")
            if rng.random() < 0.1:
                extra = None if extra else random_layer(rng)
                bundlefs("layers", game, *(["add", make_tar(work / "2.tar", extra)] if extra else
                                           ["remove", work / "2.tar"]))
            if rng.random() < 0.05 and not limit:
                root = rng.choice([loose, folder])
                remove(root) if rng.random() < 0.5 else root.rename(work / f"former{number}")
                make_folder(work / "fresh", random_layer(rng)).rename(root)
            if rng.random() < 0.1:
                game.forget()
            after = expected()
            with contextlib.suppress(AssertionError):
                eventually(lambda: snapshot(game, modes=True) == after, 5)
            assert snapshot(game, modes=True) == after, f"round {number}"
            settle(game)
            if feed:
                changed = {path for path in before | after
                           if before.get(path, [0, 0])[1] != after.get(path, [0, 0])[1]}
                with contextlib.suppress(AssertionError):
                    eventually(lambda: changed <= {line[2:] for line in feed.lines}, 5)
                assert not changed - {line[2:] for line in feed.lines}, f"round {number}"
                feed.lines.clear()
            before = after
    assert [reader.exitcode for reader in readers] == [0, 0]
    assert game.status()["helper_running"]

    bundlefs("commit", game, "-o", work / "patch.tar", build=build)
    patched = mount(*bundles, folder, *([work / "2.tar"] if extra else []), work / "patch.tar", *options)
    assert snapshot(patched, modes=True) == expected()
    game.unmount()


def write_at_random(seed, root):
    rng = random.Random(seed)
    for _ in range(ROUNDS * 4):
        edit_through_mount(rng, root)


@pytest.mark.parametrize("seed, build", [(6, "asan"), (7, "tsan")])
def test_concurrent_writers_leave_the_tree_that_the_disk_describes(work, mount, seed, build):
    rng, loose = random.Random(FIRST_SEED + seed), work / "loose"
    bundle = make_tar(work / "game.tar", members := random_layer(rng))
    game = mount(bundle, "--loose", loose, build=build)
    writers = [multiprocessing.Process(target=write_at_random, args=(rng.random(), game.path)) for _ in range(4)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        edit_directly(rng, loose, work / "outside")
        if rng.random() < 0.2:
            swap_bundle(bundle, members := random_layer(rng))
            bundlefs("revert", "--force", game, status=None)  # so that there is more to copy up
    assert [writer.exitcode for writer in writers] == [0] * 4
    bundlefs("layers", game, "refresh")
    assert snapshot(game, modes=True) == merge(with_modes(members), snapshot(loose, modes=True))
    game.unmount()
