"""What polling and warming cost: CPU time when idle, and speed and worst delays on a machine that is busy."""
import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import cpu_seconds, daemons_of, enter_mount_namespace, mounted, scratch
from peers import prepare, run_row

RUNS = 25
SETTINGS = {"default": [], "both off": ["--no-polling", "--no-warming"]}


@contextlib.contextmanager
def every_core_busy():
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def worst_delay(mnt):
    """Milliseconds of the slowest lookup, while other work takes every core and gives it back."""
    worst = 0
    for burst in range(10):
        with every_core_busy() if burst % 2 else contextlib.nullcontext():
            for number in range(3000):
                start = time.perf_counter()
                os.path.exists(f"{mnt}/{burst}-{number}")
                worst = max(worst, time.perf_counter() - start)
    return worst * 1000


def measure(work, archive, row):
    """The settings take turns, since the scheduler's choices last for seconds. Those split the times into two
    groups, between which a median jumps, so these are means."""
    samples = {name: [] for name in SETTINGS}
    for _ in range(RUNS):
        for name, options in SETTINGS.items():
            with mounted(work, archive, *options) as mnt:
                daemons = daemons_of(mnt)
                before = cpu_seconds(daemons)
                samples[name].append((run_row(row, mnt, work)[0], cpu_seconds(daemons) - before))
    return ["{:8.3f} ({:5.3f})".format(*map(statistics.mean, zip(*runs))) for runs in samples.values()]


def main():
    enter_mount_namespace()
    with scratch() as work:
        archive = prepare(Path(sys.argv[1]), "tar", work, with_image=False).archive
        print(f"{'seconds (daemon CPU)':22}" + "".join(f"{name:>18}" for name in SETTINGS))
        for label, load in [("quiet", contextlib.nullcontext), ("busy", every_core_busy)]:
            for row in ["walk", "probe", "load"]:
                with load():
                    cells = measure(work, archive, row)
                print(f"{row + ', ' + label:22}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        delays = []
        for options in SETTINGS.values():
            with mounted(work, archive, *options) as mnt:
                delays.append(worst_delay(mnt))
        print(f"{'worst lookup, ms':22}" + "".join(f"{delay:18.1f}" for delay in delays))
        with mounted(work, archive) as mnt:
            daemons = daemons_of(mnt)
            run_row("load", mnt, work)
            time.sleep(1)
            before = cpu_seconds(daemons)
            time.sleep(3)
            print(f"CPU time in 3 idle seconds: {(cpu_seconds(daemons) - before) * 1000:.2f} ms")


if __name__ == "__main__":
    main()
