#!/usr/bin/env python3
"""Times every command beside the usual way to do the same, with a warm page cache. Needs root."""
import argparse
import itertools
import os
import re
import shlex
import shutil
import signal
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from inputs import bundle_of, workplace
from measure import cpu_seconds, daemons_of, regular_files, sh

# Making an xz or bzip2 archive of a whole game would take minutes.
IMPORTED_BYTES = 12 << 20
IMPORTED_FILES = 10_000
EDITED_FILES = 200
IMPORTED_KINDS = {"tar.xz": "--xz --options xz:threads=0", "tar.bz2": "--bzip2", "tar.lz4": "--lz4",
                  "zip": "--format zip", "7z": "--format 7zip"}


@dataclass
class Row:
    """Commands are shell text. They run in the scratch folder, and through a shell only if they need one."""
    ours: str
    theirs: dict  # by name; the fastest counts
    prepare: str = ""  # before each run, untimed
    daemons: tuple = ()  # whose processor time counts as ours


def shell(text):
    sh("sh", "-ec", text)


def time_once(command, daemons):
    argv = ["sh", "-ec", command] if ";" in command else shlex.split(command)
    program, quiet = shutil.which(argv[0]), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = dict(os.environb)
    before, start = cpu_seconds(daemons), time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(program, argv, environment, file_actions=quiet), 0)
    wall = time.perf_counter() - start
    assert status == 0, command
    return wall, usage.ru_utime + usage.ru_stime + cpu_seconds(daemons) - before


def medians(command, prepare, daemons, runs):
    """Wall and processor seconds. After one run to warm up, a quick command gets more runs, and a slow one fewer."""
    times, start = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < (2.5 if len(times) <= runs else 0.3):
        if prepare:
            shell(prepare)
        times.append(time_once(command, daemons))
    return [statistics.median(column) for column in zip(*times[1:])]


class Game:
    """Each method yields a label and a function that sets a Row up, so that a row left out costs nothing."""

    def __init__(self, assets, bundles):
        self.assets, self.bundles = assets, bundles
        self.names = regular_files(assets)
        self.middle = shlex.quote(str(self.names[len(self.names) // 2]))
        self.daemons = ()

    def bundle(self, kind):
        return shlex.quote(str(bundle_of(self.assets, kind, self.bundles)))

    def reading(self):
        for kind in ["tar", "tar.gz", "packed.tar.zst"]:
            member = self.middle if kind.startswith("packed") else f"./{self.middle}"
            yield f"ls {kind}", lambda: Row(
                f"bundlefs ls {self.bundle(kind)}", {"tar -t": f"tar -tf {self.bundle(kind)}"})
            yield f"cat {kind}", lambda: Row(
                f"bundlefs cat {self.bundle(kind)} {self.middle}",
                {"tar -xO": f"tar -xOf {self.bundle(kind)} --occurrence {member}"})
        for kind in ["packed.tar", "packed.tar.zst"]:
            yield f"extract {kind}", lambda: Row(
                f"bundlefs extract {self.bundle(kind)} -C out", {"tar -x": f"tar -xf {self.bundle(kind)} -C out"},
                "rm -rf cache out; mkdir out; sync")
        for kind, tool in [("packed.tar.zst", "zstd -q"), ("tar.gz", "gzip")]:
            yield f"verify {kind}", lambda: Row(
                f"bundlefs verify {self.bundle(kind)}", {f"{tool.split()[0]} -t": f"{tool} -t {self.bundle(kind)}"})
        for kind in ["tar", "tar.gz", "tar.zst"]:
            yield f"first use of {kind}", lambda: Row(
                f"bundlefs ls {self.bundle(kind)}", {"tar -t": f"tar -tf {self.bundle(kind)}"}, "rm -rf cache")
        yield "run packed.tar.zst", lambda: Row(
            f"bundlefs run {self.bundle('packed.tar.zst')} mnt -- head -c1 mnt/{self.middle}",
            {"tar -x": f"tar -xf {self.bundle('packed.tar.zst')} -C out; head -c1 out/{self.middle}"},
            "rm -rf out; mkdir out")

    def sample(self):
        """An even sample of the files, each cut to the room that is left."""
        if not os.path.exists("sample"):
            total = sum((self.assets / name).stat().st_size for name in self.names)
            room = IMPORTED_BYTES
            for name in self.names[::max(total // IMPORTED_BYTES, len(self.names) // IMPORTED_FILES, 1)]:
                Path("sample", name).parent.mkdir(parents=True, exist_ok=True)
                with open(self.assets / name, "rb") as source:
                    room -= Path("sample", name).write_bytes(source.read(room))
        return "sample"

    def importing(self):
        def row(kind):
            shell(f"bsdtar -cf sample.{kind} {IMPORTED_KINDS[kind]} -C {self.sample()} .")
            theirs = {"bsdtar -x": f"bsdtar -xf sample.{kind} -C out"}
            if kind == "zip":
                theirs["unzip"] = "unzip -q sample.zip -d out"
            return Row(f"bundlefs ls sample.{kind}", theirs, "rm -rf cache out; mkdir out")
        for kind in IMPORTED_KINDS:
            yield f"first use of {kind}", lambda: row(kind)

    def edit(self, root):
        """Shell text that changes some files, deletes as many and adds as many."""
        names = self.names[::max(len(self.names) // EDITED_FILES // 2, 1)]
        paths = [shlex.quote(f"{root}/{name}") for name in names]
        return "".join(f"printf x >>{path}; echo new >{path}.new;" for path in paths[::2]) + \
            f"rm -f {' '.join(paths[1::2])};"

    def mounted(self, ours, theirs, prepare=""):
        """The game is mounted at live/, and checked out of git at checkout/, with the same edits in both."""
        if not self.daemons:
            shell(f"bundlefs mount {self.bundle('packed.tar.zst')} live --loose loose --cache-dir live-cache;"
                  f"bundlefs extract {self.bundle('packed.tar.zst')} -C checkout; git -C checkout init -q;"
                  f"git -C checkout -c core.compression=0 -c core.bigFileThreshold=1 add -f .;"
                  "git -C checkout -c user.name=bench -c user.email=bench@example.com commit -qm assets;"
                  f"{self.edit('checkout')} {self.edit('live')}")
            self.daemons = daemons_of("live")
            time.sleep(1)  # until the copies have been synced
        return Row(ours, theirs, prepare, self.daemons)

    def editing(self):
        yield "status", lambda: self.mounted("bundlefs status live", {"findmnt": "findmnt live"})
        first = shlex.quote(str(self.names[0]))
        yield "which", lambda: self.mounted(f"bundlefs which live/{first}",
                                            {"git ls-files -m": f"git -C checkout ls-files -m {first}"})
        yield "changes", lambda: self.mounted("bundlefs changes live", {"git status": "git -C checkout status -s"})
        yield "commit", lambda: self.mounted("bundlefs commit live -o patch.tar.zst", {
            "tar --zstd -c, sync": "tar --zstd -cf patch.tar.zst -C loose .; sync patch.tar.zst"})

        def diff():
            self.mounted("", {})
            shell("bundlefs pack live -o edited.tar.zst")
            old = self.bundle("packed.tar.zst")
            return Row(f"bundlefs diff {old} edited.tar.zst", {"tar -x both, diff -r": (
                f"tar -xf {old} -C out/a & tar -xf edited.tar.zst -C out/b; wait; diff -rq out/a out/b || true")},
                "rm -rf out; mkdir -p out/a out/b")
        yield "diff", diff
        yield "revert", lambda: self.mounted(
            "bundlefs revert --force live",
            {"git checkout, clean": "git -C checkout checkout -q .; git -C checkout clean -fq"},
            f"{self.edit('live')} {self.edit('checkout')} sync")

    def others(self):
        yield "explain", lambda: Row(
            f"bundlefs explain --log-level error --rules {shlex.quote(str(self.assets))} {self.middle}",
            {"find -ls": f"find {shlex.quote(str(self.assets))} -ls"})
        yield "gc", lambda: Row("bundlefs gc --all", {"rm -r": "rm -r cache"},
                                f"bundlefs ls {self.bundle('tar')} {self.bundle('tar.zst')}")


def report(label, row, runs):
    ours = medians(row.ours, row.prepare, row.daemons, runs)
    theirs, name = min((medians(command, row.prepare, (), runs), name) for name, command in row.theirs.items())
    cells = [f"{wall * 1000:.1f} ({processor * 1000:.1f})" for wall, processor in [ours, theirs]]
    print(f"| {label} | {cells[0]} | `{name}` | {cells[1]} | {theirs[0] / ours[0]:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--bundles", type=lambda path: Path(path).resolve(), help="keep the bundles here between runs")
    parser.add_argument("--rows", default="", help="a regular expression for the rows to run")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon is ended too
    for assets in arguments.assets:
        with workplace() as work:
            os.chdir(work)
            game = Game(assets, arguments.bundles or work)
            print(f"\n{assets}: milliseconds, with processor time in brackets. "
                  f"`true` takes {medians('true', '', (), 3)[0] * 1000:.2f}.\n\n"
                  "| Command | bundlefs | Alternative | Its time | Lead |\n|---|---|---|---|---|")
            try:
                for label, make_row in itertools.chain(game.reading(), game.importing(), game.editing(), game.others()):
                    if re.search(arguments.rows, label):
                        report(label, make_row(), arguments.runs)
            finally:
                if game.daemons:
                    sh("bundlefs", "unmount", "live")
                os.chdir("/")


if __name__ == "__main__":
    main()
