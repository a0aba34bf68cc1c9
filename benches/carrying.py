"""Compares two ways to run a stack of convolutions in pieces, at equal memory in ONNX Runtime.

One is a loop that carries each layer's last rows to its next turn, and so computes nothing twice. It is
spared the work of zeroing the rows outside the image, which leaves its top and bottom rows wrong.
The other is what `tenure fit` writes for the memory that this loop takes. It prints a table.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from fitting import onnx_run, rise, time_ratio
from onnx import helper, numpy_helper

HEIGHT, WIDTH = 720, 1280
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
node, value = helper.make_node, helper.make_tensor_value_info


def constants(**arrays: object) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]


def filters(widths: list[int]) -> list[onnx.TensorProto]:
    normal = np.random.default_rng(0).normal
    shapes = [(after, before, 3, 3) for before, after in pairwise(widths)]
    return constants(
        **{f"w{at}": normal(0, (4.5 * it[1]) ** -0.5, it).astype("f4") for at, it in enumerate(shapes)}
    )


def layer(at: int, source: str, padding: int) -> list[onnx.NodeProto]:
    convolution = node("Conv", [source, f"w{at}"], [f"sum{at}"], pads=[padding, 1] * 2)
    return [convolution, node("Relu", [f"sum{at}"], [f"x{at + 1}"])]


def model(nodes: list[onnx.NodeProto], stored: list[onnx.TensorProto]) -> onnx.ModelProto:
    inputs, outputs = ([value(name, FLOAT, [1, 3, HEIGHT, WIDTH])] for name in ("x", "y"))
    graph = helper.make_graph(nodes, "stack", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def whole(widths: list[int]) -> onnx.ModelProto:
    count = len(widths) - 1
    layers = [it for at in range(count) for it in layer(at, f"x{at}" if at else "x", 1)]
    return model([*layers, node("Identity", [f"x{count}"], ["y"])], filters(widths))


def carrying(widths: list[int], rows: int) -> onnx.ModelProto:
    """Each layer's rows lag one behind the last's."""
    count = len(widths) - 1
    turns = -(-(HEIGHT + count) // rows)
    body = [
        node("Mul", ["turn", "rows"], ["start"]),
        node("Add", ["start", "offsets"], ["wanted"]),
        node("Min", ["wanted", "last"], ["inside"]),
        node("Gather", ["x", "inside"], ["x0"], axis=2),
    ]
    for at in range(count):
        body += [
            node("Concat", [f"old{at}", f"x{at}"], [f"joined{at}"], axis=2),
            node("Slice", [f"joined{at}", "tail", "end", "axis"], [f"new{at}"]),
            *layer(at, f"joined{at}", 0),
        ]
    shapes = [[1, width, 2, WIDTH] for width in widths[:-1]]
    old, new = ([value(f"{age}{at}", FLOAT, it) for at, it in enumerate(shapes)] for age in ("old", "new"))
    goes_on, piece = value("goes_on", BOOL, []), value(f"x{count}", FLOAT, [1, 3, rows, WIDTH])
    settings = constants(
        rows=rows, offsets=np.arange(rows), last=HEIGHT - 1, tail=[-2], end=[HEIGHT], axis=[2]
    )
    inputs, outputs = [value("turn", INT64, []), goes_on, *old], [goes_on, *new, piece]
    graph = helper.make_graph(body, "turn", inputs, outputs, filters(widths) + settings)
    blanks = {f"blank{at}": shape for at, shape in enumerate(shapes)}
    places = np.divmod(np.arange(HEIGHT) + count, rows)
    indices = np.broadcast_arrays(places[0], 0, np.arange(3)[:, None], places[1])
    nodes = [
        *(node("ConstantOfShape", [name], [f"first{at}"]) for at, name in enumerate(blanks)),
        node(
            "Loop",
            ["turns", "", *(f"first{at}" for at in range(count))],
            [*(f"final{at}" for at in range(count)), "stack"],
            body=graph,
        ),
        node("GatherND", ["stack", "indices"], ["y"]),
    ]
    return model(nodes, constants(turns=turns, indices=np.stack(indices, -1)[None], **blanks))


def check(paths: list[Path], margin: int) -> None:
    image = {"x": np.random.default_rng(0).random((1, 3, HEIGHT, WIDTH), "f4")}
    expected, found = (onnxruntime.InferenceSession(path).run(None, image)[0] for path in paths)
    np.testing.assert_allclose(found[:, :, margin:-margin], expected[:, :, margin:-margin], atol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--channels", type=int, default=48)
    parser.add_argument("--rows", type=int, nargs="+", default=[4, 8, 24, 64])
    parser.add_argument("--command", default="target/release/tenure")
    arguments = parser.parse_args()
    widths = [3, *[arguments.channels] * (arguments.layers - 1), 3]
    print("| rows in a turn | carrying, MiB | time | `fit`, MiB | time |\n|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        original, carried, fitted = (Path(folder, f"{name}.onnx") for name in ("whole", "carried", "fitted"))

        def cells(path: Path, size: float) -> str:
            return f"{size:.0f} | {time_ratio([onnx_run(it, {}) for it in (original, path)], rounds=5)}"

        onnx.save(whole(widths), original)
        for rows in arguments.rows:
            onnx.save(carrying(widths, rows), carried)
            check([original, carried], arguments.layers)
            size = pool.apply(rise, (carried, {}))
            command = [arguments.command, "fit", original, "--ram", f"{size:.0f}MiB", "-o", fitted]
            fits = subprocess.run(command, capture_output=True).returncode == 0
            ours = cells(fitted, pool.apply(rise, (fitted, {}))) if fits else "does not fit |"
            print(f"| {rows} | {cells(carried, size)} | {ours} |", flush=True)


if __name__ == "__main__":
    main()
