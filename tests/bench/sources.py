"""Loads one game from every kind of source, beside the peers that read that kind. Needs root."""
import argparse
import re
import sys
from pathlib import Path

import contenders
from measure import HERE, enter_mount_namespace, scratch, sh
from peers import prepare, run_row

sys.path.append(str(HERE.parent))
from servers import Nginx  # noqa: E402

# All imports are read alike. commands.py times the importing of each kind.
ARCHIVES = {"tar.xz": 'tar -c . | xz -0 -T0 > "$1"', "zip": 'bsdtar -a -cf "$1" .'}
RULES = "root: {}\nrules:\n  - {{path: ., pack: collect, label: folder-path, delivery: on-demand}}\n"
ROWS = ["walk", "load", "seek"]


def sources(assets, work, server):
    """Each is a label, a function that makes it and gives its address, its peers, and our options."""
    def archive(kind):
        sh("sh", "-c", ARCHIVES[kind], "-", work / f"game.{kind}", cwd=assets)
        return work / f"game.{kind}"

    def packed(name):
        sh("bundlefs", "pack", assets, "-o", work / "site" / name)
        return work / "site" / name

    def release(name, *options):
        (work / "rules.yaml").write_text(RULES.format(assets))
        sh("bundlefs", "build", work / "rules.yaml", "-o", work / "site" / name, "--cache-dir", work / "studio",
           *options)
        return work / "site" / name / "release.json"

    def fetched(path):
        url = f"{server.url}/{path.relative_to(work / 'site')}"
        sh("bundlefs", "fetch", "--all", url, "--cache-dir", work / "bundlefs/cache")
        return url

    sh("bundlefs", "keygen", "-o", work / "key")
    key = ["--key-file", work / "key"]
    for kind in ARCHIVES:
        yield kind, lambda: archive(kind), ["fuse-archive"], []
    yield "packed .tar", lambda: packed("game.tar"), ["fuse-archive"], []
    yield "directory", lambda: assets, ["fuse-overlayfs"], []
    yield "release", lambda: release("clear"), [], []
    yield "encrypted release", lambda: release("sealed", *key), [], key
    yield "URL of a bundle, fetched", lambda: fetched(packed("game.tar.zst")), [], []
    yield "URL of a release, fetched", lambda: fetched(release("clear")), [], []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=lambda path: Path(path).resolve())
    parser.add_argument("--kinds", default="", help="a regular expression for the kinds to run")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    enter_mount_namespace()
    with scratch() as work:
        work.chmod(0o755)
        (work / "site").mkdir()
        last = prepare(args.assets, "tar", work, with_image=False).last
        expected = {row: run_row(row, args.assets, work)[1] for row in ROWS}
        server = Nginx(work / "nginx", work / "site")
        contenders.print_heading([f"{row}{who}" for row in ROWS for who in ["", ", peer"]])
        try:
            for label, make, peers, options in sources(args.assets, work, server):
                if not re.search(args.kinds, label):
                    continue
                packaging, cells = contenders.Packaging(make(), None, last), []
                for row in ROWS:
                    def measure(name):
                        with contenders.mounted(name, packaging, work, options=options) as mount:
                            before = mount.cpu()
                            seconds, checksum = run_row(row, mount.root, work)
                            assert checksum == expected[row]
                            return seconds, mount.cpu() - before

                    names = ["bundlefs", *filter(contenders.is_installed, peers)]
                    cells += [*contenders.race(names, args.runs, measure).values(), None][:2]
                contenders.print_row(label, cells)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
