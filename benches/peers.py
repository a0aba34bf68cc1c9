"""The allocators that tenure is compared with, and how the comparisons are printed."""

from collections.abc import Mapping
from ctypes.util import find_library
from statistics import geometric_mean

KEEP_PAGES = "thp:always,oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1"
Figures = tuple[float, ...]


def environments() -> dict[str, dict[str, str]]:
    """glibc, and whichever of the others are installed. jemalloc is tuned for speed."""
    found: dict[str, dict[str, str]] = {"glibc": {}}
    for name, library in ("tcmalloc", "tcmalloc_minimal"), ("jemalloc", "jemalloc"), ("mimalloc", "mimalloc"):
        if path := find_library(library):
            found[name] = {"LD_PRELOAD": path, "MALLOC_CONF": KEEP_PAGES}
    return found


def least(rounds: list[Figures]) -> Figures:
    return tuple(map(min, zip(*rounds, strict=True)))


def print_table(table: Mapping[str, Mapping[str, Figures]], cell: str) -> None:
    """A Markdown table with a column for each allocator, and a last row of geometric means."""
    names = list(next(iter(table.values())))
    columns = {name: zip(*(row[name] for row in table.values()), strict=True) for name in names}
    means = {name: tuple(map(geometric_mean, figures)) for name, figures in columns.items()}
    print("| |", " | ".join(names), "|\n|---|" + "---|" * len(names))
    for label, row in {**table, "geometric mean": means}.items():
        print(f"| {label} |", " | ".join(cell.format(*row[name]) for name in names), "|")
