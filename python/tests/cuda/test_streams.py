"""Devices, pinned memory and streams from Python."""

import ctypes.util

import pytest


def test_bytes_go_through_a_device_in_order(program, driver):
    source = """
        import numpy, struct
        device, pinned = tenure.device_pool(), tenure.Pool("pinned", limit="8MiB")
        first, second = tenure.Stream(), tenure.Stream()
        values = numpy.arange(MIB, dtype=numpy.float32)
        staged, on_device = pinned.allocate(4 * MIB), device.allocate(4 * MIB, stream=first)
        staged.copy_from(tenure.Buffer.adopt(values))
        first.copy(on_device, staged)
        del staged
        result = pinned.allocate(4 * MIB, zeroed=True)
        second.fill(on_device.slice(0, 8), struct.pack("f", -1))
        second.copy(result, on_device)
        values[:2] = -1
        assert (numpy.frombuffer(result, numpy.float32) == values).all()
        assert (on_device.place, on_device.__dlpack_device__()) == ("device 0", (2, 0))
        assert (result.place, result.__dlpack_device__()) == ("pinned", (3, 0))

        again = tenure.Buffer.from_dlpack(on_device.view("float32", [2, MIB // 2]))
        assert (again.address, again.shape, again.place) == (on_device.address, (2, MIB // 2), "device 0")
        again.fill(b"ab")
        result.copy_from(on_device)
        result.slice(0, 3).fill(b"x")
        assert bytes(result.slice(0, 6)) == b"xxxbab"

        assert "device 0" in raised(BufferError, lambda: memoryview(on_device))
        assert "overlap" in raised(ValueError, lambda: first.copy(again, on_device))
        assert "does not fill" in raised(ValueError, lambda: on_device.fill(b"abc"))
        assert "read-only" in raised(BufferError, lambda: tenure.Buffer.adopt(b"a").fill(b"b"))
        assert "limit is 8.00 MiB" in raised(tenure.OutOfMemoryError, lambda: pinned.allocate(9 * MIB))
        assert "number 63" in raised(tenure.NoDeviceError, lambda: tenure.Pool("cuda", device=63))
        del again, on_device
        device.trim()
        assert device.stats().reserved_bytes == 0
    """
    assert program(source, plain=True, env=driver).stderr == ""


def test_a_devices_pool_decays_only_when_asked(program, driver):
    source = """
        threads = lambda: [open(f"/proc/self/task/{it}/comm").read() for it in os.listdir("/proc/self/task")]
        keeping, decaying = tenure.Pool("cuda"), tenure.Pool("cuda", decay=0.01)
        keeping.allocate(64 * MIB)
        count = len(threads())
        assert "tenure-decay\\n" not in threads()
        decaying.allocate(64 * MIB)
        assert len(threads()) == count + 1
        while decaying.stats().reserved_bytes:
            os.sched_yield()
        assert keeping.stats().reserved_bytes == 64 * MIB
    """
    program(source, plain=True, env=driver)


def test_a_dlpack_consumer_may_destroy_its_stream_with_work_pending(program, driver):
    source = """
        import ctypes
        from ctypes import byref, c_size_t, c_void_p
        pool, ours, cuda = tenure.device_pool(), tenure.Stream(), ctypes.CDLL("libcuda.so.1")
        context, theirs = c_void_p(), c_void_p()
        assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxPushCurrent_v2(context) == 0
        seen = tenure.pinned_pool().allocate(100, zeroed=True)
        for step in range(100):
            buffer = pool.allocate(8 * MIB, stream=ours)
            ours.fill(buffer.slice(0, 1), bytes([step]))
            assert cuda.cuStreamCreate(byref(theirs), 1) == 0
            capsule = buffer.__dlpack__(stream=theirs.value)
            assert cuda.cuMemcpyAsync(*map(c_size_t, [seen.address + step, buffer.address, 1]), theirs) == 0
            assert cuda.cuStreamDestroy_v2(theirs) == 0
            del buffer, capsule
            ours.synchronize()
        assert pool.stats().peak_reserved_bytes < 128 * MIB
        pool.trim()
        assert (bytes(seen), pool.stats().reserved_bytes) == (bytes(range(100)), 0)
    """
    assert program(source, plain=True, env=driver).stderr == ""


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="there is a driver")
def test_without_a_driver_the_error_says_so(program, python, tmp_path):
    source = """
        for call in tenure.device_count, tenure.device_pool, tenure.pinned_pool, tenure.Stream:
            assert raised(tenure.NoDeviceError, call).startswith("no CUDA driver: libcuda.so.1")
    """
    program(source, plain=True)
    (tmp_path / "t.csv").write_text("op,id,size\n")
    result = python("-m", "tenure._command", "replay", "t.csv", "--backend", "cuda", status=2)
    assert "no CUDA driver: libcuda.so.1" in result.stderr
