"""Runs `tenure plan` as a user would."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

COMMAND = os.environ.get("TENURE_COMMAND", str(Path(__file__).parents[3] / "target/release/tenure"))


def tenure(*arguments, path=os.devnull):
    """`fit` measures with the `python3` in the folder `path`, and without one it predicts."""
    command, environment = [COMMAND, *map(str, arguments)], os.environ | {"PATH": str(path)}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


def run_plan(model, *flags):
    """`model` is a TFLite file's bytes or an ONNX message."""
    is_tflite = isinstance(model, bytes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite" if is_tflite else "model.onnx")
        path.write_bytes(model if is_tflite else model.SerializeToString())
        return tenure("plan", path, "--steps", 1_000_000, *flags)


def plan(model, *flags):
    result = run_plan(model, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(model, *flags):
    result = run_plan(model, *flags)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


def written(model, flag, *flags):
    """The file that `flag` writes, and the report."""
    with tempfile.TemporaryDirectory() as folder:
        report = plan(model, flag, Path(folder, "out"), *flags)
        return Path(folder, "out").read_bytes(), report


def by_name(report):
    return {tensor["name"]: tensor for tensor in report["tensors"]}
