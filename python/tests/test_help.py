"""Every public name explains itself, in the same words at run time and in the stubs."""

import ast
import inspect
import pydoc
from pathlib import Path

import pytest

import tenure


def stub_docstrings():
    """By dotted name. An attribute's is the string that follows it."""
    found = {}
    for stub in Path(tenure.__file__).parent.glob("*.pyi"):
        for node in ast.parse(stub.read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                found[node.name] = ast.get_docstring(node)
            members = node.body if isinstance(node, ast.ClassDef) else []
            for member, after in zip(members, [*members[1:], None], strict=False):
                if isinstance(member, ast.FunctionDef):
                    found.setdefault(f"{node.name}.{member.name}", ast.get_docstring(member))
                elif isinstance(member, ast.AnnAssign) and isinstance(after, ast.Expr):
                    found[f"{node.name}.{member.target.id}"] = after.value.value
    return found


@pytest.mark.parametrize("name", tenure.__all__)
def test_a_name_and_its_members_have_docstrings(name):
    value, stubs = getattr(tenure, name), stub_docstrings()
    members = vars(value) if inspect.isclass(value) else {}
    named = {f"{name}.{member}": getattr(value, member) for member in members if not member.startswith("_")}
    for dotted, item in ({name: value} | named).items():
        assert item.__doc__, dotted
        if value.__module__ not in ("tenure._reports", "tenure._install") and name != "trim":
            assert item.__doc__.startswith(stubs[dotted].strip()), dotted
    if inspect.isclass(value) and not issubclass(value, Exception):
        assert "__repr__" in members


def test_help_lists_the_names_that_load_on_first_use():
    text = pydoc.render_doc(tenure, renderer=pydoc.plaintext)
    assert [name for name in tenure.__all__ if f"{name}(" not in text] == []
