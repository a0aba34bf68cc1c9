"""Turning the plug-in on, and tenure's own calls beside it. The bundle has the tests of PyTorch's calls."""

import re

import pytest

import tenure

TENSORS = """
import torch
pool = tenure.device_pool()
empty = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
assert empty(0).data_ptr() == 0 and through("torch.cuda") == 0
y = empty(4 * MIB)

message = raised(torch.OutOfMemoryError, lambda: empty(128 * MIB))
assert message.startswith("CUDA out of memory") and "limit is 64.0 MiB" in message, message
assert empty(52 * MIB).is_cuda

# DLPack, in both directions.
stream = tenure.Stream()
ours = pool.allocate(MIB, stream=stream)
stream.fill(ours, b"\\7")
tensor = torch.from_dlpack(ours)
assert tensor.data_ptr() == ours.address and (tensor.cpu() == 7).all()
tenure.Buffer.from_dlpack(y).fill(b"\\3")
assert (y.cpu() == 3).all()

pinned = tenure.pinned_pool().allocate(16, zeroed=True)
shared = torch.from_dlpack(pinned)
shared[0] = 5
assert (shared.device.type, shared.data_ptr(), bytes(pinned)[0]) == ("cpu", pinned.address, 5)
assert tenure.Buffer.from_dlpack(pinned).place == "pinned"

del y, ours, tensor
torch.cuda.empty_cache()
assert pool.stats().reserved_bytes == 0
torch.cuda.set_per_process_memory_fraction(0.5)
assert pool.limit > 64 * MIB
alive = empty(MIB)
"""


def test_limits_dlpack_and_the_report(program, runtime):
    result = program(TENSORS, "--cuda", "--report", env=runtime | {"TENURE_DEVICE_LIMIT": "64MiB"})
    assert re.search(r"torch.cuda: hooked, .*\n  device 0: peak live 56.0 MiB", result.stderr), result.stderr


def test_a_pytorch_that_cannot_be_wrapped_gets_one_warning_and_runs(program, runtime):
    source = """
        import ctypes, torch
        tenure.install()
        assert "torch.cuda" not in tenure.stats().frameworks

        def replace_allocator():
            library = ctypes.CDLL("libc10_cuda.so")
            current = ctypes.c_void_p.in_dll(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
            native = current.value
            torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(1, 1))
            return lambda: setattr(current, "value", native)

        for spoil in (
            lambda: setattr(torch.version, "__version__", "2.10.0"),
            lambda: setattr(torch.version, "__version__", "2.17.0.dev1"),
            lambda: os.environ.update(PYTORCH_NO_CUDA_MEMORY_CACHING="1"),
            replace_allocator,
            torch.cuda.init,
        ):
            if os.fork() == 0:
                restore = spoil()
                tenure.install(cuda=True), tenure.install(cuda=True)
                assert not tenure.stats().frameworks["torch.cuda"].hooked
                restore and restore()
                assert torch.ones(3).cuda().cpu().sum() == 3
                assert tenure.device_pool().stats().allocations == 0
                os._exit(0)
            assert os.wait()[1] == 0
    """
    warnings = program(source, plain=True, env=runtime).stderr.splitlines()
    causes = ["this is 2.10.0", "this is 2.17.0.dev1", "is set", "another allocator", "already used CUDA"]
    for warning, cause in zip(warnings, causes, strict=True):
        assert "torch.cuda keeps its own allocator" in warning
        assert cause in warning


def test_a_profile_has_the_blocks_of_both_allocators(program, runtime, tmp_path):
    source = """
        import torch
        empty = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
        ours = torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            theirs = torch.empty(12 * MIB, dtype=torch.uint8, device="cuda")
        assert "program.py" in raised(torch.OutOfMemoryError, lambda: empty(1 << 40))
        del ours, theirs
        later = empty(50 * MIB)
    """
    program(source, "--cuda", "--profile=job.profile", env=runtime)
    report = tenure.report(tmp_path / "job.profile").to_dict()
    assert (report["place"], report["peak_live_bytes"]) == ("device 0", 52 << 20)
    assert [(line["source"].split()[0], line["bytes"]) for line in report["peak"]] == [
        ("ours", 40 << 20),
        ("theirs", 12 << 20),
    ]
    assert report["refusal"]["place"] == "device 0"


def test_a_refused_peer_is_an_error_at_its_first_copy(program, runtime):
    if "LD_PRELOAD" not in runtime:
        pytest.skip("it is for the stand-in")
    source = """
        import ctypes, torch
        tensors = [torch.empty(MIB, device=f"cuda:{device}") for device in (0, 1)]
        ctypes.CDLL("libcuda.so.1").stand_in_refuse_peers(True)
        tensors = [torch.empty(8 * MIB, device=f"cuda:{device}") for device in (0, 1)]
        assert "is refused access to device" in raised(RuntimeError, lambda: tensors[0].copy_(tensors[1]))
    """
    program(source, "--cuda", env=runtime)


def test_device_tensors_do_not_trim_malloc(program, runtime):
    source = """
        import torch
        torch.empty(1, device="cuda")
        blocks = [b"x" * 50_000 for _ in range(2000)]
        del blocks[:-1]
        before = rss()
        for _ in range(100):
            torch.empty(MIB, device="cuda")
        assert rss() > before - 20 * MIB
    """
    program(source, "--cuda", env=runtime)


def test_a_buffer_keeps_a_pinned_tensors_memory(program, runtime):
    source = """
        import torch
        tensor = torch.ones(MIB).pin_memory()
        buffer = tenure.Buffer.from_dlpack(tensor)
        assert (buffer.place, tensor.is_pinned()) == ("pinned", True)
        tensor.share_memory_()
        assert torch.ones(MIB).pin_memory().data_ptr() != buffer.address
        address = buffer.address
        del buffer
        assert address in [it.data_ptr() for it in [torch.ones(MIB).pin_memory() for _ in range(2)]]
    """
    program(source, "--cuda", env=runtime)


def test_a_buffer_keeps_a_device_tensors_memory(program, runtime):
    source = """
        import torch
        tensor = torch.empty(MIB, device="cuda")
        buffer = tenure.Buffer.from_dlpack(tensor)
        assert "not resizable" in raised(RuntimeError, lambda: tensor.untyped_storage().resize_(0))
        tensor.set_()
        torch.cuda.empty_cache()
        buffer.fill(b"\\1")
        del buffer
        assert torch.cuda.memory_allocated() == 0
    """
    program(source, "--cuda", env=runtime)
