"""--template."""
import errno
import os
from pathlib import Path

import pytest

from harness import bundlefs, make_tar
from overlay_tools import save, settle, swap_bundle

TEXT = b"$A in $0: $1,$2,$9 costs $$ or $x$"
GAME = {"sprite/test/1.cfg": TEXT, "sprite/top.cfg": b"[$A][$0]", "other/1.cfg": TEXT}


@pytest.fixture
def game(work, mount):
    return mount(make_tar(work / "game.tar", GAME), "--loose", work / "loose", "--template", "sprite")


@pytest.mark.parametrize("name, expansion", [
    ("sprite/test/1.cfg|1.2|1", b"test/1 in test: 1.2,1, costs $$ or $x$"),
    ("sprite/test/1.cfg|", b"test/1 in test: ,, costs $$ or $x$"),
    ("sprite/test/1.cfg|$2|$A", b"test/1 in test: $2,$A, costs $$ or $x$"),
    ("sprite/top.cfg|", b"[top][]"),
    ("sprite/test/1.cfg", TEXT)])
def test_a_name_with_arguments_expands_once(game, name, expansion):
    assert (game / name).stat().st_size == len(expansion)
    assert (game / name).read_bytes() == expansion
    assert os.listdir(game / "sprite/test") == ["1.cfg"]


def test_only_files_under_a_template_folder_expand(game):
    assert not any((game / name).exists() for name in ["other/1.cfg|", "sprite/test|", "sprite/missing|1", "sprite/|"])


def test_an_expansion_cannot_be_changed(game):
    expansion = game / "sprite/top.cfg|"
    for change in [lambda: expansion.write_bytes(b"x"), expansion.unlink, lambda: expansion.rename(game / "x")]:
        with pytest.raises(OSError):
            change()
    assert expansion.read_bytes() == b"[top][]"
    assert bundlefs("changes", game).stdout == ""


def test_expansions_follow_every_kind_of_edit_of_their_source(work, game):
    source, expansion = "sprite/top.cfg", game / "sprite/top.cfg|x"
    assert expansion.read_bytes() == b"[top][]"
    swap_bundle(work / "game.tar", {source: b"0 $1"})
    bundlefs("layers", game, "refresh")
    assert expansion.read_bytes() == b"0 x"
    for number, edit in enumerate([(game / source).write_bytes, (game / source).write_bytes,
                                   (work / "loose" / source).write_bytes,
                                   lambda text: save(work / "loose" / source, text, work)], 1):
        edit(b"%d $1" % number)
        settle(game)
        assert expansion.read_bytes() == b"%d x" % number
    (game / source).unlink()
    assert not expansion.exists()
    (game / source).write_bytes(b"back $1")
    assert expansion.read_bytes() == b"back x"


def test_a_long_expansion_reads_right_and_a_huge_template_is_refused(game):
    (game / "sprite/long").write_bytes(b"ab$1" * 100_000)
    assert (game / "sprite/long|xyz").read_bytes() == b"abxyz" * 100_000
    os.truncate(game / "sprite/long", 5 << 20)
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
        (game / "sprite/long|xyz").read_bytes()


def test_memory_does_not_grow_with_the_number_of_expansions(game):
    def memory_after(numbers):
        for number in numbers:
            assert (game / f"sprite/top.cfg|{number:0200}").read_bytes() == b"[top][]"
        settle(game)
        return int(Path(f"/proc/{game.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    filled = memory_after(range(6000))
    assert memory_after(range(6000, 18_000)) - filled < 2 << 20
