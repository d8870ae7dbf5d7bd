"""Wesnoth's first launch from a fresh mount, beside the same launch from a plain directory."""
import os
import shutil
import statistics
import sys

from measure import enter_mount_namespace, mounted, scratch, sh, timed

PROGRAM = "/usr/games/wesnoth-1.16"
DATA = "/usr/share/games/wesnoth/1.16"
RUNS = 7


def launch(work, data):
    """Returns the seconds taken, and the picture drawn."""
    environment = {**os.environ, "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "HOME": str(work / "home")}
    (work / "out.png").unlink(missing_ok=True)
    seconds = timed(PROGRAM, "--data-dir", data, "--nocache", "--screenshot",
                    data / "data/multiplayer/maps/2p_Den_of_Onis.map", work / "out.png", env=environment)
    return seconds, (work / "out.png").read_bytes()


def main():
    if not shutil.which(PROGRAM):
        return f"{PROGRAM} is missing; install wesnoth-1.16-core"
    enter_mount_namespace()
    with scratch() as work:
        for folder in ["home", "plain"]:
            (work / folder).mkdir()
        sh("tar", "-chf", work / "game.tar", "-C", DATA, ".")
        sh("tar", "-xf", work / "game.tar", "-C", work / "plain")
        sh("bundlefs", "pack", work / "plain", "-o", work / "game.tar.zst")
        os.sync()
        picture = launch(work, work / "plain")[1]
        samples = {"plain directory": [], "game.tar": [], "game.tar.zst": []}
        for _ in range(RUNS):
            samples["plain directory"].append(launch(work, work / "plain")[0])
            for bundle in ["game.tar", "game.tar.zst"]:
                with mounted(work, work / bundle) as mnt:
                    seconds, drawn = launch(work, mnt)
                assert drawn == picture, "the picture differs"
                samples[bundle].append(seconds)
        plain = statistics.median(samples["plain directory"])
        print("Wesnoth's first launch, same picture (target 1.25x)")
        for name, times in samples.items():
            print(f"{name:20}{statistics.median(times):8.3f} s{statistics.median(times) / plain:8.2f}x")


if __name__ == "__main__":
    sys.exit(main())
