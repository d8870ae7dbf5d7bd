"""What has been downloaded is warmed like any bundle, and nothing is downloaded on a guess."""
# flake8: noqa: F811
import pytest

from harness import bundlefs, files_of
from remote_tools import KIB, MIB, nginx, noise, publish_as, site  # noqa: F401
from test_warming import assets, shuffled


@pytest.mark.parametrize("kind", ["release", "bundle"])
def test_a_fetched_source_is_warmed(site, nginx, mount, kind):
    members = {f"lazy/{name}": data for name, data in assets(600).items()}
    url = f"{nginx.url}/{publish_as(kind, site, members)}"
    bundlefs("fetch", "--all", url)
    game = mount(url)
    downloaded = game.status()["bytes_downloaded"]
    for name in shuffled(members):
        assert (game / name).read_bytes() == members[name]
    assert game.status()["bytes_warmed"] > 0 and game.status()["bytes_downloaded"] == downloaded


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("kind", ["release", "bundle"])
def test_a_loader_causes_no_download_of_its_neighbours(site, nginx, mount, kind, listed):
    wanted = {f"lazy/a{number}": noise(100, number) for number in range(200)}
    others = {f"lazy/b{number}": noise(200 * KIB, number) for number in range(100)}
    game = mount(f"{nginx.url}/{publish_as(kind, site, wanted | others)}")
    if listed:
        assert len(list((game / "lazy").iterdir())) == len(wanted | others)
    for name in shuffled(wanted):
        assert (game / name).read_bytes() == wanted[name]
    assert game.status()["bytes_downloaded"] < 2 * MIB
    assert files_of(game) == wanted | others
