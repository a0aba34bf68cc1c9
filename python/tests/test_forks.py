"""From Python 3.12, `os.fork` warns if it counts other threads. It never counts tenure's."""

import signal
import sys

import pytest

import tenure

FORKS = """
import signal, threading, time, warnings
from os import fork

def threads():
    with open("/proc/self/stat") as file:
        return int(file.read().rpartition(")")[2].split()[17])

def fork_once():
    counts.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if fork() == 0:
            os._exit(0)
    assert os.wait()[1] == 0
    return caught

# Some versions count them after these hooks.
counts = []
os.register_at_fork(after_in_parent=lambda: counts.append(threads()))
"""
EVERY_THREAD = ["--report", "--trace=job.csv", "--profile=job.profile"]


def test_the_threads_are_gone_at_each_fork_and_then_go_on(program, tmp_path):
    source = """
pool = tenure.default_pool()
for step in range(30):
    pool.allocate(8 * MIB + step)
    assert threads() == 6
    assert (fork_once(), counts) == ([], [1])
while pool.stats().reserved_bytes > 4 * MIB:
    time.sleep(0.01)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""
    result = program(FORKS + source, *EVERY_THREAD, status=-signal.SIGTERM, env={"TENURE_DECAY": "1s"})
    assert "peak live 8." in result.stderr
    rows = [row.split(",")[:3] for row in (tmp_path / "job.csv").read_text().splitlines()]
    sizes = [int(size) for op, _, size in rows[1:] if op == "alloc"]
    assert [size for size in sizes if size > 1 << 20] == [(8 << 20) + n for n in range(30)]
    assert "SIGTERM" in tenure.report(tmp_path / "job.profile").to_dict()["ending"]


def test_so_are_those_of_a_pool_with_no_hooks_and_of_a_child(program):
    source = """
def use_a_pool():
    pool = tenure.Pool()
    with pool.record(f"{os.getpid()}.csv"):
        pool.allocate(8 * MIB)
        assert (threads(), fork_once(), counts, threads()) == (3, [], [1], 3)
    return pool

pool = use_a_pool()
if fork() == 0:
    use_a_pool()
    os._exit(0)
assert os.wait()[1] == 0
"""
    program(FORKS + source, plain=True)


def test_a_recording_may_end_while_another_thread_forks(program):
    source = """
pool, is_done = tenure.Pool(), False
def record():
    while not is_done:
        with pool.record("job.csv"):
            pool.allocate(100)
thread = threading.Thread(target=record)
thread.start()
signal.alarm(120)
for _ in range(1000):
    fork_once()
is_done = True
thread.join()
"""
    program(FORKS + source, plain=True)


def test_the_threads_return_if_the_call_that_forked_does_not(program):
    source = """
def go_on():
    for _ in range(1000):
        pass
    counts.append(threads())
os.register_at_fork(after_in_parent=go_on)
tenure.default_pool().allocate(8 * MIB)
fork_once()
assert counts == [1, 2]
"""
    program(FORKS + source, plain=True)


def test_sigterm_ends_a_process_that_is_stuck_in_a_fork(python):
    source = """
import os, signal, threading
lock = threading.Lock()
lock.acquire()
def stick():
    os.kill(os.getpid(), signal.SIGTERM)
    lock.acquire(timeout=60)
    os.abort()
os.register_at_fork(before=stick)
import tenure
tenure.install(report=True)
os.fork()
"""
    python("-c", source, status=-signal.SIGTERM)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="this Python never warns")
def test_the_programs_own_thread_still_causes_the_warning(program):
    source = """
tenure.default_pool().allocate(8 * MIB)
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
[warning] = fork_once()
assert "multi-threaded" in str(warning.message) and warning.filename == __file__
assert threads() == 6
"""
    program(FORKS + source, *EVERY_THREAD)
