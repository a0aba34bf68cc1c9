"""Runs `tenure fit` as a user would."""

import json
import tempfile
from pathlib import Path

from tenure_command import tenure


def run_fit(model, *flags):
    """`model` is a TFLite file's bytes or an ONNX message. Returns the run, and the file that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "model"), Path(folder, "out")
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        result = tenure("fit", path, *flags, *(["-o", out] if "--ram" in flags else []))
        return result, out.read_bytes() if out.exists() else None


def forced(model, number, *flags):
    """One of an ONNX model's rewritings, from 0 for the smallest pieces, even if it saves nothing."""
    return fit(model, 1 << 40, f"--forced={number}", *flags)


def fit(model, ram, *flags):
    result, content = run_fit(model, "--ram", ram, "--json", "--no-check", *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["ram_bytes"] <= ram
    assert report["file_bytes"] == len(content)
    return content, report


def sizes(model, *flags):
    """What the model can be fitted in, from unsplit to smallest."""
    result, _ = run_fit(model, "--json", "--no-check", *flags)
    assert result.returncode == 0, result.stderr
    return [tradeoff["ram_bytes"] for tradeoff in json.loads(result.stdout)["tradeoffs"]]


def all_splits(report):
    return [found for split in report["splits"] for found in (split, *all_splits(split))]
