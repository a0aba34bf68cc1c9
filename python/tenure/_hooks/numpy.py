"""NumPy's arrays."""

import sys
from types import ModuleType
from typing import Any

from tenure import _native
from tenure._hooks import require_version


def hook(numpy: ModuleType) -> None:
    require_version(numpy, (1, 22))
    core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
    _native.hook_numpy(sys.modules[f"{core}._multiarray_umath"]._ARRAY_API)
    if error_type := getattr(sys.modules.get(f"{core}._exceptions"), "_ArrayMemoryError", None):
        _add_figures(error_type)


def _add_figures(error_type: Any) -> None:
    """An allocator can give NumPy only null, so its exception asks for the reason."""
    initialise, describe = error_type.__init__, error_type.__str__

    def __init__(self: Any, *arguments: Any) -> None:
        initialise(self, *arguments)
        self._tenure = _native.take_numpy_failure()

    def __str__(self: Any) -> str:
        reason = getattr(self, "_tenure", None)
        return f"{describe(self)}. tenure: {reason}" if reason else str(describe(self))

    error_type.__init__, error_type.__str__ = __init__, __str__
