"""What PyTorch says of its memory is true of both allocators together."""

import ctypes
import pickle
from itertools import pairwise

import torch

import tenure
from gpu_check.support import MIB, empty, pooled, virtual


def statistics() -> None:
    cuda, pool = torch.cuda, torch.cuda.MemPool()
    assert empty(0).data_ptr() == 0
    assert cuda.memory_allocated() == cuda.memory_reserved() == 0
    small, large = empty(1000), empty(30 * MIB)
    assert small.data_ptr() % 512 == large.data_ptr() % 512 == 0
    assert (pooled(), cuda.memory_allocated()) == (30 * MIB + 1000, 30 * MIB + 1024)
    stats = cuda.memory_stats()
    assert (stats["allocated_bytes.small_pool.current"], stats["allocation.large_pool.peak"]) == (1024, 1)
    assert stats["requested_bytes.all.current"] == pooled()
    assert stats["reserved_bytes.all.current"] == tenure.device_pool().stats().reserved_bytes
    assert stats["num_device_alloc"] > 0

    # The allocators peak at different times.
    del small, large
    with cuda.use_mem_pool(pool):
        private = empty(20 * MIB)
    beside = empty(4 * MIB)
    assert (pooled(), cuda.memory_allocated(), cuda.max_memory_allocated()) == (
        4 * MIB,
        24 * MIB,
        30 * MIB + 1024,
    )
    assert cuda.memory_reserved() == tenure.device_pool().stats().reserved_bytes + 20 * MIB
    assert torch.accelerator.memory_allocated() == 24 * MIB
    [row] = [row for row in cuda.memory_summary().splitlines() if "Allocated memory" in row]
    assert [cell.strip() for cell in row.split("|")[2:4]] == ["24576 KiB", "30721 KiB"]

    cuda.reset_peak_memory_stats()
    cuda.reset_accumulated_memory_stats()
    del beside
    stats = cuda.memory_stats()
    figures = [
        stats[f"allocated_bytes.all.{figure}"] // MIB for figure in ("current", "peak", "allocated", "freed")
    ]
    assert (figures, stats["num_device_alloc"]) == ([20, 24, 0, 4], 0)
    peak = cuda.memory_reserved()
    del private, pool
    cuda.empty_cache()
    assert (cuda.memory_allocated(), cuda.memory_reserved(), cuda.max_memory_reserved()) == (0, 0, peak)


def snapshots() -> None:
    pool, tensors = (
        torch.cuda.MemPool(),
        [empty(size) for size in (1, 600, 600, 5000, 3 * MIB, 50 * MIB, MIB)],
    )
    with torch.cuda.use_mem_pool(pool):
        tensors.append(empty(2 * MIB))
    del tensors[4]
    segments = torch.cuda.memory_snapshot()
    blocks = [block for segment in segments for block in segment["blocks"]]
    live = {
        block["address"]: block["requested_size"] for block in blocks if block["state"] == "active_allocated"
    }
    assert live == {tensor.data_ptr(): tensor.numel() for tensor in tensors}
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.cuda.memory_allocated()
    [private] = pool.snapshot()
    for segment in segments:
        assert segment.keys() >= private.keys(), private.keys() - segment.keys()
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        assert all(a["address"] + a["size"] == b["address"] for a, b in pairwise(segment["blocks"]))
    assert len({frozenset(block) for block in blocks}) == 1


def history() -> None:
    """The native allocator serves while a history is recorded, so that has every stack."""
    before = empty(MIB)
    torch.cuda.memory._record_memory_history(stacks="python")
    during = empty(2 * MIB)
    getattr(torch.cuda.memory, "_annotate_tensor", lambda *_: None)(before, "old")
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
    torch.cuda.memory._record_memory_history(None)
    after = empty(4 * MIB)
    assert pooled() == before.numel() + after.numel()
    with open("snapshot.pickle", "rb") as file:
        snapshot = pickle.load(file)
    [event] = [event for event in snapshot["device_traces"][0] if event["action"] == "alloc"]
    assert event["addr"] == during.data_ptr()
    assert "history" in [frame["name"] for frame in event["frames"]]
    assert sum(segment["allocated_size"] for segment in snapshot["segments"]) == 3 * MIB
    assert "total_allocated: 3.0MiB" in torch.cuda._memory_viz.segsum(snapshot)


def profiler() -> None:
    torch.cuda.init()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        kept = empty(3 * MIB)
    assert [event.device_memory_usage for event in profile.function_events] == [kept.numel()]


def workspace() -> None:
    """`cudnn.benchmark` asks for the largest block that it could have."""
    empty(256 * MIB)
    largest = ctypes.c_size_t(1)
    virtual("9cacheInfoEaPm", None, ctypes.c_byte, ctypes.c_void_p)(0, ctypes.byref(largest))
    assert 256 * MIB <= largest.value <= torch.cuda.memory_reserved()
