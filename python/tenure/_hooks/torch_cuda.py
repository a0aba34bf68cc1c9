"""PyTorch's CUDA tensors, by wrapping its native allocator. This loads no driver and starts no context."""

from __future__ import annotations

from tenure import _hooks, _native
from tenure._imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from types import ModuleType

# The versions whose C++ types the hook knows. A later one may have changed them.
OLDEST, NEWEST = (2, 11), (2, 16)

_installed = False


def install() -> None:
    global _installed
    if not _installed:
        _installed = True
        when_imported("torch.cuda", _try_hook)


def _try_hook(cuda: ModuleType) -> None:
    try:
        _hook(cuda)
    except Exception as error:
        _hooks.give_up(cuda, str(error))
    else:
        _native.note_hook(cuda.__name__, None)


def _hook(cuda: ModuleType) -> None:
    import os

    import torch.storage
    import torch.version

    from tenure._hooks import torch_cuda_calls

    if not torch.version.cuda:
        raise RuntimeError("this build of PyTorch has no CUDA")
    version = torch.version.__version__
    if not OLDEST <= tuple(map(int, version.split(".")[:2])) <= NEWEST:
        known = " to ".join(".".join(map(str, each)) for each in (OLDEST, NEWEST))
        raise RuntimeError(f"tenure can wrap the allocator of PyTorch {known}, and this is {version}")
    if cuda.is_initialized():
        raise RuntimeError("it has already used CUDA; install tenure before that")
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        raise RuntimeError("PYTORCH_NO_CUDA_MEMORY_CACHING is set")
    _native.hook_torch_cuda()
    torch_cuda_calls.wrap(torch._C, torch.storage.UntypedStorage)
