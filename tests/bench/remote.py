"""Wesnoth's first launch from a URL and with a profile, and the throughput of `fetch`.

nginx listens on loopback, and holds every request for 20 ms. Each run starts with an empty disk cache.
"""
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time

from engine import DATA, PROGRAM, launch
from measure import HERE, enter_mount_namespace, scratch, sh, timed

sys.path.append(str(HERE.parent))
from servers import Nginx, network_variables  # noqa: E402

RUNS, LOCAL_RUNS = 3, 9
MODULE = "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;"
LATENCY = "location ~ ^/far(/.*) { echo_sleep 0.02; echo_exec $1; }"
RULES = "root: plain\nrules:\n  - {path: ., pack: collect, label: %s, delivery: %s}\n"


def prepare(work):
    site = work / "site"
    for folder in ["home", "plain", "site", "mnt"]:
        (work / folder).mkdir()
    sh("tar", "-chf", site / "game.tar", "-C", DATA, ".")
    sh("tar", "-xf", site / "game.tar", "-C", work / "plain")
    sh("bundlefs", "pack", work / "plain", "-o", site / "game.tar.zst")
    play(work, ours(work, site / "game.tar.zst", "--record", work / "profile"))
    sh("bundlefs", "pack", work / "plain", "-o", site / "ordered.tar.zst", "--order", work / "profile")
    for name, label, delivery in [("lazy", "rule-path", "on-demand"), ("builtin", "rule-path", "builtin")]:
        (work / "rules.yaml").write_text(RULES % (label, delivery))
        sh("bundlefs", "build", work / "rules.yaml", "-o", site / name, "--order", work / "profile",
           "--cache-dir", work / "studio")
    os.sync()


def empty_cache(work):
    shutil.rmtree(work / "cache", ignore_errors=True)
    return work / "cache"


def ours(work, source, *options):
    return ["bundlefs", "mount", source, work / "mnt", "--cache-dir", work / "cache", *options]


@contextlib.contextmanager
def mounted(work, command):
    """The command may stay in the foreground, as ratarmount must for a URL."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 300
        while not os.path.ismount(work / "mnt"):
            assert not process.poll() and time.monotonic() < deadline, f"{command} did not mount"
            time.sleep(0.001)
        yield
    finally:
        subprocess.run(["umount", "--lazy", work / "mnt"])
        process.terminate()
        process.wait()


def play(work, command):
    """The seconds from before mounting to the end of the launch, and the picture."""
    empty_cache(work)
    start = time.perf_counter()
    with mounted(work, command):
        mounting = time.perf_counter() - start
        seconds, picture = launch(work, work / "mnt")
    return mounting + seconds, picture


def compare_local(work, picture):
    commands = {"game.tar.zst": ours(work, work / "site/game.tar.zst"),
                "game.tar.zst, --preload": ours(work, work / "site/game.tar.zst", "--preload", work / "profile"),
                "ordered.tar.zst, --preload": ours(work, work / "site/ordered.tar.zst", "--preload", work / "profile")}
    samples = {"plain directory": [], **{name: [] for name in commands}}
    for _ in range(LOCAL_RUNS):
        samples["plain directory"].append(launch(work, work / "plain")[0])
        for name, command in commands.items():
            seconds, drawn = play(work, command)
            assert drawn == picture, "the picture differs"
            samples[name].append(seconds)
    print("First launch from a local bundle, mounting included (target with a profile: 1.05x)")
    for name, times in samples.items():
        ratio = statistics.median(times) / statistics.median(samples["plain directory"])
        print(f"  {name:34}{statistics.median(times):8.3f} s{ratio:8.2f}x")


def compare_remote(work, server, picture):
    far, preload = f"{server.url}/far", ["--preload", work / "profile"]
    commands = {"game.tar.zst": ours(work, f"{far}/game.tar.zst"),
                "game.tar.zst, --preload": ours(work, f"{far}/game.tar.zst", *preload),
                "ordered.tar.zst, --preload": ours(work, f"{far}/ordered.tar.zst", *preload),
                "ordered release, --preload": ours(work, f"{far}/lazy/release.json", *preload)}
    if shutil.which("ratarmount"):
        # It is given its index, which it would otherwise make by reading the whole tar.
        peer = ["ratarmount", "-f", "--index-file", work / "index.sqlite", f"{far}/game.tar", work / "mnt"]
        with mounted(work, peer):
            commands = {"ratarmount, game.tar": peer, **commands}
    whole, first = (work / "site/game.tar.zst").stat().st_size, None
    print("First launch from a URL, mounting included (target with a profile: 2x ratarmount, under 25% of the data)")
    for name, command in commands.items():
        before, times = server.sent(), []
        for _ in range(1 if name.startswith("ratarmount") else RUNS):
            seconds, drawn = play(work, command)
            assert drawn == picture, "the picture differs"
            times.append(seconds)
        sent, first = (server.sent() - before) / len(times), first or statistics.median(times)
        print(f"  {name:34}{statistics.median(times):8.3f} s{first / statistics.median(times):8.2f}x"
              f"{sent / 1e6:8.1f} MB{sent / whole:6.0%}", flush=True)


def compare_fetch(work, server):
    far = f"{server.url}/far"
    bundle, = json.loads((work / "site/builtin/release.json").read_text())["bundles"]
    fetch = ["bundlefs", "fetch", "--cache-dir", work / "cache"]
    curl = ["curl", "-qfsS", "--create-dirs", "-o", work / "cache/file"]
    commands = {"curl": [*curl, f"{far}/builtin/{bundle['file']}"],
                "fetch, release": [*fetch, f"{far}/builtin/release.json"],
                "fetch, packed bundle": [*fetch, f"{far}/game.tar.zst"]}
    samples = {name: [] for name in commands}
    for _ in range(LOCAL_RUNS):
        for name, command in commands.items():
            empty_cache(work)
            samples[name].append(timed(*command))
    print(f"Downloading {bundle['size'] / 1e6:.0f} MB (target: 90% of curl)")
    for name, times in samples.items():
        seconds = statistics.median(times)
        print(f"  {name:34}{seconds:8.3f} s{bundle['size'] / seconds / 1e6:8.0f} MB/s"
              f"{statistics.median(samples['curl']) / seconds:6.0%}")


def main():
    if not shutil.which(PROGRAM):
        return f"{PROGRAM} is missing; install wesnoth-1.16-core"
    enter_mount_namespace()
    for name in network_variables():
        del os.environ[name]
    parts = [part for part in sys.argv[1:] if part in {"local", "launch", "fetch"}] or ["local", "launch", "fetch"]
    with scratch() as work, contextlib.ExitStack() as cleanup:
        prepare(work)
        server = Nginx(work / "nginx", work / "site", LATENCY, MODULE)
        cleanup.callback(server.stop)
        picture = launch(work, work / "plain")[1]
        if "local" in parts:
            compare_local(work, picture)
        if "launch" in parts:
            compare_remote(work, server, picture)
        if "fetch" in parts:
            compare_fetch(work, server)


if __name__ == "__main__":
    sys.exit(main())
