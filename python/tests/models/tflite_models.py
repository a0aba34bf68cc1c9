"""Writes TFLite models, and runs them in the real TFLite Micro interpreter."""

import os
import re
import struct
import tempfile

import flatbuffers
import numpy as np
from tenure_command import written
from tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

TYPES = {"float32": 0, "float16": 1, "int32": 2, "int64": 4, "bool": 6, "int16": 7, "int8": 9, "resource": 13}
TYPES |= {"uint8": 3}
PLAN_ENTRY = b"OfflineMemoryAllocation"


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        assert hasattr(made, field), field
        setattr(made, field, value)
    return made


class Model:
    def __init__(self):
        self.root = table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")], metadata=[]
        )
        self.rng = np.random.default_rng(0)
        self.main = Graph(self)

    def buffer(self, content):
        self.root.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.root.buffers) - 1

    def add_metadata(self, name, content):
        self.root.metadata.append(table("Metadata", name=name, buffer=self.buffer(content)))

    def finish(self, *outputs):
        self.main.table.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Graph:
    def __init__(self, model):
        self.model, self.index = model, len(model.root.subgraphs)
        self.table = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        model.root.subgraphs.append(self.table)

    def tensor(self, shape, dtype="float32", scale=0.05, zero=0, **fields):
        if dtype in ("int8", "int16") or fields.pop("quantized", False):
            fields["quantization"] = table("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        fields = {"name": f"t{len(self.table.tensors)}", "shape": list(shape), "type": TYPES[dtype]} | fields
        self.table.tensors.append(table("Tensor", **fields))
        return len(self.table.tensors) - 1

    def input(self, *arguments, **fields):
        self.table.inputs.append(self.tensor(*arguments, **fields))
        return self.table.inputs[-1]

    def constant(self, values, dtype="int32", **fields):
        values = np.asarray(values, dtype)
        return self.tensor(values.shape, dtype, buffer=self.model.buffer(values.tobytes()), **fields)

    def weights(self, shape, dtype="float32"):
        values = self.model.rng.normal(size=shape)
        return (
            self.constant(values * 30, "int8", scale=0.01)
            if dtype != "float32"
            else self.constant(values, dtype)
        )

    def shape(self, tensor):
        return self.table.tensors[tensor].shape

    def dtype(self, tensor):
        return next(name for name, code in TYPES.items() if code == self.table.tensors[tensor].type)

    def like(self, tensor, shape=None, **fields):
        return self.tensor(self.shape(tensor) if shape is None else shape, self.dtype(tensor), **fields)

    def add(self, kind, inputs, outputs, options=None, **fields):
        """Adds an operator, and returns its first output. A kind that is not built in is custom."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        codes = self.model.root.operatorCodes
        codes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=kind)
        )
        operator = table("Operator", opcodeIndex=len(codes) - 1, inputs=list(inputs), outputs=list(outputs))
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.table.operators.append(operator)
        return outputs[0] if outputs else None

    def dense(self, x, units):
        weights = self.weights([units, self.shape(x)[-1]], self.dtype(x))
        output = self.like(x, [*self.shape(x)[:-1], units], scale=0.2)
        return self.add("FULLY_CONNECTED", [x, weights, -1], [output], "FullyConnected")

    def window(self, kind, x, size, stride=(1, 1), dilation=(1, 1), same=True, channels=1):
        """A convolution or pool. For a depthwise one, `channels` multiplies the input's."""
        (batch, *sides, depth), dtype = self.shape(x), self.dtype(x)
        reach = [1 if same else (k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
        sides = [(n - r) // s + 1 for n, r, s in zip(sides, reach, stride, strict=True)]
        fields = {"padding": 0 if same else 1, "strideH": stride[0], "strideW": stride[1]}
        if "POOL" in kind:
            output = self.like(x, [batch, *sides, depth])
            return self.add(
                kind, [x], [output], "Pool2D", filterHeight=size[0], filterWidth=size[1], **fields
            )
        fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if kind == "CONV_2D":
            options, weights = "Conv2D", self.weights([channels, *size, depth], dtype)
        else:
            fields["depthMultiplier"], channels = channels, channels * depth
            options, weights = "DepthwiseConv2D", self.weights([1, *size, channels], dtype)
        bias_type = {"int8": "int32", "int16": "int64"}.get(dtype, dtype)
        bias = self.constant(np.zeros(channels), bias_type, scale=0.0005, quantized=dtype != "float32")
        return self.add(
            kind, [x, weights, bias], [self.like(x, [batch, *sides, channels])], options, **fields
        )


def outputs(content, arena_bytes=1 << 22):
    """The bytes of the outputs of three invocations."""
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
    rng, results = np.random.default_rng(1), []
    for turn in range(3):
        for index in range(graph.InputsLength()):
            details = interpreter.get_input_details(index)
            kind = np.dtype(details["dtype"]).kind
            values = {"f": rng.random(details["shape"]) + 0.1, "i": rng.integers(1, 100, details["shape"])}
            interpreter.set_input(
                np.asarray(values.get(kind, np.full(details["shape"], turn % 2)), details["dtype"]), index
            )
        interpreter.invoke()
        results.append([interpreter.get_output(index).tobytes() for index in range(graph.OutputsLength())])
    return results


def head_bytes(content):
    """What the interpreter takes for tensors and scratch. It only prints this, from native code."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            runtime.Interpreter.from_bytes(content, arena_size=1 << 20).print_allocations()
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        return int(re.search(rb"head (\d+)", log.read())[1])


def plans(content):
    """The offsets of each plan in a model."""
    root = schema.ModelT.InitFromPackedBuf(content)
    entries = [
        root.buffers[entry.buffer].data.tobytes() for entry in root.metadata or [] if entry.name == PLAN_ENTRY
    ]
    return [list(struct.unpack(f"<{len(entry) // 4}i", entry)[3:]) for entry in entries]


def embed(content, *flags):
    """Embeds a plan, and checks that the interpreter computes the same in no larger an arena."""
    planned, report = written(content, "--embed", *flags)
    assert outputs(planned) == outputs(content)
    assert head_bytes(planned) <= head_bytes(content)
    assert report["embedded"]["changed"] == (planned != content)
    return planned, report
