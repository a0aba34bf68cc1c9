"""Running out of memory."""

import torch

import tenure
from gpu_check.support import MIB, empty, full, holds, leave_free, pooled, raised


def exhaustion() -> None:
    kept, seen = full(MIB, 7), []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures))
    leave_free(512 * MIB)
    message = raised(torch.OutOfMemoryError, lambda: empty(600 * MIB))
    assert message.startswith("CUDA out of memory. Tried to allocate 600.0 MiB"), message
    assert "Tensors take 1.00 MiB" in message, message
    assert "the back end refused" in message, message
    tenure.device_pool().limit = "64MiB"
    assert "limit is 64.0 MiB" in raised(torch.OutOfMemoryError, lambda: empty(100 * MIB))
    raised(torch.OutOfMemoryError, lambda: empty(1 << 62))
    assert [figures[:2] for figures in seen] == [(0, 600 * MIB), (0, 100 * MIB), (0, 1 << 62)]
    assert torch.cuda.memory_stats()["num_ooms"] == 3
    assert empty(60 * MIB).is_cuda
    assert holds(kept, 7)


def fraction() -> None:
    """It limits both allocators together."""
    share, pool = 201 * MIB / torch.cuda.mem_get_info()[1], torch.cuda.MemPool()
    empty(300 * MIB)
    torch.cuda.set_per_process_memory_fraction(share)
    assert torch.cuda.memory_reserved() == 0
    assert "201.0 MiB is allowed" in raised(torch.OutOfMemoryError, lambda: empty(202 * MIB))
    ordinary = empty(120 * MIB)
    with torch.cuda.use_mem_pool(pool):
        assert "Tensors take 120.0 MiB" in raised(torch.OutOfMemoryError, lambda: empty(100 * MIB))
        del ordinary
        private = empty(100 * MIB)
    raised(torch.OutOfMemoryError, lambda: empty(120 * MIB))
    assert empty(100 * MIB).is_cuda
    assert private.is_cuda
    assert torch.cuda.get_per_process_memory_fraction() == share
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert empty(300 * MIB).is_cuda


def caches_give_way() -> None:
    empty(1)
    pool = torch.cuda.MemPool()
    leave_free(512 * MIB)
    empty(400 * MIB)
    with torch.cuda.use_mem_pool(pool):
        assert empty(400 * MIB).is_cuda
    del pool
    # This leaves a block in the native allocator's ordinary cache.
    torch.cuda.memory._record_memory_history(context=None)
    empty(400 * MIB)
    torch.cuda.memory._record_memory_history(None)
    assert torch.cuda.memory_reserved() >= 400 * MIB
    ordinary = empty(400 * MIB)
    assert pooled() == ordinary.numel()
    assert torch.cuda.max_memory_reserved() <= 514 * MIB


def caches_stay() -> None:
    """Near the device's size, the pool is not trimmed for a block that the native allocator has cached."""
    empty(1)
    pool = torch.cuda.MemPool()
    leave_free(512 * MIB)
    for _ in range(3):
        with torch.cuda.use_mem_pool(pool):
            empty(200 * MIB)
        empty(250 * MIB)
    assert tenure.device_pool().stats().backend_releases == 0
