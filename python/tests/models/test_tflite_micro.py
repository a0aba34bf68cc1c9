"""Planned models in the real TFLite Micro interpreter."""

import io
import random
import struct
import zipfile

import numpy as np
import pytest
from tenure_command import plan, refusal, run_plan, written
from tflite_models import PLAN_ENTRY, Graph, Model, embed, head_bytes, outputs, plans, schema

REFERENCE = ("--kernels", "reference")
UNARY = "RELU RELU6 LEAKY_RELU ELU LOGISTIC TANH HARD_SWISH ABS NEG"
UNARY += " SQUARE SQRT RSQRT EXP LOG SIN COS FLOOR CEIL ROUND"
BINARY = "ADD SUB MUL DIV MINIMUM MAXIMUM SQUARED_DIFFERENCE PRELU"
QUANTIZED = "RELU RELU6 LEAKY_RELU ELU LOGISTIC TANH HARD_SWISH ABS RSQRT QUANTIZE SOFTMAX " + BINARY
OPTIONS = {"SOFTMAX": ("Softmax", {"beta": 1.0}), "LEAKY_RELU": ("LeakyRelu", {"alpha": 0.1})}
OUTPUT_QUANTIZATION = {"SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}


def chain():
    """One operator in place, so that a plan halves the arena."""
    model = Model()
    x = model.main.input([1, 64])
    return model, model.main.add("TANH", [x], [model.main.like(x)])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, "float32") for kind in f"{UNARY} {BINARY} SOFTMAX".split()]
    + [(kind, "int8") for kind in QUANTIZED.split()],
)
def test_element_wise_operators_run_in_place(kind, dtype):
    model = Model()
    graph = model.main
    inputs = [graph.input([1, 4, 4, 16], dtype)] + [
        graph.input([16], dtype) for _ in range(kind in BINARY.split())
    ]
    scale, zero = OUTPUT_QUANTIZATION.get(kind, (0.1, 0))
    options, fields = OPTIONS.get(kind, (None, {}))
    y = graph.add(kind, inputs, [graph.like(inputs[0], scale=scale, zero=zero)], options, **fields)
    (offsets,) = plans(embed(model.finish(y), "--overwrite-inputs")[0])
    assert offsets[y] == offsets[inputs[0]]


def test_views_splits_and_joins_share_their_bytes():
    model = Model()
    graph = model.main
    x = graph.input([4, 16])
    a, b, c, d = (graph.tensor(shape) for shape in ([2, 16], [2, 16], [16], [16]))
    graph.add("SPLIT", [graph.constant(0), x], [a, b], "Split", numSplits=2)
    graph.add("UNPACK", [b], [c, d], "Unpack", num=2, axis=0)
    y = graph.add("MUL", [c, d], [graph.like(c)])
    content = model.finish(a, y)
    assert head_bytes(embed(content)[0]) == 256

    model = Model()
    graph = model.main
    packed = graph.add(
        "PACK", [graph.input([16]), graph.input([16])], [graph.tensor([2, 16])], "Pack", valuesCount=2
    )
    joined = graph.add(
        "CONCATENATION", [graph.input([2, 16]), packed], [graph.tensor([4, 16])], "Concatenation"
    )
    y = graph.add("EXPAND_DIMS", [joined, graph.constant([0])], [graph.tensor([1, 4, 16])])
    y = graph.add("SQUEEZE", [y], [graph.tensor([4, 16])], "Squeeze", squeezeDims=[0])
    y = graph.add("RESHAPE", [y, graph.constant([64])], [graph.tensor([64])])
    parts = [graph.tensor([16]), graph.tensor([48])]
    graph.add("SPLIT_V", [y, graph.constant([16, 48]), graph.constant(0)], parts, "SplitV", numSplits=2)
    assert head_bytes(embed(model.finish(*parts), "--overwrite-inputs")[0]) == 256


def random_layer(graph, rng, x):
    _, height, width, _ = graph.shape(x)
    kind = rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD"])
    if kind == "PAD":
        pads = [[rng.randint(0, most), rng.randint(0, most)] for most in (0, 2, 2, 1)]
        shape = [size + sum(pad) for size, pad in zip(graph.shape(x), pads, strict=True)]
        return graph.add(kind, [x, graph.constant(pads)], [graph.like(x, shape)])
    size, stride = [rng.randint(1, 4) for _ in "hw"], [rng.choice([1, 1, 2, 3]) for _ in "hw"]
    dilation = [1 if "POOL" in kind else rng.choice([1, 1, 2]) for _ in "hw"]
    same = rng.random() < 0.5 or min(height, width) < 7
    channels = rng.choice([1, 3, 8, 16]) if kind == "CONV_2D" else rng.choice([1, 1, 2])
    return graph.window(kind, x, size, stride, dilation, same, channels)


@pytest.mark.parametrize("seed", range(150))
def test_an_overlapping_layer_computes_the_same(seed):
    rng, model = random.Random(seed), Model()
    shape = [rng.choice([1, 1, 2]), rng.randint(4, 12), rng.randint(4, 12), rng.choice([1, 4, 5, 16])]
    x = model.main.input(shape, rng.choice(["float32", "float32", "int8", "int16"]))
    content = model.finish(random_layer(model.main, rng, x))
    planned, report = embed(content, *REFERENCE)
    assert head_bytes(planned) == -(-report["arena_bytes"] // 16) * 16
    assert not embed(content)[1]["embedded"]["changed"], "nothing overlaps unless it is asked for"


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"])
def test_the_overlap_is_as_close_as_it_can_be(kind):
    model = Model()
    x = model.main.input([1, 8, 8, 8])
    y = model.main.window(kind, x, (3, 3), channels=8 if kind == "CONV_2D" else 1)
    content = model.finish(y)
    planned, report = embed(content, *REFERENCE)
    assert "only for TFLite Micro's reference kernels" in run_plan(content, *REFERENCE).stderr
    assert report["arena_bytes"] < 0.6 * head_bytes(content)
    (offsets,) = plans(planned)
    offsets[x] -= 16
    model.add_metadata(PLAN_ENTRY, struct.pack(f"<{len(offsets) + 3}i", 1, 1, len(offsets), *offsets))
    assert outputs(model.finish(y)) != outputs(content)


@pytest.mark.parametrize("count", [48, 1008])
@pytest.mark.parametrize(
    ("kind", "source", "target", "width"),
    [
        ("QUANTIZE", "float32", "int8", 4),
        ("QUANTIZE", "int16", "int8", 2),
        ("QUANTIZE", "int8", "int16", 2),
        ("DEQUANTIZE", "int8", "float32", 4),
    ],
)
def test_a_conversion_needs_only_its_wider_side(kind, source, target, width, count):
    model = Model()
    x = model.main.input([1, count], source)
    content = model.finish(model.main.add(kind, [x], [model.main.tensor([1, count], target, scale=0.07)]))
    assert head_bytes(embed(content, *REFERENCE)[0]) == count * width < head_bytes(embed(content)[0])


def random_network(seed):
    """Branches, skip connections, and kernels with scratch."""
    rng, model = random.Random(seed), Model()
    graph = model.main
    tensors = [graph.input([1, 8, 8, 4], rng.choice(["float32", "int8"]))]
    for _ in range(rng.randint(3, 12)):
        x = rng.choice(tensors[-3:])
        batch, height, width, depth = graph.shape(x)
        other = rng.choice([it for it in tensors if graph.shape(it) == graph.shape(x)])
        match rng.choice(
            ["layer", "layer", "layer", "ADD", "RELU", "CONCATENATION", "MEAN", "TRANSPOSE_CONV"]
        ):
            case "layer":
                y = random_layer(graph, rng, x)
            case "CONCATENATION":
                y = graph.like(x, [batch, 2 * height, width, depth])
                graph.add("CONCATENATION", [x, other], [y], "Concatenation", axis=1)
            case "MEAN":
                y = graph.like(x, [batch, height, 1, depth])
                graph.add("MEAN", [x, graph.constant([2])], [y], "Reducer", keepDims=True)
            case "TRANSPOSE_CONV":
                y = graph.like(x, [batch, height, 2 * width, 2])
                inputs = [graph.constant(graph.shape(y)), graph.weights([2, 2, 2, depth], graph.dtype(x)), x]
                graph.add("TRANSPOSE_CONV", inputs, [y], "TransposeConv", strideW=2, strideH=1)
            case kind:
                y = graph.add(kind, [x, other][: 1 + (kind == "ADD")], [graph.like(x)])
        tensors.append(y)
    return model.finish(*dict.fromkeys([y, rng.choice(tensors[1:])]))


def test_random_networks_compute_the_same_in_no_larger_an_arena():
    flags = [(), REFERENCE, ("--reorder", *REFERENCE)]
    reports = [embed(random_network(seed), *flags[seed % 3])[1] for seed in range(150)]
    assert sum(report["embedded"]["changed"] for report in reports) > 50


def test_reordering_lowers_the_peak():
    model = Model()
    graph = model.main
    x = graph.input([1, 8])
    wide = [graph.dense(x, 256) for _ in range(3)]
    content = model.finish(*(graph.dense(branch, 8) for branch in wide))
    assert not embed(content)[1]["embedded"]["changed"]
    planned, report = embed(content, "--reorder", "--overwrite-inputs")
    assert head_bytes(planned) == report["arena_bytes"] == 1024 + 3 * 32 < head_bytes(content) / 2
    ordered = written(content, "--ordered-model", "--reorder")[0]
    assert outputs(ordered) == outputs(content)
    assert plans(ordered) == []
    assert head_bytes(ordered) < head_bytes(content) / 2


def test_control_flow_variables_and_unread_outputs():
    model = Model()
    main, empty, busy, condition, body, setup = model.main, *(Graph(model) for _ in range(5))
    shape = [1, 64]

    def handle(graph):
        return graph.add(
            "VAR_HANDLE", [], [graph.tensor([], "resource")], "VarHandle", container="", sharedName="sum"
        )

    setup.add("ASSIGN_VARIABLE", [handle(setup), setup.weights(shape)], [])
    empty.table.outputs = [empty.input(shape)]
    inner = busy.add("TANH", [busy.input(shape)], [busy.tensor(shape)])
    busy.table.outputs = [busy.add("NEG", [inner], [busy.tensor(shape)])]
    count, _ = condition.input([1]), condition.input(shape)
    condition.table.outputs = [
        condition.add("LESS", [count, condition.constant([4], "float32")], [condition.tensor([1], "bool")])
    ]
    count, value = body.input([1]), body.input(shape)
    count = body.add("ADD", [count, body.constant([1], "float32")], [body.tensor([1])])
    body.table.outputs = [count, body.add("SIN", [body.dense(value, 64)], [body.tensor(shape)])]

    x, flag, start = main.input(shape), main.input([1], "bool"), main.input([1])
    main.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.index)
    chosen = main.add(
        "IF", [flag, x], [main.like(x)], "If", thenSubgraphIndex=empty.index, elseSubgraphIndex=busy.index
    )
    unread, looped = main.like(start), main.like(x)
    main.add(
        "WHILE",
        [start, chosen],
        [unread, looped],
        "While",
        condSubgraphIndex=condition.index,
        bodySubgraphIndex=body.index,
    )
    variable = handle(main)
    total = main.add("ADD", [main.add("READ_VARIABLE", [variable], [main.like(x)]), looped], [main.like(x)])
    main.add("ASSIGN_VARIABLE", [variable, total], [])
    wide = main.dense(main.add("MUL", [total, x], [main.like(x)]), 1024)
    content = model.finish(main.add("TANH", [wide], [main.like(wide)]), total)
    for flags in [(), ("--reorder",)]:
        planned, report = embed(content, *flags)
        assert head_bytes(planned) < head_bytes(content)
        assert report["embedded"]["explanation"].endswith(f"instead of {head_bytes(content)}")
        assert len(report["subgraphs"]) == 5
        assert plans(planned)[0][variable] == -1


def test_a_subgraph_that_is_called_twice():
    model = Model()
    main, shared = model.main, Graph(model)
    inner = shared.add("TANH", [shared.input([1, 64])], [shared.tensor([1, 64])])
    shared.table.outputs = [shared.dense(inner, 64)]
    x, flag = main.input([1, 64]), main.input([1], "bool")
    for _ in range(2):
        x = main.add("IF", [flag, x], [main.like(x)], "If", thenSubgraphIndex=1, elseSubgraphIndex=1)
        x = main.add("NEG", [main.dense(main.dense(x, 128), 64)], [main.like(x)])
    wide = main.dense(x, 1024)
    assert embed(model.finish(main.add("NEG", [wide], [main.like(wide)])))[1]["embedded"]["changed"]


def test_a_variable_tensor_is_left_to_the_runtime():
    model = Model()
    graph = model.main
    x, state = graph.input([1, 64]), graph.tensor([1, 12], isVariable=True)
    inputs = [
        graph.add("TANH", [x], [graph.like(x)]),
        graph.weights([4, 64]),
        graph.weights([4, 3]),
        graph.weights([4]),
        state,
    ]
    y = graph.add("SVDF", inputs, [graph.tensor([1, 4])], "SVDF", rank=1)
    planned, report = embed(model.finish(y))
    assert plans(planned)[0][state] == -1
    assert report["variable_bytes"] == 48


def test_the_runtimes_own_need_is_stated_exactly():
    for content in filter(
        lambda content: b"MEAN" not in content and b"TRANSPOSE" not in content, map(random_network, range(60))
    ):
        explanation = written(content, "--embed")[1]["embedded"]["explanation"]
        assert str(head_bytes(content)) in explanation.split()


def test_a_dynamic_input_is_planned_at_its_stored_shape_with_a_warning():
    model = Model()
    x = model.main.input([1, 64], name="audio", shapeSignature=[-1, 64])
    result = run_plan(model.finish(model.main.add("TANH", [x], [model.main.like(x)])))
    assert result.returncode == 0
    assert '"audio" is dynamic, and is planned at its stored shape, [1, 64]' in result.stderr


@pytest.mark.parametrize("rows", [1, 3])
def test_a_stored_shape_that_the_kernel_outgrows_gets_no_plan(rows):
    model, x = chain()
    picked = model.main.tensor([rows, 64])
    model.main.add("GATHER", [x, model.main.constant([0, 0, 0])], [picked], "Gather", axis=0)
    y = model.main.add("TANH", [picked], [model.main.tensor([3, 64])])
    report = embed(model.finish(y))[1]
    assert report["embedded"]["changed"] == (rows == 3)
    assert any("GATHER #1 makes a larger output" in warning for warning in report["warnings"]) == (rows == 1)


def test_an_offset_beyond_32_bits_is_refused(tmp_path):
    model = Model()
    content = model.finish(*(model.main.input([1 << 28]) for _ in range(3)))
    assert plan(content)["arena_bytes"] == 3 << 30
    assert "32-bit" in refusal(content, "--embed", tmp_path / "out.tflite")
    assert not (tmp_path / "out.tflite").exists()


def test_a_planned_model_ends_up_with_one_plan():
    model = Model()
    x = model.main.window("CONV_2D", model.main.input([1, 8, 8, 8]), (1, 1), channels=8)
    x = model.main.window("DEPTHWISE_CONV_2D", x, (1, 1), channels=2)
    once = embed(model.finish(model.main.add("TANH", [x], [model.main.like(x)])))[0]
    again, report = embed(once)
    assert again == once
    assert "has a plan as good" in report["embedded"]["explanation"]
    closer = embed(once, *REFERENCE)[0]
    assert len(plans(closer)) == 1
    assert head_bytes(closer) < head_bytes(once)
    assert embed(closer, *REFERENCE)[0] == closer
    safe, report = written(closer, "--embed")
    assert plans(safe) == plans(once)
    assert "only for the reference kernels" in report["embedded"]["explanation"]


def test_a_plan_that_an_accelerator_depends_on_is_kept():
    model, y = chain()
    y = model.main.add("ethos-u", [y], [model.main.like(y)])
    model.add_metadata(PLAN_ENTRY, struct.pack("<6i", 0, 1, 3, 0, 4096, 8192))
    content = model.finish(y)
    planned, report = written(content, "--embed")
    assert planned == content
    assert "ethos-u #1 may depend on" in report["embedded"]["explanation"]


def test_metadata_and_appended_files_survive():
    model, y = chain()
    model.root.description = "a description"
    model.add_metadata("min_runtime_version", b"1.5.0")
    file = io.BytesIO(model.finish(y))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    planned = embed(file.getvalue())[0]
    assert planned.endswith(file.getvalue())
    assert (len(planned) - len(file.getvalue())) % 64 == 0
    assert zipfile.ZipFile(io.BytesIO(planned)).read("labels.txt") == b"yes\nno\n"
    root = schema.ModelT.InitFromPackedBuf(planned)
    assert (root.version, root.description) == (3, b"a description")
    assert [entry.name for entry in root.metadata] == [b"min_runtime_version", PLAN_ENTRY]
    assert root.buffers[root.metadata[0].buffer].data.tobytes() == b"1.5.0"


def test_data_stored_by_absolute_offset_is_still_found():
    model, y = chain()
    weights = np.arange(64, dtype=np.float32).tobytes()
    model.root.buffers.append(outside := schema.BufferT())
    y = model.main.add("ADD", [y, model.main.tensor([64], buffer=1)], [model.main.like(y)])
    outside.offset, outside.size = 4096, len(weights)
    planned = written(model.finish(y).ljust(4096, b"\0") + weights, "--embed")[0]
    moved = schema.ModelT.InitFromPackedBuf(planned).buffers[1]
    assert moved.offset > 4096
    assert planned[moved.offset :][: moved.size] == weights
