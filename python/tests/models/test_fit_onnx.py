"""`tenure fit` for ONNX, against ONNX Runtime."""

import json
import random

import numpy as np
import onnx
import onnx_networks as networks
import onnxruntime
import pytest
from fitting import all_splits, fit, forced, run_fit, sizes
from onnx_models import parse, random_feeds
from tenure_command import plan, tenure

IMAGE = {"batch": 1, "height": 97, "width": 83}


@pytest.fixture(autouse=True)
def _the_runtime_is_never_misled_about_shapes(capfd):
    yield
    assert "Shape mismatch" not in capfd.readouterr().err


def flags(dims):
    return [f"--dim={symbol}={size}" for symbol, size in dims.items()]


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def check(model, number, dims, *other_dims):
    content, report = forced(model, number, *flags(dims))
    fitted = onnx.load_from_string(content)
    onnx.checker.check_model(fitted)
    assert (fitted.graph.input, fitted.graph.output) == (model.graph.input, model.graph.output)
    assert fitted.opset_import == model.opset_import
    for sized in (dims, *other_dims):
        feeds = random_feeds(model, sized)
        for expected, found in zip(run(model.SerializeToString(), feeds), run(content, feeds), strict=True):
            assert expected.shape == found.shape
            assert expected.std() > 0
            np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    return fitted, report


def check_at_random(seed, model, dims, *other_dims):
    assert check(model, seed % 4, dims, *other_dims)[1]["splits"]
    check(model, random.Random(seed).randrange(1000), dims, *other_dims)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_convolutional_network_at_a_random_budget_and_other_sizes(seed):
    rng = random.Random(seed)
    dims = [
        {"batch": rng.randint(1, 3), "height": rng.randint(60, most), "width": rng.randint(60, most)}
        for most in (130, 70, 170)
    ]
    if seed % 4:
        check_at_random(seed, networks.images(seed), *dims)
    else:
        check_at_random(
            seed, networks.images(seed, [dims[0]["batch"], 2, dims[0]["height"], dims[0]["width"]]), {}
        )


@pytest.mark.parametrize("seed", range(24))
def test_a_random_transformer_at_a_random_budget_and_other_sizes(seed):
    rng = random.Random(seed)
    dims = [
        {"batch": rng.choice([1, 2, 5]), "length": length} for length in (rng.randint(90, 150), 1, 7, 173)
    ]
    if seed % 4:
        check_at_random(seed, networks.tokens(seed), *dims)
    else:
        check_at_random(seed, networks.tokens(seed, list(dims[0].values())), {})


def test_attention_is_split_within_each_sample_of_a_batch():
    dims = {"batch": 4, "length": 256}
    model = networks.tokens(5)
    _, report = check(model, 0, dims, {"batch": 3, "length": 41})
    loads = report["operators"]
    assert max(it["bytes"] for it in loads) < max(it["original_bytes"] for it in loads) / 12
    assert len(all_splits(report)) > len(report["splits"])


@pytest.mark.parametrize(
    "operator",
    [
        "Softmax <axis = 2> (wide)",
        "LpNormalization <axis = 2> (wide)",
        "CumSum (wide, two)",
        "InstanceNormalization (wide, scale, scale)",
        "LayerNormalization <axis = 2> (wide, gain)",
        'Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (wide, , twice)',
        "Slice (wide, last, first, rows, last)",
        "Trilu (wide)",
    ],
)
def test_an_operator_is_not_split_along_an_axis_that_it_works_across(operator):
    model = parse(f"""
        g (float[1,1,61,47] x) => (float[1,1,?,?] y)
        <int64 two = {{2}}, int64[1] one = {{1}}, int64[1] rows = {{2}}, int64[1] last = {{-1}},
         int64[1] first = {{-99}}, float[1] gain = {{2}}, float[4] twice = {{1,1,2,2}},
         float[4] scale = {{1,2,3,4}}, float[4,1,1] planes = {{1,2,-3,4}}> {{
            spread = Mul (x, planes)
            wide = Tanh (spread)
            across = {operator}
            y = ReduceMax (across, one)
        }}""")
    check(model, 0, {})


def test_a_quantised_network_gives_the_same_outputs():
    b = networks.Builder(0, 13)
    scale, zero = b.constant(0.05, np.float32), b.constant(128, np.uint8)

    def rounded(x):
        return b("DequantizeLinear", b("QuantizeLinear", x, scale, zero), scale, zero)

    x = b.input("x", [1, 2, 90, 70])
    for into, of in [(16, 2), (16, 16), (2, 16)]:
        weights = b.constant(b.numbers.integers(-50, 50, (into, of, 3, 3)), np.int8)
        weights = b("DequantizeLinear", weights, b.constant(0.003, np.float32), b.constant(0, np.int8))
        x = b("Conv", rounded(x), weights, pads=[1] * 4)
    model = b.finish({rounded(x): 4})
    assert check(model, 0, {})[1]["splits"]


def graphs(graph):
    return [
        graph,
        *(found for node in graph.node for it in node.attribute if it.g.name for found in graphs(it.g)),
    ]


def test_the_metadata_stays_and_no_weight_is_stored_twice():
    model = networks.images(2)
    onnx.helper.set_model_props(model, {"labels": "cat dog"})
    model.doc_string = "A network."
    fitted, _ = check(model, 0, IMAGE)
    assert (fitted.metadata_props, fitted.doc_string) == (model.metadata_props, model.doc_string)

    def weights(model):
        return sorted(
            it.raw_data for graph in graphs(model.graph) for it in graph.initializer if len(it.raw_data) > 128
        )

    assert weights(fitted) == weights(model)


def test_a_fitted_model_can_be_planned_and_one_that_fits_is_not_rewritten():
    model = networks.images(2)
    assert fit(model, sizes(model, *flags(IMAGE))[0], *flags(IMAGE))[0] == model.SerializeToString()
    before, after = (plan(it, *flags(IMAGE))["arena_bytes"] for it in (model, check(model, 0, IMAGE)[0]))
    assert after < before / 2


def test_external_weights_follow_the_model_and_are_never_overwritten(tmp_path):
    model, feeds = networks.images(2), random_feeds(networks.images(2), IMAGE)
    expected = run(model.SerializeToString(), feeds)
    source, elsewhere = tmp_path / "model.onnx", tmp_path / "elsewhere"
    onnx.save(model, source, save_as_external_data=True, location="weights.bin")
    weights = (tmp_path / "weights.bin").read_bytes()
    elsewhere.mkdir()

    def fit_to(out):
        return tenure("fit", source, "--ram=1GiB", "--forced=0", *flags(IMAGE), "-o", out)

    for out in (tmp_path / "beside.onnx", elsewhere / "first.onnx", elsewhere / "second.onnx"):
        assert fit_to(out).returncode == 0
        np.testing.assert_allclose(run(str(out), feeds)[0], expected[0], atol=1e-3)
    assert "would destroy the input" in fit_to(tmp_path / "weights.bin").stderr
    (elsewhere / "weights.bin").write_text("mine")
    assert "holds something else" in fit_to(elsewhere / "third.onnx").stderr
    assert (elsewhere / "weights.bin").read_text() == "mine"
    assert not (elsewhere / "third.onnx").exists()
    assert (tmp_path / "weights.bin").read_bytes() == weights


def test_a_budget_out_of_reach_gives_the_least_the_node_and_a_next_step():
    model = parse(
        """g (float[4096,1] x) => (float[1,1] y) <int64[2] size = {4096, 4096}> {
            wide = Expand (x, size)
            [secret] mixed = mine.Mix (wide)
            y = ReduceSum (mixed)
        }""",
        domains=', "mine" : 1',
    )
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info("mixed", onnx.TensorProto.FLOAT, [4096] * 2)
    )
    result, content = run_fit(model, "--ram", "100MiB", "--json")
    assert (result.returncode, content) == (1, None)
    assert 128 << 20 < json.loads(result.stdout)["least_bytes"] < 170 << 20
    assert 'Mix "secret", which cannot be split' in result.stderr
    assert "To go lower: run it under `tenure run --ram`" in result.stderr
    assert "The loaded model alone is too large" in run_fit(model, "--ram", "1MiB")[0].stderr


def test_an_old_opset_is_refused_with_the_remedy():
    model = parse("g (float[64,64] x) => (float[1,1] y) { a = Exp (x) y = ReduceSum (a) }", opset=9)
    result, _ = run_fit(model, "--ram", "1KiB")
    assert result.returncode == 1
    assert "version_converter" in result.stderr


def kernels(model, folder):
    """The convolutions that the runtime makes of a model."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    nodes = (node for graph in graphs(onnx.load(folder / "optimised.onnx").graph) for node in graph.node)
    return sorted((node.domain, node.op_type) for node in nodes if "Conv" in node.op_type)


def test_convolutions_that_share_a_bias_keep_their_kernels(tmp_path):
    """ONNX Runtime gives its blocked layout only to a convolution whose own graph has the bias."""
    b = networks.Builder(0, 17)
    x, bias = b.input("x", [1, 4, 96, 96]), b.constant(np.ones(32), np.float32)
    for _ in range(2):
        out, back = (
            b.constant(b.numbers.normal(size=it), np.float32) for it in [(32, 4, 3, 3), (4, 32, 3, 3)]
        )
        x = b("Conv", b("Relu", b("Conv", x, out, b("Identity", bias), pads=[1] * 4)), back, pads=[1] * 4)
        # It works across rows and columns, so it parts the loops.
        x = b("Softmax", b("Softmax", x, axis=2), axis=3)
    model = b.finish({x: 4})
    fitted, report = check(model, 0, {})
    assert len(report["splits"]) >= 2
    assert kernels(fitted, tmp_path) == kernels(model, tmp_path)


def test_a_residual_network_with_fixed_sizes():
    """Its last crop is smaller than the pieces around it, which the runtime must know."""
    b = networks.Builder(0, 17)

    def convolve(x, into, of):
        return b("Conv", x, b.constant(b.numbers.normal(size=(into, of, 3, 3)) / 9, np.float32), pads=[1] * 4)

    x = convolve(b.input("x", [1, 2, 64, 64]), 6, 2)
    for _ in range(2):
        x = b("Add", x, convolve(b("Relu", convolve(x, 48, 6)), 6, 48))
    model = b.finish({b("Softmax", b("Softmax", x, axis=2), axis=3): 4})
    for number in range(0, 60, 5):
        check(model, number, {})
