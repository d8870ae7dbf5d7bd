"""Mounts 1,000,000 files beside the peers, and loads a game that is split into 2,000 bundles. Needs root."""
import argparse
import resource
import tarfile
from pathlib import Path

import contenders
from measure import cpu_seconds, daemons_of, enter_mount_namespace, mounted, regular_files, resident_mib, scratch
from peers import prepare, run_row

FILES, BUNDLES, DESCRIPTORS = 1_000_000, 2000, 256


def tar_of_small_files(path, count):
    with open(path, "wb") as archive:
        for number in range(count):
            info = tarfile.TarInfo(f"zone{number // 50000}/set{number // 500}/item{number * 7919 % count}.cfg")
            info.size = 100
            archive.write(info.tobuf(tarfile.GNU_FORMAT) + bytes(512))
        archive.write(bytes(1024))
    return contenders.Packaging(path, None, info.name)


def many_files(work, names, runs):
    many, one = tar_of_small_files(work / "many.tar", FILES), tar_of_small_files(work / "one.tar", 1)
    contenders.print_heading([*names, "Lead", "bundlefs, MiB"])
    for label, packaging, keep_index in [(f"first mount of {FILES:,} files", many, False), ("remount", many, True),
                                         ("remount of one file", one, True)]:
        def measure(name):
            with contenders.mounted(name, packaging, work / packaging.archive.stem, keep_index) as mount:
                return mount.seconds, mount.cpu(), resident_mib(mount.daemons)

        results = contenders.race(names if packaging is many else ["bundlefs"], runs, measure)
        contenders.print_row(label, [*map(results.get, names), contenders.lead_cell(results, names),
                                     f"{results['bundlefs'][2]:.1f}"])


def split(assets, folder):
    """Neighbouring files stay together, as when each folder or level is a bundle."""
    folder.mkdir()
    names = regular_files(assets)
    for number in range(BUNDLES):
        with tarfile.open(folder / f"{number:04}.tar", "w", format=tarfile.GNU_FORMAT) as archive:
            for name in names[number * len(names) // BUNDLES:(number + 1) * len(names) // BUNDLES]:
                archive.add(assets / name, name)
    return sorted(folder.iterdir())


def many_bundles(assets, work, runs):
    sources = {"one bundle": [prepare(assets, "tar", work, with_image=False).archive],
               f"{BUNDLES:,} bundles": split(assets, work / "parts")}
    expected = run_row("load", assets, work)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

    def measure(label):
        with mounted(work, *sources[label]) as root:
            daemons = daemons_of(root)
            before = cpu_seconds(daemons)
            seconds, checksum = run_row("load", root, work)
            assert checksum == expected
            return seconds, cpu_seconds(daemons) - before

    results = contenders.race(list(sources), runs * 3, measure)
    one, many = results.values()
    print()
    contenders.print_heading([*sources, "Ratio"])
    contenders.print_row(f"load, with {DESCRIPTORS} descriptors", [one, many, f"{many[0] / one[0]:.2f}x"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path)
    parser.add_argument("--rows", default="files,bundles")
    parser.add_argument("--only", default="ratarmount,fuse-archive,bundlefs", help="contenders to run")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    enter_mount_namespace()
    with scratch() as work:
        if "files" in args.rows:
            many_files(work, contenders.installed(args.only), args.runs)
        if "bundles" in args.rows:
            many_bundles(args.assets, work, args.runs)


if __name__ == "__main__":
    main()
