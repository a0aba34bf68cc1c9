import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs the `tenure` command in the scratch folder."""

    def run(*arguments, status=0):
        words = [Path(sys.executable).with_name("tenure"), *arguments]
        result = subprocess.run(words, cwd=tmp_path, text=True, capture_output=True, timeout=300)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


class Job:
    """A program that has been profiled, and its report."""

    def __init__(self, source, result, report):
        self.source, self.result, self.report = source.splitlines(), result, report

    def __getitem__(self, key):
        return self.report[key]

    def marks(self, entries):
        """The comment at the end of each entry's line."""
        return [entry["line"] and self.source[entry["line"] - 1].partition("  # ")[2] for entry in entries]

    def bytes_by_mark(self, entries):
        return dict(zip(self.marks(entries), (entry["bytes"] for entry in entries), strict=True))


@pytest.fixture
def profiled(python, command, tmp_path):
    """Runs source text as job.py, with its profile in job.profile."""

    def run(source, *options, **keywords):
        source = textwrap.dedent(source)
        (tmp_path / "job.py").write_text(source)
        result = python("-m", "tenure", "--profile=job.profile", *options, "job.py", **keywords)
        return Job(source, result, json.loads(command("report", "job.profile", "--json").stdout))

    return run
