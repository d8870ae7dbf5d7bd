"""References: what they pull in, how they fail, and the example rules."""
import json
import random
import shutil
import struct

import pytest

from harness import ROOT, make_folder
from studio import Project, named

PASSIVE = "rules: [{path: ., pack: passive, label: rule-path}, {path: main, pack: collect}%s]\n"
ANGLES = 'references: [{in: "**", match: "<(.*?)>"}]\n'


@pytest.mark.parametrize("seed", range(3))
def test_exactly_what_is_reachable_is_packed_even_through_cycles(work, seed):
    chance = random.Random(seed)
    names = ["main"] + [f"d{i % 5}/{i}" for i in range(80)]
    graph = {name: chance.sample(names, 3 if name == "main" else chance.randrange(4)) for name in names}
    reached = ["main"]
    for name in reached:
        reached += [target for target in graph[name] if target not in reached]
    files = {name: "".join(f"<{target}>" for target in targets).encode() for name, targets in graph.items()}
    project = Project(work, files, PASSIVE % "" + ANGLES)
    project.build(build="tsan")
    assert project.packed() == sorted(reached)


@pytest.mark.parametrize("text, rule, files, pulled", [
    (b"<./a> <../b/c> <main/../d>", "", ["main/a", "b/c", "d", "a"], ["b/c", "d"]),
    (b"<b>", "", ["b/c", "b/d/e", "bb"], ["b/c", "b/d/e"]),
    (b"<b\\c>", "", ["b/c"], ["b/c"]),
    (b"\xff\0<b\xe9>", "", {"b\udce9": b""}, ["b\udce9"]),
    ("<é>\r\n".encode("utf-16"), "", ["é"], ["é"]),
    (b"<link/c>", "", {"link": "b", "b/c": b"", "z": b""}, ["b/c", "link"]),
    (b"<v/hi>", ", {path: v, locales: true}", ["v/en/hi", "v/fr/hi", "v/en/bye"], ["v/en/hi", "v/fr/hi"]),
    (b"<s/t/1.cfg|2|3>", ", {path: s, template: true}",
     {"s/t/1.cfg": b"<i/$A.png> <i/$0.png> <j/k$1.png>", **named(["i/t/1.png", "i/t.png", "j/k2.png", "j/z.png"])},
     ["i/t.png", "i/t/1.png", "j/k2.png", "s/t/1.cfg"]),
], ids=["relative", "folder", "backslash", "bytes", "utf-16", "link", "locales", "template"])
def test_a_reference_finds_its_files(work, text, rule, files, pulled):
    project = Project(work, {"main/x": text, **(files if isinstance(files, dict) else named(files))},
                      PASSIVE % rule + ANGLES)
    project.build()
    assert sorted(name for name in project.extracted() if not name.startswith("main/")) == pulled


@pytest.mark.parametrize("target, problem", [
    ("nothing", "missing"),
    ("tmp/x", "ignored by bundlefs.yaml:3"),
    ("x.psd", "excluded by bundlefs.yaml:2"),
    ("../bundlefs.yaml", "outside the root"),
])
def test_a_broken_reference_fails_the_build_and_shows_the_chain(work, target, problem):
    rules = "exclude: [x.psd]\n" + PASSIVE % ", {path: tmp, pack: ignore}"
    project = Project(work, {"main": b"<a>", "a": b"<b>", "b": f"<{target}>".encode(), "tmp/x": b"", "x.psd": b""},
                      rules + ANGLES)
    assert f"bundlefs.yaml:4: main -> a -> b -> {target}, which is {problem}" in project.build(status=1).stderr
    assert not project.out.exists()
    project.set_rules(rules + ANGLES.replace("}", ", optional: true}"))
    project.build()
    assert project.packed() == ["a", "b", "main"]


def with_command(work, files, script, more=""):
    tool = work / "tools/deps"
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\n" + script)
    tool.chmod(0o755)
    return Project(work, files, PASSIVE % "" +
                   "references: [{in: main/*, command: [tools/deps, '$HOME; x'], %s}]" % more)


def test_a_command_gets_its_arguments_untouched_by_a_shell(work):
    project = with_command(work, {"main/$(touch pwned) a": b"b c\r\n\n", "b c": b"", "$HOME; x": b"", "z": b""},
                           'echo "$1"; cat "$2"')
    project.build()
    assert project.packed() == ["$HOME; x", "b c", "main/$(touch pwned) a"]


def test_a_command_runs_again_only_when_its_file_or_its_script_changes(work):
    project = with_command(work, {"main/a": b"x", "main/b": b"", "x": b"", "y": b""},
                           'basename "$2" >> calls; cat "$2"')

    def calls(*arguments):
        (work / "calls").write_text("")
        project.build(*arguments)
        return sorted((work / "calls").read_text().split())

    assert calls() == ["a", "b"]
    assert calls() == []
    (project.root / "main/a").write_text("y")
    assert calls() == ["a"]
    assert project.packed() == ["main/a", "main/b", "y"]
    with open(work / "tools/deps", "a") as script:
        script.write("\n")
    assert calls() == ["a", "b"]
    (work / "tools/module").write_text("that the script might import")
    assert calls() == ["a", "b"]
    make_folder(work / "tools", {"lib/deep/module": b""})
    assert calls() == ["a", "b"]
    make_folder(work / "tools", {"lib/__pycache__/module.pyc": b""})
    assert calls() == []
    assert calls("--no-cache") == ["a", "b"]


@pytest.mark.parametrize("depends", ["tables/ids", "Tables\\"])
def test_a_command_runs_again_when_what_it_depends_on_changes(work, depends):
    tables = make_folder(work / "tables", {"ids": b"x"})
    project = with_command(work, ["main/a", "x", "y"], "cat tables/ids", f"depends: ['{depends}']")
    project.build()
    (tables / "ids").write_text("y")
    project.build()
    assert project.packed() == ["main/a", "y"]
    shutil.rmtree(tables)
    assert f"there is no {work}/" in project.build(status=1).stderr


def test_a_command_that_fails_fails_the_build(work):
    errors = with_command(work, ["main/a"], "echo no licence >&2; exit 3").build(status=1).stderr
    assert "no licence" in errors and "references in main/a: tools/deps exited with status 3" in errors


def test_a_file_past_the_limit_is_not_searched(work):
    project = Project(work, ["main"], PASSIVE % "" + ANGLES)
    with open(project.root / "main", "wb") as file:
        file.truncate(1 << 30)
    assert "larger than the limit of 256.0 MiB" in project.build(status=1).stderr


GLTF = json.dumps({"buffers": [{"uri": "data:application/octet-stream;base64," + "A" * 500_000}, {"uri": "ship.bin"}],
                   "images": [{"uri": "../tex/hull%20plate.png"}, {"uri": "é.png"}]}).replace("/", "\\/").encode()
GLB_JSON = b'{"images":[{"uri":"../tex/glb.png"}]}   '
EXAMPLES = {
    "lua": ({"main/game.lua": b"""
                local menu, json = require("ui.menu"), nil
                local kit = require 'kit'
                local ffi = require("ffi")
                -- require("old") and "old.png"
                --[[ image = "old.png"
                     "old.png" ]]
                return {title = "a -- b", icon = "img/icon.png", hit = 'sfx/hit.ogg',
                        frame = "img/" .. n .. "_f.png", other = ("img/%d.png"):format(n)}""",
             "ui/menu.lua": b'font = "f.ttf"'},
            ["kit/init.lua", "img/icon.png", "sfx/hit.ogg", "f.ttf"], ["old.png", "old.lua"]),
    "gltf": ({"main/ship.gltf": GLTF,
              "main/ship.glb": struct.pack("<4sIII4s", b"glTF", 2, 60, len(GLB_JSON), b"JSON") + GLB_JSON},
             ["main/ship.bin", "main/é.png", "tex/hull plate.png", "tex/glb.png"], ["tex/other.png"]),
    "tiled": ({"main/a.tmx": b"""<map><tileset firstgid="1" source="../sets/a.tsx"/>
                  <properties><property name="song" type="file" value="../r&amp;b.ogg"/>
                  <property name="note" value="other.png"/><property name="none" type="file" value=""/></properties>
                  <objectgroup><object id="1" template="../door.tx" x="0"/></objectgroup></map>""",
               "sets/a.tsx": b'<tileset name="a"><image source="a.png" width="8"/></tileset>',
               "main/b.tmj": b'{"tilesets":[{"firstgid":1, "source":"..\\/sets\\/b.tsj"}],'
                             b'"properties":[{"name":"s", "type":"file",\n "value":"..\\/b.ogg"}]}',
               "sets/b.tsj": b'{"image":"b.png", "imagewidth":8}'},
              ["sets/a.png", "sets/b.png", "r&b.ogg", "b.ogg", "door.tx"], ["other.png"]),
    "godot": ({"main/level.tscn": b'[gd_scene format=3]\r\n'
                                  b'[ext_resource type="Script" uid="uid://b1" path="res://hero.gd" id="1"]\r\n'
                                  b'[ext_resource path="../look.tres" type="Material" id=2]\r\n',
               "look.tres": b'[ext_resource type="Shader" path="res://fx.gdshader" id="1"]',
               "fx.gdshader": b'#include "res://noise.gdshaderinc"',
               "hero.gd": b'extends "res://base.gd"\nconst A = preload("art/a.png")\nvar b = load("res://b.ogg")\n'
                          b'# load("res://old.png")\nvar c = load("res://art/" + name)\n'},
              ["base.gd", "art/a.png", "b.ogg", "noise.gdshaderinc"], ["old.png", "art/c.png"]),
}


@pytest.mark.parametrize("example", sorted(path.stem for path in (ROOT / "docs/references").iterdir()))
def test_the_example_rules_find_what_is_used_and_nothing_else(work, example):
    sources, used, unused = EXAMPLES[example]
    project = Project(work, {**sources, **named(used + unused)},
                      "rules:\n- {path: ., pack: passive}\n"
                      + "".join(f"- {{path: {name}, pack: collect}}\n" for name in sources if name.startswith("main/"))
                      + (ROOT / f"docs/references/{example}.yaml").read_text())
    project.build()
    assert sorted(project.extracted()) == sorted([*sources, *used])
