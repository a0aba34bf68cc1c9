"""Pools, buffers and the planner, from Python."""

import array
import gc
import threading
import weakref

import numpy
import pytest
import torch

import tenure

MIB = 1 << 20


def test_a_pool_counts_limits_trims_and_records(tmp_path):
    pool = tenure.Pool(limit="8MiB")
    with pool.record(tmp_path / "t.csv") as recording:
        buffer = pool.allocate(1000, align=4096, zeroed=True)
        recording.step()
    assert (buffer.size, buffer.address % 4096, buffer.place, bytes(buffer)) == (1000, 0, "host", bytes(1000))
    with pytest.raises(tenure.OutOfMemoryError, match="1000 B live"):
        pool.allocate(8 * MIB)
    pool.limit = None
    pool.allocate(8 * MIB)
    del buffer
    pool.trim()
    assert (pool.stats().peak_live_bytes, pool.stats().reserved_bytes) == (8 * MIB + 1000, 0)
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == ["alloc,0,1000,4096,1", "step,,,,"]


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (ValueError, "hots", lambda: tenure.Pool("hots")),
        (ValueError, "512MiB", lambda: tenure.Pool(limit="lots")),
        (ValueError, "decay", lambda: tenure.Pool(decay=float("nan"))),
        (ValueError, "negative", lambda: tenure.Pool().allocate(-1)),
        (ValueError, "power of two", lambda: tenure.Pool().allocate(1, align=3)),
        (MemoryError, "64 TiB", lambda: tenure.Pool().allocate(1 << 70)),
        (ValueError, "does not fill", lambda: tenure.Pool().allocate(8).view("int32", [-1, -2])),
        (ValueError, "does not fill", lambda: tenure.Pool().allocate(0).view("int32", [0, 1 << 62, 8])),
        (ValueError, "not aligned", lambda: tenure.Pool().allocate(8).slice(1, 5).view("int32")),
        (ValueError, "not within", lambda: tenure.Pool().allocate(8).slice(1, 9)),
        (BufferError, "contiguous", lambda: tenure.Buffer.adopt(numpy.ones(8)[::2])),
        (BufferError, "contiguous", lambda: tenure.Buffer.from_dlpack(torch.ones(2, 3).T)),
    ],
)
def test_bad_arguments_name_their_cause(error, cause, call):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32", "complex64", "bool"])
def test_exports_share_the_memory_and_keep_it_alive(dtype):
    pool = tenure.Pool()
    buffer = pool.allocate(6 * numpy.dtype(dtype).itemsize, zeroed=True).view(dtype, (2, 3))
    views = [
        numpy.asarray(buffer),
        numpy.from_dlpack(buffer),
        torch.from_dlpack(buffer),
        torch.from_dlpack(buffer.__dlpack__()),
    ]
    buffer.__dlpack__(max_version=(1, 0))  # never taken
    del buffer
    views[0][1, 2] = 1
    assert all(view.tolist() == [[0, 0, 0], [0, 0, 1]] and str(view.dtype).endswith(dtype) for view in views)
    assert pool.stats().live_blocks == 1
    dropper = threading.Thread(target=views.clear)
    dropper.start(), dropper.join()
    assert pool.stats().live_blocks == 0


@pytest.mark.parametrize("adopt", [tenure.Buffer.adopt, tenure.Buffer.from_dlpack])
def test_imports_share_the_memory_and_keep_their_owner_alive(adopt):
    owner = numpy.arange(6, dtype="int32").reshape(2, 3).copy()
    alive, buffer = weakref.ref(owner), adopt(owner).view("int32")
    assert buffer.address == owner.ctypes.data
    del owner
    assert memoryview(buffer).tolist() == [0, 1, 2, 3, 4, 5]
    assert alive() is not None
    del buffer
    gc.collect()
    assert alive() is None


def test_a_tensor_keeps_its_type_and_shape():
    tensor = torch.ones(4, 3, dtype=torch.bfloat16)[1:3]
    buffer = tenure.Buffer.from_dlpack(tensor)
    assert (buffer.dtype, buffer.shape, buffer.address) == ("bfloat16", (2, 3), tensor.data_ptr())
    assert torch.from_dlpack(buffer).equal(tensor)
    assert numpy.from_dlpack(tenure.Buffer.from_dlpack(numpy.array(2.5))) == 2.5


def test_read_only_memory_stays_read_only():
    buffer = tenure.Buffer.adopt(b"text").slice(1, 3)
    assert memoryview(buffer).readonly
    assert not numpy.from_dlpack(buffer).flags.writeable
    assert tenure.Buffer.from_dlpack(numpy.frombuffer(b"text", "u1")).readonly
    assert not tenure.Buffer.adopt(array.array("f", [1])).readonly
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


def test_exit_is_silent_while_buffers_are_alive(python):
    source = "import numpy, tenure; a = [numpy.from_dlpack(tenure.Buffer.adopt(bytearray(8)))]; a += [a]"
    assert python("-c", source).stderr == ""


def test_the_planner():
    lifetimes = [
        tenure.Lifetime(0, 2, 300, offset=500),
        tenure.Lifetime(1, 3, 500),
        tenure.Lifetime(2, 4, 300),
    ]
    plan = tenure.plan(lifetimes)
    assert (plan.offsets, plan.arena_bytes, plan.lower_bound, plan.optimal) == ([500, 0, 500], 800, 800, True)
    with pytest.raises(tenure.NoPlanError) as refused:
        tenure.plan(lifetimes, capacity=799)
    assert refused.value.impossible
    with pytest.raises(ValueError, match="backwards"):
        tenure.plan([tenure.Lifetime(2, 1, 8, name="backwards")])
