"""A job's total, and what is said of its processes."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

MIB = 1 << 20
FORKED = """
import multiprocessing, os, time, numpy as np
from multiprocessing import Barrier, Event, Pool, Process
MIB = 1 << 20
"""


def test_shared_pages_count_once_and_the_kernel_agrees(profiled):
    job = profiled(
        FORKED
        + """
def proportional(pid):
    rows = [row.split() for row in open(f"/proc/{pid}/smaps_rollup")]
    return sum(int(row[1]) << 10 for row in rows if row[0] in ("Pss_Anon:", "Pss_Shmem:"))
def work():
    text = b"x" * (40 * MIB)  # text
    table.sum(), barrier.wait(), barrier.wait()
table, barrier = np.ones(150 * MIB, "u1"), Barrier(4)  # table
workers = [Process(target=work) for _ in range(3)]
[worker.start() for worker in workers], barrier.wait(), time.sleep(1.5)
print(sum(proportional(pid) for pid in [os.getpid(), *(worker.pid for worker in workers)]))
barrier.wait()
"""
    )
    assert job["job_bytes"] == pytest.approx(int(job.result.stdout), rel=0.05)
    lines = [[line for line in process["resident"] if line["line"]] for process in job["processes"]]
    assert [job.marks(it)[0] for it in lines] == ["table", "text", "text", "text"]


def test_killed_workers_count_for_nothing_and_are_told(profiled):
    job = profiled(
        FORKED
        + """
def work(ready):
    table = np.ones(100 * MIB, "u1")
    ready.set(), time.sleep(100)
for _ in range(3):
    (worker := Process(target=work, args=[ready := Event()])).start()
    ready.wait(), time.sleep(0.3), worker.kill(), worker.join(), time.sleep(0.3)
"""
    )
    assert job["peak_live_bytes"] == pytest.approx(100 * MIB, abs=MIB)
    assert 100 * MIB < job["job_bytes"] < 150 * MIB
    assert [it["ending"] for it in job["processes"][1:]] == ["it was killed"] * 3
    assert "a signal killed processes" in job["warnings"][0]


def test_the_end_of_a_pool_is_no_kill(profiled):
    job = profiled(FORKED + "with Pool(2) as pool: pool.map(np.ones, [9] * 50)")
    assert len(job["processes"]) > 1
    assert (job["warnings"], {it["complete"] for it in job["processes"]}) == ([], {True})


def test_a_program_that_records_nothing_is_counted_and_listed(profiled):
    job = profiled("""
        import subprocess, sys
        code = "import time; text = b'x' * (90 << 20); time.sleep(1.5)"
        subprocess.run([sys.executable, "-c", code], env={})
        """)
    assert job["job_bytes"] > 90 * MIB
    assert [(it["role"], it["resident_bytes"] > 90 * MIB) for it in job["processes"][1:]] == [
        ("helper", True)
    ]


def test_a_killed_job_without_its_parts_says_what_is_missing(profiled, command, tmp_path):
    source = """
def work():
    table = np.ones(20 * MIB, "u1")
    ready.set(), time.sleep(1.5)
ready = Event()
(worker := Process(target=work)).start()
ready.wait(), worker.join(), np.ones(9), os.kill(os.getpid(), 9)
"""
    assert profiled(FORKED + source, status=-9)["warnings"] == []
    shutil.copy(tmp_path / "job.profile", tmp_path / "copy.profile")
    assert "copy the profile's .parts folder" in command("report", "copy.profile").stderr


def test_a_running_job_says_so(command, tmp_path):
    code = "import numpy; block = numpy.ones(9); print(flush=True); input()"
    words = [sys.executable, "-m", "tenure", "--profile=p", "-c", code]
    with subprocess.Popen(words, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        report = json.loads(command("report", "p", "--json").stdout)
        job.communicate(b"\n")
    assert (report["running"], report["ending"]) == (True, "it is running")
    assert not json.loads(command("report", "p", "--json").stdout)["running"]


def test_profiles_of_several_machines_read_as_one_job(python, command, tmp_path):
    (tmp_path / "job.py").write_text("import numpy, sys; block = numpy.ones(int(sys.argv[1]) << 20, 'u1')")
    host, totals = socket.gethostname(), []
    name = bytes([len(host)]) + host.encode()
    for rank, size in enumerate([40, 80]):
        python(
            "-m", "tenure", f"--profile={rank}", "job.py", size, env={"RANK": str(rank), "WORLD_SIZE": "2"}
        )
        # Rank 1 has left only a part, and is given another machine's name.
        for part in tmp_path.glob("1.parts/*"):
            part.write_bytes(part.read_bytes().replace(b"\x13" + name, b"\x13\x05other", 1))
        totals.append(json.loads(command("report", str(rank), "--json").stdout)["job_bytes"])
    report = json.loads(command("report", "0", "1", "0", "--json").stdout)
    assert {it["name"]: it["job_bytes"] for it in report["machines"]} == {host: totals[0], "other": totals[1]}
    assert (report["job_bytes"], [it["role"] for it in report["processes"]]) == (
        sum(totals),
        ["rank 0", "rank 1"],
    )
    assert totals[1] - totals[0] == pytest.approx(40 * MIB, abs=4 * MIB)
