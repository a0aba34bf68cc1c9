"""ONNX models with seeded weights, so that the benchmarks download nothing."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

WORDS = 8000


class Graph:
    """Its one input is named `x`."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / 20)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.add("Add", self.add("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs))

    def finish(self, input_type: int, input_shape: list[int | str], output: str) -> bytes:
        inputs = [helper.make_tensor_value_info("x", input_type, input_shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return bytes(model.SerializeToString())


def encoder(layers: int, width: int, heads: int, seed: int = 0) -> bytes:
    """A transformer encoder, from a batch of tokens below WORDS to a vector for each token."""
    graph = Graph(seed)

    def split_heads(x: str, order: list[int]) -> str:
        split = graph.add("Reshape", graph.linear(x, width, width), graph.constant([0, 0, heads, -1]))
        return graph.add("Transpose", split, perm=order)

    def attention(x: str) -> str:
        scores = graph.add("MatMul", split_heads(x, [0, 2, 1, 3]), split_heads(x, [0, 2, 3, 1]))
        scaled = graph.add("Mul", scores, graph.constant(np.float32((heads / width) ** 0.5)))
        mixed = graph.add("MatMul", graph.add("Softmax", scaled), split_heads(x, [0, 2, 1, 3]))
        by_token = graph.add("Transpose", mixed, perm=[0, 2, 1, 3])
        return graph.linear(graph.add("Reshape", by_token, graph.constant([0, 0, width])), width, width)

    def feed_forward(x: str) -> str:
        return graph.linear(graph.add("Gelu", graph.linear(x, width, 4 * width)), 4 * width, width)

    x = graph.add("Gather", graph.weights(WORDS, width), "x")
    for block in [attention, feed_forward] * layers:
        gain = graph.constant(np.ones(width, np.float32))
        x = graph.add("LayerNormalization", graph.add("Add", x, block(x)), gain)
    return graph.finish(TensorProto.INT64, ["batch", "length"], x)


def image_filter(width: int, seed: int = 0) -> bytes:
    """Convolutions from a batch of colour images of any size to others of that size."""
    graph, x = Graph(seed), "x"
    for inputs, outputs in (3, width), (width, width), (width, 3):
        x = graph.add("Relu", graph.add("Conv", x, graph.weights(outputs, inputs, 3, 3), pads=[1] * 4))
    return graph.finish(TensorProto.FLOAT, ["batch", 3, "height", "width"], x)


def open_session(model: bytes) -> Any:
    """On one thread, so that no time goes on spinning."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
