"""What the tests share: running bundlefs, making archives, and comparing trees."""
import contextlib
import io
import json
import os
import signal
import stat
import subprocess
import tarfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BUNDLEFS_BUILD", ROOT / "build"))
PROGRAMS = {"plain": BUILD / "bundlefs", "asan": BUILD / "asan/bundlefs", "tsan": BUILD / "tsan/bundlefs"}


def run(*argv, status=0, timeout=60, **options):
    """Runs a command, and checks its exit status unless `status` is None. Output is text unless text=False."""
    if options.setdefault("text", True):
        options["errors"] = "surrogateescape"
    result = subprocess.run([os.fspath(a) if isinstance(a, (bytes, Path)) else str(a) for a in argv],
                            capture_output=True, timeout=timeout, **options)
    assert status is None or result.returncode == status, f"{argv} gave {result.returncode}: {result.stderr}"
    return result


def bundlefs(*argv, build="plain", **options):
    return run(PROGRAMS[build], *argv, **options)


def eventually(check, timeout=10):
    """Returns check()'s first true result. An OSError counts as false until the time is up."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except OSError:
            pass
        time.sleep(0.002)
    result = check()
    assert result, f"still false after {timeout} s"
    return result


def make_tar(path, members, mode="w", mtime=1_600_000_000, **options):
    """Writes {name: content}. Bytes are a file, None a directory, and a str a symbolic link's target."""
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.mtime = mtime
            if content is None:
                info.type, info.mode = tarfile.DIRTYPE, 0o755
            elif isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return path


def make_folder(root, members):
    """The same description as a plain directory."""
    root.mkdir(parents=True, exist_ok=True)
    for name, content in members.items():
        path = root / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content)
    return root


def snapshot(root, modes=False):
    """A tree in make_tar's terms, with every directory. With `modes`, each value is (st_mode, content)."""
    tree = {}
    for folder, directories, files in os.walk(root, onerror=lambda error: (_ for _ in ()).throw(error)):
        for name in directories + files:
            path = Path(folder, name)
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            tree[str(path.relative_to(root))] = (mode, content) if modes else content
    return tree


def files_of(root):
    """A snapshot without its directories."""
    return {name: content for name, content in snapshot(root).items() if content is not None}


def thread_states(pid):
    states = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # one thread's end is not the others'
                states.add(Path(f"/proc/{pid}/task/{thread}/stat").read_text().rsplit(")", 1)[1].split()[0])
    return states


def has_exited(pid):
    return thread_states(pid) <= {"Z"}


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: thread_states(pid) == {"T"})
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Mount:
    """A running mount. `mount / "a/b"` is a path on it."""
    common_arguments = []

    def __init__(self, path, arguments, build="plain", **options):
        self.path, self.arguments, self.build, self.options = path, arguments, build, options
        self.start()

    def start(self):
        self.messages = bundlefs("mount", *self.arguments, *Mount.common_arguments, self.path, build=self.build,
                                 **self.options).stderr
        self.pid = self.status()["pid"]

    def status(self):
        return json.loads(bundlefs("status", "--json", self.path).stdout)

    def helper_pid(self):
        return int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())

    def resident_mib(self, pid=None):
        """The daemon's own memory, without the files that it maps."""
        return int(Path(f"/proc/{pid or self.pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024

    def unmount(self):
        bundlefs("unmount", self.path)
        eventually(lambda: has_exited(self.pid))

    def remount(self):
        self.unmount()
        self.start()

    def forget(self):
        """Makes the kernel drop this mount's unused names and inodes, as it would under memory pressure."""
        run("mount", "-i", "-o", "remount", self.path)

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    def __str__(self):
        return str(self.path)
