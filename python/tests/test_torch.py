"""PyTorch's tensors on the pool."""

import json
import re

TRAIN = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8 * 30 * 30, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
with torch.profiler.profile(profile_memory=True) as profile:
    for _ in range(5):
        loss = model(torch.randn(16, 3, 32, 32)).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step(), tenure.step()
# The profiler credits scalars to operators by their timing, so those figures vary between any two runs.
usage = {event.key: event.cpu_memory_usage for event in profile.key_averages()}
print(loss.item().hex(), usage["aten::empty"] >> 12, usage["aten::mm"] >> 12)
"""


def test_results_and_profiles_are_unchanged_and_the_trace_replays(program, python):
    plain, hooked = program(TRAIN, plain=True), program(TRAIN, "--report", "--trace", "t.csv")
    assert hooked.stdout == plain.stdout
    assert all(int(pages) > 100 for pages in plain.stdout.split()[1:])
    assert re.search(r"torch: hooked, [\d.]+ MiB", hooked.stderr)
    report = json.loads(python("-m", "tenure._command", "replay", "t.csv", "--json").stdout)
    assert report["steps"] == 5
    assert report["peak_live_bytes"] > 16 * 8 * 30 * 30 * 4


def test_the_limit_raises_the_usual_error_and_exit_is_silent(program):
    result = program(
        """
        import threading, time, torch
        message = raised(RuntimeError, lambda: torch.empty(128 * MIB, dtype=torch.uint8))
        assert "DefaultCPUAllocator: can't allocate memory" in message and "limit is 64.0 MiB" in message
        alive = torch.ones(16 * MIB, dtype=torch.uint8)
        assert alive[-1] == 1 and torch.empty(0).data_ptr() == 0
        threading.Thread(target=lambda held=alive + 1: time.sleep(60), daemon=True).start()
        """,
        "--limit=64MiB",
    )
    assert result.stderr == ""


def test_blocks_go_back_to_the_allocator_that_made_them(python):
    source = """if True:
        import numpy, onnxruntime, torch
        make = lambda: [(numpy.arange(n), torch.arange(n)) for n in (1, 100, 1_000_000)]
        old = make()
        import tenure  # last, after many native libraries
        tenure.install(), tenure.install()
        live = tenure.stats().live_bytes
        new = make()
        assert tenure.stats().live_bytes - live == 2 * 8 * 1_000_101
        for array, tensor in old + new:
            count = len(array)
            array.resize(3 * count, refcheck=False), tensor.resize_(3 * count)
            assert array[count - 1] == tensor[count - 1] == count - 1
        del old, new, array, tensor
        assert (tenure.stats().live_bytes, tenure.stats().invalid_frees) == (live, 0)
        with torch.profiler.profile(profile_memory=True) as profile:
            torch.empty(1000)
        assert max(event.cpu_memory_usage for event in profile.events()) == 4000
        """
    python("-c", source)


def test_forked_workers_do_not_get_the_cache(program):
    program(
        """
        import torch
        without_cache = rss("RssAnon")
        # Only memory that recurs is kept.
        for _ in range(2):
            blocks = [torch.ones(32 * MIB, dtype=torch.uint8) for _ in range(32)]
            del blocks
        assert tenure.stats().cached_bytes >= 1000 * MIB

        class Sizes(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return rss("RssAnon"), tenure.stats().reserved_bytes

        loader = torch.utils.data.DataLoader(Sizes(), num_workers=4, multiprocessing_context="fork")
        for resident, reserved in loader:
            assert resident < without_cache + 64 * MIB and reserved < 16 * MIB
        """
    )
