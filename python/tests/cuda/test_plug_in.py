"""PyTorch's CUDA tensors on the device's pool."""

import os
import re

import pytest

TENSORS = """
import torch
pool, main, side = tenure.device_pool(), torch.cuda.current_stream(), torch.cuda.Stream()
empty = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
on_device = lambda value: torch.full([4 * MIB], value, dtype=torch.uint8).cuda()
assert empty(0).data_ptr() == 0 and through("torch.cuda") == 0

# A block is reused at once on its own stream, and held back for one that was recorded.
address = empty(4 * MIB).data_ptr()
x = on_device(1)
assert x.data_ptr() == address
with torch.cuda.stream(side):
    copy = empty(4 * MIB).copy_(x)
x.record_stream(side)
del x
y = on_device(2)
side.synchronize()
assert (copy.cpu() == 1).all() and (y.cpu() == 2).all()

message = raised(torch.OutOfMemoryError, lambda: empty(128 * MIB))
assert message.startswith("CUDA out of memory") and "limit is 64.0 MiB" in message, message
assert empty(48 * MIB).is_cuda

# DLPack, in both directions.
stream = tenure.Stream()
ours = pool.allocate(MIB, stream=stream)
stream.fill(ours, b"\\7")
tensor = torch.from_dlpack(ours)
assert tensor.data_ptr() == ours.address and (tensor.cpu() == 7).all()
tenure.Buffer.from_dlpack(y).fill(b"\\3")
assert (y.cpu() == 3).all()

del copy, y, ours, tensor
torch.cuda.empty_cache()
assert pool.stats().reserved_bytes == 0
torch.cuda.set_per_process_memory_fraction(0.5)
assert pool.limit > 64 * MIB
alive = empty(MIB)
"""

TRAIN = """
import torch
torch.manual_seed(0)
layers = torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 1)
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    loss = model(torch.randn(4096, 512, device="cuda")).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step()
print(loss.item().hex())
"""


def test_tensors_streams_and_running_out(program, runtime):
    result = program(TENSORS, "--cuda", "--report", env=runtime | {"TENURE_DEVICE_LIMIT": "64MiB"})
    assert re.search(r"torch.cuda: hooked, .*\n  device 0: peak live 56.0 MiB", result.stderr), result.stderr


def test_it_is_opt_in_and_must_come_before_cuda(program, runtime):
    source = """
        import torch
        tenure.install()
        assert "torch.cuda" not in tenure.stats().frameworks
        torch.cuda.init()
        tenure.install(cuda=True), tenure.install(cuda=True)
        assert not tenure.stats().frameworks["torch.cuda"].hooked
    """
    assert program(source, plain=True, env=runtime).stderr.count("has already used CUDA") == 1


@pytest.mark.skipif("TEST_ON_GPU" not in os.environ, reason="kernels need a GPU")
def test_training_gives_the_same_loss(program):
    plain, hooked = program(TRAIN, plain=True), program(TRAIN, "--cuda", "--report")
    assert hooked.stdout == plain.stdout
    assert re.search(r"torch.cuda: hooked, [\d.]+ [MG]iB", hooked.stderr)
