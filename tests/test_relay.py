"""Progress of work that the daemon does for a command."""
import time

from harness import bundlefs, make_tar
from remote_tools import mock, progress_events, site  # noqa: F401
from samples import MIB, noise


def test_layers_shows_the_progress_of_the_daemons_download(work, mount, mock, site):  # noqa: F811
    mounted = mount(make_tar(work / "a.tar", {"a": b""}), build="asan")
    archive = make_tar(site / "b.tar", {"b": noise(MIB)})
    mock.fault = lambda *_: time.sleep(0.7)  # short work shows no progress
    result = bundlefs("layers", mounted, "add", f"{mock.url}/b.tar", "--progress=json", build="asan")
    last = progress_events(result, "downloading")[-1]
    assert last["subject"] == f"{mock.url}/b.tar" and 0 < last["done"] == last["total"] <= archive.stat().st_size
    assert (mounted / "b").stat().st_size == MIB
