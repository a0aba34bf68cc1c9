"""A fitted ONNX model gives the original's outputs, on every input that the original takes."""

import collections

import numpy as np
import onnx
import onnx_graphs
import onnx_layers
import onnx_networks as networks
import pytest
from fitting import forced, run_fit
from onnx_models import parse, random_feeds
from onnxruntime import quantization

IMAGE = {"batch": 1, "height": 97, "width": 83}


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_random_graphs_at_the_fitted_size_and_far_from_it(first):
    outcomes = collections.Counter(map(onnx_graphs.compare, range(first, first + 20)))
    assert outcomes["split"] >= 10


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_graphs_with_statistics_and_lengths_that_data_decides(first):
    seeds = range(first, first + 20)
    outcomes = collections.Counter(onnx_graphs.compare(it, onnx_layers.WHOLE_TENSOR_LAYERS) for it in seeds)
    assert outcomes["split"] >= 10


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1154, id="a branch's result is smaller than the specification says"),
        pytest.param(3373, id="a pool that only the blocked layout runs"),
        pytest.param(203, id="a reshaped piece of an empty batch"),
        pytest.param(2031, id="a pool drops its last window"),
        pytest.param(2233, id="an empty batch is reshaped and padded"),
        pytest.param(8895, id="an average over an image smaller than its window"),
    ],
)
def test_random_graphs_that_reach_rare_cases(seed):
    assert onnx_graphs.compare(seed) in ("split", "whole")


class Images(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.left = iter([random_feeds(model, IMAGE)])

    def get_next(self):
        return next(self.left, None)


UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}
FORMATS = [
    {},
    {"per_channel": True},
    UNSIGNED,
    UNSIGNED | {"quant_format": quantization.QuantFormat.QOperator},
]


@pytest.mark.parametrize("seed", range(16))
def test_the_quantisers_models_give_identical_outputs(seed, tmp_path):
    model, path = networks.images(seed), tmp_path / "quantised.onnx"
    options = FORMATS[seed % 4 if model.opset_import[0].version >= 13 else 0]
    quantization.quantize_static(model, path, Images(model), **options)
    model, flags = onnx.load(path), [f"--dim={name}={size}" for name, size in IMAGE.items()]
    runs = [random_feeds(model, dims) for dims in (IMAGE, {"batch": 2, "height": 41, "width": 150})]
    expected = onnx_graphs.outputs(onnx_graphs.session(path), runs)
    for number in 0, 3, 22, 57:
        content, report = forced(model, number, *flags)
        if not report["changed"]:
            assert "could round Resize" in run_fit(model, "--ram", 1, "--no-check", *flags)[0].stderr
        np.testing.assert_equal(onnx_graphs.outputs(onnx_graphs.session(content), runs), expected)


def declared(graph, opset=19):
    model = parse(f"g {graph}", opset)
    shapes = {"up": (4, 256), "down": (256, 4), "widen": (64, 2, 1, 1), "spread": (64, 1, 1)}
    for name in sorted({name for node in model.graph.node for name in node.input} & shapes.keys()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shapes[name]), name))
    return model


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def tokens(*lengths):
    return [{"x": noise(1, length, 4)} for length in lengths]


TOKENS, IMAGES = "(float[1,t,4] x) => (float[?,?,?] y)", "(float[1,2,h,64] x) => (float[?,?,?,?] y)"
NUMBERS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {9223372036854775807}"
NARROW = "r = Tanh(b) y = MatMul(r, down)"
ROWS = [{"x": noise(1, 2, rows, 64)} for rows in (64, 9, 65)]
# Each has the model, the flags, the inputs to try, and whether some of it must be split.
CASES = {
    "attention in a window": (
        declared(
            """(float[2,256,8] x) => (float[2,256,8] y) {
            y = Attention <q_num_heads = 2, kv_num_heads = 2, left_window_size = 5> (x, x, x) }""",
            25,
        ),
        [],
        [{"x": noise(2, 256, 8)}],
        True,
    ),
    "a slice that clamps only beyond the fitted size": (
        declared(f"""{TOKENS} <{NUMBERS}, int64[1] start = {{-3000}}> {{
            a = MatMul(x, up) b = Slice(a, start, end, one) {NARROW} }}"""),
        ["--dim=t=150"],
        tokens(150, 1, 3000, 3001, 7000),
        True,
    ),
    "the length after a slice that clamps": (
        declared(f"""{TOKENS} <{NUMBERS}, int64[1] most = {{400}}> {{
            c = Slice(x, zero, most, one) a = MatMul(c, up) r = Tanh(a) q = MatMul(r, down)
            n = Shape <start = 1, end = 2> (a) f = Cast <to = 1> (n) y = Div(q, f) }}"""),
        ["--dim=t=900"],
        tokens(900, 399, 1),
        True,
    ),
    "padding to a least length": (
        declared(f"""{TOKENS} <{NUMBERS}, int64[1] least = {{50}}, int64[4] zeros = {{0,0,0,0}}> {{
            a = MatMul(x, up) n = Shape <start = 1, end = 2> (a) d = Sub(least, n) p = Max(d, zero)
            pads = Concat <axis = 0> (zeros, p, zero) b = Pad(a, pads) {NARROW} }}"""),
        ["--dim=t=900"],
        tokens(900, 50, 49, 1),
        False,
    ),
    "an axis of the same name that is 1 in a run": (
        declared(f"""(float[1,t,4] x, float[1,t,1] m) => (float[?,?,?] y) {{
            a = MatMul(x, up) b = Add(a, m) {NARROW} }}"""),
        ["--dim=t=150"],
        [{"x": noise(1, t, 4), "m": noise(1, u, 1)} for t, u in [(150, 150), (150, 1), (1, 150)]],
        True,
    ),
    "an initializer that the caller overrides": (
        declared(f"""(float[1,150,4] x, int64[6] p = {{0,0,0,0,0,0}}) => (float[?,?,?] y) {{
            a = MatMul(x, up) b = Pad(a, p) {NARROW} }}"""),
        [],
        [{"x": noise(1, 150, 4)}, {"x": noise(1, 150, 4), "p": np.array([0, 2, 0, 0, -1, 0])}],
        False,
    ),
    "a dilated pool with SAME padding": (
        declared(f"""{IMAGES} <{NUMBERS}> {{ a = Conv(x, widen)
            b = MaxPool <kernel_shape = [3,3], dilations = [2,2], auto_pad = "SAME_LOWER"> (a)
            y = ReduceMax(b, one) }}"""),
        ["--dim=h=64"],
        ROWS,
        False,
    ),
    "reflected padding": (
        declared(f"""{IMAGES} <{NUMBERS}, int64[8] p = {{0,0,3,1,0,0,5,2}}> {{
            a = Conv(x, widen) b = Pad <mode = "reflect"> (a, p) y = ReduceMax(b, one) }}"""),
        ["--dim=h=64"],
        ROWS,
        True,
    ),
    "a transposed convolution with SAME and output padding": (
        declared(f"""{IMAGES} <{NUMBERS}> {{ a = Conv(x, widen)
            b = ConvTranspose <strides = [2,2], output_padding = [1,1], auto_pad = "SAME_UPPER"> (a, widen)
            y = ReduceMax(b, one) }}"""),
        ["--dim=h=64"],
        ROWS,
        False,
    ),
    **{
        f"a result of type {kind}": (
            declared(f"""{TOKENS} <int64[1] last = {{2}}, int64 axis = {{1}}> {{
                a = MatMul(x, up) r = Sign(a) q = ReduceSum(r, last)
                c = Cast <to = {kind}> (q) f = Cast <to = 1> (c) y = CumSum(f, axis) }}"""),
            ["--dim=t=150"],
            tokens(150),
            True,
        )
        for kind in (onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT8E4M3FN)
    },
    **{
        f"a long signal enlarged by {factor}": (
            declared(f"""(float[1,1,t] x) => (float[?,?,?] y) <{NUMBERS}, float[3] by = {{1,1,{factor}}}> {{
                a = Resize <mode = "linear"> (x, , by) b = Conv(a, spread) y = ReduceMax(b, one) }}"""),
            ["--dim=t=40000"],
            [{"x": noise(1, 1, 40000)}],
            True,
        )
        for factor in (3, 4)
    },
    "a scale whose size depends on the precision": (
        declared(f"""(float[1,1,200] x) => (float[?,?,?] y) <{NUMBERS}, float[3] by = {{1,1,1.3}}> {{
            a = Conv(x, spread) b = Resize(a, , by) y = ReduceMax(b, one) }}"""),
        [],
        [{"x": noise(1, 1, 200)}],
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_holds_only_for_some_sizes_or_attributes(case):
    model, flags, runs, is_split = CASES[case]
    content, report = forced(model, 0, *flags)
    assert report["splits"] or not is_split
    original, fitted = (onnx_graphs.session(it) for it in (model.SerializeToString(), content))
    for feeds in runs:
        [expected], [found] = original.run(None, feeds), fitted.run(None, feeds)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


def test_a_shape_that_the_runtime_infers_wrongly_keeps_its_value():
    """The pool has 3 columns, but the runtime reads 4 wherever it can infer the shape."""
    model = declared("""(float[1,2,64,9] x) => (float[?,?,?,?] y, int64[4] sizes) {
        a = Conv(x, widen) b = Relu(a) c = Conv(b, narrow)
        y = MaxPool <ceil_mode = 1, kernel_shape = [1, 1], strides = [1, 3]> (c) sizes = Shape(y) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(2, 64, 1, 1), "narrow"))
    assert forced(model, 0)[0] == model.SerializeToString()
    assert "infers otherwise" in run_fit(model, "--ram", "1KiB", "--no-check")[0].stderr


def test_an_attribute_or_an_input_of_a_later_opset_keeps_an_operator_whole():
    def is_split(tanh):
        model = declared(f"{TOKENS} {{ a = MatMul(x, up) r = {tanh} y = MatMul(r, down) }}")
        splits = forced(model, 0, "--dim=t=150")[1]["splits"]
        return any(split["operators"] == 3 for split in splits)

    assert is_split("Tanh(a)")
    assert not is_split("Tanh <window = 3> (a)")
    assert not is_split("Tanh(a, x)")
