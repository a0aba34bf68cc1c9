"""Each block is tied to the line that made it."""

import json
import subprocess
import textwrap

import pytest

MIB = 1 << 20


def test_the_peak_is_exact_by_line_on_any_thread(profiled):
    job = profiled("""
        import numpy as np, threading
        def work():
            block = np.empty(3_000_001, "u1")  # thread
            block = np.linalg.norm(np.empty(0))
        def generate():
            yield np.zeros(200_002, "u1")  # generator
        gone = np.empty(1_000_000, "u1")
        del gone
        kept = next(generate())
        grown = np.empty(5, "u1")
        grown.resize(70_003, refcheck=False)  # resized
        small = list(map(np.empty, [1] * 80_000))  # small
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        """)
    found = job.bytes_by_mark(job["peak"])
    # The thread's second line adds a few bytes.
    assert 0 <= found.pop("", 0) <= 64
    assert found == {"thread": 3_000_001, "small": 640_000, "generator": 200_002, "resized": 70_003}
    assert job["peak_live_bytes"] == sum(line["bytes"] for line in job["peak"])
    assert (job["peak"][0]["function"], job["peak"][0]["source"][:16]) == ("work", "block = np.empty")


def test_code_that_is_freed_does_not_lend_its_lines_to_other_code(profiled):
    job = profiled("""
        import numpy as np
        kept = []
        for number in range(1, 200):
            exec(compile(f"kept.append(np.empty({number}, 'u1'))", f"cell{number}.py", "exec"))
        """)
    assert {line["file"]: line["bytes"] for line in job["peak"]} == {f"cell{n}.py": n for n in range(1, 200)}


def test_a_very_deep_stack_keeps_its_innermost_line(profiled):
    job = profiled("""
        import numpy as np, sys
        sys.setrecursionlimit(10_000)
        def descend(depth):
            return descend(depth - 1) if depth else np.empty(777, "u1")  # deep
        kept = descend(5000)
        """)
    assert job.bytes_by_mark(job["peak"]) == {"deep": 777}


TORCH = {
    "modules": """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.wide = nn.Linear(16, 4096, bias=False)
            def forward(self, x):
                return self.wide(x)  # forward
        net = nn.ModuleDict({"blocks": nn.ModuleList([Block(), Block()])})
        with torch.no_grad():
            outputs = [block(torch.ones(256, 16)) for block in net["blocks"]]
        """,
    "backward": """
        table = nn.Embedding(4096, 256)
        weights = torch.ones(2048, 256, requires_grad=True)
        found = table(torch.tensor([1, 2]))  # lookup
        row = weights[3]  # view
        (found * row).sum().backward()
        """,
    "a custom function": """
        class Wide(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * 2)
            @staticmethod
            def backward(context, gradient):
                return gradient + torch.zeros(1 << 20).sum()  # custom
        class Failing(Wide):
            backward = staticmethod(lambda context, gradient: 1 / 0)
        x = torch.ones(3, requires_grad=True)
        with contextlib.suppress(ZeroDivisionError):
            Failing.apply(x).sum().backward()
        after = torch.empty(1 << 19)  # after
        Wide.apply(x).sum().backward()
        """,
    "kept graph": """
        model, total = nn.Sequential(nn.Linear(64, 512), nn.Tanh()), 0
        for step in range(20):
            loss = model(torch.randn(128, 64)).mean()
            torch.autograd.grad(loss, model[0].bias, retain_graph=True)
            total = total + loss  # cause
        """,
    "detached": """
        model, kept = nn.Linear(64, 512), []
        for step in range(20):
            scores = model(torch.randn(128, 64))
            scores.sum().backward()
            kept.append(scores.detach())  # cause
        """,
    "unused gradients": """
        model = nn.Sequential(nn.Linear(64, 512), *[nn.Tanh() for _ in range(12)], nn.Linear(512, 1))
        for step in range(3):
            model(torch.randn(8, 64)).sum().backward()
        for step in range(3):
            model(torch.randn(2048, 64)).sum().item()  # cause
        """,
    "used gradients": """
        model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 1))
        for step in range(3):
            model(torch.randn(2048, 64)).sum().backward()
            with torch.no_grad():
                model(torch.randn(2048, 64))
        """,
    "views of tensors": """
        firsts = []
        for step in range(12):
            hidden = torch.randn(64, 4096)
            firsts.append(hidden[:, 0])  # cause
        """,
    "a view of an array": """
        head = np.ones((2048, 1024))[:2]  # cause
        other = np.ones(1 << 20)
        """,
    "views of an array that is kept anyway": """
        table = np.ones((2048, 1024))
        head = table[:2]
        """,
}

RUNNER = """
import contextlib, json, numpy as np, tenure, torch
from torch import nn
reports = {}
for index, (name, source) in enumerate(json.load(open("programs.json")).items()):
    with open(f"{index}.py", "w") as file:
        file.write(source)
    before = set(globals())
    with tenure.profile() as profile:
        exec(compile(source, f"{index}.py", "exec"))
    reports[name] = profile.report().to_dict()
    for variable in set(globals()) - before - {"before", "profile"}:
        del globals()[variable]
print(json.dumps(reports))
"""


def marked(entries):
    return {entry["source"].partition("  # ")[2]: entry for entry in entries if entry["source"]}


def test_modules_backward_passes_and_hints_in_pytorch(python, tmp_path):
    sources = {name: textwrap.dedent(source) for name, source in TORCH.items()}
    (tmp_path / "programs.json").write_text(json.dumps(sources))
    reports = json.loads(python("-c", RUNNER).stdout)

    def parts(name, mark):
        parts = marked(reports[name]["peak"])[mark]["parts"]
        return [(part["module"], part["backward"], part["bytes"]) for part in parts if part["bytes"] >= MIB]

    assert parts("modules", "forward") == [("net.blocks.*.wide (Linear)", False, 8 * MIB)]
    assert parts("backward", "lookup") == [("table (Embedding)", True, 4 * MIB)]
    assert parts("backward", "view") == [(None, True, 2 * MIB)]
    assert parts("a custom function", "custom") == [(None, True, 4 * MIB + 4)]
    assert parts("a custom function", "after") == [(None, False, 2 * MIB)]

    # Timing decides whether a look finds these programs between a variable's last use and their end.
    sure = {name: [h for h in it["hints"] if h["kind"] != "unused_variable"] for name, it in reports.items()}
    hints = {name: [(hint["kind"], *marked([hint])) for hint in found] for name, found in sure.items()}
    assert {name: found for name, found in hints.items() if found} == {
        "kept graph": [("kept_graph", "cause")],
        "detached": [("kept_results", "cause")],
        "unused gradients": [("unused_gradients", "cause")],
        "views of tensors": [("small_view", "cause")],
        "a view of an array": [("small_view", "cause")],
    }
    assert "`total`" in sure["kept graph"][0]["text"]
    assert "`firsts`" in sure["views of tensors"][0]["text"]


@pytest.mark.usefixtures("model")
def test_a_session_of_onnx_runtime_is_tied_to_its_run(profiled):
    job = profiled("""
        import numpy as np, onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession("model.onnx", options)  # weights
        session.run(None, {"x": np.ones(1, "f4"), "shape": np.array([4096, 512])})  # run
        """)
    assert job.marks(job["peak"])[:2] == ["run", "weights"]
    assert job["peak"][0]["bytes"] >= 16 * MIB


def test_the_parts_of_rss_add_up_and_are_what_was_planted(profiled):
    job = profiled("""
        import mmap, numpy as np
        MIB = 1 << 20
        text = b"x" * (120 * MIB)
        shared = mmap.mmap(-1, 30 * MIB)
        shared.write(memoryview(text)[: 30 * MIB])
        untouched = np.zeros(500 * MIB, "u1")
        np.ones(80 * MIB, "u1")
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
        """)
    rss = job["rss"]
    assert rss["bytes"] == sum(size for key, size in rss.items() if key.endswith("_bytes"))
    assert rss["bytes"] == pytest.approx(int(job.result.stdout) << 10, abs=6 * MIB)
    assert rss["tensor_bytes"] == pytest.approx(80 * MIB, abs=6 * MIB)
    assert rss["malloc_bytes"] == pytest.approx(125 * MIB, abs=10 * MIB)
    assert rss["shared_bytes"] == pytest.approx(30 * MIB, abs=4 * MIB)
    assert rss["file_bytes"] > MIB


def test_a_constructor_that_has_run_often_keeps_its_callers_line(profiled, tmp_path):
    """From 3.13, Python then puts a frame of its own under it."""
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "batches.py").write_text(
        "import numpy, time\nclass Batch:\n"
        "    def __init__(self):\n        self.x = numpy.ones(100_000)\n        time.sleep(0.002)\n"
    )
    source = """
        import sys
        sys.path.append("site-packages")
        from batches import Batch
        kept = []
        for _ in range(200):
            kept.append(Batch())  # made
    """
    job = profiled(source)
    assert job.bytes_by_mark(job["peak"])["made"] >= 200 * 800_000


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("pause", ["done.wait(0.001)", "done.is_set()"])
def test_a_native_threads_memory_is_not_charged_to_a_bystander(profiled, pause):
    job = profiled(f"""
        import threading, numpy as np, onnxruntime
        options, done = onnxruntime.SessionOptions(), threading.Event()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession("model.onnx", options)
        feed = {{"x": np.ones(1, "f4"), "shape": np.array([16384, 512])}}
        session.run_async(["y"], feed, lambda *_: done.set(), None)
        while not {pause}:
            tick = np.empty(4)  # bystander
        """)
    assert job["peak_live_bytes"] > 64 * MIB
    assert job.bytes_by_mark(job["peak"]).get("bystander", 0) < MIB


WORKER = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static pthread_t thread;
void *kept[300];
volatile int is_done;
static void *work(void *unused) {
    usleep(50000);
    for (int i = 0; i < 300; i++, usleep(2000)) kept[i] = memset(malloc(1 << 20), 1, 1 << 20);
    is_done = 1;
    return unused;
}
void start(void) { pthread_create(&thread, 0, work, 0); }
void run(void) { start(); pthread_join(thread, 0); }
"""


@pytest.mark.parametrize(
    ("statement", "owner"),
    [("library.run()", "call"), ("library.start(); threading.Thread(target=spin).start()", None)],
)
def test_a_queue_for_the_gil_is_told_from_a_call_that_waits(profiled, tmp_path, statement, owner):
    (tmp_path / "worker.c").write_text(WORKER)
    subprocess.run(["cc", "-shared", "-fPIC", "worker.c", "-o", "worker.so"], cwd=tmp_path, check=True)
    job = profiled(f"""
        import ctypes, threading, numpy as np
        library = ctypes.CDLL("./worker.so")
        is_done = ctypes.c_int.in_dll(library, "is_done")
        def spin():
            while not is_done.value:
                tick = np.empty(4)
        {statement}  # call
        spin()
        """)
    assert job.bytes_by_mark(job["all_blocks"]["peak"])[owner] > 290 * MIB
