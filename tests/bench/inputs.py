"""What memory.py and commands.py share: a private place to work, and a game's data as each kind of bundle."""
import contextlib
import os

from measure import enter_mount_namespace, scratch, sh

RECIPES = {
    "tar": 'tar -cf "$2" --sort=name -C "$1" .',
    "tar.gz": 'tar -czf "$2" --sort=name -C "$1" .',
    "tar.zst": 'tar -cf "$2" --zstd --sort=name -C "$1" .',
    "packed.tar": 'bundlefs pack "$1" -o "$2"',
    "packed.tar.zst": 'bundlefs pack "$1" -o "$2"',
}


@contextlib.contextmanager
def workplace():
    """A scratch folder that also holds the cache directory, in a mount namespace of its own."""
    enter_mount_namespace()
    with scratch() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        yield folder


def bundle_of(assets, kind, folder):
    """Reuses a bundle that is already in the folder."""
    path = folder / f"{'-'.join(assets.resolve().parts[-2:])}.{kind}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        sh("sh", "-c", RECIPES[kind], "-", assets, path)
    return path
