"""NumPy's arrays."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tenure import _native
from tenure._hooks import require_version
from tenure._wrapping import wrap_method


def hook(numpy: ModuleType) -> None:
    require_version(numpy, (1, 22))
    core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
    module = sys.modules[f"{core}._multiarray_umath"]
    advises_huge_pages = getattr(module, "_get_madvise_hugepage", lambda: True)()
    _native.hook_numpy(module._ARRAY_API, advises_huge_pages)
    if error_type := getattr(sys.modules.get(f"{core}._exceptions"), "_ArrayMemoryError", None):
        wrap_method(error_type, "__init__", _note_reason)
        wrap_method(error_type, "__str__", _add_reason)


def _note_reason(initialise: Callable[..., None], /, self: Any, *arguments: Any, **keywords: Any) -> None:
    """An allocator can give NumPy only null, so its exception asks for the reason."""
    initialise(self, *arguments, **keywords)
    if reason := _native.take_numpy_failure():
        self._tenure = reason


def _add_reason(describe: Callable[[Any], str], /, self: Any) -> str:
    reason = getattr(self, "_tenure", None)
    return f"{describe(self)}. tenure: {reason}" if reason else describe(self)
