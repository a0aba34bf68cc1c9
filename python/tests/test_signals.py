"""Signals act as they do without tenure, even in a child that has a report to finish."""

import textwrap

import pytest

IN_CHILD = """
import ctypes, signal, time
from signal import SIGTERM
def send(number=SIGTERM):
    os.kill(os.getpid(), number)
def say(*words):
    print(*words, flush=True)
if child := os.fork():
    say("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()
block = tenure.default_pool().allocate("8MiB")
"""

PROGRAMS = {
    "it stops at the signal": "say(signal.getsignal(SIGTERM)); send(); say('alive')",
    "own handler": "say(signal.signal(SIGTERM, lambda *_: say('handled'))); send()",
    "restored": "signal.signal(SIGTERM, signal.signal(SIGTERM, signal.SIG_IGN)); send(); say('alive')",
    "sigwait": """
        for number in SIGTERM, signal.SIGUSR1, signal.SIGHUP:
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
            send(number)
            time.sleep(0.05)
            say(signal.sigpending(), signal.sigwait([number]))
        """,
    "blocked for a while": """
        signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
        send()
        time.sleep(0.05)
        say("alive")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])
        say("still alive")
        """,
    "a library's handler calls the one before it": """
        libc, Handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)
        libc.signal.restype = ctypes.c_void_p
        handler = Handler(lambda number: before and Handler(before)(number))
        before = libc.signal(SIGTERM, handler)
        signal.raise_signal(SIGTERM)
        say("alive")
        """,
    "standard error has no reader": """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 2)
        """,
    "standard error is full": """
        import fcntl
        reader, writer = os.pipe()
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        os.dup2(writer, 2)
        send()
        """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_child_behaves_as_it_does_without_tenure(program, name):
    source = IN_CHILD + textwrap.dedent(PROGRAMS[name])
    plain, hooked = [program(source, "--report", "--trace=t.csv", plain=plain) for plain in (True, False)]
    assert "Traceback" not in plain.stderr
    assert hooked.stdout == plain.stdout


@pytest.mark.parametrize(
    "handling",
    [
        "",
        # As uvicorn does in gunicorn's workers.
        """
        def shut_down(*_):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, shut_down)
        """,
    ],
    ids=["no handler", "raised again"],
)
def test_a_terminated_main_process_gives_its_report_and_a_whole_trace(program, tmp_path, handling):
    source = "import signal\n" + textwrap.dedent(handling)
    source += (
        "[tenure.default_pool().allocate(7777) for _ in range(3000)]; os.kill(os.getpid(), 15); print(1)"
    )
    result = program(source, "--report", "--trace=t.csv", status=-15)
    assert (result.stdout, result.stderr.count("tenure, process")) == ("", 1)
    assert (tmp_path / "t.csv").read_text().count(",7777,") == 3000
