"""`tenure.plan_model`, against the command."""

import json

import pytest
from fitting import fit
from onnx_models import parse
from tenure_command import plan, written
from tflite_models import Model, head_bytes, outputs

import tenure

ENCODER = parse("g (float[batch,64] x, float[?] b) => (y) { a = Add(x, b) y = Relu(a) }")
SIZES = {"dims": {"batch": 4}, "shapes": {"b": (64,)}, "overwrite_inputs": True}
FLAGS = ["--dim", "batch=4", "--shape", "b=64", "--overwrite-inputs"]


def test_it_gives_what_the_command_gives(tmp_path):
    (tmp_path / "model.onnx").write_bytes(ENCODER.SerializeToString())
    planned = tenure.plan_model(tmp_path / "model.onnx", **SIZES)
    assert (planned.arena_bytes, planned.optimal, planned.order) == (1280, True, None)
    assert planned.stages == {"packing": 2304, "views": 2304, "in-place": 1280, "concatenation": 1280}
    assert [(tensor.name, tensor.shape) for tensor in planned.tensors[:2]] == [("x", [4, 64]), ("b", [64])]
    assert json.loads(planned.to_json()).items() <= plan(ENCODER, *FLAGS).items()
    assert planned.to_csv().encode() == written(ENCODER, "-o", *FLAGS)[0]
    assert planned.c_header("out").encode() == written(ENCODER, "--header", *FLAGS)[0]
    assert planned.ordered_model() == ENCODER.SerializeToString()
    assert tenure.plan_model(ENCODER.SerializeToString(), without=["in-place"], **SIZES).arena_bytes == 2304


def test_contents_and_tensors_outside():
    content = parse("g (float[1] x, int64[2] size) => (y) { y = Expand(x, size) }").SerializeToString()
    assert tenure.plan_model(content, values={"size": (3, 5)}).tensors[-1].shape == [3, 5]
    assert tenure.plan_model(content, values={"size": True}).tensors[-1].shape == [1, 1]
    assert [it.name for it in tenure.plan_model(content, values={"size": 4}, outside=["x"]).tensors] == [
        "size",
        "y",
    ]


def test_an_embedded_plan_runs():
    model = Model()
    content = model.finish(model.main.window("MAX_POOL_2D", model.main.input([1, 8, 8, 4]), (2, 2)))
    assert not tenure.plan_model(content).embed().changed
    with pytest.warns(UserWarning, match="reference kernels"):
        embedded = tenure.plan_model(content, kernels="reference").embed()
    assert outputs(embedded.model) == outputs(content)
    assert (head_bytes(embedded.model), head_bytes(content)) == (1024, 2048)


def test_a_target_gives_the_whole_arena():
    model = Model()
    x = model.main.input([1, 1024])
    content = model.finish(model.main.add("NEG", [x], [model.main.like(x)]))
    assert tenure.plan_model(content).ram_bytes is None
    planned = tenure.plan_model(content, target="x86-64")
    assert (planned.ram_bytes, planned.unpriced) == (plan(content, "--target", "x86-64")["ram_bytes"], [])
    least = planned.ram_bytes - 4096
    embedded = tenure.plan_model(content, target="x86-64", capacity=least).embed()
    assert embedded.ram_bytes == least
    assert outputs(embedded.model, least) == outputs(content)
    for target in ("x86-64", None):
        with pytest.raises(tenure.NoPlanError, match=f"{least} bytes on x86-64, with its peak at NEG #0"):
            tenure.plan_model(content, target=target, capacity=least - 1)
    with pytest.raises(ValueError, match="cortex-m55"):
        tenure.plan_model(content, target="m55")


def test_errors():
    content = ENCODER.SerializeToString()
    with pytest.raises(ValueError, match="batch"):
        tenure.plan_model(content)
    with pytest.raises(ValueError, match="truncated"):
        tenure.plan_model(content[:-9])
    with pytest.raises(ValueError, match="in-place"):
        tenure.plan_model(content, without=["inplace"])
    with pytest.raises(FileNotFoundError, match="missing"):
        tenure.plan_model("missing.onnx")
    with pytest.raises(tenure.NoPlanError) as raised:
        tenure.plan_model(content, capacity="1KiB", **SIZES)
    assert raised.value.impossible


def test_fitting_gives_what_the_command_gives(tmp_path):
    model = parse(
        "g (float[n,64] x) => (float[n,1] y) <int64[1] last = {1}> { a = Exp(x) y = ReduceSum(a, last) }"
    )
    content, dims = model.SerializeToString(), {"n": 1 << 17}
    fitted = tenure.fit_model(content, "56MiB", dims=dims, check=False)
    expected, report = fit(model, 56 << 20, f"--dim=n={1 << 17}")
    assert not fitted.measured
    assert tenure.fit_model(content, "56MiB", dims=dims).measured
    assert (fitted.to_bytes(), fitted.ram_bytes, fitted.changed) == (expected, report["ram_bytes"], True)
    assert json.loads(fitted.to_json()).items() <= report.items()
    fitted.save(tmp_path / "fitted.onnx")
    assert (tmp_path / "fitted.onnx").read_bytes() == expected
    with pytest.raises(OSError, match="C array"):
        fitted.save(tmp_path / "fitted.cc")
    with pytest.raises(tenure.NoPlanError) as raised:
        tenure.fit_model(content, 1024, dims=dims, check=False)
    assert raised.value.least_bytes == tenure.model_tradeoffs(content, dims=dims, check=False)[-1].ram_bytes
