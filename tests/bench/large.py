"""Streams one 4 GB file, made of the given games' files, and writes 1 GB, beside the peers. Needs root."""
import argparse
import itertools
import os
import shutil
from pathlib import Path

import contenders
from measure import build_workload, enter_mount_namespace, regular_files, run_workload, scratch, timed

WRITTEN = 1 << 30


def make_movie(games, path, size):
    with open(path, "wb") as movie:
        for part in itertools.cycle([game / name for game in games for name in regular_files(game)]):
            if movie.write(part.read_bytes()[:size - movie.tell()]) and movie.tell() == size:
                return


def stream(work, names, form, runs):
    packaging = contenders.package(work / "assets", form, work, "note")
    for label, row, cold in [("1 MiB", "load", False), ("64 KiB", "sip", False), ("1 MiB, cold", "load", True)]:
        def measure(name):
            with contenders.mounted(name, packaging, work, cold=cold) as mount:
                before = mount.cpu()
                seconds, checksum = run_workload(work, row, mount.root, work / "list", timeout=60)
                assert checksum == expected
                return seconds, mount.cpu() - before, mount.seconds

        run_workload(work, "load", work / "assets", work / "list")
        if cold:
            contenders.evict([work / "assets/movie"])
        plain, expected = run_workload(work, row, work / "assets", work / "list", timeout=60)
        results = contenders.race(names, runs, measure)
        contenders.print_row(f"stream {form} in {label}",
                             [plain, *map(results.get, names), contenders.lead_cell(results, names)])
    # A peer that copies the archive while it mounts has done its reading by then.
    contenders.print_row("the last row's mount",
                         [None, *(r[2] if isinstance(r, tuple) else r for r in results.values()), ""])
    packaging.archive.unlink()


def write(work, names, runs):
    def fill(root, size):
        seconds = timed("dd", "if=/dev/zero", f"of={root}/out", f"bs={size}", f"count={WRITTEN // size}", timeout=120)
        assert (root / "out").stat().st_size == WRITTEN
        (root / "out").unlink()
        return seconds

    packaging = contenders.package(work / "assets", "tar", work, "note")
    for label, size in [("1 MiB", 1 << 20), ("4 KiB", 4 << 10)]:
        def measure(name):
            with contenders.mounted(name, packaging, work) as mount:
                before = mount.cpu()
                return fill(mount.root, size), mount.cpu() - before

        results = contenders.race([name for name in names if name in ["overlay+squash", "bundlefs"]], runs, measure)
        contenders.print_row(f"write 1 GiB in {label}",
                             [fill(work, size), *map(results.get, names), contenders.lead_cell(results, names)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+", type=Path)
    parser.add_argument("--rows", default="tar,packed,write")
    parser.add_argument("--only", help="contenders to run, comma-separated")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=int, default=4_000_000_000)
    args = parser.parse_args()
    enter_mount_namespace()
    names, rows = contenders.installed(args.only), args.rows.split(",")
    with scratch() as work:
        build_workload(work)
        (work / "assets").mkdir()
        shutil.copy(__file__, work / "assets/note")
        contenders.print_heading(["plain", *names, "Lead"])
        if "write" in rows:
            write(work, names, args.runs)
        (work / "list").write_text("movie\n")
        for form in [row for row in rows if row != "write"]:
            if not os.path.exists(work / "assets/movie"):
                make_movie(args.games, work / "assets/movie", args.size)
            stream(work, names, form, args.runs)


if __name__ == "__main__":
    main()
