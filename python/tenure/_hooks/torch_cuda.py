"""PyTorch's CUDA tensors, through its pluggable allocator. This loads no driver and starts no context."""

from __future__ import annotations

from tenure import _hooks, _native
from tenure._imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from types import ModuleType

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
    import torch.version

    if not torch.version.cuda:
        raise RuntimeError("this build of PyTorch has no CUDA")
    if cuda.is_initialized():
        raise RuntimeError("it has already used CUDA; install tenure before that")
    allocate, free, record_stream, empty_cache, set_fraction = _native.torch_cuda_functions()
    allocator = torch._C._cuda_customAllocator(allocate, free)
    # Without these, the calls would silently do nothing.
    allocator.set_record_stream_fn(record_stream)
    allocator.set_reset_fn(empty_cache)
    allocator.set_memory_fraction_fn(set_fraction)
    torch._C._cuda_changeCurrentAllocator(allocator)
