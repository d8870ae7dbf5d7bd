"""What the tests of releases share: a project with assets and rules, and a view of what it builds."""
import json
import textwrap

from harness import bundlefs, files_of, make_folder, run

COLLECT_ALL = "rules: [{path: ., pack: collect, label: folder-path}]\n"


class Project:
    """Assets in `root`, rules beside it, and the release in `out`. Builds run under the address sanitizer."""

    def __init__(self, folder, files, rules=COLLECT_ALL):
        self.folder, self.out, self.rules = folder, folder / "out", folder / "bundlefs.yaml"
        self.root = make_folder(folder / "assets", files if isinstance(files, dict) else named(files))
        self.release = self.out / "release.json"
        self.set_rules(rules)

    def set_rules(self, rules):
        """The rules start on line 2."""
        self.rules.write_text("root: assets\n" + textwrap.dedent(rules).lstrip("\n"))

    def run(self, *arguments, build="asan", **options):
        return bundlefs(*arguments, cwd=self.folder, build=build, **options)

    def build(self, *arguments, **options):
        return self.run("build", "-o", self.out, *arguments, **options)

    def bundles(self):
        return json.loads(self.release.read_text())["bundles"]

    def members(self, bundle):
        """What GNU tar finds in a bundle."""
        return run("tar", "--quoting-style=literal", "-tf", self.out / bundle["file"]).stdout.splitlines()

    def layout(self):
        """{bundle's name, with its delivery and locale unless they are the defaults: its files}"""
        def title(bundle):
            words = [bundle["name"], bundle["delivery"], bundle.get("locale")]
            return " ".join(word for word in words if word not in ["builtin", None])
        return {title(bundle): self.members(bundle) for bundle in self.bundles()}

    def packed(self):
        return sorted(name for names in self.layout().values() for name in names)

    def extracted(self, *arguments):
        target = self.folder / f"extracted{len(list(self.folder.iterdir()))}"
        self.run("extract", self.release, "-C", target, *arguments)
        return files_of(target)


def named(paths):
    """Files that each hold their own path."""
    return {path: path.encode() for path in paths}


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
