"""Fails if a folder of src/ includes one that comes after it in ORDER, or if FUSE shows outside mount/."""
import re
import sys
from pathlib import Path

ORDER = ["base", "net", "store", "source", "bundle", "tree", "build", "mount", "cli"]


def faults():
    for path in sorted(Path(__file__).resolve().parent.parent.glob("src/*/*.[ch]")):
        own = path.parent.name
        for folder, name in re.findall(r'#include "(\w+)/(\S+)"', path.read_text()):
            if ORDER.index(folder) > ORDER.index(own) or (name == "internal.h" and folder != own):
                yield f"{path}: must not include {folder}/{name}"
        if own != "mount" and re.search(r"#include <(linux/)?fuse", path.read_text()):
            yield f"{path}: only mount/ knows FUSE"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
