"""The rules file: what each setting does, how settings nest, and what bad rules get."""
import os

import pytest

from harness import bundlefs, files_of, make_folder
from studio import COLLECT_ALL, Project, named

OK, BIG, TOP = "art/ui/icons/ok.png", "art/ui/icons/sheet.big.png", "art/top.png"


@pytest.mark.parametrize("label, layout", [
    (None, {"art/top": [TOP], "art/ui/icons/ok": [OK], "art/ui/icons/sheet.big": [BIG]}),
    ("file-path", {"art/top": [TOP], "art/ui/icons/ok": [OK], "art/ui/icons/sheet.big": [BIG]}),
    ("file-name", {"top": [TOP], "ok": [OK], "sheet.big": [BIG]}),
    ("folder-path", {"art": [TOP], "art/ui/icons": [OK, BIG]}),
    ("folder-name", {"art": [TOP], "icons": [OK, BIG]}),
    ("folder-path-except-big", {"art": [TOP], "art/ui/icons": [OK], "art/ui/icons/sheet.big": [BIG]}),
    ("rule-path", {"art": [TOP, OK, BIG]}),
])
def test_each_label_names_its_bundles(work, label, layout):
    setting = f", label: {label}" if label else ""
    project = Project(work, {OK: bytes(1023), BIG: bytes(1024), TOP: b"top", "other": b""},
                      f"big-file: 1K\nrules: [{{path: art, pack: collect{setting}}}]")
    project.build()
    assert project.layout() == layout


ALL = "{path: ., pack: collect, label: rule-path}"
CASES = {
    "no rule, not packed": ("rules: [{path: a, pack: collect}]", ["a/x", "b/x"], {"a/x": ["a/x"]}),
    "whole components": (f"rules: [{ALL}, {{path: art, pack: ignore}}]", ["art/x", "artist/x"],
                         {"root": ["artist/x"]}),
    "the root's label": (COLLECT_ALL, ["x"], {"root": ["x"]}),
    "the root's name": ("rules: [{path: ., pack: collect, label: folder-name}]", ["x"], {"root": ["x"]}),
    "passive alone": (f"rules: [{ALL}, {{path: a, pack: passive}}]", ["a/x", "x"], {"root": ["x"]}),
    "collect under ignore": (f"rules: [{{path: a/b/c, pack: collect}}, {{path: a, pack: ignore}}, {ALL}]",
                             ["a/x", "a/b/x", "a/b/c/x"], {"root": ["a/b/c/x"]}),
    "each setting alone": (f"rules: [{ALL}, {{path: a, delivery: on-demand}}, {{path: a/b, label: rule-path}}, "
                           "{path: a/b/c, delivery: builtin}]", ["a/x", "a/b/x", "a/b/c/x", "x"],
                           {"root": ["x"], "root on-demand": ["a/x"], "a/b on-demand": ["a/b/x"], "a/b": ["a/b/c/x"]}),
    "a decomposed name": (f"rules: [{ALL}, {{path: \u00e9, pack: ignore}}]", ["e\u0301/x", "x"], {"root": ["x"]}),
    "the exact name first": (f"rules: [{ALL}, {{path: a, pack: ignore}}]", ["a/x", "A/x"], {"root": ["A/x"]}),
    "a rule for a file": (f"rules: [{ALL}, {{path: a/x, pack: ignore}}]", ["a/x", "a/y"], {"root": ["a/y"]}),
    "two rules for a path": ("rules: [{path: a, pack: collect}, {path: a/, label: rule-path}]", ["a/x"],
                             {"a": ["a/x"]}),
    "one label, one bundle": ("rules: [{path: ., pack: collect, label: file-name}]", ["a/x.png", "b/x.cfg", ".x"],
                              {"x": ["a/x.png", "b/x.cfg"], ".x": [".x"]}),
    "rename": ("rename: {Temp: Lua, a/b: c, Lua: never}\n" + COLLECT_ALL, ["Temp/x", "Temple/x", "z/a/b/Temp/x"],
               {"Lua": ["Temp/x"], "Temple": ["Temple/x"], "z/c/Lua": ["z/a/b/Temp/x"]}),
    "rename merges": ("rename: {a: b}\n" + COLLECT_ALL, ["a/x", "b/x"], {"b": ["a/x", "b/x"]}),
    "exclude": (f'exclude: ["**/*.psd", "tmp", "a/?.{{bak,old}}", "[0-9]*"]\nrules: [{ALL}]',
                ["x.psd", "a/b/x.psd", "xpsd", "tmp/x", "a/tmp", "a/é.bak", "a/xy.bak", "a/b/x.old", "1/x"],
                {"root": ["a/b/x.old", "a/tmp", "a/xy.bak", "xpsd"]}),
    "exclude beats collect": (f"exclude: a\nrules: [{ALL}, {{path: a/b, pack: collect}}]", ["a/b/x", "x"],
                              {"root": ["x"]}),
    "always-builtin": (f'always-builtin: ["v/intro*"]\nrules: [{ALL}, {{path: v, delivery: on-demand}}]',
                       ["v/intro1", "v/outro"], {"root": ["v/intro1"], "root on-demand": ["v/outro"]}),
    "locales": (f"rules: [{ALL}, {{path: v, locales: true}}, {{path: v/shared, locales: false}}]",
                ["v/en/x", "v/en/a/x", "v/fr/x", "v/shared/x", "v/x"],
                {"root": ["v/shared/x", "v/x"], "root en": ["v/en/a/x", "v/en/x"], "root fr": ["v/fr/x"]}),
}


@pytest.mark.parametrize("case", CASES)
def test_rules_decide_what_goes_where(work, case):
    rules, files, layout = CASES[case]
    project = Project(work, files, rules)
    project.build()
    assert project.layout() == layout
    assert project.extracted() == named(project.packed())


CLEAN = """root: assets
big-file: 1K
exclude: ["a/b/*.psd"]
rules:
  - {path: ., pack: collect, label: folder-path}
  - {path: a/b, delivery: on-demand, locales: true}
"""


@pytest.mark.parametrize("saved", [
    CLEAN.encode("utf-8-sig"),
    CLEAN.replace("\n", "\r\n").encode(),
    CLEAN.replace("\n", "\r\n").encode("utf-16"),
    ("\ufeff" + CLEAN).encode("utf-16-be"),
    CLEAN.replace("a/b,", "./a/b/,").replace("assets", "./assets/").replace('"a/b', '"./a/b').encode(),
    CLEAN.replace("a/b,", r".\a\b\,").replace("assets", r".\assets").encode(),
    CLEAN.replace("collect", "Collect").replace("on-demand", "ON_DEMAND").replace("true", "Yes").encode(),
    CLEAN.replace("rules", "Rules").replace("big-file: 1K", "big_file: 1 kib").encode(),
    CLEAN.replace("a/b", "A/B").encode(),
], ids=["bom", "crlf", "utf-16", "utf-16-be", "slashes", "backslashes", "values", "keys", "paths"])
def test_rules_saved_another_way_build_the_same_release(work, saved):
    project = Project(work, ["a/b/en/x", "a/b/x.psd", "x"])
    project.rules.write_bytes(saved)
    assert project.build().stderr == ""
    assert project.layout() == {"root": ["x"], "a/b/en on-demand en": ["a/b/en/x"]}


@pytest.mark.parametrize("rules, message", [
    ("exlude: []", ":2: unknown key 'exlude'; did you mean 'exclude'?"),
    ("rules:\n  - {path: ., lable: x}", ":3: unknown key 'lable'; did you mean 'label'?"),
    ("rules:\n  - path: .\n    pack: colect", ":4: unknown pack 'colect'; did you mean 'collect'?"),
    ("rules: [{path: ., label: folderpath}]", "did you mean 'folder-path'?"),
    ("rules: [{path: ., encrypt: ture}]", "did you mean 'true'?"),
    ("rules: [{path: ., encrypt: }]", ":2: encrypt value needs one value"),
    ("rules: [{pack: collect}]", ":2: a rule needs a path"),
    ("rules: [{path: ../x}]", ":2: '../x': the path contains '..'"),
    ("rules: [x]", ":2: a rule needs pairs"),
    ("rules:\n- {path: a, pack: ignore}\n- {path: a, pack: collect}", ":4: line 3 sets another pack"),
    ("root: again", ":2: 'root' is given twice"),
    ("big-file: huge", ":2: 'huge' is not a size"),
    ("exclude: [*.psd]", "quote a pattern that starts with *"),
    ("exclude: ['{a']", ":2: '{a': a { is not closed"),
    ("rules:\n\t- x", ":3: found character that cannot start any token"),
    ("---\nrules: []", ":3: a second document"),
    ("rules: " + "[" * 100_000, ":2: nested too deeply"),
    ("rules: &a [*a]", "a rule needs pairs"),
    ("references: [{in: x, match: '('}]", ":2: Error while compiling regular expression"),
    ("references: [{in: x, match: '(a)', path: '\\2'}]", ":2: match has no group 2"),
    ("references: [{in: x}]", ":2: a reference needs `in`, and either"),
    ("references: [{in: x, command: 'a b'}]", ":2: no shell runs a command"),
    ("rules: []", "the release would be empty"),
], ids=lambda value: value[:30])
def test_bad_rules_are_refused_with_the_line_and_the_fix(work, rules, message):
    project = Project(work, ["x"], rules)
    errors = project.build(status=1).stderr
    assert "bundlefs.yaml" in errors and message in errors
    assert not project.out.exists()


PASTED = """\
root: assets
exclude: ["old art"]
rules:
  - {path: ., pack: collect, label: folder-path}
  - {path: image, pack: passive}
references:
  - {in: "*.cfg", match: 'image = (.*)'}
"""


@pytest.mark.parametrize("saved", [
    PASTED.replace(" ", "\u00a0").encode(), PASTED.replace(" ", "\u00a0").encode("utf-16"),
    f"```yaml\n{PASTED}```\n".encode(), PASTED.replace("assets", "ASSETS").encode(),
    PASTED.replace("assets", "\uff41ssets").encode(),
], ids=["no-break spaces", "the same in UTF-16", "code fence", "root in capitals", "full-width letter"])
def test_rules_that_were_pasted_or_typed_elsewhere_mean_the_same(work, saved):
    project = Project(work, {"a.cfg": b"image = image/used", "image/used": b"1", "image/idle": b"2", "old art/x": b"3"})
    project.rules.write_bytes(saved)
    assert not project.build().stderr
    assert project.packed() == ["a.cfg", "image/used"]


def test_a_name_with_a_real_no_break_space_can_still_be_named(work):
    project = Project(work, ["old\u00a0art/x", "y"], COLLECT_ALL + 'exclude: ["old\u00a0art"]')
    project.build()
    assert project.packed() == ["y"]


def test_a_match_that_finds_nothing_is_reported(work):
    project = Project(work, {"a.cfg": b'image = "a.cfg"'},
                      COLLECT_ALL + "references: [{in: a.cfg, match: '\u201c(.*)\u201d'}]")
    assert "bundlefs.yaml:3: match finds nothing" in project.build().stderr


@pytest.mark.parametrize("saved", [lambda key: key, lambda key: b"\xef\xbb\xbf" + key.replace(b"\n", b"\r\n")],
                         ids=["as made", "from Windows"])
def test_a_key_under_any_name_is_left_out_of_every_build(work, saved):
    bundlefs("keygen", "-o", work / "made")
    key = saved((work / "made").read_bytes())
    project = Project(work, {"notes/secret.txt": key, "notes/as-long": b"x" * len(key)})
    for _ in range(2):
        assert "notes/secret.txt: left out, since it is a key file" in project.build().stderr
        assert project.packed() == ["notes/as-long"]


def test_whatever_matches_nothing_is_reported(work):
    project = Project(work, ["a/x.psd"], """
        exclude: ["*.psd", "**/*.tmp"]
        always-builtin: [intro]
        rename: {Old: New}
        rules: [{path: ., pack: collect}, {path: b, pack: ignore}]
        references: [{in: "*.cfg", match: x}]
        """)
    warnings = [line.split("bundlefs.yaml:")[1] for line in project.build().stderr.splitlines()]
    assert [(line[0], line.split("'")[-2]) for line in warnings] == [
        ("2", "*.psd"), ("3", "intro"), ("4", "Old"), ("5", "b"), ("6", "*.cfg")]
    assert all("matches nothing" in line for line in warnings)


def test_names_that_collide_under_case_folding_are_reported(work):
    project = Project(work, ["a/Hero.png", "a/hero.PNG", "b/hero.png", "\u00e9", "e\u0301"])
    warnings = project.build().stderr.splitlines()
    assert len(warnings) == 2 and "a/Hero.png and a/hero.PNG collide" in warnings[0]
    assert len(project.packed()) == 5


def test_only_a_true_apple_double_companion_is_left_out(work):
    project = Project(work, {"a.png": b"png", "._a.png": b"\0\5\x16\7\0\2\0\0Mac OS X", "._notes": b"notes"})
    os.mkfifo(project.root / "pipe")
    notes = project.build().stderr
    assert "._a.png: left out" in notes and "pipe: left out" in notes
    assert project.packed() == ["._notes", "a.png"]


def test_a_folder_builds_without_rules_and_the_same_with_the_starter(work):
    assets = {"a/x": b"x", "a/big": bytes(1 << 20)}
    root = make_folder(work / "game", {**assets, ".git/config": b"", "a/.DS_Store": b""})
    assert bundlefs("build", root, "-o", root / "out").stderr == ""
    first = files_of(root / "out")
    bundlefs("init", root)
    assert bundlefs("build", "-o", "out", cwd=root).stderr == ""
    assert files_of(root / "out") == first
    bundlefs("extract", root / "out/release.json", "-C", work / "x")
    assert files_of(work / "x") == assets


def test_init_keeps_rules_that_exist(work):
    (work / "bundlefs.yaml").write_text("mine")
    assert "exists already" in bundlefs("init", work, status=1).stderr
    assert (work / "bundlefs.yaml").read_text() == "mine"


def test_a_dry_run_lists_the_bundles_and_writes_nothing(work):
    project = Project(work, ["a/x", "b/y"], f"rules: [{ALL}, {{path: b, encrypt: true, delivery: on-demand}}]")
    assert project.build("--dry-run").stdout.splitlines() == [
        "root (builtin, 3 bytes)", "  a/x", "root (on-demand, encrypted, 3 bytes)", "  b/y"]
    assert sorted(os.listdir(work)) == ["assets", "bundlefs.yaml"]


def test_explain_gives_the_rule_behind_each_decision(work):
    project = Project(work, {"a.cfg": b"<lib/b.cfg>", "lib/b.cfg": b"<lib/c>", "lib/c": b"", "lib/d": b"",
                             "tmp/e/f": b""}, """
        always-builtin: [lib/c]
        rules:
          - {path: ., pack: collect, label: folder-path}
          - {path: lib, pack: passive, delivery: on-demand}
          - {path: tmp, pack: ignore}
        references: [{in: "**/*.cfg", match: '<(.*)>'}]
        """)
    lines = [" ".join(line.split()) for line in project.run("explain", "lib/c").stdout.splitlines()]
    assert lines[:5] == ["lib/c: packed in the bundle lib", "pack passive (bundlefs.yaml:5, the rule for lib)",
                         "label folder-path (bundlefs.yaml:4, the rule for .)",
                         "delivery builtin (bundlefs.yaml:2, always-builtin lib/c)", "encrypt false (default)"]
    assert "pulled in by a.cfg -> lib/b.cfg -> lib/c" in lines
    assert "no packed file refers to it" in project.run("explain", "assets/lib/d").stdout
    assert "ignored by bundlefs.yaml:6" in project.run("explain", project.root / "tmp/e/f").stdout
    assert "there is no lib/z" in project.run("explain", "lib/z", status=1).stderr
