"""`python -m tenure` behaves as `python` does."""

import json
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import tenure

SHOW = """
import sys
print(sys.argv, sys.path, __name__, __spec__ and __spec__.name, sys.flags, sys.warnoptions, sorted(globals()))
"""


@pytest.mark.parametrize(
    ("flags", "source", "arguments"),
    [
        ([], SHOW, ["folder/program.py", "--limit", "-m", "a b"]),
        ([], SHOW, ["-m", "folder.program", "--report"]),
        ([], SHOW, ["-c", SHOW, "x"]),
        (["-O", "-W", "error", "-Bu"], SHOW, ["folder/program.py"]),
        ([], "def f():\n    1 / 0\nf()", ["folder/program.py"]),
        ([], "raise SystemExit(7)", ["-m", "folder.program"]),
        ([], "import os; os.kill(os.getpid(), 15)", ["folder/program.py"]),
        ([], "def (", ["folder/program.py"]),
        ([], "print(input())", ["folder/program.py"]),
        ([], "", ["missing.py"]),
        ([], "", ["-m", "missing"]),
    ],
)
def test_output_and_status_are_pythons(python, tmp_path, flags, source, arguments):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/program.py").write_text(source)
    runs = [
        python(*flags, *launcher, *arguments, status=None, stdin="typed")
        for launcher in ([], ["-m", "tenure"])
    ]
    plain, launched = [(run.returncode, run.stdout, run.stderr) for run in runs]
    assert launched == plain


def test_flags_may_be_joined_to_the_module_option(python):
    assert python("-Omtenure", "-c", "print(__debug__)").stdout == "False\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a script"),
        (["--limt", "1GiB", "p.py"], "no option --limt"),
        (["--limit"], "--limit needs a value"),
        (["--limit=lots", "p.py"], "such as 512MiB"),
        (["--trace", "missing/t.csv", "p.py"], "cannot write"),
    ],
)
def test_bad_usage_names_its_cause(python, arguments, cause):
    result = python("-m", "tenure", *arguments, status=2)
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_only_our_own_variables_can_be_misspelt(python):
    python("-m", "tenure", "-c", "", env={"TEXTURE_CACHE_LIMIT": "1", "SECURE_LIMIT": "1"})
    result = python("-m", "tenure", "-c", "", env={"TENURE_REPROT": "1"}, status=2)
    assert "did you mean TENURE_REPORT" in result.stderr


def test_nothing_is_imported_or_started_unasked(program):
    result = program(
        """
        assert not {"torch", "numpy", "onnxruntime", "tenure._planning"} & sys.modules.keys()
        assert len(os.listdir("/proc/self/task")) == 1
        assert [name for name, it in tenure.stats().frameworks.items() if it.hooked] == ["malloc"]
        block = tenure.default_pool().allocate("64MiB")
        assert len(os.listdir("/proc/self/task")) == 1
        """,
        env={"TENURE_DECAY": "off"},
    )
    assert result.stderr == ""


def test_importing_starts_no_thread_and_hooks_nothing(program):
    source = """
        assert len(os.listdir("/proc/self/task")) == 1
        import numpy
        numpy.ones(1000)
        assert tenure.stats().allocations == 0
        """
    program(source, plain=True)


def test_a_version_that_cannot_be_hooked_gets_one_warning(program, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("__version__ = '1.20.1'")
    result = program(
        "import onnxruntime, importlib; importlib.reload(onnxruntime); tenure.install()", "--report"
    )
    assert result.stderr.count("warning: onnxruntime 1.20.1 keeps its own allocator") == 1
    assert "onnxruntime: not hooked, tenure needs version 1.23 or later" in result.stderr


def test_the_wheel_brings_the_command(tmp_path):
    (tmp_path / "t.csv").write_text("op,id,size\nalloc,0,5000\n")
    command = [Path(sys.executable).with_name("tenure"), "replay", "t.csv", "--json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout)
    assert (report["peak_live_bytes"], len(report["runs"])) == (5000, 2)
    assert subprocess.run([*command, "--limit=4KiB"], cwd=tmp_path, capture_output=True).returncode == 1


def test_a_console_script_runs_hooked(python, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import numpy, tenure\ndef test(): assert tenure.stats().frameworks['numpy'].hooked"
    )
    assert "1 passed" in python("-m", "tenure", "pytest", "-q", "test_it.py").stdout


def test_the_package_may_be_in_a_folder_that_another_environment_adds(tmp_path):
    """This is how `uv run --with` lays it out."""
    venv.create(tmp_path / "overlay")
    folder = str(Path(tenure.__file__).parents[1])
    [packages] = tmp_path.glob("overlay/lib/*/site-packages")
    command = [tmp_path / "overlay/bin/python", "-m", "tenure", "--report", "-c", "import numpy"]
    (packages / "overlay.pth").write_text(f"import site; site.addsitedir({folder!r})")
    assert "numpy: hooked" in subprocess.run(command, text=True, capture_output=True).stderr
    # A folder that is merely on the path hooks nothing, which must not go unsaid.
    (packages / "overlay.pth").write_text(folder)
    assert subprocess.run(command, capture_output=True).returncode == 2


def test_compare_runs_the_job_both_ways(python, tmp_path):
    (tmp_path / "job.py").write_text("""
import numpy, sys
print("tenure" in sys.modules, input())
block = numpy.ones((200 if "tenure" in sys.modules else 400) << 20, "u1")
""")
    (tmp_path / "input").write_text("typed\n")
    with open(tmp_path / "input") as stdin:
        command = [sys.executable, "-m", "tenure", "--compare", tmp_path / "job.py"]
        result = subprocess.run(command, stdin=stdin, text=True, capture_output=True, check=True)
    assert result.stdout == "True typed\nFalse typed\n"
    pooled, plain = map(float, re.findall(r"([\d.]+) MiB", result.stderr))
    assert 200 < pooled < 300 < 400 < plain < 500
    assert re.search(r"^time +[\d.]+ s +[\d.]+ s +[+-]\d+%$", result.stderr, re.MULTILINE)
    assert "status 7" in python("-m", "tenure", "--compare", "-c", "exit(7)", status=7).stderr


def test_each_variable_takes_effect_by_itself(python, tmp_path):
    code = "import numpy; numpy.empty(2 << 20, 'u1')"
    assert "MemoryError" in python("-c", code, env={"TENURE_LIMIT": "1MiB"}, status=1).stderr
    assert "numpy: hooked" in python("-c", code, env={"TENURE_REPORT": "1"}).stderr
    for variable in "TENURE_PROFILE", "TENURE_TRACE":
        python("-c", code, env={variable: "off", "TENURE_INSTALL": "0"})
        python("-c", code, env={variable: variable})
        assert tenure.report(tmp_path / variable).peak_live_bytes == 2 << 20
    assert not (tmp_path / "off").exists()
    # Where `tenure.pth` is not read, `install` reads them.
    late = "import os, tenure; os.environ['TENURE_PROFILE'] = 'late'; tenure.install(); "
    python("-c", late + code)
    assert tenure.report(tmp_path / "late").peak_live_bytes == 2 << 20


def test_a_setting_that_has_no_pool_to_tune_says_so(python):
    setting = {"TENURE_CACHE_LIMIT": "1MiB"}
    assert python("-c", "import numpy", env=setting).stderr.count("TENURE_CACHE_LIMIT did nothing") == 1
    assert python("-c", "import tenure; tenure.install()", env=setting).stderr == ""
    assert python("-c", "", env=setting | {"TENURE_INSTALL": "0"}).stderr == ""


def test_another_kind_of_program_inherits_no_ignored_signal(python):
    command = ["grep", "SigIgn", "/proc/self/status"]
    assert python("-m", "tenure", *command).stdout == subprocess.check_output(command, text=True)


def test_compare_does_not_run_a_job_again_without_its_piped_input(python, tmp_path):
    source = "open('result', 'w').write(open(0).read())"
    result = python("-m", "tenure", "--compare", "-c", source, stdin="typed", status=2)
    assert ((tmp_path / "result").read_text(), "read from a pipe" in result.stderr) == ("typed", True)
    assert "without" in python("-m", "tenure", "--compare", "-c", "pass", stdin="unread").stderr
