"""`tenure fit` for TFLite, against the real interpreter."""

import io
import json
import math
import random
import zipfile
from xml.etree import ElementTree

import pytest
import tflite_zoo as zoo
from fitting import fit, run_fit, sizes
from tenure_command import plan, tenure, written
from tflite_models import Model, outputs, schema, table

HOST = ("--target", "x86-64")
# Each of these must run in pieces together with the convolutions around it.
SPLIT = {"CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "FULLY_CONNECTED"}
SPLIT |= {"TRANSPOSE_CONV", "RELU", "LEAKY_RELU", "HARD_SWISH", "SOFTMAX", "LOGISTIC", "L2_NORMALIZATION"}
SPLIT |= {"ADD", "MUL", "PRELU", "ADD_N", "PAD", "PADV2", "MIRROR_PAD", "TRANSPOSE", "DEQUANTIZE", "SPLIT"}


def pointwise(graph, x, channels):
    return graph.window("CONV_2D", x, (1, 1), channels=channels)


def sandwich(layer, dtype="int8", sides=(30, 26)):
    """A layer on tensors that are far larger than the model's input and output."""
    model = Model()
    graph = model.main
    wide = graph.window("CONV_2D", graph.input([1, *sides, 2], dtype), (3, 3), channels=24)
    return model.finish(pointwise(graph, layer(graph, wide), 2))


def block():
    return sandwich(lambda graph, x: graph.window("DEPTHWISE_CONV_2D", x, (3, 3)))


def window(graph, rng, x):
    kind = rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"])
    size, dilation = (
        [rng.randint(1, 5), rng.randint(1, 4)],
        [1 if "POOL" in kind else rng.choice([1, 1, 2])] * 2,
    )
    is_small = min(graph.shape(x)[1:3]) < 14
    stride = [1 if is_small else rng.choice([1, 1, 2, 3]) for _ in size]
    channels = rng.choice([4, 16]) if kind == "CONV_2D" else 1
    return graph.window(kind, x, size, stride, dilation, is_small or rng.random() < 0.6, channels)


def residual(graph, rng, x):
    y = graph.window("DEPTHWISE_CONV_2D", pointwise(graph, x, 24), (rng.choice([3, 5]), 3))
    return graph.add("ADD", [x, pointwise(graph, y, graph.shape(x)[3])], [graph.like(x)], "Add")


def branches(graph, rng, x):
    parts = [graph.window("CONV_2D", x, (side, side), channels=6) for side in (1, 3, rng.choice([2, 5]))]
    return graph.add(
        "CONCATENATION", parts, [graph.like(x, [*graph.shape(x)[:3], 18])], "Concatenation", axis=3
    )


def enlarge(graph, rng, x):
    batch, height, width, depth = graph.shape(x)
    if height * width > 500:
        return window(graph, rng, x)
    if graph.dtype(x) != "int16" and rng.random() < 0.5:
        kind, y = (
            rng.choice(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]),
            graph.like(x, [batch, 2 * height, 2 * width, depth]),
        )
        inputs, options = [x, graph.constant(graph.shape(y)[1:3])], kind.title().replace("_", "")
        return graph.add(kind, inputs, [y], options, halfPixelCenters=rng.random() < 0.5)
    size, stride, is_valid = rng.randint(2, 5), 2, rng.random() < 0.5
    y = graph.like(x, [batch, *(stride * side + is_valid * (size - stride) for side in (height, width)), 8])
    bias = graph.constant(
        [0] * 8, zoo.BIAS[graph.dtype(x)], scale=0.0005, quantized=graph.dtype(x) != "float32"
    )
    inputs = [graph.constant(graph.shape(y)), graph.weights([8, size, size, depth], graph.dtype(x)), x, bias]
    return graph.add(
        "TRANSPOSE_CONV", inputs, [y], "TransposeConv", padding=int(is_valid), strideW=stride, strideH=stride
    )


def padded(graph, rng, x):
    y = zoo.LAYERS["PAD"][1](graph, rng, x)
    stride = rng.choice([1, 2]) if min(graph.shape(x)[1:3]) > 13 else 1
    return graph.window("DEPTHWISE_CONV_2D", y, (3, 2), (stride, stride), same=False)


def network(seed):
    rng, model = random.Random(seed), Model()
    graph, dtype = model.main, rng.choice(["float32", "int8", "int8", "int16"])
    x = graph.input([rng.choice([1, 1, 1, 2]), rng.randint(17, 41), rng.randint(17, 41), 2], dtype)
    x, early = graph.window("CONV_2D", x, (3, 3), channels=20), []
    for _ in range(rng.randint(2, 6)):
        x = rng.choice([window, window, residual, branches, enlarge, padded])(graph, rng, x)
        if rng.random() < 0.15:
            early.append(pointwise(graph, x, 1))
    return model.finish(pointwise(graph, x, 2), *early)


def check(content, ram, *flags):
    """Fits the model, and runs the result in exactly the stated arena."""
    fitted, report = fit(content, ram, *HOST, *flags)
    expected = outputs(content, 1 << 23)
    assert outputs(fitted, report["ram_bytes"]) == expected
    assert expected[0] != expected[1]
    assert len(set(expected[0][0])) > 4
    return fitted, report


@pytest.mark.parametrize("flags", [(), ("--unrolled",)])
@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_gives_identical_outputs_at_a_random_budget(seed, flags):
    content = network(seed)
    found = sizes(content, *HOST, *flags)
    for ram in (found[-1], random.Random(seed).randint(found[-1], found[0])):
        # On tensors this small, the records of unrolled operators can outweigh any saving.
        assert check(content, ram, *flags)[1]["splits"] or flags


@pytest.mark.parametrize("kind", zoo.LAYERS)
def test_each_layer_is_split_or_left_whole(kind):
    dtype = random.Random(kind).choice(zoo.LAYERS[kind][0])
    content = sandwich(lambda graph, x: zoo.LAYERS[kind][1](graph, random.Random(1), x), dtype)
    whole, *smaller = sizes(content, *HOST)
    fitted, report = fit(content, min([whole, *smaller]), *HOST)
    assert outputs(fitted, report["ram_bytes"]) == outputs(content, 1 << 23)
    if kind in SPLIT:
        assert report["ram_bytes"] < whole / 2


def operator_kinds(content):
    return set(plan(content, *HOST)["resolver"])


def test_unrolled_pieces_need_only_slices_and_a_concatenation():
    content = block()
    fitted, report = check(content, 25_000, "--unrolled")
    assert operator_kinds(fitted) - operator_kinds(content) == {"AddSlice()", "AddConcatenation()"}
    assert set(report["arena"]["resolver"]) == operator_kinds(fitted)


def test_the_stated_multiplications_are_those_in_the_file():
    fitted, report = check(block(), 25_000, "--unrolled")
    root, counts = schema.ModelT.InitFromPackedBuf(fitted), []
    for operator in root.subgraphs[0].operators:
        if root.operatorCodes[operator.opcodeIndex].customCode in (b"CONV_2D", b"DEPTHWISE_CONV_2D"):
            output, weights = (
                root.subgraphs[0].tensors[it].shape for it in (*operator.outputs, operator.inputs[1])
            )
            counts.append(math.prod(output[:3]) * math.prod(weights))
    assert report["multiplications"] == pytest.approx(sum(counts), rel=0.002)
    assert report["original_multiplications"] == 30 * 26 * 24 * (18 + 9 + 2)


def test_a_model_that_fits_is_not_rewritten():
    content = block()
    fitted, report = fit(content, plan(content, *HOST)["ram_bytes"], *HOST)
    assert (fitted, report["changed"], report["splits"]) == (content, False, [])


def test_with_no_target_it_fits_on_every_one():
    fitted, report = fit(block(), 16_000)
    needs = [
        plan(fitted, "--target", target)["ram_bytes"] for target in ("x86-64", "cortex-m4", "cortex-m55")
    ]
    assert report["ram_bytes"] == max(needs)


def test_a_fitted_model_can_be_planned_and_fitted_again():
    model = Model()
    x = model.main.input([1, 40, 40, 2], "int8")
    for channels in (32, 2, 16, 2):
        x = model.main.window("CONV_2D", x, (3, 3), channels=channels)
    content = model.finish(x)
    first, report = check(content, 40_000)
    planned, again = written(first, "--embed", *HOST)
    assert again["ram_bytes"] <= report["ram_bytes"]
    assert outputs(planned, again["ram_bytes"]) == outputs(content)
    assert fit(first, 40_000, *HOST)[0] == first
    assert "WHILE #4, which cannot be split" in run_fit(first, "--ram", 10_000, *HOST)[0].stderr


def test_the_interface_the_metadata_and_appended_files_stay():
    root = schema.ModelT.InitFromPackedBuf(block())
    model = Model()
    model.root, model.main.table, root.metadata = root, root.subgraphs[0], []
    model.add_metadata(b"labels", b"cat dog")
    ends = [
        [table("TensorMap", name=b"end", tensorIndex=int(it[0]))]
        for it in (model.main.table.inputs, model.main.table.outputs)
    ]
    root.signatureDefs = [table("SignatureDef", inputs=ends[0], outputs=ends[1], signatureKey=b"run")]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("labels.txt", "cat")
    content = model.finish(*model.main.table.outputs) + archive.getvalue()

    def interface(content):
        root = schema.ModelT.InitFromPackedBuf(content)
        graph, signature = root.subgraphs[0], root.signatureDefs[0]
        indices = [
            *graph.inputs,
            *graph.outputs,
            *(end.tensorIndex for end in signature.inputs + signature.outputs),
        ]
        tensors = [
            (it.name, list(it.shape), list(it.quantization.scale))
            for it in map(graph.tensors.__getitem__, indices)
        ]
        return (
            tensors,
            bytes(root.buffers[root.metadata[0].buffer].data),
            zipfile.ZipFile(io.BytesIO(content)).read("labels.txt"),
        )

    assert interface(check(content, 16_000)[0]) == interface(content)


def test_a_size_out_of_reach_gives_the_least_and_its_cause():
    content = sandwich(lambda graph, x: graph.add("MyKernel", [x], [graph.like(x)]))
    result, fitted = run_fit(content, "--ram", "16KiB", "--json", *HOST)
    assert (result.returncode, fitted) == (1, None)
    assert (
        'MyKernel #1, which cannot be split. These must be whole there: #3 "t3" (18720 bytes)'
        in result.stderr
    )
    least = json.loads(result.stdout)["least_bytes"]
    assert fit(content, least, *HOST)[1]["arena"]["unpriced"] == ["MyKernel"]
    assert run_fit(content, "--ram", least - 1, *HOST)[0].returncode == 1


def test_a_lower_bound_is_never_stated_as_the_arena():
    content = sandwich(lambda graph, x: graph.add("GELU", [x], [graph.like(x)]))
    report = fit(content, 1 << 20, *HOST)[1]
    assert report["fits"] is None
    for figures in (report["arena"], json.loads(run_fit(content, "--json")[0].stdout)["tradeoffs"][0]):
        assert figures["unpriced"] == ["GELU"]
        assert figures["ram_bytes"] > 2 * 30 * 26 * 24
    for flags in ([], ["--ram", "1MiB"]):
        summary = run_fit(content, *flags)[0].stdout
        assert "at least" in summary.splitlines()[0]
        assert '["GELU"]' in summary
        assert " fits " not in summary


def test_a_model_compiled_for_an_accelerator_is_left_alone():
    model = Model()
    graph = model.main
    y = graph.add(
        "ethos-u",
        [pointwise(graph, pointwise(graph, graph.input([1, 30, 30, 2], "int8"), 32), 2)],
        [graph.tensor([4], "int8")],
    )
    count = len(graph.table.tensors)
    model.add_metadata(
        b"OfflineMemoryAllocation",
        b"".join(it.to_bytes(4, "little", signed=True) for it in [1, 1, count, *[-1] * count]),
    )
    result, fitted = run_fit(model.finish(y), "--ram", "16KiB", *HOST)
    assert (result.returncode, fitted) == (1, None)
    assert (
        "left alone, because the model has a plan that its operator ethos-u #2 may depend on" in result.stderr
    )


def test_a_plan_for_the_reference_kernels_is_not_kept():
    content = block()
    overlapping, report = written(content, "--embed", "--kernels", "reference", *HOST)
    assert fit(overlapping, report["ram_bytes"], *HOST)[1]["splits"]


def test_the_outputs_of_the_command(tmp_path):
    path, content = tmp_path / "model.tflite", block()
    path.write_bytes(content)
    summary = tenure(
        "fit", path, "--ram", "16KiB", *HOST, "-o", tmp_path / "data.cc", "--picture", tmp_path / "a.svg"
    ).stdout
    fitted, report = fit(content, 16 << 10, *HOST)
    assert "resolver.AddWhile();" in summary
    assert "The fitted file is for TFLite Micro" in summary
    assert str(report["ram_bytes"]) in (tmp_path / "data.cc").read_text()
    assert "DEPTHWISE_CONV_2D #1" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert "multiplications" in tenure("fit", path, "--picture", tmp_path / "b.svg").stdout
    assert ElementTree.parse(tmp_path / "b.svg").findall("{*}circle")

    for flags, status in [
        (["--ram", "1KiB", "-o", path], 1),
        (["--picture", path], 2),
        (["-o", path], 2),
        (["--dim", "n=1"], 2),
    ]:
        assert tenure("fit", path, *flags).returncode == status
        assert path.read_bytes() == content
    assert tenure("fit", path, "--ram", "16KiB", *HOST, "-o", path).returncode == 0
    assert path.read_bytes() == fitted
