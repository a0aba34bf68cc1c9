import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
WHEELS = Path(sys.executable).with_name("tenure")
CARGOS = Path(os.environ.get("TENURE_COMMAND", Path(__file__).parents[3] / "target/release/tenure"))


@pytest.fixture
def build(tmp_path):
    """Compiles one of the programs beside this file, and returns the result's path."""

    def compile_it(name, *flags, output=None):
        output = tmp_path / (output or name.partition(".")[0])
        compiler = "c++" if name.endswith(".cpp") else "cc"
        subprocess.run([compiler, "-g", "-O1", "-pthread", PROGRAMS / name, *flags, "-o", output], check=True)
        return output

    return compile_it


@pytest.fixture(params=[WHEELS, CARGOS], ids=["wheel", "cargo"])
def either_command(request):
    return request.param


@pytest.fixture
def run(tmp_path):
    """`tenure run` in a scratch folder."""

    def run_it(*words, status=0, command=WHEELS, env=None, **keywords):
        result = subprocess.run(
            [command, "run", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            text=True,
            capture_output=True,
            timeout=300,
            **keywords,
        )
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    return run_it


@pytest.fixture
def report(tmp_path):
    return lambda name="p": json.loads(subprocess.check_output([WHEELS, "report", tmp_path / name, "--json"]))
