"""PyTorch's CPU tensors."""

from types import ModuleType

from tenure import _native


def hook(torch: ModuleType) -> None:
    _native.hook_torch()
