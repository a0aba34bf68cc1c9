"""Seeded random ONNX networks of images and of tokens, in the styles of several exporters."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, seed, opset):
        self.rng, self.numbers, self.opset = random.Random(seed), np.random.default_rng(seed), opset
        self.nodes, self.initializers, self.inputs = [], [], []

    def input(self, name, shape, element=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, values, dtype=np.int64):
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape, fan_in=1):
        return self.constant(self.numbers.normal(size=shape) / fan_in**0.5, np.float32)

    def __call__(self, kind, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def with_axes(self, kind, x, axes, since=13, **attributes):
        if self.opset < since:
            return self(kind, x, axes=axes, **attributes)
        return self(kind, x, self.constant(axes), **attributes)

    def finish(self, outputs):
        """`outputs` gives each one's rank."""
        infos = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank)
            for name, rank in outputs.items()
        ]
        graph = helper.make_graph(self.nodes, "random", self.inputs, infos, self.initializers)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(domain, 1) for domain in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


WIDE = 16


def conv(b, x, size=3, into=WIDE, of=WIDE, **attributes):
    if "auto_pad" not in attributes:
        attributes.setdefault("pads", [size // 2] * 4)
    group = attributes.get("group", 1)
    return b(
        "Conv",
        x,
        b.weights(into, of // group, size, size, fan_in=size * size * of // group),
        b.weights(into),
        **attributes,
    )


def strided(b, x):
    size, strides = b.rng.randint(1, 4), [b.rng.choice([1, 2]), b.rng.choice([1, 1, 3])]
    padding = b.rng.choice(
        [
            {"pads": [b.rng.randrange(size) for _ in range(4)]},
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
        ]
    )
    if b.rng.random() < 0.5:
        dilations = [1, 1] if "auto_pad" in padding else [b.rng.randint(1, 2), 1]
        return conv(
            b, x, size, strides=strides, dilations=dilations, group=b.rng.choice([1, WIDE]), **padding
        )
    kind, size = b.rng.choice(["MaxPool", "AveragePool"]), max(size, *strides)
    rounding = (
        {"ceil_mode": b.rng.randint(0, 1)}
        if "pads" in padding and size > max(strides) + max(padding["pads"])
        else {}
    )
    return b(kind, x, kernel_shape=[size, size], strides=strides, **padding, **rounding)


def residual(b, x):
    return b("Add", x, conv(b, b("PRelu", conv(b, x), b.weights(WIDE, 1, 1)), b.rng.choice([1, 3, 5])))


def branches(b, x):
    joined = b("Concat", b("Relu", conv(b, x)), b("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    return conv(b, joined, 1, of=2 * WIDE)


def padded(b, x):
    pads = b.constant([0, 0, b.rng.randint(0, 2), 1, 0, 0, 1, b.rng.randint(0, 2)])
    return conv(b, b("Pad", x, pads, mode=b.rng.choice(["constant", "edge", "reflect"])), pads=[0] * 4)


def down_and_up(b, x):
    x, way = conv(b, x, strides=[2, 2]), b.rng.randrange(4)
    if way == 0:
        size = b.rng.randint(2, 5)
        pads = [b.rng.randrange(size - 1) for _ in range(4)]
        weights = b.weights(WIDE, WIDE, size, size, fan_in=size * size * 4)
        return b(
            "ConvTranspose", x, weights, strides=[2, 2], pads=pads, output_padding=[b.rng.randint(0, 1), 0]
        )
    if way == 1:
        return b("DepthToSpace", conv(b, x, into=4 * WIDE), blocksize=2)
    nothing, scales = b.constant([], np.float32), [1, 1, 2, b.rng.choice([2, 3])]
    sizes = (
        [b.constant(scales, np.float32)]
        if way == 2
        else [nothing, b("Mul", b("Shape", x), b.constant(scales))]
    )
    mode = b.rng.choice(["nearest", "linear", "cubic"])
    return b(
        "Resize",
        x,
        nothing,
        *sizes,
        mode=mode,
        coordinate_transformation_mode=b.rng.choice(["half_pixel", "asymmetric"]),
    )


def excite(b, x):
    return b("Mul", x, b("Sigmoid", conv(b, b("GlobalAveragePool", x), 1)))


def images(seed, shape=("batch", 2, "height", "width")):
    b = Builder(seed, random.Random(seed).choice([11, 13, 18]))
    x, early = conv(b, b.input("x", shape), of=2), {}
    x = residual(b, x)
    for _ in range(b.rng.randint(1, 4)):
        x = b.rng.choice([strided, strided, residual, branches, padded, down_and_up, down_and_up, excite])(
            b, x
        )
        if b.rng.random() < 0.15:
            early[conv(b, x, 1, into=1)] = 4
    return b.finish({conv(b, x, into=2): 4} | early)


HEADS, DEPTH = 3, 12


def shape_like(b, x, *rest, copies=True):
    """The batch and the length of `x` and then `rest`, as one of several exporters would state them."""
    if copies and b.rng.random() < 0.3:
        return b.constant([0, 0, *rest])
    sizes = [b.with_axes("Unsqueeze", b("Gather", b("Shape", x), b.constant(axis)), [0]) for axis in (0, 1)]
    return b("Concat", *sizes, b.constant(rest), axis=0)


def dense(b, x, of, into):
    weights, bias = b.weights(of, into, fan_in=of), b.weights(into)
    if b.rng.random() < 0.7:
        return b("Add", b("MatMul", x, weights), bias)
    return b(
        "Reshape",
        b("Gemm", b("Reshape", x, b.constant([-1, of])), weights, bias),
        shape_like(b, x, into, copies=False),
    )


def normalise(b, x):
    if b.opset >= 17:
        return b("LayerNormalization", x, b.weights(DEPTH), b.weights(DEPTH))
    x = b("Sub", x, b.with_axes("ReduceMean", x, [-1], since=18))
    spread = b.with_axes("ReduceMean", b("Mul", x, x), [-1], since=18)
    return b("Div", x, b("Sqrt", b("Add", spread, b.constant(1e-3, np.float32))))


def attend(b, x, bias):
    way = b.rng.randrange(4)
    if b.rng.random() < 0.5:
        parts = [dense(b, x, DEPTH, DEPTH) for _ in range(3)]
    else:
        parts = b(
            "Split",
            dense(b, x, DEPTH, 3 * DEPTH),
            axis=2,
            outputs=3,
            **({"num_outputs": 3} if b.opset >= 18 else {}),
        )
    if way == 0:
        return b("MultiHeadAttention", *parts, domain="com.microsoft", num_heads=HEADS)
    q, k, v = (b("Reshape", part, shape_like(b, part, HEADS, DEPTH // HEADS)) for part in parts)
    if way == 1 and b.opset >= 12:
        scores = b("Softmax", b("Add", b("Einsum", q, k, equation="bqhd,bkhd->bhqk"), bias), axis=-1)
        mixed = b("Einsum", scores, v, equation="bhqk,bkhd->bqhd")
    else:
        q, k, v = (
            b("Transpose", it, perm=order)
            for it, order in [(q, [0, 2, 1, 3]), (k, [0, 2, 3, 1]), (v, [0, 2, 1, 3])]
        )
        scores = b("Softmax", b("Add", b("MatMul", q, k), bias), axis=-1)
        mixed = b("Transpose", b("MatMul", scores, v), perm=[0, 2, 1, 3])
    return b("Reshape", mixed, shape_like(b, b.rng.choice([x, mixed]), DEPTH))


def tokens(seed, shape=("batch", "length")):
    b = Builder(seed, random.Random(seed).choice([11, 14, 18]))
    ids, mask = b.input("ids", shape, TensorProto.INT64), b.input("mask", shape)
    x, bias = b("Gather", b.weights(9, DEPTH), ids), b.with_axes("Unsqueeze", mask, [1, 2])
    if b.rng.random() < 0.5:
        square = b("Gather", b("Shape", ids), b.constant([1, 1]))
        bias = b("Expand", bias, b("Concat", b.constant([1, 1]), square, axis=0))
    for _ in range(b.rng.randint(1, 3)):
        x = b("Add", x, dense(b, attend(b, normalise(b, x), bias), DEPTH, DEPTH))
        x = b("Add", x, dense(b, b("Tanh", dense(b, normalise(b, x), DEPTH, 8 * DEPTH)), 8 * DEPTH, DEPTH))
    return b.finish({x: 3, b.with_axes("ReduceMean", x, [1], since=18): 3})
