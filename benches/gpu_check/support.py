"""Tensors that are made, written and read without a kernel, and the driver's own calls."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

import tenure

MIB = 1 << 20


def empty(size: int, device: int = 0) -> Any:
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")


def full(size: int, value: int, device: int = 0) -> Any:
    return torch.full([size], value, dtype=torch.uint8).cuda(device)


def holds(tensor: Any, value: int) -> bool:
    return bool((tensor.cpu() == value).all())


def pooled(device: int = 0) -> int:
    """The live bytes that tenure serves."""
    return tenure.device_pool(device).stats().live_bytes


def raised(kind: type[Exception], call: Callable[[], Any]) -> str:
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError("nothing was raised")


def driver(name: str, *arguments: Any) -> None:
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def leave_free(size: int) -> None:
    """Takes the rest of the device for good, as another program would."""
    if (ballast := torch.cuda.mem_get_info()[0] - size) > 0:
        driver("cuMemAlloc_v2", ctypes.byref(ctypes.c_ulonglong()), ctypes.c_size_t(ballast))


def virtual(method: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A method of the allocator in use, as C++ calls it. `method` is the end of its mangled name."""
    word, pluggable = ctypes.c_void_p, "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"
    library = ctypes.CDLL("libtorch_cuda.so")
    wanted = ctypes.cast(library[f"_ZN{pluggable}{method}"], word).value
    place = list((word * 50).in_dll(library, f"_ZTVN{pluggable}E")).index(wanted) - 2
    this = word.in_dll(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
    function = ctypes.cast(this, ctypes.POINTER(ctypes.POINTER(word)))[0][place]
    return lambda *arguments: ctypes.CFUNCTYPE(result, word, *parameters)(function)(this, *arguments)
