"""The source keeps the shape that docs/architecture.md draws: imports run one way, in every crate."""

import graphlib
import re
from pathlib import Path

import pytest

CRATES = Path(__file__).parents[2] / "crates"
# Each may import those before it. Other modules of these crates may import none of them.
LAYERS = {
    "tenure": ["sys", "stream", "backend", "space", "pool"],
    "tenure-runtime": ["profile", "pressure", "gate", "hooks", "heap", "recording", "launch"],
    "tenure-spill": ["policy", "disk", "blocks", "pages", "state", "pager", "service", "spill"],
}
FACADES = {"Pool", "PoolBuilder"}


def expand(tree):
    """The paths of a `use` tree."""
    while braces := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = (braces[1] + item.strip() for item in braces[2].split(",") if item.strip())
        tree = tree[: braces.start()] + ",".join(items) + tree[braces.end() :]
    return [path.split(" as ")[0].strip().removesuffix("::self").split("::") for path in tree.split(",")]


class Crate:
    def __init__(self, name):
        source = CRATES / name / "src"
        self.files = {
            tuple(
                part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")
            ): (re.sub(r"//.*", "", file.read_text()).partition("#[cfg(test)]\nmod")[0])
            for file in source.rglob("*.rs")
        }

    def resolve(self, module, path):
        """An absolute path, or None for another crate's."""
        if path[0] == "crate":
            return tuple(path[1:])
        if path[0] == "super":
            return self.resolve(module[:-1], path[1:] if path[1:2] == ["super"] else ["self", *path[1:]])
        if path[0] == "self":
            return (*module, *path[1:])
        return (*module, *path) if (*module, path[0]) in self.files else None

    def paths(self, module, pattern):
        trees = re.findall(pattern + r" ([^;]*);", self.files[module], re.MULTILINE)
        return [found for tree in trees for path in expand(tree) if (found := self.resolve(module, path))]

    def home_of(self, path):
        """The module that defines what a path names."""
        module = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in self.files)
        name = path[len(module) :][:1]
        exports = self.paths(module, r"^(?:pub\S*(?: \S+\))? )?use")
        origin = next((export for export in exports if name and export[-1:] == name), None)
        return self.home_of(origin) if origin and origin != path else module

    def imports(self, module):
        inline = re.findall(r"(?<!use )(?<!in )\b((?:crate|super)(?:::\w+)+)", self.files[module])
        paths = self.paths(module, r"^use") + [self.resolve(module, path.split("::")) for path in inline]
        # A folder's own file often only gathers names, so importing the folder itself says nothing.
        return {self.home_of(path) for path in paths} - {module}


@pytest.mark.parametrize("name", sorted(path.name for path in CRATES.iterdir()))
def test_no_crate_has_a_cycle(name):
    crate = Crate(name)
    graphlib.TopologicalSorter({module: crate.imports(module) for module in crate.files}).prepare()


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_imports_only_those_below(name):
    crate, layers = Crate(name), LAYERS[name]
    graph = {module: crate.imports(module) for module in crate.files if module and module[0] in layers}
    assert sum(map(len, graph.values())) > len(graph)
    for module, imported in graph.items():
        assert not {other[0] for other in imported if other} & {*layers[layers.index(module[0]) + 1 :]}, (
            module
        )
        if module[0] == "space":
            assert not [other for other in imported if other[0] == "stream"]
            assert "tenure_os::lock" not in crate.files[module]


def test_the_runtime_knows_no_python():
    for name in "tenure-os", "tenure-runtime", "tenure-preload":
        assert "pyo3" not in (CRATES / name / "Cargo.toml").read_text()


def test_a_types_methods_lie_in_one_file():
    for module, text in Crate("tenure").files.items():
        if module[:1] in [("space",), ("pool",)]:
            defined = set(re.findall(r"\b(?:struct|enum) (\w+)", text))
            implemented = set(re.findall(r"^impl(?:<.*?>)? (\w+)(?:<.*>)? \{", text, re.MULTILINE))
            assert implemented <= defined | FACADES, module
