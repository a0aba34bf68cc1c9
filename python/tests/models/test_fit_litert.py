"""`tenure fit` for TFLite, against LiteRT with its default delegate."""

import random

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from fitting import fit, sizes
from test_fit_tflite import HOST, block, network, sandwich
from tflite_models import Model, outputs, schema, table

STYLES = pytest.mark.parametrize("flags", [(), ("--unrolled",)], ids=["looped", "unrolled"])


def litert_outputs(content, shape=None):
    """Of two invocations, with the first input resized to `shape`."""
    interpreter, rng, results = (
        Interpreter(model_content=content, num_threads=1),
        np.random.default_rng(1),
        [],
    )
    if shape:
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], shape, strict=True)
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


def sparse_weights(graph, shape, dtype):
    """Every row has the same few columns."""
    rows, columns = shape[0], range(0, shape[3], 3)
    segments, indices = range(0, rows * len(columns) + 1, len(columns)), [*columns] * rows
    last = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    last.arraySegments, last.arrayIndices = (table("Int32Vector", values=[*it]) for it in (segments, indices))
    dimensions = [*(table("DimensionMetadata", denseSize=size) for size in shape[:3]), last]
    sparsity = table("SparsityParameters", traversalOrder=[0, 1, 2, 3], dimMetadata=dimensions)
    buffer = graph.model.buffer(graph.model.rng.normal(size=len(indices)).astype(dtype).tobytes())
    dense = graph.add(
        "DENSIFY",
        [graph.tensor(shape, dtype, buffer=buffer, sparsity=sparsity)],
        [graph.tensor(shape, dtype)],
    )
    return dense if dtype == "float32" else graph.add("DEQUANTIZE", [dense], [graph.tensor(shape)])


def halved_weights(graph, shape, dtype):
    stored = graph.constant(graph.model.rng.normal(size=shape), dtype)
    return graph.add("DEQUANTIZE", [stored], [graph.tensor(shape)])


@STYLES
@pytest.mark.parametrize(
    ("weights", "dtype"),
    [(sparse_weights, "float16"), (sparse_weights, "float32"), (halved_weights, "float16")],
)
def test_weights_that_the_runtime_unpacks(weights, dtype, flags):
    def layer(graph, x):
        inputs = [x, weights(graph, [24, 1, 1, 24], dtype), halved_weights(graph, [24], "float16")]
        return graph.add("CONV_2D", inputs, [graph.like(x)], "Conv2D", strideH=1, strideW=1)

    content = sandwich(layer, "float32")
    fitted, report = smallest(content, *flags)
    assert report["ram_bytes"] < report["original_ram_bytes"] / 2
    check(content, fitted)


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
