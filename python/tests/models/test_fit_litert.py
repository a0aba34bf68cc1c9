"""`tenure fit` for TFLite, against LiteRT with its default delegate."""

import random

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from fitting import fit, run_fit, sizes
from tenure_command import plan, run_plan
from test_fit_tflite import HOST, block, network, sandwich
from test_tflite_arena import check_arena, starts
from tflite_models import Model, outputs, schema, table

STYLES = pytest.mark.parametrize("flags", [(), ("--unrolled",)], ids=["looped", "unrolled"])


def litert_outputs(content, shape=None, strict=True):
    """Of two invocations, with the first input resized to `shape`."""
    interpreter, rng, results = (
        Interpreter(model_content=content, num_threads=1),
        np.random.default_rng(1),
        [],
    )
    if shape:
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], shape, strict=strict)
    interpreter.allocate_tensors()
    for _ in range(2):
        for details in interpreter.get_input_details():
            values = rng.random(details["shape"]) * (1 if details["dtype"] == np.float32 else 100)
            interpreter.set_tensor(details["index"], values.astype(details["dtype"]))
        interpreter.invoke()
        results += [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return results


def check(content, fitted, shape=None):
    """Floats are summed in an order that depends on the size."""
    for found, expected in zip(litert_outputs(fitted, shape), litert_outputs(content, shape), strict=True):
        assert found.shape == expected.shape
        assert len(np.unique(expected)) > 4
        rounding = 1e-4 * np.nanmax(np.abs(expected)) if expected.dtype == np.float32 else 0
        np.testing.assert_allclose(found, expected, rtol=0, atol=rounding)


def smallest(content, *flags):
    return fit(content, sizes(content, *HOST, *flags)[-1], *HOST, *flags)


def edited(content, edit):
    model = Model()
    model.root = schema.ModelT.InitFromPackedBuf(content)
    model.main.table = model.root.subgraphs[0]
    edit(model.root)
    return model.finish(*model.main.table.outputs)


def with_dynamic(content, axes):
    """Marks these axes of every computed tensor as dynamic, as the converter does."""

    def edit(root):
        for tensor in root.subgraphs[0].tensors:
            if not tensor.buffer:
                tensor.shapeSignature = [-1 if at in axes else it for at, it in enumerate(tensor.shape)]

    return edited(content, edit)


def input_shape(content):
    return Interpreter(model_content=content).get_input_details()[0]["shape"].tolist()


@STYLES
@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_gives_the_same_outputs(seed, flags):
    content = network(seed)
    found = sizes(content, *HOST, *flags)
    for ram in {found[-1], random.Random(seed).choice(found)}:
        check(content, fit(content, ram, *HOST, *flags)[0])


@STYLES
@pytest.mark.parametrize("seed", range(12))
def test_a_dynamic_batch_stays_dynamic(seed, flags):
    content = with_dynamic(network(seed), [0])
    fitted, report = smallest(content, *flags)
    assert outputs(fitted, report["ram_bytes"]) == outputs(content, 1 << 23)
    for batch in (1, 3):
        check(content, fitted, [batch, *input_shape(content)[1:]])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_dynamic_batch_costs_little(dtype):
    model = Model()
    graph = model.main
    x = graph.window("CONV_2D", graph.input([1, 30, 26, 2], dtype), (3, 3), channels=24)
    rows = graph.add("RESHAPE", [x, graph.constant([-1, 30, 26 * 24])], [graph.like(x, [1, 30, 26 * 24])])
    y = graph.like(x, [1, 30, 3], scale=2)
    inputs = [rows, graph.weights([3, 26 * 24], dtype), -1]
    static = model.finish(graph.add("FULLY_CONNECTED", inputs, [y], "FullyConnected", keepNumDims=True))
    content = with_dynamic(static, [0])
    fitted, report = smallest(content)
    assert report["ram_bytes"] < smallest(static)[1]["ram_bytes"] + 1000
    assert outputs(fitted, report["ram_bytes"]) == outputs(content)
    check(content, fitted, [4, 30, 26, 2])


@STYLES
def test_operators_with_other_dynamic_sizes_run_whole(flags):
    content = with_dynamic(block(), [1, 2])
    check(content, smallest(content, *flags)[0], [1, 44, 20, 2])


def two_branches(dtype):
    """Each is split by itself, and the first input goes to the second."""
    model = Model()
    graph = model.main
    inputs, ends = [graph.input([2, 30, 26, 2], dtype) for _ in range(2)], []
    for x in reversed(inputs):
        wide = graph.window("CONV_2D", x, (3, 3), (2, 2), channels=64)
        narrow = graph.window("CONV_2D", wide, (1, 1), channels=1)
        ends.append(graph.add("REVERSE_V2", [narrow, graph.constant([1])], [graph.like(narrow)]))
    return model.finish(*ends)


@STYLES
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("dynamic", [[], [0]], ids=["static", "batched"])
def test_a_static_size_cannot_be_changed(dynamic, dtype, flags):
    content = with_dynamic(two_branches(dtype), dynamic)
    fitted, report = smallest(content, *flags)
    assert len(report["splits"]) == 2
    check(content, fitted)
    shapes = [[2, *sides, 2] for sides in [(31, 26), (29, 26), (30, 40), (30, 25), (26, 30), (1, 26)]]
    for shape in shapes + ([] if dynamic else [[1, 30, 26, 2], [3, 30, 26, 2]]):
        litert_outputs(content, shape, strict=False)
        with pytest.raises(RuntimeError):
            litert_outputs(fitted, shape, strict=False)


@STYLES
def test_a_vector_cannot_be_resized(flags):
    model = Model()
    graph = model.main
    x = graph.input([4000])
    parts = [graph.add(kind, [x], [graph.like(x)]) for kind in ("SIN", "COS", "EXP", "SQUARE", "NEG")]
    content = model.finish(graph.add("ADD_N", parts, [graph.like(x)]))
    fitted, report = smallest(content, *flags)
    assert report["splits"]
    check_in_micro(content, fitted, report)
    for size in (3999, 4001):
        with pytest.raises(RuntimeError):
            litert_outputs(fitted, [size], strict=False)


def sparse_weights(graph, shape, dtype, order=(0, 1, 2, 3), blocks=(), compressed=(3,), bits=32):
    """`blocks` pairs axes with their blocks' sizes. The levels in `compressed` list their indices."""
    rng, sides = graph.model.rng, list(shape)
    for axis, size in blocks:
        sides[axis] //= size
    sides += [size for _, size in blocks]
    dimensions, count = [], 1
    for level, side in enumerate(sides[axis] for axis in order):
        dimensions.append(last := table("DimensionMetadata", denseSize=side))
        if level in compressed:
            rows = [np.flatnonzero(rng.random(side) < 0.4).tolist() for _ in range(count)]
            segments, kind = (
                np.cumsum([0, *map(len, rows)]).tolist(),
                {32: "Int32", 16: "Uint16", 8: "Uint8"}[bits],
            )
            last.format, count = 1, segments[-1]
            last.arraySegmentsType = last.arrayIndicesType = getattr(
                schema.SparseIndexVector, f"{kind}Vector"
            )
            last.arraySegments = table(f"{kind}Vector", values=segments)
            last.arrayIndices = table(f"{kind}Vector", values=[index for row in rows for index in row])
        else:
            count *= side
    sparsity = table("SparsityParameters", traversalOrder=[*order], dimMetadata=dimensions)
    sparsity.blockMap = [axis for axis, _ in blocks]
    buffer = graph.model.buffer(rng.normal(size=count).astype(dtype).tobytes())
    stored = graph.tensor(shape, dtype, buffer=buffer, sparsity=sparsity)
    dense = graph.add("DENSIFY", [stored], [graph.tensor(shape, dtype)])
    return dense if dtype == "float32" else graph.add("DEQUANTIZE", [dense], [graph.tensor(shape)])


def halved_weights(graph, shape, dtype):
    stored = graph.constant(graph.model.rng.normal(size=shape), dtype)
    return graph.add("DEQUANTIZE", [stored], [graph.tensor(shape)])


def packed(weights, dtype="float16", **layout):
    def layer(graph, x):
        inputs = [x, weights(graph, [24, 1, 1, 24], dtype, **layout), halved_weights(graph, [24], "float16")]
        return graph.add("CONV_2D", inputs, [graph.like(x)], "Conv2D", strideH=1, strideW=1)

    return sandwich(layer, "float32")


def check_in_micro(content, fitted, report):
    """The fitted model runs in TFLite Micro's stated arena, and is still right in LiteRT."""
    check_arena(fitted, report["arena"])
    check(content, fitted)


@STYLES
@pytest.mark.parametrize(
    ("weights", "dtype"),
    [(sparse_weights, "float16"), (sparse_weights, "float32"), (halved_weights, "float16")],
)
def test_packed_weights_become_constants(weights, dtype, flags):
    content = packed(weights, dtype)
    fitted, report = smallest(content, *flags)
    assert report["ram_bytes"] < report["original_ram_bytes"] / 2
    check_in_micro(content, fitted, report)


@pytest.mark.parametrize(
    "layout",
    [
        {"bits": 8},
        {"bits": 16, "order": (3, 1, 2, 0)},
        {"compressed": (0, 3)},
        {"order": range(5), "blocks": [(3, 4)]},
        {"order": range(6), "blocks": [(0, 2), (3, 3)]},
    ],
    ids=str,
)
def test_weights_are_folded_even_if_nothing_is_split(layout):
    content = packed(sparse_weights, **layout)
    fitted, report = fit(content, 1 << 20, *HOST)
    assert (report["changed"], report["splits"], starts(content, 1 << 20)) == (True, [], False)
    check_in_micro(content, fitted, report)


def test_plan_says_that_packed_weights_do_not_load():
    content = packed(sparse_weights)
    report = plan(content, *HOST)
    assert report["unpriced"] == ["DENSIFY", "DEQUANTIZE"]
    assert "`tenure fit` stores them" in run_plan(packed(halved_weights), *HOST).stdout


def test_a_damaged_sparse_tensor_is_refused():
    def edit(root):
        sparsity = next(it.sparsity for it in root.subgraphs[0].tensors if it.sparsity)
        sparsity.dimMetadata[3].arrayIndices.values = [24] * 1000

    result, fitted = run_fit(edited(packed(sparse_weights), edit), "--ram", "1MiB")
    assert (result.returncode, fitted) == (2, None)
    assert "sparse tensor" in result.stderr


@STYLES
def test_integer_weights_behind_dequantize_stay_packed(flags):
    content = packed(
        lambda graph, shape, _: graph.add("DEQUANTIZE", [graph.weights(shape, "int8")], [graph.tensor(shape)])
    )
    fitted, report = smallest(content, *flags)
    assert "AddDequantize()" in report["arena"]["resolver"]
    check_in_micro(content, fitted, report)


@STYLES
def test_a_float_input_to_integer_weights_is_quantised_whole(flags):
    def layer(graph, x):
        inputs = [x, graph.weights([24, 3, 3, 24], "int8"), graph.weights([24])]
        return graph.add("CONV_2D", inputs, [graph.like(x)], "Conv2D", strideH=1, strideW=1)

    content = sandwich(layer, "float32")
    check(content, smallest(content, *flags)[0])


def newer_version(root):
    root.operatorCodes[1].version = 99


def newer_option(root):
    """A convolution's options have one field more than a pool's."""
    options = table("Conv2DOptions", strideW=1, strideH=1, fusedActivationFunction=1, dilationWFactor=1)
    options.dilationHFactor, options.quantizedBiasType = 0, 2
    root.subgraphs[0].operators[1].builtinOptions = options


def custom_options(root):
    root.subgraphs[0].operators[1].customOptions = [1]


def intermediates(root):
    root.subgraphs[0].operators[1].intermediates = [0]


def custom_quantization(root):
    quantization = root.subgraphs[0].tensors[root.subgraphs[0].operators[1].outputs[0]].quantization
    quantization.detailsType, quantization.details = 1, table("CustomQuantization", custom=[1])


@pytest.mark.parametrize(
    "edit", [newer_version, newer_option, custom_options, intermediates, custom_quantization]
)
def test_an_operator_that_is_not_understood_runs_whole(edit):
    content = sandwich(lambda graph, x: graph.window("MAX_POOL_2D", x, (1, 1)))
    assert sizes(content, *HOST)[-1] < 30 * 26 * 24
    assert sizes(edited(content, edit), *HOST)[-1] > 2 * 30 * 26 * 24
