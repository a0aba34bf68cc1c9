"""Outputs that are copied back to inputs between runs."""

import itertools

import pytest
from fitting import fit, sizes
from onnx_models import check, parse
from tenure_command import by_name, plan, written
from tflite_models import Model, embed, outputs, plans

STATEFUL = {
    "a cache": """g (float[2,1,16] x, float[2,40,16] k, float[2,40,16] v) => (y, k2, v2) {
        k2 = Concat<axis = 1>(k, x) v2 = Concat<axis = 1>(v, x) y = Neg(x) }""",
    "a cache that is one run of bytes": """g (float[1,16] x, float[40,16] old) => (new) {
        new = Concat<axis = 0>(old, x) }""",
    "a cell": "g (float[1,16] x, float[1,16] h) => (hn) { a = Sub(x, h) hn = Tanh(a) }",
    "states that trade places": """g (float[16] a, float[16] b) => (a2, b2) {
        a2 = Identity(b) b2 = Neg(a) }""",
    "a state with one more axis": """g (float[3,16] x, float[16] s) => (t) <int64[2] to = {1, 16}> {
        top = ReduceMax<keepdims = 0>(x) a = Add(s, top) t = Reshape(a, to) }""",
    "a counter": "g (float[1,16] x, float n) => (m) { top = ReduceMax<keepdims = 0>(x) m = Add(n, top) }",
    "a generator": "g (float[16] s) => (y, t) { t = Neg(s) u = Softsign(t) y = Concat<axis = 0>(u, u) }",
}


def overlaps(inputs, results):
    """Each is an offset and a size."""
    return any(max(a, b) < min(a + m, b + n) for (a, m), (b, n) in itertools.product(inputs, results))


def overlaps_in_onnx(model, report):
    places = {name: (it["offset"], it["bytes"]) for name, it in by_name(report).items()}
    return overlaps(*([places[it.name] for it in ends] for ends in (model.graph.input, model.graph.output)))


@pytest.mark.parametrize("flags", [(), ("--reorder",)])
@pytest.mark.parametrize("name", STATEFUL)
def test_no_output_lies_over_an_input(name, flags):
    model = parse(STATEFUL[name])
    report = check(model, *flags)
    assert not overlaps_in_onnx(model, report)
    assert not report["warnings"]
    assert overlaps_in_onnx(model, check(model, "--overwrite-inputs", *flags))


@pytest.mark.parametrize(
    "text",
    [
        "g (float[4,16] x) => (y) { y = Relu(x) }",
        "g (float[4,16] x) => (y, z) { a = Relu(x) y = Concat<axis = 1>(a, a) z = ReduceMax(y) }",
        "g (int64[4,16] x, int64[4,16] mask) => (y) { a = Mul(x, mask) y = Cast<to = 1>(a) }",
        "g (float[4,16] x, float[1] k) => (y) { a = Mul(x, k) y = ReduceMax<keepdims = 0>(a) }",
    ],
)
def test_a_model_without_state_pays_nothing(text):
    assert plan(parse(text))["arena_bytes"] == plan(parse(text), "--overwrite-inputs")["arena_bytes"]


def streaming():
    """Two states that trade places, beside a wide layer that `--embed` and `fit` can shrink."""
    model = Model()
    graph = model.main
    a, b = graph.input([1, 24, 24, 2]), graph.input([1, 24, 24, 2])
    wide = graph.window("CONV_2D", a, (3, 3), channels=16)
    wide = graph.add("NEG", [wide], [graph.like(wide)])
    ends = [graph.add("NEG", [b], [graph.like(b)]), graph.window("CONV_2D", wide, (1, 1), channels=2)]
    return model.finish(*ends), [a, b], ends


def overlaps_in_tflite(content):
    (offsets,) = plans(content)
    return overlaps(*([(offsets[it], 24 * 24 * 2 * 4) for it in ends] for ends in streaming()[1:]))


def test_an_embedded_plan_keeps_streaming_state_apart():
    content = streaming()[0]
    assert not overlaps_in_tflite(embed(content)[0])
    tight = embed(content, "--overwrite-inputs")[0]
    assert overlaps_in_tflite(tight)
    assert not overlaps_in_tflite(written(tight, "--embed")[0])


@pytest.mark.parametrize("flags", [(), ("--unrolled",)])
def test_a_fitted_model_keeps_streaming_state_apart(flags):
    content = streaming()[0]
    fitted, report = fit(content, sizes(content, *flags)[-1], *flags)
    assert report["splits"]
    assert not overlaps_in_tflite(fitted)
    assert outputs(fitted, report["ram_bytes"]) == outputs(content)
