"""Seeded random TFLite networks that between them use nearly all of TFLite Micro's kernels."""

import math
import random

import numpy as np
from flatbuffers import flexbuffers
from tflite_models import Graph, Model

FLOAT, BYTES, WORDS = "float32", "int8", "int16"
ALL = (FLOAT, BYTES, WORDS)
BIAS = {FLOAT: FLOAT, BYTES: "int32", WORDS: "int64"}
LAYERS = {}
"""By name: the types that a layer takes, and a function from `(graph, rng, x)` to its output."""


def layer(kinds, types=ALL):
    """Registers a function of `(kind, graph, rng, x)`. Both `x` and the result have four dimensions."""

    def register(build):
        for kind in kinds.split():
            LAYERS[kind] = (types, lambda *arguments, kind=kind: build(kind, *arguments))
        return build

    return register


def reshape(graph, x, shape):
    quantization = graph.table.tensors[x].quantization
    y = graph.like(x, shape)
    graph.table.tensors[y].quantization = quantization
    return graph.add("RESHAPE", [x, graph.constant(shape)], [y], "Reshape", newShape=shape)


def requantize(graph, x):
    """Back to the usual scale, which operators that only move values expect."""
    return x if graph.dtype(x) == FLOAT else graph.add("QUANTIZE", [x], [graph.like(x)])


def per_channel(graph, tensor, axis):
    if quantization := graph.table.tensors[tensor].quantization:
        count = graph.shape(tensor)[axis]
        quantization.scale, quantization.zeroPoint = quantization.scale * count, [0] * count
        quantization.quantizedDimension = axis


@layer("CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D")
def window(kind, graph, rng, x):
    sides = graph.shape(x)[1:3]
    size = rng.choice([[1, 1], [3, 3], [rng.randint(1, min(side, 5)) for side in sides]])
    dilation = [1 if "POOL" in kind else rng.choice([1, 1, 1, 2])] * 2
    same = rng.random() < 0.6 or any((k - 1) * dilation[0] >= n for k, n in zip(size, sides, strict=True))
    channels = rng.choice([1, 5, 8, 24, 70] if kind == "CONV_2D" else [1, 1, 1 + (graph.shape(x)[3] < 9)])
    y = graph.window(kind, x, size, [rng.choice([1, 1, 2, 4]) for _ in sides], dilation, same, channels)
    if "CONV" in kind and rng.random() < 0.8:
        _, weights, bias = graph.table.operators[-1].inputs
        per_channel(graph, weights, 0 if kind == "CONV_2D" else 3)
        per_channel(graph, bias, 0)
    return y


@layer("FULLY_CONNECTED")
def dense(kind, graph, rng, x):
    (*outer, depth), units, dtype = graph.shape(x), rng.choice([3, 16, 90]), graph.dtype(x)
    weights, keeps = graph.weights([units, depth], dtype), rng.random() < 0.5
    if dtype == BYTES and rng.random() < 0.5:
        per_channel(graph, weights, 0)
    y = graph.like(x, [*outer, units] if keeps else [math.prod(outer), units])
    graph.add(kind, [x, weights, -1], [y], "FullyConnected", keepNumDims=keeps)
    return y if keeps else reshape(graph, y, [*outer, units])


@layer("TRANSPOSE_CONV")
def transposed(kind, graph, rng, x):
    (batch, height, width, depth), dtype, stride = graph.shape(x), graph.dtype(x), rng.randint(1, 3)
    y = graph.like(x, [batch, height, stride * width, 4])
    bias = graph.constant(np.zeros(4), BIAS[dtype], scale=0.0005, quantized=dtype != FLOAT)
    inputs = [graph.constant(graph.shape(y)), graph.weights([4, 2, 3, depth], dtype), x, bias]
    return graph.add(kind, inputs, [y], "TransposeConv", strideW=stride, strideH=1)


@layer("BATCH_MATMUL")
def matmul(kind, graph, rng, x):
    (batch, height, rows, columns), left, right = graph.shape(x), rng.random() < 0.5, rng.random() < 0.5
    rows, columns = (columns, rows) if left else (rows, columns)
    other = graph.input([batch, height, *([6, columns] if right else [columns, 6])], graph.dtype(x))
    y = graph.like(x, [batch, height, rows, 6])
    return graph.add(kind, [x, other], [y], "BatchMatMul", adjX=left, adjY=right)


@layer("SVDF", [FLOAT])
def svdf(kind, graph, rng, x):
    rows = reshape(graph, x, [graph.shape(x)[0], math.prod(graph.shape(x)[1:])])
    batch, count = graph.shape(rows)
    inputs = [rows, graph.weights([8, count]), graph.weights([8, 3]), graph.weights([4])]
    inputs.append(graph.tensor([batch, 24], isVariable=True))
    return reshape(
        graph, graph.add(kind, inputs, [graph.tensor([batch, 4])], "SVDF", rank=2), [batch, 1, 1, 4]
    )


@layer("UNIDIRECTIONAL_SEQUENCE_LSTM", [FLOAT])
def lstm(kind, graph, rng, x):
    (batch, height, width, depth), units = graph.shape(x), rng.randint(2, 20)
    inputs = [reshape(graph, x, [batch, height * width, depth])]
    inputs += [graph.weights([units, size]) for size in [depth] * 4 + [units] * 4] + [-1] * 3
    inputs += [graph.weights([units]) for _ in range(4)] + [-1] * 2
    inputs += [graph.tensor([batch, units], isVariable=True) for _ in range(2)] + [-1] * 4
    y = graph.tensor([batch, height * width, units])
    graph.add(kind, inputs, [y], "UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    return reshape(graph, y, [batch, height, width, units])


@layer("RELU RELU6 LEAKY_RELU ABS")
@layer("ELU HARD_SWISH ZEROS_LIKE", [FLOAT, BYTES])
@layer("NEG FLOOR CEIL ROUND SIN COS SQUARE SQRT RSQRT LOG EXP CAST", [FLOAT])
def unary(kind, graph, rng, x):
    return graph.add(kind, [x], [graph.like(x)])


@layer("SOFTMAX")
@layer("LOGISTIC TANH LOG_SOFTMAX L2_NORMALIZATION", [FLOAT, BYTES])
def bounded(kind, graph, rng, x):
    scale, zero = {"LOG_SOFTMAX": (1 / 16, 127), "SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128)}.get(
        kind, (1 / 128, 0)
    )
    y = graph.like(x, scale=1 / 32768) if graph.dtype(x) == WORDS else graph.like(x, scale=scale, zero=zero)
    options = {"SOFTMAX": {"options": "Softmax", "beta": 1}, "L2_NORMALIZATION": {"options": "L2Norm"}}
    return requantize(graph, graph.add(kind, [x], [y], **options.get(kind, {})))


@layer("ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE")
@layer("ADD_N PRELU", [FLOAT, BYTES])
@layer("DIV FLOOR_DIV FLOOR_MOD", [FLOAT])
def binary(kind, graph, rng, x):
    other = graph.constant(np.full(graph.shape(x), 3), graph.dtype(x))
    options = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}.get(kind)
    return graph.add(kind, [x, x if kind == "ADD" else other], [graph.like(x)], options)


@layer("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", [FLOAT, BYTES])
def select(kind, graph, rng, x):
    other, flags = graph.input(graph.shape(x), graph.dtype(x)), graph.tensor(graph.shape(x), "bool")
    graph.add(kind, [x, other], [flags])
    logic = rng.choice(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"])
    flags = graph.add(logic, [flags] * (1 if logic == "LOGICAL_NOT" else 2), [graph.like(flags)])
    return graph.add("SELECT_V2", [flags, x, other], [graph.like(x)])


@layer("MEAN SUM")
@layer("REDUCE_MAX REDUCE_MIN", [FLOAT, BYTES])
def reduce(kind, graph, rng, x):
    axes = rng.choice([[1, 2], [2], [3]])
    y = graph.like(x, [1 if axis in axes else size for axis, size in enumerate(graph.shape(x))])
    return graph.add(kind, [x, graph.constant(axes)], [y], "Reducer", keepDims=True)


@layer("ARG_MAX ARG_MIN", [FLOAT])
def position(kind, graph, rng, x):
    found = graph.tensor(graph.shape(x)[:3], "int32")
    graph.add(kind, [x, graph.constant([3])], [found], "Arg" + kind[4:].title(), outputType=2)
    y = graph.add("CAST", [found], [graph.tensor(graph.shape(found))])
    return graph.add("EXPAND_DIMS", [y, graph.constant([3])], [graph.tensor([*graph.shape(y), 1])])


@layer("PAD PADV2")
@layer("MIRROR_PAD", [FLOAT, BYTES])
def pad(kind, graph, rng, x):
    pads = [[0, 0], [rng.randint(0, 1), 1], [1, rng.randint(0, 1)], [0, 0]]
    y = graph.like(x, [size + sum(pad) for size, pad in zip(graph.shape(x), pads, strict=True)])
    value = [graph.constant([1], graph.dtype(x))] * (kind == "PADV2")
    options = {"options": "MirrorPad", "mode": 1} if kind == "MIRROR_PAD" else {}
    return graph.add(kind, [x, graph.constant(pads), *value], [y], **options)


@layer("SLICE STRIDED_SLICE DYNAMIC_UPDATE_SLICE")
def crop(kind, graph, rng, x):
    shape, origin = [rng.randint(1, size) for size in graph.shape(x)], graph.constant([0] * 4)
    inputs, part = [x, origin, graph.constant(shape)], graph.like(x, shape)
    if kind == "STRIDED_SLICE":
        return graph.add(kind, [*inputs, graph.constant([1] * 4)], [part], "StridedSlice")
    graph.add("SLICE", inputs, [part])
    return part if kind == "SLICE" else graph.add(kind, [x, part, origin], [graph.like(x)])


@layer("CONCATENATION SPLIT SPLIT_V")
def join(kind, graph, rng, x):
    axis, shape = rng.randint(1, 3), list(graph.shape(x))
    size, shape[axis] = shape[axis], 2 * shape[axis]
    y = graph.add("CONCATENATION", [x, x], [graph.like(x, shape)], "Concatenation", axis=axis)
    if kind == "CONCATENATION":
        return y
    axis = graph.constant(axis)
    inputs = [axis, y] if kind == "SPLIT" else [y, graph.constant([size, size]), axis]
    return graph.add(kind, inputs, [graph.like(x), graph.like(x)], kind.title().replace("_", ""), numSplits=2)


@layer("PACK SQUEEZE", [FLOAT, BYTES])
def stack(kind, graph, rng, x):
    y = graph.add("PACK", [x], [graph.like(x, [1, *graph.shape(x)])], "Pack", valuesCount=1)
    if kind == "SQUEEZE":
        return graph.add(kind, [y], [graph.like(x)], "Squeeze", squeezeDims=[0])
    return graph.add("UNPACK", [y], [graph.like(x)], "Unpack", num=1)


@layer("TRANSPOSE REVERSE_V2")
@layer("GATHER GATHER_ND CUMSUM BROADCAST_TO", [FLOAT, BYTES])
def rearrange(kind, graph, rng, x):
    batch, height, width, depth = shape = graph.shape(x)
    argument, shape, options = {
        "TRANSPOSE": ([0, 2, 1, 3], [batch, width, height, depth], {}),
        "REVERSE_V2": ([2], shape, {}),
        "GATHER": ([0, 0, 0], [batch, 3, width, depth], {"options": "Gather", "axis": 1}),
        "GATHER_ND": ([[0]], [1, height, width, depth], {}),
        "CUMSUM": (3, shape, {"options": "Cumsum"}),
        "BROADCAST_TO": (shape, shape, {}),
    }[kind]
    return graph.add(kind, [x, graph.constant(argument)], [graph.like(x, shape)], **options)


@layer("RESIZE_NEAREST_NEIGHBOR")
@layer("RESIZE_BILINEAR SPACE_TO_DEPTH SPACE_TO_BATCH_ND", [FLOAT, BYTES])
def resize(kind, graph, rng, x):
    (batch, _, _, depth), method = graph.shape(x), kind if "RESIZE" in kind else "RESIZE_BILINEAR"
    y = graph.like(x, [batch, 6, 4, depth])
    graph.add(method, [x, graph.constant([6, 4])], [y], method.title().replace("_", ""))
    if kind == "SPACE_TO_DEPTH":
        z = graph.add(kind, [y], [graph.like(x, [batch, 3, 2, 4 * depth])], "SpaceToDepth", blockSize=2)
        return graph.add("DEPTH_TO_SPACE", [z], [graph.like(y)], "DepthToSpace", blockSize=2)
    if kind == "SPACE_TO_BATCH_ND":
        blocks = [graph.constant([2, 2]), graph.constant([[0, 0], [0, 0]])]
        z = graph.add(kind, [y, *blocks], [graph.like(x, [4 * batch, 3, 2, depth])])
        return graph.add("BATCH_TO_SPACE_ND", [z, *blocks], [graph.like(y)])
    return y


@layer("L2_POOL_2D", [FLOAT])
def pool(kind, graph, rng, x):
    return graph.window(kind, x, (2, 2))


@layer("DEQUANTIZE", [BYTES, WORDS])
def convert(kind, graph, rng, x):
    return graph.add("QUANTIZE", [graph.add(kind, [x], [graph.tensor(graph.shape(x))])], [graph.like(x)])


@layer("FILL SHAPE EMBEDDING_LOOKUP", [FLOAT])
def make(kind, graph, rng, x):
    if kind == "FILL":
        y = graph.add(kind, [graph.constant(graph.shape(x)), graph.constant(2, FLOAT)], [graph.like(x)])
    elif kind == "SHAPE":
        y = graph.add(kind, [x], [graph.tensor([4], "int32")], "Shape", outType=2)
        return reshape(graph, graph.add("CAST", [y], [graph.tensor([4])]), [1, 1, 1, 4])
    else:
        y = graph.add(kind, [graph.constant([0] * graph.shape(x)[0]), x], [graph.like(x)])
    return graph.add("ADD", [x, y], [graph.like(x)], "Add")


def step(graph, rng, x):
    """A convolution that keeps the shape, for a loop or a branch."""
    return graph.window("CONV_2D", x, (rng.choice([1, 3]),) * 2, channels=graph.shape(x)[3])


@layer("WHILE")
def loop(kind, graph, rng, x):
    condition, body, shape, dtype = Graph(graph.model), Graph(graph.model), graph.shape(x), graph.dtype(x)
    count, _ = condition.input([1], "int32"), condition.input(shape, dtype)
    flag = condition.add("LESS", [count, condition.constant([3])], [condition.tensor([1], "bool")])
    condition.table.outputs = [flag]
    count = body.input([1], "int32")
    for arithmetic, number in [("MUL", 1), ("SUB", 0), ("MAXIMUM", 0), ("MINIMUM", 9), ("ADD", 1)]:
        options = arithmetic.title() if len(arithmetic) == 3 else None
        count = body.add(arithmetic, [count, body.constant([number])], [body.like(count)], options)
    body.table.outputs = [count, step(body, rng, body.input(shape, dtype))]
    ends = [graph.tensor([1], "int32"), graph.like(x)]
    subgraphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    graph.add(kind, [graph.constant([0]), x], ends, "While", **subgraphs)
    return ends[1]


@layer("IF")
def branch(kind, graph, rng, x):
    branches = [Graph(graph.model), Graph(graph.model)]
    for inner in branches:
        inner.table.outputs = [step(inner, rng, inner.input(graph.shape(x), graph.dtype(x)))]
    subgraphs = {"thenSubgraphIndex": branches[0].index, "elseSubgraphIndex": branches[1].index}
    return graph.add(kind, [graph.input([1], "bool"), x], [graph.like(x)], "If", **subgraphs)


@layer("VAR_HANDLE", [FLOAT, BYTES])
def remember(kind, graph, rng, x):
    setup = Graph(graph.model)
    name = {"container": "", "sharedName": f"state {setup.index}"}
    handles = [
        inner.add(kind, [], [inner.tensor([], "resource")], "VarHandle", **name) for inner in (setup, graph)
    ]
    setup.add("ASSIGN_VARIABLE", [handles[0], setup.constant(np.ones(graph.shape(x)), graph.dtype(x))], [])
    graph.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.index)
    earlier = graph.add("READ_VARIABLE", [handles[1]], [graph.like(x)])
    graph.add("ASSIGN_VARIABLE", [handles[1], x], [])
    return graph.add("ADD", [x, earlier], [graph.like(x)], "Add")


def custom(graph, kind, inputs, outputs, **options):
    graph.add(kind, inputs, outputs)
    graph.table.operators[-1].customOptions = list(flexbuffers.Dumps(options))
    return outputs[0]


@layer("SignalRfft", [FLOAT])
def spectrum(kind, graph, rng, x):
    *outer, depth = graph.shape(x)
    length = rng.choice([2, 4]) << depth.bit_length()
    return custom(graph, kind, [x], [graph.tensor([*outer, length + 2])], T=0, fft_length=length)


@layer("TFLite_Detection_PostProcess", [FLOAT])
def detect(kind, graph, rng, x):
    boxes, classes, most = rng.randint(3, 30), rng.randint(1, 6), rng.randint(1, 5)
    inputs = [graph.input([1, boxes, 4]), graph.input([1, boxes, classes + 1])]
    inputs.append(graph.constant(np.full([boxes, 4], 0.5), FLOAT))
    options = {"max_detections": most, "num_classes": classes, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5} | {f"{a}_scale": 10.0 for a in "xywh"}
    custom(
        graph, kind, inputs, [graph.tensor(s) for s in ([1, most, 4], [1, most], [1, most], [1])], **options
    )
    return graph.add("NEG", [x], [graph.like(x)])


def start(rng, dtype):
    model = Model()
    shape = [
        rng.choice([1, 1, 1, 2]),
        rng.choice([1, 4, 7, 12]),
        rng.randint(2, 12),
        rng.choice([1, 3, 8, 20]),
    ]
    return model, model.main.input(shape, dtype)


def single_layer(kind, dtype, seed=0):
    rng = random.Random(f"{kind} {dtype} {seed}")
    model, x = start(rng, dtype)
    return model.finish(LAYERS[kind][1](model.main, rng, x))


def network(seed):
    """Half of its layers are the common ones, and some of its tensors are read long after they are made."""
    rng = random.Random(seed)
    dtype = rng.choice([FLOAT, BYTES, BYTES, WORDS])
    (model, x), kinds = start(rng, dtype), [kind for kind, (types, _) in LAYERS.items() if dtype in types]
    common = ["CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "ADD"]
    tensors = [x]
    for _ in range(rng.randint(2, 12)):
        small = [tensor for tensor in tensors if math.prod(model.main.shape(tensor)) <= 6000]
        tensors.append(
            LAYERS[rng.choice(rng.choice([kinds, common]))][1](model.main, rng, rng.choice(small[-2:]))
        )
    return model.finish(*dict.fromkeys([tensors[-1], rng.choice(tensors[1:])]))
