"""The C library, installed under a prefix and used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper

import tenure

ROOT = Path(__file__).parents[2]


def run(command, status=0, **keywords):
    result = subprocess.run(command, shell=True, text=True, capture_output=True, **keywords)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cargo build --locked --all-features --lib --tests", cwd=ROOT)
    install = [ROOT / "scripts/install-c", "first", ROOT / "target/debug/libtenure.a"]
    subprocess.run(install, cwd=folder, check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "crates/tenure-capi/examples", tmp_path / "examples")


def test_the_library_has_a_soname_and_exports_the_header(prefix):
    assert "[libtenure.so.0]" in run("readelf -d lib/libtenure.so", cwd=prefix)
    declared = set(re.findall(r"\b(tenure_\w+)\(", run("cc -E -P include/tenure.h", cwd=prefix)))
    assert set(run("nm -Dj --defined-only lib/libtenure.so", cwd=prefix).split()) == declared


def test_c_builds_through_pkg_config(prefix, examples):
    paths = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    keywords = {"cwd": examples, "env": os.environ | paths}
    assert run("pkg-config --modversion tenure", **keywords).strip() == tenure.__version__
    output = run("cc arena.c $(pkg-config --cflags --libs tenure) && ./a.out", **keywords)
    assert output.startswith("8192 bytes instead of 12288")


def test_cpp_builds_through_find_package_and_plans_a_model(prefix, examples):
    cmake = Path(sys.executable).with_name("cmake")
    flags = "-DCMAKE_CXX_FLAGS='-Wall -Wextra -Werror'"
    run(f"{cmake} -B build -DCMAKE_PREFIX_PATH={prefix} {flags} && {cmake} --build build", cwd=examples)
    assert "still here" in run("build/pool", cwd=examples)

    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 256]) for name in "xy"]
    nodes = [helper.make_node("Neg", ["x"], ["hidden"]), helper.make_node("Relu", ["hidden"], ["y"])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", values[:1], values[1:])), examples / "m.onnx")
    output = run("build/model m.onnx hidden batch 4", cwd=examples)
    assert output == "hidden has 4096 of the arena's 8192 bytes\n12288 bytes are live\n"
    for arguments, cause in [
        ("m.onnx hidden", "batch"),
        ("m.onnx other batch 4", 'no tensor named "other"'),
        ("pool.c x", "pool.c: this is neither"),
    ]:
        assert cause in run(f"build/model {arguments}", status=1, cwd=examples)
    # The arena fits, and the vector does not.
    tight = os.environ | {"TENURE_LIMIT": "9MiB"}
    assert "limit is 9.00 MiB" in run("build/model m.onnx y batch 4096", status=1, cwd=examples, env=tight)
