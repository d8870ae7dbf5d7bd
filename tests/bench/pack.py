"""`pack` beside its peers, and `build`: rebuilds, scale, encrypted reads, and Wesnoth drawn from a release.

    pack.py ASSETS... [--rows pack,build,reads,scale,engine]
"""
import argparse
import os
import random
import re
import shlex
import shutil
import statistics
import time
from pathlib import Path

from engine import DATA, PROGRAM, launch
from measure import enter_mount_namespace, mounted, scratch, sh, timed

RUNS = 7


def medians(trials, runs=RUNS):
    """Runs {name: function that returns seconds} in turn, after a round that warms the caches."""
    rounds = [{name: trial() for name, trial in trials.items()} for _ in range(runs + 1)][1:]
    return {name: statistics.median(times[name] for times in rounds) for name in trials}


def write_rules(work, assets, rules):
    (work / "rules.yaml").write_text(f"root: {assets}\nrules: [{rules}]\n")
    if not (work / "key").exists():
        sh("bundlefs", "keygen", "-o", work / "key")


def build_command(work, out="out"):
    return ["bundlefs", "build", work / "rules.yaml", "-o", work / out, "--key-file", work / "key",
            "--cache-dir", work / "cache"]


def pack(work, assets):
    out, sizes = work / "packed", {}
    commands = {"bundlefs pack": ["bundlefs", "pack", assets, "-o", out],
                "tar | zstd -3 -T0": ["sh", "-c", f"tar -C {shlex.quote(str(assets))} -c . | zstd -3 -T0 -qo {out}"],
                "mksquashfs": ["mksquashfs", assets, out, "-comp", "zstd", "-Xcompression-level", 3]}

    def trial(name):
        seconds = timed(*commands[name])
        sizes[name] = out.stat().st_size
        out.unlink()
        return seconds

    times = medians({name: lambda name=name: trial(name) for name in commands})
    for name, seconds in times.items():
        print(f"{name:28}{seconds:8.3f} s{sizes[name] / 1e6:9.1f} MB")
    ours = times.pop("bundlefs pack")
    print(f"pack is {min(times.values()) / ours:.2f}x as fast as the faster peer (target 1.5x), at "
          f"{sizes['bundlefs pack'] / sizes['mksquashfs'] - 1:+.1%} of mksquashfs's size (target +3%)")


def build(work, assets):
    copy = shutil.copytree(assets, work / "assets", symlinks=True)
    write_rules(work, copy, "{path: ., pack: collect, label: folder-path}")
    os.sync()
    print(f"{'build':28}{timed(*build_command(work)):8.3f} s")
    edited = random.Random(1).choice(sorted(path for path in copy.rglob("*.png") if not path.is_symlink()))

    def rebuild(*wrapper):
        with open(edited, "ab") as file:
            file.write(b"!")
        return timed(*wrapper, *build_command(work))

    print(f"{'rebuild after one edit':28}{medians({'': rebuild})['']:8.3f} s")
    rebuild("strace", "-ff", "-y", "-e", "openat", "-o", work / "trace")
    trace = "".join(path.read_text() for path in work.glob("trace.*"))
    opened = {Path(path) for path in re.findall(rf"= \d+<({re.escape(str(copy))}/.*)>", trace) if os.path.isfile(path)}
    print(f"it opens {len(opened)} files, {sum(path.parent != edited.parent for path in opened)} of them "
          "outside the edited bundle (target 0)")


def reads(work, assets):
    paths = [path.relative_to(assets) for path in sorted(assets.rglob("*")) if path.is_file() and not path.is_symlink()]
    for encrypt in ["false", "true"]:
        write_rules(work, assets, f"{{path: ., pack: collect, label: folder-path, encrypt: {encrypt}}}")
        sh(*build_command(work, encrypt))
    buffer = bytearray(1 << 20)

    def read_all(release):
        with mounted(work, work / release / "release.json", "--key-file", work / "key") as mnt:
            names = [f"{mnt}/{path}" for path in paths]
            start = time.perf_counter()
            for name in names:
                fd = os.open(name, os.O_RDONLY)
                while os.readv(fd, [buffer]):
                    pass
                os.close(fd)
            return time.perf_counter() - start

    times = medians({"clear": lambda: read_all("false"), "encrypted": lambda: read_all("true")})
    for name, seconds in times.items():
        print(f"{'read every file, ' + name:28}{seconds:8.3f} s")
    print(f"encrypted reads keep {times['clear'] / times['encrypted']:.0%} of the speed (target 80%)")


def scale(work):
    chance, trials = random.Random(1), {}

    def fresh_build(count):
        write_rules(work, work / str(count), "{path: ., pack: collect, label: folder-path}")
        seconds = timed(*build_command(work), "--no-cache")
        shutil.rmtree(work / "out")
        return seconds

    for count in [10_000, 100_000]:
        root = work / str(count)
        for number in range(count):
            (root / str(number // 100)).mkdir(parents=True, exist_ok=True)
            (root / f"{number // 100}/{number}.cfg").write_text(chance.randbytes(500).hex())
        trials["pack", count] = lambda root=root: timed("bundlefs", "pack", root, "-o", work / "packed")
        trials["build", count] = lambda count=count: fresh_build(count)
    os.sync()
    times = medians(trials, runs=3)
    for command in ["pack", "build"]:
        few, many = times[command, 10_000], times[command, 100_000]
        print(f"{command:6}10,000 files {few:.3f} s, 100,000 files {many:.3f} s: {many / few:.1f}x (target about 10x)")


def engine(work):
    if not shutil.which(PROGRAM):
        print(f"{PROGRAM} is missing; install wesnoth-1.16-core")
        return
    (work / "home").mkdir()
    plain = shutil.copytree(DATA, work / "plain", ignore_dangling_symlinks=True)
    write_rules(work, plain, "{path: ., pack: collect, label: folder-path}, {path: data/core, encrypt: true}")
    sh(*build_command(work))
    with mounted(work, work / "out/release.json", "--key-file", work / "key") as mnt:
        assert launch(work, mnt)[1] == launch(work, plain)[1], "the picture differs"
    print("Wesnoth draws the same picture from a release with folder labels and data/core encrypted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--rows", default="pack,build,reads,scale,engine", type=lambda rows: rows.split(","))
    arguments = parser.parse_args()
    enter_mount_namespace()
    jobs = [(row, assets) for assets in arguments.assets for row in [pack, build, reads]] + [(scale,), (engine,)]
    for row, *assets in jobs:
        if row.__name__ in arguments.rows:
            print(f"\n{row.__name__}", *assets, flush=True)
            with scratch() as work:
                row(work, *assets)


if __name__ == "__main__":
    main()
