"""Wraps others' functions so that they keep their name, documentation and signature, and still pickle.

Each call goes to `around`, with the original function before the arguments.
"""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any


class _Builtin:
    """Like a built-in function, and unlike Python's own, this does not become a method inside a class."""

    __name__: str

    def __init__(self, original: Callable[..., Any], around: Callable[..., Any]) -> None:
        self._original, self._around = original, around

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._around(self._original, *arguments, **keywords)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> str:
        return self.__name__


def wrap_function(modules: Sequence[ModuleType], name: str, around: Callable[..., Any]) -> None:
    """Wrap a built-in function in each module that offers it."""
    original = getattr(modules[0], name)
    wrapper = _Builtin(original, around)
    _describe(wrapper, original, modules[0].__name__, name)
    for module in modules:
        setattr(module, name, wrapper)


def wrap_method(owner: type, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    _describe(wrapper, original, owner.__module__, f"{owner.__qualname__}.{name}")
    setattr(owner, name, wrapper)


def _describe(wrapper: Any, original: Callable[..., Any], module: str, path: str) -> None:
    """Pickle finds a function by its module and path, so these say where the wrapper is."""
    wrapper.__module__, wrapper.__qualname__, wrapper.__name__ = module, path, path.rpartition(".")[2]
    wrapper.__doc__, wrapper.__wrapped__ = original.__doc__, original
