"""`make soak`: readers, writers, direct edits, swaps and cache pressure, all at once on one mount.

Each kind of writer has a folder of its own and a model of it, which the mount must equal. Readers go everywhere
but where files change in place, and know a whole version of any file by its first bytes.
"""
import contextlib
import ctypes
import faulthandler
import hashlib
import mmap
import multiprocessing
import os
import random
import shutil
import statistics
import struct
import time

from harness import bundlefs, files_of, make_folder, make_tar
from overlay_tools import count_watches, save, settle, watch

SIZES = [20, 300, 4096, 9000, 70_000, 300_000]
HEADER = struct.Struct("<IQ")  # the version and the size
HANG_SECONDS = 60
SAMPLES = 60
# How much the last third of the run may lie above the middle one, by their medians.
GROWTH = {"daemon MiB": 2, "helper MiB": 0.5, "daemon descriptors": 100, "helper descriptors": 3, "daemon threads": 6,
          "inotify watches": 100}
KEPT_AT_REST = 10


def content_of(name, version, size):
    """Half of it compresses, and no two places in it are alike."""
    noise = random.Random(hashlib.md5(f"{name} {version}".encode()).digest()).randbytes(size // 2)
    return HEADER.pack(version, size) + noise.hex().encode()


def new_content(rng, name):
    return content_of(name, rng.getrandbits(32), rng.choice(SIZES))


def make_files(rng, folder, count):
    return {name: new_content(rng, name) for name in (f"{folder}/{number % 8}/{number}" for number in range(count))}


def read(rng, path):
    with open(path, "rb", 0) as file:
        if rng.random() < 0.2:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if rng.random() < 0.2 and os.fstat(file.fileno()).st_size:
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
                return pages[:]
        return file.readall()


def check_folder(game, folder, model):
    shown = {f"{folder}/{name}": content for name, content in files_of(game / folder).items()}
    wrong = sorted(name for name in shown | model if shown.get(name) != model.get(name))
    assert not wrong, wrong


def reader(rng, game, work, files):
    names = [name for name in files if name.split("/")[0] in ["packed", "gzipped", "swapped", "replaced"]]
    while True:
        start = rng.randrange(len(names))
        for name in names[start:start + rng.choice([1, 1, 50])]:  # a run of files sets warming off
            content = read(rng, game / name)
            assert content == content_of(name, *HEADER.unpack_from(content)), name
            assert name.split("/")[0] in ["swapped", "replaced"] or content == files[name], name
            yield


def edit_in_place(rng, path, content):
    """Returns the new content."""
    data, offset = rng.randbytes(rng.choice(SIZES[:-1])), rng.randrange(len(content) + 1)
    with open(path, "r+b", 0) as file:
        if rng.random() < 0.3 or len(content) > SIZES[-1]:
            file.truncate(offset)
            return content[:offset]
        if rng.random() < 0.3 and offset + len(data) <= len(content):
            with mmap.mmap(file.fileno(), 0) as pages:
                pages[offset:offset + len(data)] = data
        else:
            os.pwrite(file.fileno(), data, offset)
        if rng.random() < 0.02:
            os.fsync(file.fileno())
    return content[:offset] + data + content[offset + len(data):]


def writer(rng, game, work, files, folder):
    """Writes through the mount, and reverts now and then so that there is always more to copy up."""
    original = {name: content for name, content in files.items() if name.startswith(folder + "/")}
    while True:
        model = dict(original)
        for _ in range(400):
            name, choice = rng.choice(sorted(model)), rng.random()
            parent, fresh = os.path.dirname(name), f"{rng.getrandbits(40):x}"
            assert read(rng, game / name) == model[name], name
            if choice < 0.6:
                model[name] = edit_in_place(rng, game / name, model[name])
            elif choice < 0.75:
                (game / parent / fresh).write_bytes(model.setdefault(f"{parent}/{fresh}", new_content(rng, fresh)))
            elif choice < 0.85 and len(model) > 10:
                (game / name).unlink()
                del model[name]
            elif choice < 0.98:
                target = rng.choice([f"{parent}/{fresh}", rng.choice(sorted(model))])
                (game / name).rename(game / target)
                model[target] = model.pop(name)
            else:
                (game / parent).rename(game / folder / fresh)
                model = {other.replace(f"{parent}/", f"{folder}/{fresh}/"): kept for other, kept in model.items()}
            yield
        check_folder(game, folder, model)
        bundlefs("revert", "--force", game / folder)
        check_folder(game, folder, original)


def replacer(rng, game, work, files):
    """Overrides files in the loose directory, and takes the overrides away, while they are being read."""
    original = {name: content for name, content in files.items() if name.startswith("replaced/")}
    model, staging = dict(original), make_folder(work / "replacer", {})
    while True:
        for name in rng.sample(sorted(model), 20):
            if rng.random() < 0.6:
                model[name] = new_content(rng, name)
                save(work / "loose" / name, model[name], staging)
            else:
                model[name] = original[name]
                (work / "loose" / name).unlink(missing_ok=True)
            yield
        settle(game)
        check_folder(game, "replaced", model)


def editor(rng, game, work, files):
    """Changes loose files in place: by name, through a link from outside, and through mappings that stay open."""
    loose, link = work / "loose", work / "link"
    while True:
        model = make_files(rng, "edited", 24)
        make_folder(work / "editor", model).joinpath("edited").rename(loose / "edited")
        mapped = rng.choice(sorted(model))
        with open(loose / mapped, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
            for _ in range(10):
                for name in rng.sample(sorted(model.keys() - {mapped}), 5):
                    os.link(loose / name, link) if rng.random() < 0.3 else link.symlink_to(loose / name)
                    model[name] = edit_in_place(rng, link, model[name])
                    link.unlink()
                    yield
                pages[:] = model[mapped] = rng.randbytes(len(pages))
                settle(game)
                check_folder(game, "edited", model)
        shutil.rmtree(loose / "edited")


def swapper(rng, game, work, files):
    model = {name: content for name, content in files.items() if name.startswith("swapped/")}
    while True:
        model |= {name: new_content(rng, name) for name in rng.sample(sorted(model), 10)}
        bundlefs("pack", make_folder(work / "swapped", model), "-o", work / "swapped.tar.zst")
        bundlefs("layers", game, "refresh")
        check_folder(game, "swapped", model)
        yield
        time.sleep(rng.random())


def reclaimer(rng, game, work, files):
    """Makes the kernel forget, sometimes while `bundlefs watch` has the daemon follow every directory."""
    while True:
        with watch(game) if rng.random() < 0.2 else contextlib.nullcontext():
            time.sleep(rng.random())
            game.forget()
        yield


def keep_doing(actor, seed, steps, stop, *arguments):
    with contextlib.closing(actor(random.Random(seed), *arguments)) as running:
        while not stop.value:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=2)
            next(running)
            steps.value += 1


def take_sample(game):
    helper = game.helper_pid()
    helper_threads = os.scandir(f"/proc/{helper}/task")  # they have two tables
    return {"daemon MiB": game.resident_mib(), "helper MiB": game.resident_mib(helper),
            "daemon descriptors": len(os.listdir(f"/proc/{game.pid}/fd")),
            "helper descriptors": max(len(os.listdir(f"{task.path}/fd")) for task in helper_threads),
            "daemon threads": len(os.listdir(f"/proc/{game.pid}/task")), "inotify watches": count_watches(game.pid)}


def test_soak(work, mount, pytestconfig):
    seconds, rng = pytestconfig.getoption("--soak-seconds"), random.Random(pytestconfig.getoption("--soak-seed"))
    packed = make_files(rng, "packed", 600) | make_files(rng, "written0", 60) | make_files(rng, "replaced", 60)
    gzipped = make_files(rng, "gzipped", 200) | make_files(rng, "written1", 60)
    swapped = make_files(rng, "swapped", 60)
    for name, members in {"packed": packed, "swapped": swapped}.items():
        bundlefs("pack", make_folder(work / name, members), "-o", work / f"{name}.tar.zst")
    game = mount(work / "packed.tar.zst", make_tar(work / "gzipped.tar.gz", gzipped, "w:gz", compresslevel=1),
                 work / "swapped.tar.zst", "--loose", work / "loose", "--cache-size", "4M",
                 build=pytestconfig.getoption("--soak-build"))

    bundlefs("layers", game, "refresh")  # after which the sources are watched
    at_start = take_sample(game)
    stop, actors = multiprocessing.RawValue(ctypes.c_bool), []
    for actor, *more in [[reader], [reader], [writer, "written0"], [writer, "written1"], [replacer], [editor],
                         [swapper], [reclaimer]]:
        steps = multiprocessing.RawValue(ctypes.c_uint64)
        process = multiprocessing.Process(target=keep_doing, name=actor.__name__, daemon=True, args=(
            actor, rng.random(), steps, stop, game, work, packed | gzipped | swapped, *more))
        process.start()
        actors.append((process, steps))
    samples, counts, last_moved = [], {}, {}
    try:
        for _ in range(SAMPLES):
            time.sleep(seconds / SAMPLES)
            samples.append(take_sample(game))
            for process, steps in actors:
                assert process.is_alive(), f"the {process.name} failed"
                if counts.get(process) != steps.value:
                    counts[process], last_moved[process] = steps.value, time.monotonic()
                assert time.monotonic() - last_moved[process] < HANG_SECONDS, f"the {process.name} hangs"
    finally:
        stop.value = True
    for process, _ in actors:
        process.join(HANG_SECONDS)
        assert process.exitcode == 0, f"the {process.name} failed or hangs"

    bundlefs("revert", "--force", game)
    time.sleep(1)  # for the last events, and the end of the last batch of copies
    game.forget()
    time.sleep(1)
    at_rest, status = take_sample(game), game.status()
    print(f"\n{seconds} s: " + ", ".join(f"{process.name} {steps.value:,}" for process, steps in actors))
    print(", ".join(f"{key} {status[key]:,}" for key in ["requests", "events", "bytes_served", "bytes_written"]))
    print("| | At the start | Median of the first third | Second | Last | Peak | At rest |\n" + "|---" * 7 + "|")
    grown = []
    for key, allowed in GROWTH.items():
        values = [sample[key] for sample in samples]
        thirds = [statistics.median(values[start:start + SAMPLES // 3]) for start in range(0, SAMPLES, SAMPLES // 3)]
        row = [at_start[key], *thirds, max(values), at_rest[key]]
        print(f"| {key} | " + " | ".join(f"{value:.1f}" for value in row) + " |")
        grown += [key] * (thirds[2] - thirds[1] > allowed)
    assert not grown or game.build != "plain"  # a sanitizer holds on to what is freed
    # Counts swing with the work, which could hide a slow leak. At rest it would show.
    assert all(at_rest[key] <= at_start[key] + KEPT_AT_REST for key in ["daemon descriptors", "inotify watches"])
    assert status["helper_running"] and not status["io_errors"]
    game.unmount()
