"""The Python examples in the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{index}": source
    for page in PAGES
    for index, source in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.usefixtures("model")
def test_example(python, name):
    python("-c", EXAMPLES[name])
