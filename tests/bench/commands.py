#!/usr/bin/env python3
"""Times extract, ls, cat and first mounts beside the usual tools, with a warm page cache. Needs root."""
import argparse
import os
import re
import shutil
import statistics
import subprocess
import tarfile
import time
from pathlib import Path

from inputs import bundle_of, regular_files, run, workplace

MANY = 1_000_000


def many_files(folder):
    path = folder / "many.tar"
    if not path.exists():
        with open(path, "wb") as archive:
            for number in range(MANY):
                info = tarfile.TarInfo(f"zone{number // 50000}/set{number // 500}/item{number * 7919 % MANY}.cfg")
                info.size = 100
                archive.write(info.tobuf(tarfile.GNU_FORMAT) + bytes(512))
            archive.write(bytes(1024))
    return path


def rows(assets, out):
    """Each is a label, a bundle, whether it is indexed beforehand, our arguments, and tar's."""
    names = regular_files(assets)
    name = names[len(names) // 2]
    for kind in ["packed.tar.zst", "packed.tar"]:
        yield f"extract {kind}", kind, False, ["extract", "{}", "-C", out], ["-xf", "{}", "-C", out]
    for kind in ["tar", "tar.gz", "packed.tar.zst"]:
        member = name if kind.startswith("packed") else f"./{name}"
        yield f"ls {kind}", kind, True, ["ls", "{}"], ["-tf", "{}"]
        yield f"cat {kind}", kind, True, ["cat", "{}", name], ["-xOf", "{}", "--occurrence", member]
    for kind in ["tar", "tar.gz", "tar.zst"]:
        yield f"first mount {kind}", kind, False, ["mount", "{}", out], ["-tf", "{}"]


def median_seconds(command, bundle, keep_cache, work, runs):
    times = []
    for _ in range(runs + 1):
        if not keep_cache:
            shutil.rmtree(work / "cache", ignore_errors=True)
        (work / "out").mkdir()
        os.sync()
        start = time.perf_counter()
        run(*(bundle if word == "{}" else word for word in command), stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
        if os.path.ismount(work / "out"):
            run("bundlefs", "unmount", work / "out")
        shutil.rmtree(work / "out")
    return statistics.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", nargs="+", type=Path)
    parser.add_argument("--bundles", type=Path, help="keep the bundles here between runs")
    parser.add_argument("--rows", default="", help="a regular expression for the rows to run")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    def compare(label, make_bundle, indexed, ours, theirs):
        if re.search(arguments.rows, label):
            mine, tars = (median_seconds(command, make_bundle(), indexed, work, arguments.runs)
                          for command in [["bundlefs", *ours], ["tar", *theirs]])
            print(f"| {label} | {mine:.4f} | {tars:.4f} (`tar {theirs[0]}`) | {tars / mine:.1f}x |", flush=True)

    with workplace() as work:
        bundles = arguments.bundles or work
        for assets in arguments.assets:
            print(f"\n| {assets} | bundlefs, s | GNU tar, s | Ratio |\n|---|---|---|---|")
            for label, kind, *rest in rows(assets, work / "out"):
                compare(label, lambda: bundle_of(assets, kind, bundles), *rest)
        for label, indexed in [("first mount", False), ("remount", True)]:
            compare(f"{label} of {MANY:,} files", lambda: many_files(bundles), indexed, ["mount", "{}", work / "out"],
                    ["-tf", "{}"])


if __name__ == "__main__":
    main()
