"""kill -9 of the daemon or its helper, in the middle of copy-up, rename and replay."""
import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import threading
import time

import pytest

from harness import Mount, eventually, files_of, has_exited, make_tar, run
from overlay_tools import save

MOMENTS = 200
FIRST_SEED = int(os.environ.get("BUNDLEFS_SEED", 0))
PARTS = 4
PATIENCE = 60  # a killed process ends only once the disk has finished its sync


def make_game():
    rng = random.Random(0)
    return {f"d{folder}/{'sub/' * (number % 2)}{number}": rng.randbytes(rng.choice([10, 5000, 5000, 300_000]))
            for folder in range(4) for number in range(10)}


class Editor(threading.Thread):
    """Changes the mount until it fails or is stopped. The tree is then `done`, or with the last change `begun`."""

    def __init__(self, root, tree, seed):
        super().__init__()
        self.root, self.rng, self.done, self.begun = root, random.Random(seed), tree, tree
        self.stopping, self.error = False, None

    def append(self, name, _):
        self.begun = self.done | {name: self.done[name] + b"+"}
        with open(self.root / name, "ab", 0) as file:
            file.write(b"+")
            if self.rng.random() < 0.3:
                os.fsync(file.fileno())

    def remove(self, name, _):
        self.begun = {other: content for other, content in self.done.items() if other != name}
        os.unlink(self.root / name)

    def replace(self, name, target):
        self.begun = {other: content for other, content in self.done.items() if other != name}
        self.begun[target] = self.done[name]
        os.rename(self.root / name, self.root / target)

    def move_directory(self, name, _):
        old, new = os.path.dirname(name), f"moved{self.rng.getrandbits(32)}"
        self.begun = {new + other[len(old):] if other.startswith(old + "/") else other: content
                      for other, content in self.done.items()}
        os.rename(self.root / old, self.root / new)

    def run(self):
        try:
            while not self.stopping and len(self.done) > 2:
                edit = self.rng.choice([self.append] * 4 + [self.remove, self.replace, self.move_directory])
                edit(*self.rng.sample(sorted(self.done), 2))
                self.done = self.begun
        except OSError as error:
            self.error = error


def keep_asking(root, stop):
    """A program that goes on using the mount, and so holds its root's lock now and then, whatever it is told."""
    while not stop.is_set():
        with contextlib.suppress(OSError):
            os.rmdir(root / f"missing{time.monotonic_ns()}")


def crash(work, game, tree, seed):
    rng, loose, victim = random.Random(seed), work / "loose", ["daemon", "helper"][seed % 2]
    helper, editor, direct = game.helper_pid(), Editor(game.path, tree, seed), {}
    bystander = multiprocessing.Process(target=keep_asking, args=(game.path, stop := multiprocessing.Event()))
    bystander.start()
    editor.start()
    for _ in range(rng.randrange(1, 60)):  # each of these is replayed through the mount
        name = f"direct{rng.randrange(4)}"
        if name in direct and rng.random() < 0.5:
            (loose / name).unlink()
            del direct[name]
        else:
            save(loose / name, direct.setdefault(name, b"direct"), work)
        with contextlib.suppress(OSError):
            (game / name).read_bytes()
        time.sleep(rng.random() / 2000)
    os.kill(game.pid if victim == "daemon" else helper, signal.SIGKILL)
    editor.stopping = True
    try:
        eventually(lambda: has_exited(helper), PATIENCE)
    finally:
        stop.set()
    for program in [editor, bystander]:
        program.join(PATIENCE)
        assert not program.is_alive()
    if victim == "helper":
        assert not editor.error
        eventually(lambda: files_of(game) == editor.done | direct)
        game.unmount()
    eventually(lambda: has_exited(game.pid), PATIENCE)

    game.start()
    assert files_of(game) in [editor.done | direct, editor.begun | direct], f"seed {seed}"
    unmarked = {name for name in files_of(loose) if not os.path.basename(name).startswith(".wh.")}
    assert unmarked <= set(files_of(game))
    assert not [name for name in os.listdir(loose) if name.startswith(".wh..wh.")]


@pytest.mark.parametrize("part", range(PARTS))
def test_a_kill_leaves_the_tree_from_before_or_after_the_change_under_way(work, part):
    tree = make_game()
    bundle = make_tar(work / "game.tar", tree)
    for seed in range(FIRST_SEED + part * MOMENTS // PARTS, FIRST_SEED + (part + 1) * MOMENTS // PARTS):
        game = Mount(work / "mnt", [bundle, "--loose", work / "loose"])
        crash(work, game, tree, seed)
        run("umount", game)
        eventually(lambda: has_exited(game.pid), PATIENCE)
        shutil.rmtree(work / "loose")
