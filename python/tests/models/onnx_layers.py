"""Random layers for `onnx_graphs.py`. Each takes a graph and a float tensor with its channels first, and
returns another. At some sizes a layer may fail, or mean something else: that is what they are for."""

import math

import numpy as np
from onnx import TensorProto, helper

END = 2**63 - 1


def window(g, dilates=True):
    """A kernel's attributes."""
    kernel = g.per_side(1, 2, 3, 3, 4, 5)
    found = {"kernel_shape": kernel, "strides": g.per_side(1, 1, 1, 2, 3)}
    if dilates and g.chance(0.3):
        found["dilations"] = g.per_side(1, 2, 3)
    if g.chance(0.3):
        return found | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return found | {"pads": [g.rng.randrange(size) for size in kernel * 2]}


def convolution(g, x):
    attributes, group = window(g), g.pick(1, 1, 2, g.width)
    weights = g.filters(g.width, g.width // group, *attributes["kernel_shape"])
    return g("Conv", x, weights, *[g.filters(g.width)] * g.pick(0, 1), group=group, **attributes)


def transposed_convolution(g, x):
    attributes = window(g)
    if g.chance(0.4):
        attributes["output_padding"] = [g.rng.randrange(stride) for stride in attributes["strides"]]
    g.growth *= math.prod(attributes["strides"])
    return g("ConvTranspose", x, g.filters(g.width, g.width, *attributes["kernel_shape"]), **attributes)


def pool(g, x):
    kind = "MaxPool" if g.is_exact else g.pick("MaxPool", "AveragePool", "LpPool")
    since = {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[kind]
    attributes = window(g, dilates=g.opset >= since)
    if kind != "LpPool" or g.opset >= 18:
        attributes["ceil_mode"] = g.pick(0, 0, 1)
    if kind == "AveragePool":
        attributes["count_include_pad"] = g.pick(0, 1)
    # A window that lies wholly in the padding gives the least float.
    return g.clipped(g(kind, x, **attributes))


def pad(g, x):
    mode = g.pick("constant", "constant", "edge", "reflect", "reflect", *["wrap"] * (g.opset >= 19))
    amounts = (0, 0, 1, 2, 3, 7, *[-1, -2] * (mode == "constant"))
    front, back = g.per_side(*amounts), g.per_side(*amounts)
    filler = g.floats(g.pick(0, 0, 2))
    if g.opset >= 18 and g.chance(0.3):
        return g("Pad", x, g.setting(front + back), filler, g.constant(g.side_axes), mode=mode)
    return g("Pad", x, g.setting([0, 0, *front, 0, 0, *back]), filler, mode=mode)


def pad_by_size(g, x):
    """To a least length, or to a multiple."""
    size, number = g.size(x, -1), g.constant([g.pick(4, 8, 30, 100)])
    missing = g("Sub", number, size)
    if g.chance(0.5):
        missing = g("Where", g("Less", size, number), missing, g.constant([0]))
    else:
        missing = g("Mod", missing, number)
    return g("Pad", x, g("Concat", g.constant([0] * (2 * g.rank - 1)), missing, axis=0))


def resize(g, x):
    modes = ["nearest"] if g.is_exact else ["nearest", "linear", "linear", *["cubic"] * (g.sides == 2)]
    attributes = {
        "mode": g.pick(*modes),
        "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": g.pick(
            *["half_pixel", "asymmetric"] * 2,
            *["align_corners", "pytorch_half_pixel"],
            *["half_pixel_symmetric"] * (g.opset >= 19),
        ),
    }
    if attributes["mode"] == "cubic":
        attributes["exclude_outside"] = g.pick(0, 1)
    if attributes["mode"] != "nearest" and g.opset >= 18 and g.sides == 2:
        attributes["antialias"] = g.pick(0, 0, 1)
    factors = g.per_side(1, 2, 2, 3, *[4, 5, 7] * (g.sides == 1))
    g.growth *= math.prod(factors)
    nothing, way = g.singles([]), g.rng.randrange(6)
    if way < 2:
        scales = [g.pick(factor, factor, factor, 0.5, 1.5, 1.3) for factor in factors]
        if g.opset >= 18 and way:
            return g("Resize", x, nothing, g.singles(scales), axes=g.side_axes, **attributes)
        return g("Resize", x, nothing, g.singles([1, 1, *scales]), **attributes)
    if way == 2:
        sides = g("Mul", g.sizes(x, g.side_axes), g.constant(factors))
    elif way == 3:
        scales = g.singles([g.pick(factor, factor + 0.01) for factor in factors])
        sides = g.cast(
            g("Floor", g("Mul", g.cast(g.sizes(x, g.side_axes), TensorProto.FLOAT), scales)),
            TensorProto.INT64,
        )
    else:
        sides = g.sizes(g.pick(*g.earlier), g.side_axes) if way == 4 else g.setting(g.per_side(24, 48))
    sizes = g("Concat", g.sizes(x, [0, 1]), sides, axis=0)
    return g("Resize", x, *[nothing if g.opset < 13 else ""] * 2, sizes, **attributes)


def crop(g, x):
    axis, step = g.pick(0, *g.side_axes * 2), g.pick(1, 1, 1, 1, 2, -1)
    start, end = g.pick((0, END), (-64, END), (-4096, END), (0, 64), (0, 512), (1, -1), (-7, END), (2, 40))
    start, end = (g.setting([bound]) for bound in ((start, end) if step > 0 else (-1, -END)))
    if step > 0 and g.chance(0.3):
        end = g.size(g.pick(*g.earlier), axis)
    return g("Slice", x, start, end, g.constant([axis]), g.constant([step]))


def another_input(g, x):
    """Its axes have names of their own, or those of the first input, or are fixed at 1."""
    dims = [g.pick(1, dim, g.twin(dim)) for dim in g.dims]
    dims[1] = 1
    other = g.input(f"x{len(g.inputs)}", dims[g.pick(0, 0, 1, 2) :], g.real)
    if g.chance(0.3):
        other = g("Expand", other, g("Shape", x))
    return g(g.pick("Add", "Mul", "Sub", "Max"), *g.rng.sample([x, other], 2))


def skip(g, x):
    kernel = g.per_side(1, 3, 5)
    other = g("Conv", g("Relu", x), g.filters(g.width, g.width, *kernel), pads=[k // 2 for k in kernel] * 2)
    if g.chance(0.3):
        other = g.pick(pool, convolution)(g, other)
        nothing = g.singles([]) if g.opset < 13 else ""
        other = g("Resize", other, nothing, nothing, g("Shape", x))
    if g.chance(0.5):
        return g("Add", x, other)
    return g.mixed(g("Concat", x, other, axis=1), 2 * g.width, g.width)


def by_size(g, x):
    """The values depend on a size, or on the positions along an axis."""
    measured = g.pick(x, *g.earlier)
    if g.chance(0.5):
        size = g("Size", measured) if g.chance(0.3) else g.size(measured, g.pick(0, *g.side_axes))
        return g("Add", x, g.cast(g("Mod", size, g.constant(7))))
    positions = g("Range", g.constant(0), g("Gather", g("Shape", x), g.constant(-1)), g.constant(1))
    return g("Add", x, g.cast(g("Mod", positions, g.constant(3))))


def restated(g, x, shape, like):
    """Goes back to the shape of `like`, in one of the ways that exporters state it."""
    way = g.rng.randrange(3)
    if way == 0:
        shape = g("Shape", like)
    else:
        free = g.rng.randrange(len(shape)) if way == 1 else None
        shape = g("Concat", *(g.constant([-1]) if at == free else it for at, it in enumerate(shape)), axis=0)
    return g("Reshape", x, shape, **({"allowzero": 1} if g.opset >= 14 and g.chance(0.3) else {}))


def as_rows(g, x):
    """Merges axes, multiplies the rows by a matrix, and parts the axes again."""
    last = g("Transpose", x, perm=[0, *g.side_axes, 1])
    shape = [*(g.size(last, axis) for axis in range(g.rank - 1)), g.constant([g.width])]
    weights, way = g.filters(g.width, g.width), g.rng.randrange(4)
    if way == 0:
        rows = g(
            "Gemm", g("Flatten", last, axis=g.rank - 1), weights, g.filters(g.width), transB=g.pick(0, 1)
        )
    elif way == 1 and g.opset >= 12:
        equation = g.pick("...c,cd->...d", "abc,cd->abd", "abc,dc")
        rows = g("Einsum", g("Reshape", last, g.constant([0, -1, g.width])), weights, equation=equation)
    else:
        merged = g.pick([0, -1, g.width], [-1, g.width], [1, -1, g.width], [-1, 2, g.width])
        rows = g("MatMul", g("Reshape", last, g.setting(merged)), weights)
    return g(
        "Transpose", restated(g, g.clipped(rows), shape, last), perm=[0, g.rank - 1, *range(1, g.rank - 1)]
    )


def in_groups(g, x):
    """Parts the last axis into groups, and works across each or across all."""
    sizes, group = [g.size(x, axis) for axis in range(g.rank)], g.constant([g.pick(2, 3, 4)])
    parts = g.pick([g("Div", sizes[-1], group), group], [group, g.constant([-1])])
    parts = g.pick(parts, [g("Div", sizes[-1], group), g.constant([-1])])
    grouped = g("Reshape", x, g("Concat", *sizes[:-1], *parts, axis=0))
    greatest = g.with_axes("ReduceMax", grouped, [g.pick(-1, -2)], since=18)
    return restated(g, g("Sub", grouped, greatest), sizes, x)


def attention(g, x):
    if g.sides > 1 or g.is_exact:
        return as_rows(g, x)
    g.is_quadratic = True
    tokens, way = g("Transpose", g("Tanh", x), perm=[0, 2, 1]), g.rng.randrange(3)
    q, k, v = (g("MatMul", tokens, g.filters(g.width, g.width)) for _ in range(3))
    if g.opset >= 23 and way:
        attributes = {"is_causal": g.pick(0, 0, 1), "softcap": g.pick(0.0, 2.0)}
        if g.opset >= 25 and g.chance(0.5):
            attributes[g.pick("left_window_size", "right_window_size")] = g.pick(-1, 0, 3)
        mask = g("MatMul", *(g("Gather", it, g.constant(0)) for it in (q, x)))
        mixed = g("Attention", q, k, v, *[mask] * g.pick(0, 1), q_num_heads=2, kv_num_heads=2, **attributes)
    elif way == 1:
        attributes = {"domain": "com.microsoft", "unidirectional": g.pick(0, 1)}
        mixed = g("MultiHeadAttention", q, k, v, num_heads=2, **attributes)
    else:
        scores = g("MatMul", q, g("Transpose", k, perm=[0, 2, 1]))
        if g.opset >= 14 and g.chance(0.3):
            scores = g("Trilu", scores, upper=0)
        mixed = g("MatMul", g("Softmax", scores, axis=2), v)
    return g("Transpose", mixed, perm=[0, 2, 1])


def across(g, x):
    """Works across some axis."""
    axis, gains = g.rng.randrange(g.rank), g.filters(g.width)
    if g.is_exact:
        place = g(g.pick("ArgMax", "ArgMin"), x, axis=axis)
        choices = [
            lambda: g("Add", x, g.cast(g("Mod", place, g.constant(5)))),
            lambda: g("CumSum", x, g.setting(axis), reverse=g.pick(0, 1)),
        ]
    else:
        choices = [
            lambda: g("Softmax", x, axis=axis),
            lambda: g("LpNormalization", g("Add", g("Abs", x), g.floats(1)), axis=axis),
            lambda: g("Mul", x, g("Sigmoid", g.mixed(g("GlobalAveragePool", x), g.width, g.width))),
            lambda: g("InstanceNormalization", x, gains, gains, epsilon=1.0),
            lambda: g("BatchNormalization", x, gains, gains, gains, g("Abs", gains), epsilon=1.0),
            *[lambda: g("LayerNormalization", x, g.floats([2]), axis=axis, epsilon=1.0)] * (g.opset >= 17),
        ]
    greatest = [
        lambda: g("Sub", x, g.with_axes("ReduceMax", x, [axis], since=18)),
        lambda: g("Sub", x, g("TopK", x, g.constant([1]), axis=axis, outputs=2)[0]),
    ]
    return g.clipped(g.pick(*choices, *greatest)())


def rearrange(g, x):
    axis, way = g.pick(0, *g.side_axes), g.rng.randrange(7)
    if way == 0 and g.sides == 2:
        g.growth *= 4
        return g("DepthToSpace", g.mixed(x, g.width, 4 * g.width), blocksize=2, mode=g.pick("DCR", "CRD"))
    if way == 1 and g.sides == 2:
        return g.mixed(g("SpaceToDepth", x, blocksize=2), 4 * g.width, g.width)
    if way == 2:
        counted = {"num_outputs": 2} if g.opset >= 18 else {}
        axis = g.pick(1, 1, axis)
        return g("Concat", *reversed(g("Split", x, axis=axis, outputs=2, **counted)), axis=axis)
    if way == 3:
        return g("Gather", x, g.constant(g.numbers.permutation(g.width)), axis=1)
    if way == 4:
        g.growth *= 2
        return g("Tile", x, g.setting([1 + (at == axis) for at in range(g.rank)]))
    if way == 5:
        return g("Transpose", x, perm=[0, 1, *reversed(g.side_axes)])
    raised = g("Abs", g.with_axes("Unsqueeze", x, [axis]))
    return (
        g("Reshape", g("Squeeze", raised), g("Shape", x))
        if g.chance(0.3)
        else g.with_axes("Squeeze", raised, [axis])
    )


def other_type(g, x):
    """Only graphs of small whole numbers are rounded, since a tiny error could tip any other."""
    if not g.is_exact:
        return g.cast(g("Tanh", g.cast(x, TensorProto.DOUBLE)))
    rare = [TensorProto.BFLOAT16] * (g.opset >= 13) + [TensorProto.FLOAT8E4M3FN] * (g.opset >= 19)
    usual = ["FLOAT16", "DOUBLE", "INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64", "BOOL"]
    kind = g.pick(*rare * 2, *(getattr(TensorProto, name) for name in usual))
    x = g.cast(g("Abs", g.clipped(x)), kind)
    if kind in (TensorProto.INT8, TensorProto.UINT8) and g.opset >= 12 and g.chance(0.5):
        x = g("MaxPool", x, **window(g)) if g.chance(0.5) else resize(g, x)
    elif kind not in rare:
        x = g.pick(crop, lambda g, x: g("Transpose", x, perm=[0, 1, *reversed(g.side_axes)]))(g, x)
    if g.chance(0.5) and kind != TensorProto.FLOAT8E4M3FN and kind != TensorProto.BFLOAT16:
        g.outputs[x] = kind
    return g.clipped(g("CumSum", g.cast(x), g.constant(g.pick(*g.side_axes))))


def quantised(g, x):
    if g.real != TensorProto.FLOAT:
        return skip(g, x)
    if not g.is_exact:
        return g(g.pick("Erf", "Softplus", "LeakyRelu", "Sigmoid"), x)
    kind = g.pick(np.int8, np.uint8)
    scale, zero = g.floats(1), g.constant(g.pick(0, 20), kind)

    def rounded(x):
        return g("DequantizeLinear", g("QuantizeLinear", x, scale, zero), scale, zero)

    x = rounded(x)
    for _ in range(g.pick(1, 2)):
        weights = g.constant(g.numbers.integers(-1, 2, [g.width, g.width] + [3] * g.sides), np.int8)
        y = g("Conv", x, g("DequantizeLinear", weights, scale, g.constant(0, np.int8)), pads=[1, 1] * g.sides)
        y = rounded(g("Relu", y) if g.chance(0.3) else y)
        x = rounded(g("Add", x, y)) if g.chance(0.3) else y
    return x


def masked(g, x):
    """A mask or a table that is made from the sizes, as exporters write them."""
    shape, one = g("Shape", x), helper.make_tensor("one", g.real, [1], [1])
    last, way = g("Gather", shape, g.constant(-1)), g.rng.randrange(4)
    positions = g("Range", g.constant(g.pick(0, 1)), g("Add", last, g.constant(1)), g.constant(1))
    positions = g("Slice", positions, g("Neg", g.size(x, -1)), g.constant([END]))
    if way == 0:
        return g("Where", g("Less", positions, g.constant(9)), x, g("ConstantOfShape", shape, value=one))
    if way == 1:
        kept = g("Where", g("Equal", shape, g.constant(g.pick(-1, g.width))), g.constant([1]), shape)
        return g("Mul", x, g("Expand", g.cast(g("Mod", positions, g.constant(2))), kept))
    if way == 2:
        return g("Add", x, g("Slice", g.filters(256), g.constant([0]), g.size(x, -1)))
    return g("GatherElements", x, g("Expand", g("Mod", g("Mul", positions, positions), last), shape), axis=-1)


def over_tokens(g, x):
    if g.sides > 1 or g.is_exact:
        return g("PRelu", x, g.filters(g.width, *[1] * g.sides))
    gains, way = g.filters(g.width), g.rng.randrange(3)
    if way == 0:
        weights = [g.filters(1, 3 * g.width, g.width) for _ in range(2)]
        states = g("GRU", g("Transpose", x, perm=[2, 0, 1]), *weights, hidden_size=g.width)
        return g("Transpose", g.with_axes("Squeeze", states, [1]), perm=[1, 2, 0])
    tokens = g("Transpose", g("Tanh", x), perm=[0, 2, 1])
    if way == 1:
        other, attributes = g("Sin", tokens), {"domain": "com.microsoft", "epsilon": 1.0}
        mixed = g("SkipLayerNormalization", tokens, other, gains, gains, **attributes)
    else:
        g.is_quadratic = True
        weights = g.filters(g.width, 3 * g.width), g.filters(3 * g.width)
        mixed = g("Attention", tokens, *weights, domain="com.microsoft", num_heads=2)
    return g("Transpose", mixed, perm=[0, 2, 1])


def branch(g, x):
    """The size of an axis chooses what happens."""

    def graph(kind):
        node = helper.make_node(kind, [x], [f"{x}_{kind}"])
        return helper.make_graph(
            [node], kind, [], [helper.make_tensor_value_info(node.output[0], g.real, None)]
        )

    is_short = g("Less", g.size(x, -1), g.setting([g.pick(10, 60)]))
    return g("If", is_short, then_branch=graph("Neg"), else_branch=graph("Abs"))


def excite(g, x):
    """Scales each channel by its average, as squeeze-and-excite does."""
    if g.is_exact:
        return skip(g, x)
    x = g("Relu", g.mixed(g.mixed(x, g.width, 2), 2, g.width)) if g.chance(0.7) else x
    mean = g("GlobalAveragePool", x) if g.chance(0.5) else g.with_axes("ReduceMean", x, g.side_axes, since=18)
    return g("Mul", x, g("Sigmoid", g.mixed(mean, g.width, g.width)))


def group_norm(g, x):
    if g.is_exact:
        return convolution(g, x)
    x = convolution(g, g.mixed(g.mixed(x, g.width, 2), 2, g.width)) if g.chance(0.7) else x
    groups, way = g.pick(1, 2, g.width), g.rng.randrange(3)
    if way == 0 and g.opset >= 21:
        gains = g.filters(g.width), g.filters(g.width)
        return g("GroupNormalization", x, *gains, num_groups=groups, epsilon=0.5)
    if way == 1:
        return g("InstanceNormalization", x, g.filters(g.width), g.filters(g.width), epsilon=0.5)
    grouped = g("Reshape", x, g.constant([0, groups, -1]))
    grouped = g("InstanceNormalization", grouped, g.filters(groups), g.filters(groups), epsilon=0.5)
    return g("Reshape", grouped, g("Shape", x))


def by_data(g, x):
    """The first input's contents decide the length of the last axis."""
    largest = g("ReduceMax", g("Abs", g.cast("x", TensorProto.FLOAT)), keepdims=0)
    few = g("Mod", g.cast(g("Mul", largest, g.singles(100)), TensorProto.INT64), g.constant(9))
    size = g("Gather", g("Shape", x), g.constant(-1))
    if g.chance(0.5):
        places = g("Range", g.constant(0), g("Add", few, g.constant(40)), g.constant(1))
        g.bounds[places] = 48
        return g("Gather", x, g("Mod", places, size), axis=-1)
    chosen = g("Greater", g("Mod", g("Range", g.constant(0), size, g.constant(1)), g.constant(11)), few)
    return g("Gather", x, g("Gather", g("NonZero", chosen), g.constant(0)), axis=-1)


LAYERS = [
    *[convolution, pool, pad, resize, crop, skip, as_rows, across, other_type] * 3,
    *[transposed_convolution, pad_by_size, by_size, attention, rearrange, quantised, masked] * 2,
    *[in_groups, over_tokens, branch],
]
# For the rewritings that change operators, and for sizes that are known only as the model runs.
WHOLE_TENSOR_LAYERS = [
    *[excite, group_norm, by_data, resize] * 2,
    convolution,
    skip,
    by_size,
    masked,
    as_rows,
]
