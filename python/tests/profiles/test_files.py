"""A slip or a restart costs no file, a profile tells no secret, and a damaged one ends no job."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
JOB = """
import os, sys, numpy as np
block = np.empty(int(os.environ.get("SIZE", 1000)), "u1")
if "KILL" in os.environ:
    os.kill(os.getpid(), int(os.environ["KILL"]))
"""
BOTH = ["-m", "tenure", "--profile=job.profile", "--trace=t.csv"]


@pytest.fixture
def files(python, tmp_path):
    """Leaves a job with its profile and its trace. The result gives what each file holds."""
    (tmp_path / "job.py").write_text(JOB)
    python(*BOTH, "job.py")
    return lambda: {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


@pytest.fixture
def peak(command, tmp_path):
    """The size of the job's array. A trace has the interpreter's large blocks too."""

    def read(name):
        report = json.loads(command("report", name, "--json").stdout)
        if report["kind"] == "profile":
            return report["peak_live_bytes"]
        rows = [row.split(",") for row in (tmp_path / name).read_text().splitlines()]
        return max(int(row[2]) for row in rows if row[0] == "alloc" and int(row[2]) < 4096)

    return read


def test_an_output_that_would_destroy_a_file_is_refused_before_the_job_runs(python, files, tmp_path):
    (tmp_path / "empty.py").touch()
    os.link(tmp_path / "t.csv", tmp_path / "twin.csv")
    before = files()
    for words, cause in [
        ("--trace job.py job.py", "would destroy the input"),
        ("--profile empty.py empty.py", "would destroy the input"),
        ("--trace t.csv job.py --data=twin.csv", "would destroy the input"),
        ("--trace job.py -m job", "not a trace"),
        ("--trace job.profile job.py", "not a trace"),
        ("--trace new.csv --profile t.csv job.py", "not a profile"),
        ("--trace new --profile ./new job.py", "another output"),
        ("--compare --trace job.profile -c print(1)", "not a trace"),
        ("--trace t.csv echo t.csv", "would destroy the input"),
        ("--profile job.py echo 1", "not a profile"),
        ("--profile --report job.py", "needs a value"),
    ]:
        result = python("-m", "tenure", *words.split(), status=2)
        assert (cause in result.stderr, result.stdout, files()) == (True, "", before), words


def test_the_library_refuses_the_same(program, files):
    before = files()
    source = f"""
        fitted = tenure.fit_model({str(ROOT / "models/classifier.tflite")!r}, "1GiB")
        assert "not a TFLite model" in raised(OSError, lambda: fitted.save("job.py"))
        for start in tenure.Pool().record, lambda path: tenure.install(trace=path):
            assert "not a trace" in raised(FileExistsError, lambda: start("job.py"))
        assert "not a profile" in raised(FileExistsError, tenure.profile("t.csv").__enter__)
        pool = tenure.Pool()
        with pool.record("new"):
            assert "another output" in raised(FileExistsError, tenure.profile("new").__enter__)
            raised(RuntimeError, lambda: pool.record("t.csv"))
        pool.record("new").finish()
        """
    program(source, plain=True)
    assert before.items() <= files().items()


def test_a_job_that_never_gets_to_work_leaves_the_earlier_files(python, files, tmp_path):
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("import numpy; TABLE = numpy.ones(5000)")
    before = files()
    for words in [
        "misspelt.py",
        "broken.py",
        "-m misspelt",
        "-m package.misspelt",
        "-c import\tpackage,broken",
    ]:
        result = python(*BOTH, *words.split(" "), status=None)
        assert (result.stderr.count("still holds an earlier run"), files()) == (2, before), words


def test_tenures_own_commands_are_not_recorded(python, files):
    settings = {"TENURE_INSTALL": "1", "TENURE_PROFILE": "job.profile", "TENURE_TRACE": "t.csv"}
    before, command = files(), Path(sys.executable).with_name("tenure")
    for words in ["report", "job.profile"], ["replay", "t.csv"]:
        result = python(command, *words, "--json", env=settings)
        assert (json.loads(result.stdout)["peak_live_bytes"] >= 1000, result.stderr, files()) == (
            True,
            "",
            before,
        )


@pytest.mark.parametrize(
    ("words", "size"),
    [
        (["job.py"], 2000),
        (["-c", "import job"], 40 << 20),
        (["-c", "import os, sys; os.system(sys.executable + ' job.py')"], 2000),
    ],
    ids=["itself", "in an import", "in a child"],
)
def test_a_job_that_works_replaces_the_earlier_profile(python, files, peak, words, size):
    python(*BOTH, *words, env={"SIZE": str(size)})
    assert peak("job.profile") == size


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_mode_the_links_and_other_files_stay(python, files, peak, tmp_path, link):
    (parts := tmp_path / "job.profile.parts").mkdir()
    others = {"notes.txt": b"mine", "best.profile": files()["job.profile"], "99999999-2.profile": b"mine"}
    for name, content in others.items():
        (parts / name).write_bytes(content)
    for name in "job.profile", "t.csv":
        (tmp_path / name).chmod(0o600)
        link(tmp_path / name, tmp_path / f"link.{name}")
    python("-m", "tenure", "--profile=link.job.profile", "--trace=link.t.csv", "job.py", env={"SIZE": "7"})
    for name in "job.profile", "t.csv":
        assert (tmp_path / name).samefile(tmp_path / f"link.{name}")
        assert (peak(name), (tmp_path / name).stat().st_mode & 0o777) == (7, 0o600)
    assert {path.name: path.read_bytes() for path in parts.iterdir()} == others


def test_a_killed_runs_profile_survives_each_restart(python, files, peak, tmp_path):
    (tmp_path / "job.profile").chmod(0o600)
    worker = "import os, sys; os.system(sys.executable + ' job.py')"
    python(*BOTH, "job.py", env={"SIZE": "1", "KILL": "9"}, status=-9)
    python(*BOTH, "job.py", env={"SIZE": "2", "KILL": "15"}, status=-15)
    python(*BOTH, "-c", worker + "; exit(1)", env={"SIZE": "3", "KILL": "9"}, status=1)
    python(*BOTH, "-c", worker + "; import job; job.np.empty(0)", env={"SIZE": "4"})
    python(*BOTH, "-c", f"import numpy; numpy.empty(0); {worker}; os.abort()", env={"SIZE": "5"}, status=-6)
    assert "kept as" in python(*BOTH, "job.py").stderr
    kept = sorted(tmp_path.glob("job.killed-*.profile"))
    assert [peak(path) for path in [*kept, "job.profile"]] == [1, 2, 3, 5, 1000]
    private = [*kept, *tmp_path.glob("*.parts/*")]
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600] * 5


def test_two_jobs_with_one_trace_keep_their_rows_apart(program, peak, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    source = """
        block = tenure.default_pool().allocate(7)
        assert os.system(sys.executable + " -m tenure --trace t.csv job.py") == 0
        """
    program(source, "--trace=t.csv")
    assert [peak(path) for path in [*tmp_path.glob("t.*.csv"), "t.csv"]] == [1000, 7]


def test_two_jobs_with_one_profile_each_keep_theirs(program, peak, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    source = """
        import numpy
        numpy.empty(7, "u1")
        assert os.system(sys.executable + " -m tenure --profile job.profile job.py") == 0
        """
    assert "killed" not in program(source, "--profile=job.profile").stderr
    assert [peak(path) for path in [*tmp_path.glob("job.*.profile"), "job.profile"]] == [1000, 7]


@pytest.mark.parametrize("outputs", [BOTH[2:], BOTH[3:]], ids=["both", "a trace"])
def test_the_commands_of_a_shell_script_are_one_job(python, files, peak, tmp_path, outputs):
    (tmp_path / "folder").mkdir()
    script = 'cd folder; "$0" -c pass; SIZE=$1 "$0" ../job.py; SIZE=7 "$0" ../job.py; "$0" -c pass 2>&1'
    for size in 3000, 2000:
        assert python("-m", "tenure", *outputs, "sh", "-c", script, sys.executable, size).stdout == ""
        assert (peak("t.csv"), peak("job.profile")) == (size, size if len(outputs) > 1 else 1000)
    assert [peak(path) for path in tmp_path.glob("t.*.csv")] == [7, 7]


def test_a_job_may_replace_itself(python, files, command, peak):
    for size in 3000, 2000:
        source = "import os, sys; os.execv(sys.executable, [sys.executable, 'job.py'])"
        python(*BOTH, "-c", source, env={"SIZE": str(size)})
        for name in "job.profile", "t.csv":
            report = json.loads(command("report", name, "--json").stdout)
            assert (peak(name), report["complete"]) == (size, True)


@pytest.mark.parametrize("change", ["open('t.csv', 'w').write('mine')", "os.remove('t.csv')"])
def test_a_trace_ends_if_the_job_takes_its_name(program, tmp_path, change):
    source = f"""
        import time, numpy
        while not os.path.getsize("t.csv"):
            time.sleep(0.01)
        {change}
        numpy.ones(9)
        """
    assert "something else has written to it" in program(source, "--trace=t.csv").stderr
    assert [path.read_text() for path in tmp_path.glob("t.csv")] == ["mine"] * ("mine" in change)


def test_a_variable_of_0_names_no_file(python, tmp_path):
    python("-c", JOB, env={"TENURE_REPORT": "1", "TENURE_TRACE": "0", "TENURE_PROFILE": "0"})
    assert not list(tmp_path.iterdir())


def test_an_argument_is_no_script_and_no_modules_name(python, tmp_path):
    python("-m", "tenure", "--profile=forgotten", "hf_swordfish", status=2)
    source = """
import sys, torch
model = torch.nn.ModuleDict({sys.argv[1]: torch.nn.Linear(9, 9)})
kept = model[sys.argv[1]](torch.ones(9999, 9))
"""
    python("-m", "tenure", "--profile=keyed", "-c", source, "postgres://u:swordfish@h/d")
    assert b"model.*" in (tmp_path / "keyed").read_bytes()
    assert not [name for name in ("forgotten", "keyed") if b"swordfish" in (tmp_path / name).read_bytes()]


def test_no_argument_reaches_the_profile_or_a_report(python, command, tmp_path):
    (tmp_path / "my job.py").write_text("""
import numpy, os, subprocess, sys
numpy.ones(9)
if code := os.environ.pop("CODE", None):
    for program in ["-c", code], ["-X", sys.argv[1], "-m", "my job"]:
        subprocess.run([sys.executable, *program, *sys.argv[1:]], check=True)
""")
    # From 3.13, Python puts the code of -c there itself.
    code = (
        "import linecache, numpy, sys; numpy.ones(9); password = 'swordfish'; "
        "linecache.getline = lambda *_: sys.orig_argv[2]"
    )
    arguments = ["--token=swordfish", "--password", "swordfish", "postgres://u:swordfish@h/d"]
    job = python("-m", "tenure", "--profile=p", "--report", "my job.py", *arguments, env={"CODE": code})
    report = command("report", "p", "--json", "--html=page.html").stdout
    commands = [process["command"].split(" ", 1)[1] for process in json.loads(report)["processes"]]
    assert commands == [r"my\ job.py", "-c", r"-m my\ job"]
    texts = [job.stderr, report, command("report", "p").stdout]
    texts += [(tmp_path / name).read_text("latin-1") for name in ("p", "page.html")]
    texts += [python("-m", "tenure", "--token=swordfish", "job.py", status=2).stderr]
    assert not [text for text in texts if "swordfish" in text]


def test_an_older_profile_does_not_show_its_arguments(command, tmp_path):
    stored = ROOT / "crates/tenure-report/tests/data/killed.profile"
    assert b"os.kill(" in stored.read_bytes()
    report = command("report", stored, "--json", "--html=page.html").stdout
    assert json.loads(report)["processes"][0]["command"] == "python -c"
    assert "os.kill(" not in report + (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "setting",
    [
        "",
        "os.truncate('p', 0); time.sleep(1.2)",
        "import faulthandler; faulthandler.enable()",
        "signal.signal(signal.SIGBUS, signal.SIG_DFL); time.sleep(0.05)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(0.05)",
    ],
    ids=["plain", "while only the profiler's thread writes", "faulthandler", "another handler", "blocked"],
)
def test_a_truncated_profile_ends_and_the_job_goes_on(program, setting):
    source = f"""
        import signal, time, numpy as np
        np.ones(9)
        {setting}
        os.truncate("p", 0)
        print(sum(np.ones(9).sum() for _ in range(5000)))
        """
    result = program(source, "--profile=p")
    assert (result.stdout, result.stderr.count("the job goes on")) == ("45000.0\n", 1)


@pytest.mark.parametrize(
    "handler", ["", "faulthandler.enable()", "faulthandler.enable(); np.ones(9); disable()"]
)
def test_the_programs_own_bus_error_still_ends_it(program, handler):
    source = f"""
        import faulthandler, mmap, time, numpy as np
        def disable():
            time.sleep(0.05), np.ones(9), faulthandler.disable()
        {handler}
        time.sleep(0.05), np.ones(9)
        with open("data", "w+b") as file:
            file.truncate(9)
            mapped = mmap.mmap(file.fileno(), 9)
            file.truncate(0)
        mapped[0] = 1
        """
    result = program(source, "--profile=p", status=-signal.SIGBUS)
    assert result.stderr.count("Bus error") == (handler == "faulthandler.enable()")
