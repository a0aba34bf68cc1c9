"""The wheel, the source distribution and the crates, each used in a clean place."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    "TEST_PACKAGES" not in os.environ, reason="`scripts/test packages` builds what these need"
)

JOB = """
import torch
layer = torch.nn.Linear(512, 4096)
scores = layer(torch.ones(4096, 512))
try:
    torch.empty(1 << 30)
except RuntimeError as error:
    assert "limit is 1.00 GiB" in str(error)
else:
    raise AssertionError("the exception did not get through")
"""


def run(*command, **keywords):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **keywords).stdout


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_installation_profiles_a_job_and_fits_a_model(source, tmp_path):
    uv, programs = Path(sys.executable).with_name("uv"), tmp_path / "env/bin"
    package = {
        "wheel": next(ROOT.glob("target/dist/*manylinux_2_28*.whl")),
        "sdist": next(ROOT.glob("target/dist/*.tar.gz")),
        "git": f"git+file://{ROOT}",
    }[source]
    # A wheel needs no compiler, so it gets a path that has none.
    bare = os.environ | {"PATH": str(programs)}
    run(uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "env")
    torch = next(
        line for line in (ROOT / "python/tests/requirements.txt").open() if line.startswith("torch=")
    )
    install = [uv, "pip", "install", "--quiet", "--system-certs", "--python", programs / "python"]
    run(*install, package, torch.strip(), cwd=tmp_path, env=bare if source == "wheel" else None)

    def use(*command):
        return run(*command, cwd=tmp_path, env=bare)

    (tmp_path / "job.py").write_text(JOB)
    use("python", "-m", "tenure", "--limit=1GiB", "--profile=job.profile", "job.py")
    assert json.loads(use("tenure", "report", "job.profile", "--json"))["peak"][0]["line"] == 4
    fit = ["fit", ROOT / "models/classifier.tflite", "--ram=64KiB", "-o", "out.tflite", "--json"]
    assert json.loads(use("tenure", *fit))["changed"]


def test_a_program_builds_from_the_packaged_crates(tmp_path):
    names = ["tenure", "tenure-plan", "tenure-model", "tenure-os", "tenure-output"]
    for name in names:
        with tarfile.open(next(ROOT.glob(f"target/package/{name}-[0-9]*.crate"))) as crate:
            crate.extractall(tmp_path, filter="data")
    folders = {name: next(tmp_path.glob(f"{name}-[0-9]*")) for name in names}
    assert all((folder / "LICENSE-MIT").read_text().count("MIT") for folder in folders.values())
    shutil.copytree(folders["tenure"] / "examples/network", tmp_path / "user/src")
    manifest = """
        [package]
        name = "user"
        edition = "2024"
        [dependencies]
        tenure = { version = "0.1", features = ["cuda", "half", "ndarray"] }
        tenure-model = "0.1"
        [patch.crates-io]
    """
    patches = "".join(f'{name}.path = "{folder}"\n' for name, folder in folders.items())
    (tmp_path / "user/Cargo.toml").write_text(textwrap.dedent(manifest) + patches)
    assert run("cargo", "run", "--quiet", cwd=tmp_path / "user").count("image") == 6
    documented = [f"--package={name}" for name in names]
    strict = os.environ | {"RUSTDOCFLAGS": "-D warnings"}
    run("cargo", "doc", "--quiet", "--no-deps", *documented, cwd=tmp_path / "user", env=strict)
