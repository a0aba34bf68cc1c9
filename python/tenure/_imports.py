"""Calls back when a module has been imported, without importing it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Loader:
    """Stands in for a module's loader until the module runs.

    A program sees it in the result of `find_spec`, so it passes for the real one, and pickles as that.
    """

    def __init__(self, spec: ModuleSpec, imported: Callable[[ModuleType], None]) -> None:
        self._spec, self._imported = spec, imported
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._loader.__class__

    def __eq__(self, other: object) -> bool:
        return bool(other == self._loader)

    def __hash__(self) -> int:
        return hash(self._loader)

    def __repr__(self) -> str:
        return repr(self._loader)

    def __reduce__(self) -> tuple[Any, ...]:
        from operator import getitem

        return getitem, ([self._loader], 0)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._imported(module)


class _Finder:
    def __init__(self) -> None:
        self.callbacks: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.callbacks or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec:
            self.watch(spec)
        return spec

    def watch(self, spec: ModuleSpec) -> None:
        if hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._imported)  # type: ignore[assignment]

    def _imported(self, module: ModuleType) -> None:
        if callback := self.callbacks.pop(module.__name__, None):
            callback(module)


_finder = _Finder()


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    module = sys.modules.get(name)
    # A module from `importlib.util.LazyLoader` runs when any attribute of it is read.
    is_lazy = type(module).__name__ == "_LazyModule"
    if module and not is_lazy:
        callback(module)
        return
    _finder.callbacks[name] = callback
    if is_lazy:
        _finder.watch(object.__getattribute__(module, "__spec__"))
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
