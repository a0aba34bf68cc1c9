"""The pool's source keeps the shape that docs/architecture.md draws."""

import graphlib
import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "crates/tenure/src"
LAYERS = ["sys", "stream", "backend", "space", "pool"]
FACADES = {"Pool", "PoolBuilder"}


def module_of(file):
    return tuple(
        part for part in file.relative_to(SOURCE).with_suffix("").parts if part not in ("mod", "lib")
    )


FILES = {module_of(file): re.sub(r"//.*", "", file.read_text()) for file in SOURCE.rglob("*.rs")}
POOL = [module for module in FILES if module[:1] in [("space",), ("pool",)]]


def paths(module, pattern):
    """The absolute paths in a module's statements, with braces expanded."""
    for prefix, names in re.findall(pattern + r" ((?:\w+::)+)\{?([^;{}]*)\}?;", FILES[module], re.MULTILINE):
        first, *rest = prefix.split("::")[:-1]
        start = {"crate": (), "super": module[:-1]}.get(first, (*module, first))
        yield from ((*start, *rest, name) for name in re.findall(r"\w+", names))


def home_of(path):
    """The module that defines what a path names."""
    module = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in FILES)
    exports = paths(module, r"^pub\S*(?: \S+\))? use")
    origin = next((export for export in exports if export[-1:] == path[len(module) :][:1]), None)
    return home_of(origin) if origin and origin[: len(module) + 1] in FILES else module


def imports(module):
    return {home_of(path) for path in paths(module, r"^use")} - {module}


def test_imports_run_one_way():
    graph = {module: imports(module) for module in POOL}
    assert ("space", "allocator") in graph["pool", "central"]
    graphlib.TopologicalSorter(graph).prepare()
    for module, imported in graph.items():
        allowed = {*LAYERS[: LAYERS.index(module[0]) + 1], "error", "place"}
        assert {other[0] for other in imported} <= allowed, module
        if module[0] == "space":
            assert not [other for other in imported if other[0] == "stream" or other == ("sys", "lock")]


def test_a_types_methods_lie_in_one_file():
    for module in POOL:
        defined = set(re.findall(r"\b(?:struct|enum) (\w+)", FILES[module]))
        implemented = set(re.findall(r"^impl(?:<.*?>)? (\w+)(?:<.*>)? \{", FILES[module], re.MULTILINE))
        assert implemented <= defined | FACADES, module
