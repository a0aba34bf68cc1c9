"""What `tenure fit` states of an ONNX model is what a user's process takes."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import onnx_networks as networks
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_models import random_feeds
from onnxruntime import quantization
from tenure_command import COMMAND, tenure

MIB = 1 << 20
WITH_RUNTIME = os.path.dirname(sys.executable)
USER = """
import re, sys, numpy as np, onnxruntime
def memory(key): return int(re.findall(key + r":\\s*(\\d+)", open("/proc/self/status").read())[0]) << 10
np.load(sys.argv[2]).close()  # The modules that read an archive are no part of a session.
open("/proc/self/clear_refs", "w").write("5")
start = memory("VmRSS")
feeds, session = dict(np.load(sys.argv[2])), onnxruntime.InferenceSession(sys.argv[1])
for _ in range(3):
    session.run(None, feeds)
print(memory("VmHWM") - start)
"""
# OpenVINO would report its use over the network.
OPENVINO = """
import sys
sys.modules["openvino_telemetry"] = None
import numpy as np, openvino
compiled = openvino.Core().compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
np.save(sys.argv[3], compiled(dict(np.load(sys.argv[2])))[0])
"""
IMAGE = {"h": 640, "w": 600}


def convolve(b, x, of, into, size=3, **attributes):
    return networks.conv(b, x, size, into, of, **attributes)


def image_network(middle):
    b = networks.Builder(0, 17)
    x = b("Relu", convolve(b, b.input("x", [1, 3, "h", "w"]), 3, 32))
    return b.finish({convolve(b, middle(b, x), 32, 2, 1): 4})


def filtered(b, x):
    return b("Relu", convolve(b, x, 32, 32, group=32))


def excited(b, x):
    return b("Mul", x, b("Sigmoid", convolve(b, b("GlobalAveragePool", x), 32, 32, 1)))


def normalised(b, x):
    """The runtime sums a group in single precision, and so is itself off by 1e-3 on a larger one."""
    grouped = b(
        "InstanceNormalization", b("Reshape", x, b.constant([0, 16, -1])), b.weights(16), b.weights(16)
    )
    return b("Relu", b("Reshape", grouped, b("Shape", x)))


def segmenter():
    """It enlarges by a factor that is no whole number."""
    b = networks.Builder(0, 17)
    scores = convolve(b, b.input("x", [1, 3, "h", "w"]), 3, 64, 7, strides=[7, 7])
    sizes = b("Concat", b.constant([1, 64]), b("Shape", "x", start=2), axis=0)
    labels = b("ArgMax", b("Resize", scores, "", "", sizes, mode="linear"), axis=1)
    return b.finish({b("Cast", labels, to=TensorProto.FLOAT): 4})


def attention():
    b = networks.Builder(0, 11)
    x = b.input("x", ["n", "t", 32])
    for _ in range(2):
        q, k, v = (b("MatMul", x, b.weights(32, 32, fan_in=32)) for _ in range(3))
        x = b("MatMul", b("Softmax", b("MatMul", q, b("Transpose", k, perm=[0, 2, 1])), axis=2), v)
    return b.finish({x: 3})


def heavy():
    """Its weights outweigh its activations."""
    b = networks.Builder(0, 17)
    x = b.input("x", [1, 768, 8, 8])
    for _ in range(16):
        x = b("Relu", convolve(b, x, 768, 768, 1))
    return b.finish({x: 4})


def speech():
    """The input's contents decide how many frames are decoded."""
    b = networks.Builder(0, 15)
    x = b.input("x", [1, 4, "t"])
    count = b("Cast", b("Mul", b("Ceil", b("ReduceMax", x, keepdims=0)), b.constant(1000, np.float32)), to=7)
    b("Range", b.constant(0), count, b.constant(1))
    b.nodes[-1].output[0] = frames = "frames"
    x = b("Gather", x, b("Mod", frames, b("Gather", b("Shape", x), b.constant(2))), axis=2)
    x = b("Tanh", b("ConvTranspose", x, b.weights(4, 64, 128), strides=[128]))
    return b.finish({b("Conv", x, b.weights(1, 64, 3, fan_in=192), pads=[1, 1]): 3})


class Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.left = iter([random_feeds(model, {"h": 32, "w": 32})])

    def get_next(self):
        return next(self.left, None)


class Job:
    def __init__(self, folder, model, dims):
        self.folder, self.model, self.dims = folder, model, dims
        self.original, self.fitted = folder / "model.onnx", folder / "fitted.onnx"
        onnx.save(model, self.original)

    def arguments(self, *flags):
        return ["fit", self.original, *flags, *(f"--dim={name}={size}" for name, size in self.dims.items())]

    def fit(self, ram, *flags, path=WITH_RUNTIME):
        return tenure(*self.arguments(f"--ram={int(ram)}", "-o", self.fitted, *flags), path=path)

    def report(self, ram, *flags, path=WITH_RUNTIME):
        result = self.fit(ram, "--json", *flags, path=path)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def run(self, program, model, dims=None, *arguments):
        np.savez(self.folder / "feeds.npz", **random_feeds(self.model, dims or self.dims))
        return subprocess.check_output(
            [sys.executable, "-c", program, model, self.folder / "feeds.npz", *arguments]
        )

    def session_bytes(self, model, dims=None):
        return int(self.run(USER, model, dims))

    def output(self, model):
        return onnxruntime.InferenceSession(model).run(None, random_feeds(self.model, self.dims))[0]

    def check(self, share, *flags):
        before = self.session_bytes(self.original)
        report = self.report(before * share, "--no-check", *flags)
        after = self.session_bytes(self.fitted)
        assert after <= before * share
        assert report["original_ram_bytes"] == pytest.approx(before, rel=0.2)
        assert 0.9 * after <= report["ram_bytes"] <= 1.25 * after
        expected, found = self.output(self.original), self.output(self.fitted)
        assert np.mean(~np.isclose(found, expected, 0, 1e-3 * np.abs(expected).max())) < 1e-4
        return report


CASES = {
    "convolutions": (lambda: image_network(filtered), IMAGE, 0.3),
    "squeeze-and-excite": (lambda: image_network(excited), IMAGE, 0.25),
    "a group norm": (lambda: image_network(normalised), IMAGE, 0.25),
    "a resize into argmax": (segmenter, IMAGE, 0.35),
    "attention": (attention, {"n": 2, "t": 2500}, 0.3),
    "heavy weights": (heavy, {}, 0.65),
}


@pytest.mark.parametrize("case", CASES)
def test_the_predicted_sessions_are_the_real_ones(case, tmp_path):
    build, dims, share = CASES[case]
    report = Job(tmp_path, build(), dims).check(share)
    assert not report["session"]["measured"]
    sizes = [f"--dim={name}={size}" for name, size in dims.items()]
    assert tenure("plan", tmp_path / "fitted.onnx", "--steps=0", *sizes).returncode == 0
    for prefix in "", "original_":
        parts = report[f"{prefix}session"]
        peak = parts["input_bytes"] + parts["model_bytes"] + max(parts["loading_bytes"], parts["arena_bytes"])
        assert peak == report[f"{prefix}ram_bytes"]


@pytest.mark.parametrize("layout", quantization.QuantFormat)
def test_a_quantised_model_has_its_kernels_scratch_counted(layout, tmp_path):
    model = image_network(lambda b, x: b("Relu", convolve(b, x, 32, 32)))
    options = {"quant_format": layout, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(model, tmp_path / "quantised.onnx", Samples(model), **options)
    job = Job(tmp_path, onnx.load(tmp_path / "quantised.onnx"), IMAGE)
    job.check(0.35)
    np.testing.assert_equal(job.output(job.fitted), job.output(job.original))


def test_one_bound_is_enough_after_a_length_that_data_decides(tmp_path):
    job = Job(tmp_path, speech(), {"t": 50})
    assert "--shape frames=N" in job.fit(1 << 30).stderr
    job.check(0.25, "--shape=frames=2000")
    # Made-up inputs would not reach the bound.
    report = job.report(job.report(80 * MIB, "--shape=frames=2000")["ram_bytes"] - 1, "--shape=frames=2000")
    assert (report["session"]["measured"], report["outputs_compared"]) == (False, True)


def test_a_result_that_only_loops_read_exists_once(tmp_path):
    """No cut suits both the softmax and the operators after it, so a large tensor lies between two loops."""
    b = networks.Builder(0, 17)
    wide = b("Softmax", convolve(b, b.input("x", [1, 3, "h", "w"]), 3, 96, 1), axis=1)
    model = b.finish({b("ReduceMax", b("Softmax", b("CumSum", wide, b.constant(2)), axis=3), axes=[2, 3]): 4})
    job, wide_bytes = Job(tmp_path, model, IMAGE), 96 * 4 * IMAGE["h"] * IMAGE["w"]
    assert not job.report(1.6 * wide_bytes, "--no-check")["portable"]
    assert job.session_bytes(job.fitted) < 1.6 * wide_bytes


def test_the_pieces_stay_small_at_other_sizes(tmp_path):
    """A loop that ran whole at every other size would give the right outputs too."""
    job = Job(tmp_path, image_network(filtered), IMAGE)
    job.report(50 * MIB, "--no-check")
    for dims in {"h": 601, "w": 599}, {"h": 40, "w": 33}:
        assert job.session_bytes(job.fitted, dims) < 50 * MIB


def test_where_the_runtime_is_installed_the_figures_are_measured(tmp_path):
    job = Job(tmp_path, image_network(filtered), IMAGE)
    report = job.report(60 * MIB)
    assert report["session"]["measured"]
    assert report["outputs_compared"]
    assert report["measured_time_ratio"] > 0
    assert report["ram_bytes"] == pytest.approx(job.session_bytes(job.fitted), rel=0.1)
    assert report["original_ram_bytes"] == pytest.approx(job.session_bytes(job.original), rel=0.1)
    assert "after, measured" in job.fit(60 * MIB).stdout
    assert "after, predicted" in job.fit(60 * MIB, path=tmp_path).stdout


def meddling_python(folder, change):
    """An interpreter that changes the figures of the first rewriting that it runs."""
    (folder / "python3").write_text(f"""#!{sys.executable}
import json, pathlib, subprocess, sys
output = subprocess.check_output([sys.executable, *sys.argv[1:]])
mark = pathlib.Path(__file__).with_name("mark")
if "compare" in sys.argv and not mark.exists():
    mark.write_bytes(pathlib.Path(sys.argv[-1]).read_bytes())
    output = json.dumps(json.loads(output) | {change!r}).encode()
sys.stdout.buffer.write(output)
""")
    (folder / "python3").chmod(0o755)
    return folder


@pytest.mark.parametrize(("change", "warnings"), [({"arena_bytes": 70 * MIB}, 0), ({"agrees": False}, 1)])
def test_a_rewriting_that_misses_makes_way_for_the_next(change, warnings, tmp_path):
    job = Job(tmp_path, image_network(filtered), IMAGE)
    report = job.report(80 * MIB, path=meddling_python(tmp_path, change))
    assert job.fitted.read_bytes() != (tmp_path / "mark").read_bytes()
    assert report["session"]["measured"]
    assert report["ram_bytes"] <= 80 * MIB
    assert len(report["warnings"]) == warnings


@pytest.mark.parametrize("flags", [[], ["--no-check"]])
def test_the_least_size_that_a_refusal_or_the_table_names_can_be_had(flags, tmp_path):
    job = Job(tmp_path, image_network(filtered), IMAGE)
    refusal = json.loads(job.fit(MIB, "--json", *flags).stdout)
    table = json.loads(tenure(*job.arguments("--json", *flags), path=WITH_RUNTIME).stdout)["tradeoffs"]
    for ram in (refusal["least_bytes"], table[-1]["ram_bytes"]):
        assert job.report(ram, *flags)["changed"]
        assert job.session_bytes(job.fitted) <= ram


def test_a_lucky_load_of_the_original_is_not_what_is_stated(tmp_path):
    """At this size, the runtime's order of loading moves the session by a fifth."""
    job = Job(tmp_path, image_network(excited), {"h": 512, "w": 512})
    stated = [job.report(1 << 30)["ram_bytes"] for _ in range(4)]
    assert min(stated) >= 0.97 * max(job.session_bytes(job.original) for _ in range(6))
    assert max(stated) <= 1.1 * min(stated)


def test_the_figure_does_not_depend_on_how_much_code_the_import_mapped(tmp_path):
    """That depends on the file cache. This interpreter maps all of it."""
    (tmp_path / "python3").write_text(f"""#!{sys.executable}
import ctypes, runpy, sys, onnxruntime
for line in open("/proc/self/maps"):
    if "/onnxruntime/capi/" in line and " r" in line:
        for page in range(*(int(end, 16) for end in line.split()[0].split("-")), 4096):
            ctypes.string_at(page, 1)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
""")
    (tmp_path / "python3").chmod(0o755)
    job = Job(tmp_path, image_network(filtered), IMAGE)
    usual, mapped = (job.report(1 << 30, path=path)["session"] for path in (WITH_RUNTIME, tmp_path))
    assert mapped["measured"]
    assert mapped["model_bytes"] == pytest.approx(usual["model_bytes"], abs=MIB)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_a_fit_leaves_no_files_however_it_ends(ending, tmp_path):
    """Neither the model's copy, nor those of the runtime's telemetry."""
    (tmp_path / "python3").write_text(f"""#!{sys.executable}
import os, sys
if "compare" in sys.argv:
    os.killpg(0, {ending or 0})
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
""")
    (tmp_path / "python3").chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    job = Job(tmp_path, image_network(filtered), IMAGE)
    environment = {"PATH": str(tmp_path), "TMPDIR": str(scratch), "HOME": str(scratch)}
    result = subprocess.run([COMMAND, *job.arguments()], env=environment, process_group=0)
    assert result.returncode == -(ending or 0)
    deadline = time.monotonic() + 30
    while ending and any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(scratch.iterdir())


def test_a_model_that_does_not_run_on_made_up_inputs_is_still_fitted(tmp_path):
    b = networks.Builder(0, 17)
    x = b("Gather", b.weights(1, 8), b("Add", b.input("x", [9], TensorProto.INT64), b.constant(5)))
    report = Job(tmp_path, b.finish({x: 2}), {}).report(1 << 30)
    assert not report["session"]["measured"]
    assert "did not run on made-up inputs" in report["warnings"][0]


@pytest.mark.parametrize("case", ["convolutions", "a group norm", "attention"])
def test_openvino_gives_the_originals_outputs(case, tmp_path):
    build, dims, _ = CASES[case]
    job = Job(tmp_path, build(), dims)
    report = job.report(job.report(1 << 40, "--no-check")["ram_bytes"] * 0.4, "--no-check")
    assert report["portable"]
    assert report["splits"]
    job.run(OPENVINO, job.fitted, None, tmp_path / "found.npy")
    expected = job.output(job.original)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-3 * np.abs(expected).max())
