"""A program may close every descriptor, and give the numbers to files of its own."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

PRELUDE = """
import signal
def allocate(pool=tenure.default_pool()):
    for _ in range(3000):
        pool.allocate(7777)
def take_over_descriptors():
    taken = [number for number in map(int, os.listdir("/proc/self/fd")) if number > 2]
    os.closerange(3, max(taken) + 1)
    data = os.open("data", os.O_RDWR | os.O_CREAT)
    return [os.dup2(data, number) for number in taken]
"""


@pytest.fixture
def daemon(program, tmp_path):
    def run(source, *options, **keywords):
        (tmp_path / "data").write_text("")
        result = program(PRELUDE + textwrap.dedent(source), *options, **keywords)
        assert (tmp_path / "data").read_text() == ""
        return result

    return run


def test_a_terminated_daemon_keeps_its_files_and_gives_its_report_and_trace(daemon, tmp_path):
    result = daemon(
        """
        if not (child := os.fork()):
            allocate()
            take_over_descriptors()
            os.chdir("/")
            allocate()
            os.kill(os.getpid(), signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -15
        print(child)
        """,
        "--report",
        "--trace=t.csv",
    )
    child = int(result.stdout)
    assert f"tenure, process {child}:" in result.stderr
    assert (tmp_path / f"t.{child}.csv").read_text().count(",7777,") == 6000


def test_a_recording_goes_on_and_closes_nothing_of_the_programs(daemon, tmp_path):
    daemon(
        """
        pool = tenure.Pool()
        with pool.record("t.csv"):
            allocate(pool)
            theirs = take_over_descriptors()
            os.chdir("/")
            allocate(pool)
        assert all(os.fstat(number) for number in theirs)
        """
    )
    assert (tmp_path / "t.csv").read_text().count(",7777,") == 6000


def test_a_recording_survives_a_program_that_keeps_taking_its_number(daemon):
    daemon(
        """
        pool = tenure.Pool()
        for _ in range(40):
            with pool.record("t.csv"):
                for _ in range(30):
                    take_over_descriptors()
                    for _ in range(600):
                        pool.allocate(7777)
            assert open("t.csv").read().count("alloc,") == 18000
            os.closerange(3, 1000)
        """
    )


def test_a_recording_holds_no_pipe_of_the_programs_and_leaves_no_descriptor(daemon):
    daemon(
        """
        import select
        pool, before = tenure.Pool(), os.listdir("/proc/self/fd")
        with pool.record("t.csv"):
            allocate(pool)
        assert os.listdir("/proc/self/fd") == before

        reader, writer = os.pipe()
        with pool.record("t.csv"):
            ours = os.dup2(writer, max(map(int, os.listdir("/proc/self/fd"))))
            if not os.fork():
                os._exit(0)
            os.wait()
            allocate(pool)
            while open("t.csv").read().count(",7777,") < 3000:
                pass
            os.close(writer), os.close(ours)
            assert select.select([reader], [], [], 60)[0]
        """
    )


def test_a_trace_that_was_closed_and_replaced_is_an_error(daemon):
    daemon(
        """
        recording = tenure.default_pool().record("t.csv")
        os.rename("t.csv", "old.csv")
        os.link("data", "t.csv")
        theirs = take_over_descriptors()
        if not os.fork():
            os._exit(0)
        os.wait()
        allocate()
        assert "the program closed the trace" in raised(OSError, recording.finish)
        assert all(os.fstat(number) for number in theirs)
        """
    )


def test_a_trace_needs_its_name_only_at_the_start(daemon, tmp_path):
    daemon("os.rename('t.csv', 'moved.csv'); allocate()", "--trace=t.csv")
    assert (tmp_path / "moved.csv").read_text().count(",7777,") == 3000


def test_a_trace_can_go_to_a_named_pipe(daemon, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        trace = threads.submit((tmp_path / "pipe").read_text)
        daemon("allocate()", "--trace=pipe")
    assert trace.result().count(",7777,") == 3000


def test_a_thread_of_the_program_can_read_its_recording_from_a_pipe(daemon):
    daemon(
        """
        from concurrent.futures import ThreadPoolExecutor
        import time
        def read_late():
            time.sleep(0.2)
            with open("pipe") as pipe:
                time.sleep(0.2)
                return pipe.read()
        signal.alarm(120)
        os.mkfifo("pipe")
        pool, trace = tenure.Pool(), ThreadPoolExecutor().submit(read_late)
        with pool.record("pipe"):
            allocate(pool)
        assert trace.result().count("alloc,") == 3000
        """
    )


def test_a_trace_to_standard_output_has_only_the_first_process(daemon):
    source = """
        if not (child := os.fork()):
            allocate()
            os._exit(0)
        os.wait()
        allocate()
        assert not os.path.exists(f"/dev/fd/1.{child}")
        """
    result = daemon(source, "--trace=/dev/fd/1")
    assert (result.stdout.count(",7777,"), result.stderr) == (3000, "")


def test_a_child_that_cannot_write_its_trace_runs_and_reports(daemon, tmp_path):
    (tmp_path / "folder").mkdir()
    source = """
        import subprocess
        os.rename("folder", "moved")
        subprocess.run([sys.executable, "-c", "import tenure; tenure.default_pool().allocate(1)"], check=True)
        """
    result = daemon(source, "--report", "--trace=folder/t.csv")
    assert "warning: cannot write" in result.stderr
    assert result.stderr.count("tenure, process") == 2


def test_a_file_that_took_the_number_of_standard_error_gets_no_report_or_warning(daemon, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("__version__ = '1.20.1'")
    daemon("os.close(2); assert os.open('data', os.O_WRONLY) == 2; import onnxruntime", "--report")


def test_the_report_follows_a_redirection(daemon, tmp_path):
    daemon("os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2)", "--report")
    assert "tenure, process" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("option", ["--report", "--profile=p"])
def test_a_file_that_c_code_opened_as_descriptor_2_gets_no_report_or_warning(daemon, option):
    source = """
        import ctypes, numpy
        os.close(2)
        assert ctypes.CDLL(None).open(b"data", os.O_WRONLY) == 2
        open("p", "w").close()
        numpy.ones(9)
        """
    daemon(source, option)


def test_a_job_may_start_without_standard_streams(python, tmp_path):
    job = "-m tenure --report --trace=t.csv --profile=p -c 'import numpy; numpy.empty(7777, bool)'"
    python("-c", f'import os, sys; sys.exit(bool(os.system(sys.executable + " {job} <&- >&- 2>&-")))')
    header, *rows = (tmp_path / "t.csv").read_text().splitlines()
    assert (header, sum(",7777," in row for row in rows)) == ("op,id,size,align,zeroed", 1)
    assert all(row.startswith(("alloc,", "free,")) for row in rows)
