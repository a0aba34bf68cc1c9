"""PyTorch's CPU tensors."""

from types import ModuleType

from tenure import _native
from tenure._warning import warn

_is_followed = False


def hook(torch: ModuleType) -> None:
    _native.hook_torch()
    if _native.is_profiling():
        follow(torch)


def follow(torch: ModuleType) -> None:
    """Show the profiler each module's calls, and autograd's nodes."""
    global _is_followed
    if not _is_followed:
        _is_followed = True
        try:
            _native.hook_autograd(torch.nn.Module.__call__.__code__)
        except (AttributeError, OSError, RuntimeError) as error:
            warn(f"the profile cannot tie backward passes to their forward lines: {error}")
