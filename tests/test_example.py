"""The example game, its demo, and bundlefs-on-change."""
import os
import shutil
import struct
import subprocess
import zlib

import pytest

from harness import PROGRAMS, ROOT, bundlefs, eventually, files_of, make_folder, run
from overlay_tools import Feed, as_user, save

EXAMPLE = ROOT / "docs/example"
ON_CHANGE = ROOT / "mount-helpers/bundlefs-on-change"
# Runs the game unchanged, and prints the colour of its first pixel whenever that differs.
PROBE = b"""
love.filesystem.load("game/main.lua")()
local draw, shown = love.draw, nil
function love.draw()
    draw()
    love.graphics.captureScreenshot(function(screen)
        local colour = ("%02x%02x%02x"):format(love.math.colorToBytes(screen:getPixel(1, 1)))
        if colour ~= shown then print(colour) io.stdout:flush() end
        shown = colour
    end)
end
io.stderr:write("probing\\n")
"""


def one_pixel_png(colour):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0),
              b"IDAT" + zlib.compress(b"\0" + bytes.fromhex(colour)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)


def test_love_draws_a_texture_that_is_overridden_while_it_runs(work, mount, monkeypatch):
    for name, value in {"SDL_VIDEODRIVER": "offscreen", "HOME": str(work)}.items():
        monkeypatch.setenv(name, value)
    bundlefs("pack", EXAMPLE / "game", "-o", work / "game.tar.zst")
    loose = make_folder(work / "loose", {"main.lua": PROBE})
    game = mount(work / "game.tar.zst", f"game={work}/game.tar.zst", "--loose", loose)
    brick = "964632"
    with Feed(["love", game], "probing") as screen:
        screen.wait_for(brick, timeout=60)
        for colour in ["00ff00", "0000ff"]:
            save(loose / "art/wall.png", one_pixel_png(colour), work)
            screen.wait_for(colour)
        bundlefs("revert", game / "art/wall.png")
        eventually(lambda: screen.lines == [brick, "00ff00", "0000ff", brick])


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_the_demo_shows_an_override_and_leaves_nothing(work, user):
    example = shutil.copytree(EXAMPLE, work / "example")

    def action():
        scratch = make_folder(work / "scratch", {})
        output = run(example / "demo", PROGRAMS["plain"], env=os.environ | {"TMPDIR": str(scratch)}).stdout
        level = (example / "game/level.txt").read_text()
        assert (output.count(level), output.count(level.replace(" ", "o"))) == (2, 1)
        assert "M level.txt" in output
        assert os.listdir(scratch) == []

    action() if user == "root" else as_user(work, action)


def test_on_change_repacks_a_folder_and_the_mount_follows(work, mount):
    assets, bundle = make_folder(work / "my assets", {"a": b"one"}), work / "game.tar.zst"
    script = subprocess.Popen([ON_CHANGE, assets, "--", PROGRAMS["plain"], "pack", assets, "-o", bundle])
    try:
        eventually(bundle.exists)
        game = mount(bundle)
        for version in [{"a": b"two"}, {"a": b"two", "new/b": b"b"}, {"a": b"three", "new/b": b"again"}]:
            make_folder(assets, version)
            eventually(lambda: files_of(game) == version)
    finally:
        script.terminate()
        script.wait()


def test_on_change_outlives_a_failure_and_sees_a_change_made_during_a_run(work):
    assets = make_folder(work / "assets", {})
    command = "echo run >> runs; [ -e assets/made ] && rm -r assets; [ ! -d assets ] || touch assets/made; exit 3"
    result = run(ON_CHANGE, assets, "sh", "-c", command, cwd=work, status=1)
    assert (work / "runs").read_text() == "run\nrun\n"
    assert "failed with status 3" in result.stderr and "it has gone" in result.stderr


def test_on_change_explains_wrong_usage(work):
    assert "Usage" in run(ON_CHANGE, work, status=2).stderr
    assert "missing: not a folder" in run(ON_CHANGE, work / "missing", "true", status=1).stderr
