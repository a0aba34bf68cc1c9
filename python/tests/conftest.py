import os
import subprocess
import sys
import textwrap

import pytest

# ONNX Runtime would report its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

HELPERS = """
import os, sys, tenure
MIB = 1 << 20
def rss(key="VmRSS"):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(key))
def through(name):
    return tenure.stats().frameworks[name].allocated_bytes
def raised(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError("nothing was raised")
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python with arguments in a scratch folder."""

    def run(*arguments, status=0, env=None, stdin=None):
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, input=stdin, text=True, capture_output=True, timeout=300
        )
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def program(python, tmp_path):
    """Runs source text under `python -m tenure`, or with `plain` under Python alone."""

    def run(source, *options, plain=False, **keywords):
        (tmp_path / "program.py").write_text(HELPERS + textwrap.dedent(source))
        return python(*([] if plain else ["-m", "tenure", *options]), "program.py", **keywords)

    return run


@pytest.fixture
def model(tmp_path):
    """Saves model.onnx: the sum of `x`, expanded to `shape`, times weights."""
    import numpy
    from onnx import TensorProto, helper, numpy_helper, save

    nodes = [
        helper.make_node("Expand", ["x", "shape"], ["wide"]),
        helper.make_node("MatMul", ["wide", "weights"], ["product"]),
        helper.make_node("ReduceSum", ["product"], ["y"], keepdims=0),
    ]
    value = helper.make_tensor_value_info
    inputs = [value("x", TensorProto.FLOAT, [1]), value("shape", TensorProto.INT64, [2])]
    weights = numpy_helper.from_array(numpy.ones((512, 512), numpy.float32), "weights")
    graph = helper.make_graph(nodes, "test", inputs, [value("y", TensorProto.FLOAT, [])], [weights])
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        tmp_path / "model.onnx",
    )
