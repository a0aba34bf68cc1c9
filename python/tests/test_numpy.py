"""NumPy's arrays on the pool."""

import pytest


def test_every_thread_is_hooked(program):
    program(
        """
        import threading, numpy
        go = threading.Event()
        earlier = threading.Thread(target=lambda: (go.wait(), numpy.ones(MIB, "u1")))
        earlier.start()
        tenure.install()
        go.set()
        later = threading.Thread(target=lambda: numpy.ones(MIB, "u1"))
        later.start(), later.join(), earlier.join()
        assert 2 * MIB <= through("numpy") < 3 * MIB
        """,
        plain=True,
    )


def test_the_limit_raises_memory_error_and_the_program_goes_on(program):
    program(
        """
        import numpy
        for make in numpy.ones, numpy.zeros:
            message = raised(MemoryError, lambda: make(128 * MIB, "u1"))
            assert "Unable to allocate 128" in message and "the pool's limit is 64.0 MiB" in message
        array = numpy.ones(16 * MIB, "u1")
        raised(MemoryError, lambda: array.resize(128 * MIB, refcheck=False))
        assert array.sum() == 16 * MIB
        """,
        "--limit=64MiB",
    )


def test_zeros_are_zero_and_free_until_touched(program):
    program(
        """
        import numpy
        before = rss()
        for _ in range(3):
            untouched = numpy.zeros(512 * MIB, "u1")
        assert rss("VmHWM") < before + 16 * MIB
        for size in [1, 7, 500, 513, 20_000, 300_000, 5_000_000, 32 * MIB]:
            numpy.full(32 * MIB, numpy.nan)
            small = [numpy.full(size, numpy.nan) for _ in range(3 if size < MIB else 0)]
            del small
            assert not numpy.zeros(size).view("u8").any(), size
        """
    )


def test_what_malloc_keeps_free_makes_way_for_arrays(program):
    program(
        """
        import numpy
        # It has held more before.
        numpy.empty(1100 * MIB, "u1")
        before = rss()
        records = [b"x" * size for size in [5000] * 40_000]
        # The last one keeps malloc from shrinking its heap.
        del records[:-1]
        arrays = [numpy.ones(MIB, "u1") for _ in range(200)]
        assert rss("VmHWM") < before + 280 * MIB
        """
    )


def test_an_array_grows_by_eight_bytes_a_million_times(program):
    program(
        """
        import numpy
        array, copied, address = numpy.zeros(0, "i8"), 0, 0
        for length in range(1, 1_000_001):
            array.resize(length, refcheck=False)
            array[-1] = length
            if length % 100 == 0 and address != (address := array.ctypes.data):
                copied += length
        assert (array == numpy.arange(1, 1_000_001)).all() and copied < 20_000_000
        assert tenure.stats().allocations < 20_000
        """
    )


@pytest.mark.parametrize("options", [[], ["--limit=1GiB"], ["--trace=t.csv"]])
def test_very_many_small_arrays_stay_with_numpy_unless_all_must_be_counted(program, options):
    source = """
        import numpy
        arrays = [numpy.full(100, n) for n in range(30_000)]
        arrays[-1].resize(MIB, refcheck=False)
        assert [array[99] for array in arrays] == list(range(30_000))
        print(tenure.stats().live_blocks)
        del arrays
        before, again = tenure.stats().live_bytes, numpy.zeros(100)
        assert tenure.stats().live_bytes == before + 800
        """
    blocks = int(program(source, *options).stdout)
    assert blocks >= 30_000 if options else 4000 < blocks < 6000
