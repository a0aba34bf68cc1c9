"""The manual's Python examples and commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
DECODER = """<ir_version: 9, opset_import: ["": 20]>
decoder (float[batch, past, 8] past_keys, float[batch, new, 8] x) => (float[batch, ?, 8] present_keys) {
    keys = Relu (x)
    present_keys = Concat <axis = 1> (past_keys, keys)
}"""


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return {
        f"{page.name}-{index}": source
        for page in PAGES
        for index, source in enumerate(pattern.findall(page.read_text()))
    }


@pytest.fixture(autouse=True)
def _files_that_the_examples_name(tmp_path, model):
    for folder in ("models", "problems", "traces"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "train.py").write_text("import numpy\nnumpy.ones(1 << 20)")
    onnx.save(onnx.parser.parse_model(DECODER), tmp_path / "decoder.onnx")


@pytest.mark.parametrize("name", examples("python"))
def test_python(python, name):
    python("-c", examples("python")[name])


@pytest.mark.parametrize("name", examples("sh"))
def test_commands(name, tmp_path):
    """Of those that install, benchmark or need a GPU, only the files are checked."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for line in examples("sh")[name].replace("cargo run --release --", "tenure").splitlines():
        if line.startswith(("tenure ", "python -m tenure ")):
            subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=environment)
        for path in re.findall(r"\b(?:benches|crates|scripts)/\S+", line):
            assert (ROOT / path).exists(), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], path
