"""The places in which operators run bundlefs: as an ordinary user, and in containers."""
import contextlib
import ctypes
import errno
import re
import shutil
import subprocess
from pathlib import Path

from harness import PROGRAMS, ROOT, run

NOBODY = 65534
CLONE_NEWUSER = 0x10000000


@contextlib.contextmanager
def covering(path, source):
    """Shows another file or directory at a path, in the tests' own mount namespace."""
    run("mount", "--bind", source, path)
    try:
        yield
    finally:
        run("umount", "--lazy", path)


def make_device(work, mode):
    (work / "dev").mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", work / "dev")
    run("mknod", "-m", mode, work / "dev/fuse", "c", 10, 229)
    return work / "dev/fuse"


class User:
    """Runs commands as an ordinary user with no HOME, whose PATH is `bin`."""

    def __init__(self, work):
        self.home, self.bin = work / "user", work / "bin"
        for folder in [self.home, self.bin]:
            folder.mkdir()
        shutil.chown(self.home, NOBODY, NOBODY)
        shutil.copy(PROGRAMS["plain"], self.bin)
        self.options = dict(user=NOBODY, group=NOBODY, extra_groups=[], cwd=self.home, env={"PATH": str(self.bin)})

    def run(self, *argv, **options):
        return run(self.bin / "bundlefs", *argv, **{**self.options, **options})

    def start(self, *argv, **options):
        return subprocess.Popen([self.bin / "bundlefs", *argv], stdout=subprocess.PIPE, text=True,
                                **self.options, **options)


def forbid_user_namespaces():
    """As root, just before a program is started."""
    class Comparison(ctypes.Structure):
        _fields_ = [("argument", ctypes.c_uint), ("operator", ctypes.c_int), ("mask", ctypes.c_uint64),
                    ("value", ctypes.c_uint64)]

    allow, fail_with, masked_equal, no_new_privileges = 0x7FFF0000, 0x00050000, 7, 3
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    seccomp.seccomp_attr_set(rules, no_new_privileges, 0)
    wanted = Comparison(0, masked_equal, CLONE_NEWUSER, CLONE_NEWUSER)
    call = seccomp.seccomp_syscall_resolve_name(b"unshare")
    assert not seccomp.seccomp_rule_add_array(rules, fail_with | errno.EPERM, call, 1, ctypes.byref(wanted))
    assert not seccomp.seccomp_load(rules)


class Podman:
    """A container engine with a store of its own, and an image of the program, its libraries and busybox."""

    def __init__(self, folder):
        self.command = ["podman", "--root", folder / "store", "--runroot", folder / "run", "--tmpdir", folder / "tmp",
                        "--storage-driver", "vfs", "--runtime", "runc", "--cgroup-manager", "cgroupfs",
                        "--events-backend", "none"]
        image = folder / "image"
        for name in ["bin", "assets", "tmp"]:
            (image / name).mkdir(parents=True)
        (image / "tmp").chmod(0o1777)
        loaded_later = [Path(run("pkg-config", "--variable=libdir", "libarchive").stdout.strip(), name)
                        for name in ["libarchive.so.13", "libcrypto.so.3"]]
        linked = re.findall(r"(/\S+) \(0x", run("ldd", PROGRAMS["plain"], *loaded_later).stdout)
        for library in {*linked, *map(str, loaded_later)}:
            (image / Path(library).parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
            shutil.copy(library, image / library[1:])
        for program in [PROGRAMS["plain"], ROOT / "mount-helpers/bundlefs-entrypoint", shutil.which("busybox")]:
            shutil.copy(program, image / "bin")
        for name in ["sh", "cat", "id", "sleep", "find", "sort", "md5sum", "xargs", "grep", "test", "echo"]:
            (image / "bin" / name).symlink_to("busybox")
        run("tar", "-cf", folder / "image.tar", "-C", image, ".")
        self("import", folder / "image.tar", "bundlefs-test")

    def __call__(self, *argv, **options):
        return run(*self.command, *argv, **options)

    def run(self, settings, *command, **options):
        return self("run", "--pull", "never", "--network", "none", "--ulimit", "nofile=1024:1024",
                    "--ulimit", "nproc=4096:4096", "--security-opt", "apparmor=unconfined", "--timeout", 120,
                    *settings, "bundlefs-test", *command, **options)
