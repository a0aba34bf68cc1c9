"""A profile survives however its job ends, and holds all of the job's processes."""

import json
import os
import signal

import pytest

START = """
import os, sys, numpy as np
block = np.empty(1_234_567, "u1")  # peak
"""


@pytest.mark.parametrize(
    ("end", "status", "ending"),
    [
        ("", 0, "normally"),
        ("os._exit(0)", 0, "normally"),
        ("os.closerange(3, 1000); os.chdir('/')", 0, "normally"),
        ("sys.exit(3)", 3, "status 3"),
        ("1 / 0", 1, "status 1"),
        ("os.kill(os.getpid(), 15)", -signal.SIGTERM, "SIGTERM"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "interrupted"),
    ],
)
def test_the_profile_says_how_the_job_ended(profiled, tmp_path, end, status, ending):
    job = profiled(START + end, status=status)
    assert job.bytes_by_mark(job["peak"]) == {"peak": 1_234_567}
    assert (job["complete"], ending in job["ending"]) == (status == 0, True)
    assert sorted(os.listdir(tmp_path)) == ["job.profile", "job.py"]


@pytest.mark.parametrize("end", ["", "os.kill(os.getpid(), 9)"])
def test_a_long_job_keeps_a_small_file_and_its_exact_peak(profiled, tmp_path, end):
    job = profiled(
        START
        + f"""
for step in range(400_000):
    x = np.empty(step % 1000, "u1")
    if step == 123_456:
        del x
        np.empty(7_654_321, "u1")  # spike
{end}""",
        status=None,
    )
    assert job.bytes_by_mark(job["peak"]) == {"spike": 7_654_321, "peak": 1_234_567}
    assert job["allocations"] == 400_002
    assert (tmp_path / "job.profile").stat().st_size < (2_400_000 if end else 200_000)


WORKERS = """
import multiprocessing, os, numpy as np
def work(barrier, size):
    block = np.empty(size, "u1")  # worker
    barrier.wait(), barrier.wait()
if __name__ == "__main__":
    block = np.empty(1000, "u1")  # main
    context = multiprocessing.get_context("{method}")
    for sizes in [3_000_000, 4_000_000], [5_000_000]:
        barrier = context.Barrier(len(sizes) + 1)
        workers = [context.Process(target=work, args=(barrier, size)) for size in sizes]
        [worker.start() for worker in workers], barrier.wait(), barrier.wait()
        [worker.join() for worker in workers]
    {end}
"""


@pytest.mark.parametrize(
    ("method", "end"), [("fork", ""), ("spawn", ""), ("fork", "os.kill(os.getpid(), 9)")]
)
def test_workers_come_as_one_job(profiled, tmp_path, method, end):
    job = profiled(WORKERS.format(method=method, end=end), status=None)
    # Two that run together outweigh a larger one that runs later.
    assert job.bytes_by_mark(job["peak"]) == {"worker": 7_000_000, "main": 1000}
    peaks = sorted((process["peak_live_bytes"], process["role"]) for process in job["processes"])
    # Spawning starts a resource tracker.
    assert method == "fork" or peaks.pop(0) == (0, "helper")
    assert peaks == [(1000, "main"), *((size * 1_000_000, "worker") for size in (3, 4, 5))]
    assert (tmp_path / "job.profile.parts").exists() == bool(end)
    # Another job under the same name has nothing of this one's.
    assert len(profiled(START)["processes"]) == 1


def test_ranks_that_each_start_a_profile_share_its_file(python, command, tmp_path):
    (tmp_path / "job.py").write_text(START)
    (tmp_path / "ranks.py").write_text(
        "import numpy, os, subprocess, sys; numpy.empty(9)\n"
        "clean = {name: value for name, value in os.environ.items() if not name.startswith('TENURE')}\n"
        "subprocess.run([sys.executable, '-m', 'tenure', '--profile=p', 'job.py'], env=clean | {'RANK': '1'})"
    )
    python("-m", "tenure", "--profile=p", "ranks.py", env={"RANK": "0", "WORLD_SIZE": "2"})
    processes = json.loads(command("report", "p", "--json").stdout)["processes"]
    assert [(it["role"], it["peak_live_bytes"]) for it in processes] == [
        ("rank 0", 72),
        ("rank 1", 1_234_567),
    ]


def test_endless_workers_leave_a_bounded_profile_with_the_largest(profiled):
    job = profiled("""
        import os, numpy as np
        for size in range(270, 0, -1):
            if not (child := os.fork()):
                np.empty(size, "u1")
                os._exit(0)
            os.waitpid(child, 0)
        """)
    # Some of the others were seen from outside.
    peaks = filter(None, (it["peak_live_bytes"] for it in job["processes"][1:]))
    assert sorted(peaks) == list(range(15, 271))


def test_forks_while_threads_allocate(profiled):
    job = profiled("""
        import os, threading, numpy as np
        def churn():
            while not done:
                np.ones(50_000).sort()
        done, threads = False, [threading.Thread(target=churn) for _ in range(2)]
        [thread.start() for thread in threads]
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(int(np.zeros(5).sum()))
            assert os.waitpid(child, 0)[1] == 0
        done = True
        """)
    assert len(job["processes"]) == 21


@pytest.mark.parametrize("most", [100, 150_000])
def test_a_full_disk_ends_the_profile_with_one_warning(python, command, tmp_path, most):
    (tmp_path / "job.py").write_text(START + "for _ in range(50_000): np.empty(9)\nprint('done')")
    launch = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, ({most}, {most}))
os.execv(sys.executable, [sys.executable, "-B", "-m", "tenure", "--profile=p", "job.py"])
"""
    result = python("-c", launch)
    assert (result.stdout, result.stderr.count("\n")) == ("done\n", 1)
    assert "the job goes on" in result.stderr
    if most > 100:
        report = json.loads(command("report", "p", "--json").stdout)
        assert (report["complete"], report["peak"][0]["bytes"]) == (False, 1_234_567)


def test_a_profile_needs_a_file(python):
    assert "cannot write" in python("-m", "tenure", "--profile=missing/p", "-c", "", status=2).stderr
    assert "is a folder" in python("-m", "tenure", "--profile=.", "-c", "", status=2).stderr
    assert "regular file" in python("-m", "tenure", "--profile=/dev/null", "-c", "").stderr


def test_the_context_manager(program, command):
    source = """
        import linecache, numpy as np
        older = np.empty(10 * MIB, "u1")
        cell = "kept = np.empty(MIB, 'u1')"
        linecache.cache["<ipython-input-1>"] = (0, None, [cell], "<ipython-input-1>")
        with tenure.profile() as profile:
            del older
            exec(compile(cell, "<ipython-input-1>", "exec"))
            assert not profile.report().complete
            assert profile.report().running
        np.empty(5 * MIB)
        report = profile.report()
        assert (report.complete, report.peak_live_bytes, report.peak[0]["source"]) == (True, MIB, cell)
        assert cell in str(report) and "srcdoc" in profile._repr_html_()
        assert "TENURE_PROFILE" not in os.environ

        def fail():
            with tenure.profile("kept.profile"):
                np.empty(2 * MIB, "u1"), 1 / 0
        raised(ZeroDivisionError, fail)
        print(__import__("json").dumps(tenure.report("kept.profile").to_dict()))
        assert "not a profile" in raised(ValueError, lambda: tenure.report(__file__))
        raised(FileNotFoundError, lambda: tenure.report("missing"))
        """
    report = json.loads(program(source, plain=True).stdout)
    assert (report["complete"], report["peak_live_bytes"]) == (False, 2 << 20)
    assert report == json.loads(command("report", "kept.profile", "--json").stdout)


def test_only_a_profile_is_replaced(python, tmp_path):
    for name in ("train.py", "other.py"):
        (tmp_path / name).write_text("import numpy")
    assert "not a profile" in python("-m", "tenure", "--profile", "train.py", "other.py", status=2).stderr
    assert (tmp_path / "train.py").read_text() == "import numpy"
    for _ in range(2):
        python("-m", "tenure", "--profile", "job.profile", "train.py")
