"""Shape rules against the ONNX standard's own examples, and against ONNX Runtime for its operators."""

import json
import warnings
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_models import check, parse
from tenure_command import by_name, run_plan


def as_tensor(value, name):
    if not isinstance(value, onnx.TensorProto):
        return numpy_helper.from_array(np.asarray(value), name)
    value.name = name
    return value


@pytest.fixture(scope="module")
def examples():
    """Each example with its inputs and expected outputs, but for those with sequences or strings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node_cases.collect_testcases(None)
    found = []
    for case in cases:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        kinds = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
        # Most of the examples are long expansions of the others; a share of those is enough.
        is_repeat = "_expanded" in case.name and zlib.crc32(case.name.encode()) % 8
        if not is_repeat and not {0, onnx.TensorProto.STRING} & set(kinds):
            inputs = [as_tensor(value, info.name) for value, info in zip(inputs, graph.input, strict=True)]
            outputs = [as_tensor(value, info.name) for value, info in zip(outputs, graph.output, strict=True)]
            found.append((case, inputs, outputs))
    return found


def with_constants(model, constants):
    """The model with these inputs stored in it, and nothing declared about its other tensors."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.initializer.extend(constants)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.ClearField("type")
    return copy


def test_sizes_match_the_standards_examples(examples):
    wrong, matched = [], 0
    for case, inputs, outputs in examples:
        result = run_plan(with_constants(case.model, inputs[1:]), "--json")
        if "Give the largest" in result.stderr:
            continue
        if result.returncode:
            wrong.append((case.name, result.stderr))
            continue
        tensors = by_name(json.loads(result.stdout))
        for output in (output for output in outputs if output.name in tensors):
            size = len(numpy_helper.from_array(numpy_helper.to_array(output)).raw_data)
            found = tensors[output.name]["shape"], tensors[output.name]["bytes"]
            wrong += [(case.name, output.name, found, list(output.dims), size)] * (
                found != (list(output.dims), size)
            )
        matched += 1
    assert not wrong, "\n".join(map(str, wrong))
    assert matched > 0.9 * len(examples)


def test_computed_constants_match_the_standards_examples(examples):
    """A checksum of each result becomes the length of a planned tensor."""
    probe = parse("""probe (float[1] probe_input) => (float[?] probe_output) {
        p1 = Cast<to = 11>(p0)
        p2 = Reshape(p1, p_flat)
        p3 = Mul(p2, p_weights)
        p4 = ReduceSum(p3)
        p5 = Abs(p4)
        p6 = Cast<to = 7>(p5)
        probe_output = Expand(probe_input, p6) }""").graph
    wrong, matched = [], 0
    for case, inputs, outputs in examples:
        nodes, result = case.model.graph.node, numpy_helper.to_array(outputs[0])
        if len(nodes) > 1 or nodes[0].domain or result.dtype.kind not in "biuf" or not 0 < result.size < 500:
            continue
        weights = np.arange(1.0, result.size + 1) * 8
        if not np.isfinite(result).all() or (checksum := abs(result.ravel() @ weights)) > 1e9:
            continue
        model = with_constants(
            case.model, [*inputs, as_tensor(weights, "p_weights"), as_tensor([-1], "p_flat")]
        )
        model.graph.node.extend([helper.make_node("Identity", [outputs[0].name], ["p0"]), *probe.node])
        model.graph.input.extend(probe.input)
        planned = run_plan(model, "--json")
        if "Give the largest" not in planned.stderr:
            (length,) = by_name(json.loads(planned.stdout))["probe_output"]["shape"]
            wrong += [(case.name, length, checksum)] * bool(abs(length - checksum) > 1 + checksum / 1e4)
            matched += 1
    assert not wrong, "\n".join(map(str, wrong))
    assert matched > 300


QUANTIZED = "uint8[2,4] a, uint8[2,1] b, uint8[1,2,7,7] x, float s, uint8 z"
RUNTIME_OPERATORS = [
    (
        "float[2,5,8] x, float[8,24] w, float[24] b",
        "y, cache = Attention<num_heads = 2, unidirectional = 1>(x, w, b)",
    ),
    (
        "float[2,3,8] q, float[2,5,8] k, float[2,2,4,4] past",
        "y, keys, values = MultiHeadAttention<num_heads = 2>(q, k, k, , , , past, past)",
    ),
    (
        "float[1,1,32] q, float[1,1,16] k, float[1,2,4,8] p",
        "y, c, d = GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, k, p, p, last, total)",
    ),
    ("float[2,5,8] x, float[8] g", "y, , , sum = SkipLayerNormalization(x, x, g)"),
    ("int32[2,5] i, float[9,8] w, float[8] g", "y, mask = EmbedLayerNormalization(i, , w, w, , g, g)"),
    ("float[3,4,5] a, float[3,4,6] b", "y = FusedMatMul<transA = 1>(a, b)"),
    ("float[1,2,7,7] x, float[3,2,3,3] w", 'y = FusedConv<activation = "Relu", strides = [2, 2]>(x, w)'),
    (
        "float[2,3,32] x, uint8[5,1,16] w, float[5,1] s",
        "y = MatMulNBits<K = 32, N = 5, bits = 4, block_size = 32>(x, w, s)",
    ),
    ("float[2,4] x, int8[4,3] w, float s", "y = DynamicQuantizeMatMul(x, w, s)"),
    ("uint8[2,4] x, int8[4,3] w, float s", "y = MatMulIntegerToFloat(x, w, s, s)"),
    ("float[3,4] a, float[5,4] b", 'y = CDist<metric = "sqeuclidean">(a, b)'),
    ("float[3,2,2] x", "y = Inverse(x)"),
    ("float[3,2,2] x", "y = Trilu(x)"),
    ("float[3,2,2] x, int64[5,2] at", "y = GatherND(x, at)"),
    ("float[1,2,3,3] x, float[1,4,5,2] grid", "y = GridSample(x, grid)"),
    ("float[3,2,2,2,2] x", "y = ExpandDims(x, total)"),
    ("int32[3,2] x", "y = MurmurHash3(x)"),
    ("int16[3,2] a, int16[2,5] b", "y = MatMulInteger16(a, b)"),
    ("uint8[6,16] w, int64[2,3] at, float[6,2] s", "y = GatherBlockQuantized<block_size = 16>(w, at, s)"),
    (
        "float[3,8] x, float[3,2] p, float[2,16,8] up, float[2,8,8] down",
        'y = MoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1>(x, p, up, , down)',
    ),
    (QUANTIZED, "y = QGemm<transB = 1>(a, s, z, a, s, z, , s, z)"),
    (QUANTIZED, "y = QLinearAdd(b, s, z, a, s, z, s, z)"),
    (QUANTIZED, "y = QLinearConcat<axis = 1>(s, z, a, s, z, b, s, z)"),
    (QUANTIZED, "y = QLinearAveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x, s, z, s, z)"),
    (QUANTIZED, "y = QLinearGlobalAveragePool(x, s, z, s, z)"),
]


@pytest.mark.parametrize(("inputs", "node"), RUNTIME_OPERATORS)
def test_onnx_runtimes_own_operators(inputs, node):
    node = node.replace("= ", "= com.microsoft.", 1)
    text = f"g ({inputs}) => (y) <int32[1] last = {{4}}, int32 total = {{5}}> {{ {node} }}"
    check(parse(text, domains=', "com.microsoft" : 1'))


OLD_OPERATORS = [
    (7, "y = Upsample<scales = [1.0, 1.0, 1.5, 2.0]>(x)"),
    (9, "y = Slice<starts = [1, -3], ends = [100, -1], axes = [2, 3]>(x)"),
    (9, "y, z = Dropout(x)"),
    (9, "y, z = TopK<k = 2, axis = 2>(x)"),
    (9, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 4]>(x)"),
    (10, "s = Constant<value = float[4] {1, 1, 0.7, 2.5}>() y = Resize(x, s)"),
    (11, "y, z = Split<axis = 3, split = [2, 5]>(x)"),
    (11, "a = ReduceMean<axes = [1]>(x) b = Squeeze<axes = [1]>(a) y = Unsqueeze<axes = [-1, 0]>(b)"),
    (11, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)"),
]


@pytest.mark.parametrize(("opset", "nodes"), OLD_OPERATORS)
def test_old_versions_of_operators(opset, nodes):
    check(parse(f"g (float[1,2,5,7] x) => (y) {{ {nodes} }}", opset))
