"""Comparing runs, limits in CI and in pytest, nested profiles, and notebooks."""

import json
import textwrap

import pytest

import tenure

MIB = 1 << 20
OLD = """
import numpy as np
def load():
    return np.ones(20 << 20, "u1")  # moved
rows = load()
table = np.ones(30 << 20, "u1")  # edited
extra = np.ones(10 << 20, "u1")  # gone
"""
NEW = """
import numpy as np

# These lines push the others down.
index = bytes(range(256)) * (15 << 12)  # new
def load():
    return np.ones(20 << 20, "u1")  # moved
rows = load()
table = np.ones((70, 1 << 20), "u1")  # edited
"""


def test_two_runs_are_compared_by_line_and_held_to_a_size(profiled, command, tmp_path):
    profiled(OLD)
    (tmp_path / "job.profile").rename(tmp_path / "old.profile")
    total = profiled(NEW)["job_bytes"]
    arguments = "report", "job.profile", "--against", "old.profile"
    against = json.loads(command(*arguments, "--json").stdout)["against"]
    large = [it for it in against["lines"] if abs(it["change_bytes"]) > 5 * MIB]
    changes = [(it["source"].split("# ")[1], it["old_line"], round(it["change_bytes"] / MIB)) for it in large]
    assert changes == [("edited", 6, 40), ("new", None, 15), ("gone", 7, -10)]
    assert against["bytes"] - against["old_bytes"] == pytest.approx(45 * MIB, abs=4 * MIB)
    assert "job.py:9 grew most, by 40.0 MiB" in command(*arguments).stdout.splitlines()[0]
    from_python = tenure.report(tmp_path / "job.profile", against=tmp_path / "old.profile")
    assert from_python.against["lines"] == against["lines"]

    command("report", "job.profile", f"--max={total}")
    result = command("report", "job.profile", f"--max={total - 1}", status=1)
    assert ("more than" in result.stderr, "# edited" in result.stdout) == (True, True)
    command(*arguments, "--html=old.profile", status=2)


def test_the_advice_to_spill_reaches_its_size(profiled, command):
    source = 'import numpy as np\nblocks = [np.ones(8 << 20, "u1") for _ in range(32)]'
    profiled(source)
    (advice,) = json.loads(command("report", "job.profile", "--ram=128MiB", "--json").stdout)["advice"]
    assert (advice["kind"], advice["reaches"], "--ram 128MiB" in advice["text"]) == ("ram", True, True)
    before = advice["predicted_bytes"] + advice["saved_bytes"]
    saved = before - profiled(source, "--ram=128MiB")["spill"]["peak_bytes"]
    assert saved == pytest.approx(advice["saved_bytes"], rel=0.2)
    assert "fits in" in command("report", "job.profile", "--ram=1GiB").stdout.splitlines()[0]


def test_the_marker_fails_a_test_with_its_lines(python, tmp_path):
    source = """
        import numpy as np, pytest, tenure
        older = np.ones(50 << 20, "u1")

        @pytest.mark.max_memory("20MiB")
        def test_small():
            with tenure.profile():
                np.ones(10 << 20, "u1")

        @pytest.mark.max_memory("20MiB")
        def test_large():
            text = b"x" * (15 << 20 | len(older) % 2)  # text
            np.ones(10 << 20, "u1")  # array

        @pytest.mark.max_memory(1)
        def test_own_fault():
            assert np.ones(1 << 20).size == 0

        @pytest.mark.max_memory("much")
        def test_bad_size(): ...
        """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
    output = python("-m", "pytest", "--strict-markers", "test_it.py", status=1, env={"COLUMNS": "200"}).stdout
    assert "3 failed, 1 passed" in output
    assert (
        output.index("15.0 MiB") < output.index("# text") < output.index("10.0 MiB") < output.index("# array")
    )
    assert "test_own_fault - assert 1048576 == 0" in output
    assert "test_bad_size - ValueError" in output


def test_profiles_nest(profiled):
    job = profiled("""
        import json, os, numpy as np, tenure
        older = np.ones(8 << 20, "u1")  # older
        with tenure.profile() as outer:
            first = np.ones(2 << 20, "u1")  # first
            with tenure.profile() as inner:
                second = np.ones(1 << 20, "u1")  # second
                del first
                if not (child := os.fork()):
                    np.ones(9), os._exit(0)
                os.waitpid(child, 0)
        third = np.ones(4 << 20, "u1")  # third
        print(json.dumps([it.report().to_dict() for it in (outer, inner)]))
        """)
    reports = [job.report, *json.loads(job.result.stdout)]
    peaks = [[mark for mark in job.marks(it["peak"]) if mark] for it in reports]
    assert peaks == [["older", "third", "second"], ["first", "second"], ["second"]]
    assert [it["complete"] for it in reports] == [True] * 3
    assert len(reports[2]["processes"]) == 2


def test_profiles_end_in_any_order_and_whatever_the_environment(program):
    source = """
        import gc, numpy as np
        first, second = tenure.profile().__enter__(), tenure.profile().__enter__()
        os.environ.pop("TENURE_PROFILE"), np.empty(MIB, "u1")
        first.__exit__(None, None, None), np.empty(9 * MIB, "u1"), second.__exit__(None, None, None)
        reports = first.report(), second.report()
        assert [(it.complete, it.peak_live_bytes) for it in reports] == [(True, MIB)] * 2
        assert gc.callbacks == []
        """
    assert program(source, plain=True).stderr == ""


def test_a_cell_is_profiled_and_its_lines_read_as_cells(program):
    source = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        def run(cell):
            (result := shell.run_cell(cell, store_history=True)).raise_error()
            return result.result
        run("%load_ext tenure")
        run("import numpy as np\\ndef make():\\n    return np.ones(1 << 20, 'u1')")
        rows = "%%tenure", "kept = []", "", "for _ in range(20):", " kept.append(make())", "last = np.ones(9)"
        report = run("\\n".join(rows))
        lines = [(it["file"], it["line"], it["source"]) for it in report.peak]
        assert lines == [("In[2]", 3, "return np.ones(1 << 20, 'u1')"), ("In[3]", 6, "last = np.ones(9)")]
        assert "`kept` at In[3]:5" in report.verdict and len(shell.user_ns["kept"]) == 20, report.verdict
        """
    program(source, plain=True, env={"IPYTHONDIR": "ipython"})
