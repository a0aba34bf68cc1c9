"""Writes ONNX models, and plays a plan out with the tensors that ONNX Runtime really produces."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, parser
from tenure_command import plan

# These may copy bytes onto themselves, which the arena then shows to be harmless.
MOVERS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Concat", "Split", "Slice"}
# These may write over exactly the bytes of an input.
ELEMENT_WISE = {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Max",
    "Where",
    "Relu",
    "Neg",
    "Tanh",
    "Sigmoid",
    "Cast",
    "Clip",
    "Softmax",
}


def parse(text, opset=18, domains=""):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{domains}]>\n{text}')


def real_values(model, feeds):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    values = onnxruntime.InferenceSession(exposed.SerializeToString(), options).run(names, feeds)
    return dict(zip(names, values, strict=True)) | feeds


def random_feeds(model, dims, given=None):
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [dims.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim]
        contents = (given or {}).get(value.name, rng.random(shape) * 2)
        feeds[value.name] = np.asarray(contents, helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feeds


def reads(node):
    inner = [read for it in node.attribute for inner in it.g.node for read in reads(inner)]
    return [*node.input, *inner]


def as_tensor(value):
    """A sequence as the plan states it: stacked if its items have one shape, and otherwise flat."""
    if not isinstance(value, list):
        return value
    if len({item.shape for item in value}) > 1:
        return np.concatenate([item.ravel() for item in value])
    return np.array(value)


def check(model, *flags, feeds=None, **dims):
    """Plans the model, checks that every tensor has its real size and survives until it is read."""
    report = plan(model, *flags, *(f"--dim={symbol}={size}" for symbol, size in dims.items()))
    feeds = random_feeds(model, dims, feeds)
    values = {name: as_tensor(value) for name, value in real_values(model, feeds).items()}
    spans = {it["name"]: slice(it["offset"], it["offset"] + it["bytes"]) for it in report["tensors"]}
    for tensor in report["tensors"]:
        assert tensor["shape"] == list(values[tensor["name"]].shape), tensor
        assert tensor["bytes"] == values[tensor["name"]].nbytes, tensor
        assert tensor["offset"] % report["alignment"] == 0, tensor
    arena = bytearray(report["arena_bytes"])

    def write(names):
        for name in spans.keys() & set(names):
            arena[spans[name]] = values[name].tobytes()

    def read(names):
        for name in spans.keys() & set(names):
            assert arena[spans[name]] == values[name].tobytes(), f"{name} was overwritten"

    assert feeds.keys() <= spans.keys()
    write(feeds)
    for node in (model.graph.node[at] for at in report["order"] or range(len(model.graph.node))):
        sources = [] if node.op_type in ("Shape", "Size") else [name for name in reads(node) if name in spans]
        read(sources)
        assert not sources or all(name in spans for name in node.output if name), node
        for a, b in ((spans[a], spans[b]) for a in sources for b in node.output if b):
            apart = max(a.start, b.start) >= min(a.stop, b.stop)
            assert apart or node.op_type in MOVERS or (node.op_type in ELEMENT_WISE and a == b), node
        write(node.output)
    read(value.name for value in model.graph.output)
    assert len(arena) == report["arena_bytes"]
    return report
