#!/usr/bin/env python3
"""Peak memory under 32 readers, and the bytes that reading ten small files touches. Needs root."""
import argparse
import contextlib
import json
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inputs import bundle_of, workplace
from measure import daemons_of, regular_files, resident_mib, sh

MIB = 1 << 20
READERS, OVERHEAD_MIB, TOUCHED_MIB = 32, 16, 32
MEMORY_ROWS = [("tar.gz", 32), ("tar.gz", 256), ("tar", 32), ("packed.tar.zst", 32), ("tar.zst", 32)]


def status(mountpoint):
    return json.loads(sh("bundlefs", "status", "--json", mountpoint))


@contextlib.contextmanager
def mounted(bundle, mountpoint, *options):
    sh("bundlefs", "mount", bundle, mountpoint, *options)
    try:
        yield mountpoint
    finally:
        sh("bundlefs", "unmount", mountpoint)


def read_and_compare(assets, mountpoint, names):
    with ThreadPoolExecutor(READERS) as readers:
        if not all(readers.map(lambda name: (mountpoint / name).read_bytes() == (assets / name).read_bytes(), names)):
            sys.exit(f"wrong bytes from {assets}")


def report(label, value, most):
    print(f"| {label} | {value:.1f} | {most} | {'ok' if value <= most else 'MISSED'} |", flush=True)
    return value <= most


def measure(assets, bundles, work):
    names = regular_files(assets)
    random.Random(0).shuffle(names)
    print(f"\n| {assets} | MiB | At most | |\n|---|---|---|---|")
    for kind, cap in MEMORY_ROWS:
        shutil.rmtree(work / "cache", ignore_errors=True)
        for turn in ["first mount", "remount"]:
            with mounted(bundle_of(assets, kind, bundles), work / "mnt", f"--cache-size={cap}M") as mountpoint:
                read_and_compare(assets, mountpoint, names)
                peak = resident_mib(daemons_of(mountpoint), "VmHWM")
            yield report(f"resident: {kind}, cap {cap}M, {turn}", peak, cap + OVERHEAD_MIB)
    small = [name for name in names if 0 < (assets / name).stat().st_size <= 64 << 10][:10]
    for kind in ["tar", "tar.gz", "packed.tar.zst"]:
        bundle = bundle_of(assets, kind, bundles)
        sh("bundlefs", "ls", bundle)
        with mounted(bundle, work / "mnt") as mountpoint:
            read_and_compare(assets, mountpoint, small)
            time.sleep(0.5)  # whatever they set off counts too
            yield report(f"read for ten small files: {kind}", status(mountpoint)["bytes_read"] / MIB, TOUCHED_MIB)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", nargs="+", type=Path)
    parser.add_argument("--bundles", type=Path, help="keep the bundles here between runs")
    arguments = parser.parse_args()
    with workplace() as work:
        return not all([met for assets in arguments.assets for met in measure(assets, arguments.bundles or work, work)])


if __name__ == "__main__":
    sys.exit(main())
