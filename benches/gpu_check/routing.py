"""Each request reaches the right allocator, and each block goes back to its own."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import torch

import tenure
from gpu_check.isolation import Skip
from gpu_check.support import MIB, driver, empty, full, holds, pooled, raised

PER_THREAD_STREAM = 2


def streams() -> None:
    side = torch.cuda.Stream()
    # A block is reused at once on its own stream, and held back for one that was recorded.
    address = empty(4 * MIB).data_ptr()
    x = full(4 * MIB, 1)
    assert x.data_ptr() == address
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        copy = empty(4 * MIB).copy_(x)
    x.record_stream(side)
    del x
    y = full(4 * MIB, 2)
    side.synchronize()
    assert holds(copy, 1)
    assert holds(y, 2)
    assert pooled() == 8 * MIB

    # What a side stream has finished with serves the others, with no `empty_cache`.
    with torch.cuda.stream(side):
        empty(200 * MIB)
    empty(50 * MIB)
    side.synchronize()
    reserved = torch.cuda.memory_reserved()
    empty(150 * MIB)
    assert torch.cuda.memory_reserved() == reserved

    # Another library's stream may be destroyed at any time.
    handle = ctypes.c_void_p()
    driver("cuStreamCreate", ctypes.byref(handle), 1)
    foreign = torch.cuda.ExternalStream(handle.value)
    with torch.cuda.stream(foreign):
        copy = empty(4 * MIB).copy_(y)
    y.record_stream(foreign)
    y.record_stream(torch.cuda.ExternalStream(PER_THREAD_STREAM))
    del y
    driver("cuStreamDestroy_v2", handle)
    z = full(4 * MIB, 3)
    torch.cuda.synchronize()
    assert holds(copy, 2)
    assert holds(z, 3)
    del copy, z
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def bare_addresses() -> None:
    pool, ours = torch.cuda.MemPool(), torch.cuda.caching_allocator_alloc(MIB)
    with torch.cuda.use_mem_pool(pool):
        theirs = torch.cuda.caching_allocator_alloc(2 * MIB)
    assert (pooled(), torch.cuda.memory_allocated()) == (MIB, 3 * MIB)
    for address in (ours, theirs):
        torch.cuda.caching_allocator_delete(address)
    assert (pooled(), torch.cuda.memory_allocated()) == (0, 0)

    cached = empty(MIB)
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = full(MIB, 1)
    del cached
    torch.cuda.memory.caching_allocator_enable(True)
    assert pooled() == 0
    assert holds(uncached, 1)


def mem_pool() -> None:
    pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    with torch.cuda.use_mem_pool(pool):
        private = full(4 * MIB, 1)
    ordinary = empty(2 * MIB)
    assert pooled() == ordinary.numel()
    assert [segment["allocated_size"] for segment in pool.snapshot()] == [4 * MIB]
    # The native allocator hears of streams that use its blocks, and so keeps this one active.
    private.record_stream(side)
    del private
    stats = torch.cuda.memory_stats()
    assert (stats["allocated_bytes.all.current"], stats["active_bytes.all.current"]) == (2 * MIB, 6 * MIB)


def graph() -> None:
    source, result, dropped, captured = empty(4 * MIB), empty(4 * MIB), empty(MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        result.copy_(source.clone())
        dropped.record_stream(torch.cuda.current_stream())
        del dropped
    assert pooled() // MIB == 8
    for value in (1, 2):
        # The graph's temporary is nobody else's.
        torch.cuda.empty_cache()
        bystander = full(4 * MIB, 9)
        source.copy_(full(4 * MIB, value))
        captured.replay()
        assert holds(result, value)
        assert holds(bystander, 9)


def capture_beside_a_trim() -> None:
    source, result, captured, side = full(MIB, 5), empty(MIB), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    pool = tenure.device_pool()

    def meddle() -> None:
        with torch.cuda.stream(side):
            spare.clear()
        before = pool.stats().reserved_bytes
        pool.trim()
        # The side stream's block may stay, since the capturing stream cannot be asked whether it is in use.
        pool.limit = pool.stats().reserved_bytes
        assert pool.stats().reserved_bytes <= before - 64 * MIB
        raised(tenure.OutOfMemoryError, lambda: pool.allocate(pool.stats().reserved_bytes - MIB))

    with torch.cuda.stream(side):
        spare = [empty(100 * MIB)]
    spare[0].record_stream(torch.cuda.default_stream())
    spare.append(empty(100 * MIB))
    spare[1].record_stream(side)
    with torch.cuda.graph(captured), ThreadPoolExecutor() as other:
        temporary = source.clone()
        other.submit(meddle).result()
        result.copy_(temporary)
    captured.replay()
    assert holds(result, 5)
    pool.trim()
    assert pool.stats().reserved_bytes < 64 * MIB


def sharing() -> None:
    """A tensor for another process gets an error, whose advice works."""
    assert "use_mem_pool" in raised(RuntimeError, lambda: ForkingPickler.dumps(empty(MIB)))
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        private = empty(MIB)
    assert ForkingPickler.dumps(private)


def peers() -> None:
    """Copies between every two devices, with peer access or without."""
    devices = range(torch.cuda.device_count())
    if len(devices) < 2:
        raise Skip("there is one device")
    for source in devices:
        for target in devices:
            copy = full(5 * MIB, 16 * source + target, source).to(f"cuda:{target}")
            assert holds(copy, 16 * source + target)
            assert pooled(target) == 5 * MIB
            del copy
