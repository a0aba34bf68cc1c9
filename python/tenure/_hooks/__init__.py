"""One module for each framework, named after it. Its `hook` raises if the framework cannot be hooked."""

from __future__ import annotations

import sys

from tenure import _native
from tenure._imports import when_imported
from tenure._warning import warn

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from types import ModuleType

FRAMEWORKS = ("numpy", "onnxruntime", "torch")

_installed = False


def are_installed() -> bool:
    return _installed


def install() -> None:
    global _installed
    if not _installed:
        _installed = True
        for name in FRAMEWORKS:
            when_imported(name, _hook)
        when_imported("resource", _hook_limits)


def _hook_limits(module: ModuleType) -> None:
    from tenure._hooks import resource

    # A program may have a module of its own with this name.
    if hasattr(module, "RLIMIT_AS"):
        resource.hook(module)


def _hook(framework: ModuleType) -> None:
    try:
        __import__(f"{__name__}.{framework.__name__}", fromlist=["hook"]).hook(framework)
    except Exception as error:
        give_up(framework, str(error))
    else:
        _native.note_hook(framework.__name__, None)


def follow_torch() -> None:
    """Show the profiler PyTorch's modules and backward passes, if it is hooked already."""
    if hook := sys.modules.get(f"{__name__}.torch"):
        hook.follow(sys.modules["torch"])


def give_up(framework: ModuleType, reason: str) -> None:
    """Say once that a framework keeps its own allocator."""
    _native.note_hook(framework.__name__, reason)
    name = f"{framework.__name__} {getattr(framework, '__version__', '')}".strip()
    warn(f"{name} keeps its own allocator: {reason}")


def require_version(framework: ModuleType, oldest: tuple[int, int]) -> None:
    major, minor = framework.__version__.split(".")[:2]
    if (int(major), int(minor)) < oldest:
        raise RuntimeError(f"tenure needs version {oldest[0]}.{oldest[1]} or later")
