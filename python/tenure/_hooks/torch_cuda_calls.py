"""The calls that ask PyTorch's native CUDA allocator about memory which may be tenure's."""

from __future__ import annotations

from tenure import _native
from tenure._wrapping import wrap_function, wrap_method

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    Report = dict[str, Any]

# PyTorch counts a block as a multiple of this.
UNIT = 512
NOT_SHAREABLE = (
    "tenure: this CUDA tensor lies in tenure's pool, which another process cannot open. Send a CPU tensor, "
    "or make this one under `with torch.cuda.use_mem_pool(pool)` for a `pool = torch.cuda.MemPool()`, "
    "or run without --cuda"
)


def wrap(c: ModuleType, storage: type) -> None:
    wrap_method(storage, "_share_cuda_", _share)
    wrap_function([c], "_cuda_memoryStats", _stats)
    wrap_function([c], "_accelerator_getDeviceStats", _stats)
    wrap_function([c], "_cuda_memorySnapshot", _snapshot)
    if hasattr(c, "_cuda_annotateMemory"):
        wrap_function([c], "_cuda_annotateMemory", _annotate)


def _stats(native: Callable[[int], Report], device: int) -> Report:
    stats = native(device)
    figures, counts = _native.torch_cuda_stats(device)
    for name, by_size in figures.items():
        for sizes, values in zip(("all", "small_pool", "large_pool"), by_size, strict=True):
            stats[name][sizes] = dict(zip(("current", "peak", "allocated", "freed"), values, strict=True))
    for name in counts.keys() & stats.keys():
        stats[name] += counts[name]
    return stats


def _snapshot(native: Callable[[Any], Report], pool: tuple[int, ...] | None) -> Report:
    snapshot = native(pool)
    if pool is None or not any(pool[:2]):
        snapshot["segments"] += [_segment(*segment) for segment in _native.torch_cuda_segments()]
        snapshot["segments"].sort(key=lambda segment: (segment["device"], segment["address"]))
    return snapshot


def _segment(device: int, start: int, end: int, live: list[tuple[int, int]]) -> Report:
    blocks = list(_blocks(start, end, live))
    allocated = sum(block["size"] for block in blocks if block["requested_size"])
    return {
        "device": device,
        "address": start,
        "total_size": end - start,
        "allocated_size": allocated,
        "active_size": allocated,
        "requested_size": sum(requested for _, requested in live),
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "expandable_segment_base": 0,
        "expandable_segment_size": 0,
        "expandable_segment_handle_type": 0,
        "expandable_reservation_size": 0,
        "frames": [],
        "blocks": blocks,
    }


def _blocks(start: int, end: int, live: list[tuple[int, int]]) -> Iterator[Report]:
    def block(address: int, size: int, requested: int) -> Report:
        state = "active_allocated" if requested else "inactive"
        return {"address": address, "size": size, "requested_size": requested, "state": state, "frames": []}

    for address, requested in live:
        if start < address:
            yield block(start, address - start, 0)
        start = address + -(-max(requested, 1) // UNIT) * UNIT
        yield block(address, start - address, requested)
    if start < end:
        yield block(start, end - start, 0)


def _share(native: Callable[[Any], Any], storage: Any) -> Any:
    if _native.torch_cuda_owns(storage.data_ptr()):
        raise RuntimeError(NOT_SHAREABLE)
    return native(storage)


def _annotate(native: Callable[[int, str], None], address: int, text: str) -> None:
    """A block of tenure's is older than any history that is being recorded, so has no place in it."""
    if not _native.torch_cuda_owns(address):
        native(address, text)
