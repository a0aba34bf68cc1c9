"""The check for a real GPU, run on the stand-in. It has the tests of PyTorch's calls."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tenure

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "check.pyz"
    build = [sys.executable, ROOT / "scripts/gpu-bundle", path, "--native", tenure._native.__file__]
    subprocess.run(build, check=True)
    return path


def test_it_passes_and_says_what_it_could_not_try(bundle, runtime, tmp_path):
    environment = os.environ | runtime | {"STAND_IN_BYTES": str(4 << 30), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, bundle, "--small", "--seconds=1800"], cwd=tmp_path, env=environment, check=True
    )
    report = json.loads((tmp_path / "tenure-gpu-check.json").read_text())
    checks = {check["name"]: check for check in report["checks"]}
    assert report["complete"]
    assert len(checks) > 20
    assert checks["rust.cuda"]["figures"]["passed"] > 20
    for name in ("compare.training", "compare.generation"):
        figures = checks[name]["figures"]
        for allocator in ("native", "expandable_segments", "tenure"):
            assert figures[allocator]["peak_reserved_bytes"] >= figures[allocator]["peak_allocated_bytes"] > 0
            assert figures[allocator]["largest_batch"] > 0
        assert figures["identical"] is (report["machine"]["runs_kernels"] or None)
    if not report["machine"]["runs_kernels"]:
        skipped = [name for name in checks if checks[name]["status"] != "passed"]
        assert skipped == ["programs.compiled", "programs.convolutions"]


def test_a_failure_is_in_the_status_and_the_file(bundle, python, stand_in, tmp_path):
    """This stand-in orders nothing."""
    preload = {"LD_PRELOAD": str(stand_in / "runtime.so"), "STAND_IN_UNORDERED": "1"}
    python(
        bundle, "calls.streams", "-o", "out.json", env=preload | {"LD_LIBRARY_PATH": str(stand_in)}, status=1
    )
    [check] = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert (check["status"], "holds(copy, 1)" in check["detail"]) == ("failed", True)
