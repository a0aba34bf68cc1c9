"""Seeded random ONNX graphs, and the comparison of each with its fitted form in ONNX Runtime.

As a program it tries many: `python onnx_graphs.py FIRST_SEED COUNT`.
"""

import collections
import faulthandler
import math
import multiprocessing
import random
import sys

import numpy as np
import onnx
import onnx_layers as layers
import onnxruntime
from fitting import forced, run_fit
from onnx import TensorProto, helper
from onnx_networks import Builder

OPSETS = range(11, 28)
MOST_GROWTH = 16
FLOAT8 = TensorProto.FLOAT8E4M3FN


class Graph(Builder):
    """In an *exact* graph every value is a small whole number, so that any operator gives equal bits."""

    def __init__(self, seed, choices):
        super().__init__(seed, random.Random(seed).choice(OPSETS))
        self.sides, self.is_exact, self.width = (
            self.pick(1, 1, 2, 2, 2, 3),
            self.chance(0.5),
            self.pick(8, 16),
        )
        self.real = TensorProto.FLOAT16 if self.is_exact and self.chance(0.2) else TensorProto.FLOAT
        self.dtype = helper.tensor_dtype_to_np_dtype(self.real)
        self.rank, self.side_axes = self.sides + 2, list(range(2, self.sides + 2))
        self.growth, self.is_quadratic, self.outputs, self.overrides, self.bounds = 1, False, {}, {}, {}
        usual = {1: (24, 48, 64, 97, 200), 2: (16, 24, 31, 36), 3: (9, 12)}[self.sides]
        self.fitted = {"n": self.pick(1, 1, 2, 4)} | {
            f"s{side}": self.pick(*usual) for side in range(self.sides)
        }
        fixed = self.pick(0, 0, 0.3, 1)
        self.dims = [size if self.chance(fixed) else name for name, size in self.fitted.items()]
        self.dims.insert(1, 2)

        x = self.mixed(self.input("x", self.dims, self.real), 2, self.width)
        while self.chance(0.2):
            x = layers.another_input(self, x)
        self.earlier = [x]
        for _ in range(self.rng.randint(1, 5)):
            x = self.pick(*choices)(self, x)
            x = self.clipped(x) if self.is_exact else x
            self.earlier.append(x)
            if self.chance(0.1):
                self.outputs[self.mixed(x, self.width, 1)] = self.real
            if self.growth >= MOST_GROWTH:
                break
        self.outputs[self.mixed(x, self.width, 1)] = self.real

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def per_side(self, *choices):
        return [self.pick(*choices) for _ in range(self.sides)]

    def floats(self, values):
        return self.constant(values, self.dtype)

    def singles(self, values):
        return self.constant(values, np.float32)

    def filters(self, *shape):
        if self.is_exact:
            return self.floats(self.numbers.integers(-1, 2, shape))
        return self.weights(*shape, fan_in=math.prod(shape[1:]))

    def setting(self, values):
        """A list of numbers. Now and then the caller may override it."""
        name = self.constant(values)
        if self.chance(0.1):
            self.input(name, np.shape(values), TensorProto.INT64)
            self.overrides[name] = np.asarray(np.where(np.abs(values) < 3, values, np.sign(values) * 5))
            if np.ndim(values):
                self.overrides[name][-1] += self.pick(0, 1)
        return name

    def twin(self, dim):
        """Another name, for the same fitted size."""
        if isinstance(dim, int):
            return dim
        name = f"{dim}_{len(self.fitted)}"
        self.fitted[name] = self.fitted[dim]
        return name

    def cast(self, x, to=None):
        return self("Cast", x, to=to or self.real)

    def clipped(self, x):
        return self("Clip", x, self.floats(-8), self.floats(8))

    def mixed(self, x, of, into):
        return self("Conv", x, self.filters(into, of, *[1] * self.sides))

    def sizes(self, x, axes):
        return self("Gather", self("Shape", x), self.constant(axes))

    def size(self, x, axis):
        if self.opset >= 15 and self.chance(0.5):
            return self("Shape", x, start=axis, end=axis % self.rank + 1)
        return self.sizes(x, [axis])

    def model(self):
        model = self.finish({})
        for name, element in self.outputs.items():
            model.graph.output.append(helper.make_tensor_value_info(name, element, [None] * self.rank))
        if self.chance(0.15):
            # Older exporters list the weights as inputs, and the oldest format cannot override them.
            stored = [it for it in model.graph.initializer if it.name not in self.overrides]
            model.ir_version = 10 if self.overrides else self.pick(3, 10)
            listed = [it for it in stored if model.ir_version == 3 or len(it.dims) > 1]
            model.graph.input.extend(
                helper.make_tensor_value_info(it.name, it.data_type, it.dims) for it in listed
            )
        # Inference would take the stored values for the only ones.
        return onnx.shape_inference.infer_shapes(model) if not self.overrides and self.chance(0.3) else model

    def flags(self):
        used = {dim.dim_param for it in self.inputs for dim in it.type.tensor_type.shape.dim}
        dims = [f"--dim={name}={size}" for name, size in self.fitted.items() if name in used]
        return dims + [f"--shape={name}={size}" for name, size in self.bounds.items()]

    def runs(self):
        """Inputs at the fitted size, at 1, far below and above it, and with single axes changed."""
        far = {1: 700 if self.is_quadratic else 5000, 2: 130, 3: 26}[self.sides]
        changes = [
            lambda size: size,
            lambda size: 1,
            lambda size: self.rng.randint(2, 9),
            lambda size: self.rng.randint(1, size),
            lambda size: self.pick(size, size + 1, 2 * size),
            lambda size: self.pick(size, size, size, 0),
            lambda size: far - self.pick(0, 1, 4) if size > 4 else 2,
        ]
        for change in changes:
            sizes = {name: change(size) for name, size in self.fitted.items() if "_" not in name}
            yield self.feeds(lambda name, _, sizes=sizes: sizes[name.split("_")[0]])
        if len(self.inputs) > 1:
            for _ in range(3):
                yield self.feeds(lambda name, _: self.pick(1, self.fitted[name])) | self.overrides
            yield self.feeds(lambda name, given: self.fitted[name] if given == "x" else 1)
            yield self.feeds(lambda name, _: self.fitted[name]) | self.overrides

    def feeds(self, size_of):
        def contents(given):
            dims = given.type.tensor_type.shape.dim
            shape = [size_of(dim.dim_param, given.name) if dim.dim_param else dim.dim_value for dim in dims]
            values = self.numbers.integers(-3, 4, shape) if self.is_exact else self.numbers.normal(size=shape)
            return values.astype(self.dtype)

        return {given.name: contents(given) for given in self.inputs if given.name not in self.overrides}


def session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options)


def outputs(session, runs):
    """Each run's outputs, or `None` if it fails. At sizes that make no sense the runtime may crash,
    so a child process runs it, and another goes on from there."""
    options, found = onnxruntime.RunOptions(), []
    options.log_severity_level = 4

    def work(pipe):
        faulthandler.disable()
        for feeds in runs[len(found) :]:
            try:
                pipe.send(session.run(None, feeds, options))
            except Exception:
                pipe.send(None)

    while len(found) < len(runs):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=[writer])
        child.start()
        writer.close()
        try:
            while len(found) < len(runs):
                found.append(reader.recv())
        except EOFError:
            found.append(None)
        child.join()
    return found


def compare(seed, choices=layers.LAYERS):
    """Fails if the fitted model differs from the original. Otherwise it says how far it came."""
    graph = Graph(seed, choices)
    model, runs = graph.model(), list(graph.runs())
    try:
        original = session(model.SerializeToString())
    except Exception:
        return "invalid"
    if model.ir_version == 3 and any(
        it.type.tensor_type.elem_type == FLOAT8 for it in model.graph.value_info
    ):
        return "invalid"
    expected = outputs(original, runs)
    if expected[0] is None:
        return "invalid"
    result, _ = run_fit(model, "--json", "--no-check", *graph.flags())
    if result.returncode == 2 and ("fails on inputs" in result.stderr or "--shape" in result.stderr):
        return "refused"
    assert result.returncode == 0, result.stderr
    legal = [at for at, values in enumerate(expected) if values is not None]
    is_split = False
    for number in graph.rng.randrange(8), graph.rng.randrange(1000):
        content, report = forced(model, number, *graph.flags())
        is_split |= bool(report["splits"])
        onnx.checker.check_model(content)
        for at, found in zip(legal, outputs(session(content), [runs[at] for at in legal]), strict=True):
            label = f"--forced {number} on { {name: value.shape for name, value in runs[at].items()} }"
            assert found is not None, f"it fails with {label}"
            for new, old in zip(found, expected[at], strict=True):
                error = 0 if graph.is_exact else 1e-4 * max(np.abs(old).max(initial=0), 0.1)
                np.testing.assert_allclose(new, old, rtol=0, atol=error, strict=True, err_msg=label)
    return "split" if is_split else "whole"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = collections.Counter()
    for seed in range(first, first + count):
        try:
            outcomes[compare(seed, layers.LAYERS if seed % 4 else layers.WHOLE_TENSOR_LAYERS)] += 1
        except Exception as error:
            outcomes["wrong"] += 1
            print(f"seed {seed}:", " ".join(str(error).split())[:300], flush=True)
    print(dict(outcomes))
    sys.exit("wrong" in outcomes)
