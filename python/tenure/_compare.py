"""`--compare`: runs a job with the pool and without it, and measures both from outside."""

import contextlib
import fcntl
import os
import select
import signal
import stat
import sys
import termios
import time
from pathlib import Path
from typing import NamedTuple

# How often a job's processes are measured, in seconds. Measuring takes at most a hundredth of the time.
INTERVAL = 0.05
PAUSE = 100

# The signals that have asked us to stop. A job may handle one and end well.
_interruptions: list[int] = []


class Run(NamedTuple):
    status: int
    seconds: float
    processor_seconds: float
    peak_bytes: int


def compare(command: list[str]) -> int:
    """Return the first exit status that is not 0."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TENURE_")}
    # The terminal sends these to the job too, which decides when to end.
    for number in signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, lambda number, _: _interruptions.append(number))
    position, piped = _seek(0, os.SEEK_CUR), _piped_bytes()
    # The pool goes first, so a cold disk cache counts against it.
    runs = {"tenure": _run(command, dict(os.environ))}
    if _has_read(piped):
        print(_table(runs), file=sys.stderr)
        print("tenure: the job read from a pipe, so it was not run again; use < FILE", file=sys.stderr)
        return 2
    if not _interruptions and runs["tenure"].status not in (-signal.SIGINT, -signal.SIGQUIT, -signal.SIGTERM):
        _seek(position, os.SEEK_SET)
        runs["without"] = _run(command, plain)
    print(_table(runs), file=sys.stderr)
    status = next((run.status for run in runs.values() if run.status), 0)
    return status if status >= 0 else 128 - status


def _seek(offset: int, whence: int) -> int:
    """Both runs read the same standard input, if it is a file."""
    try:
        return os.lseek(0, offset, whence)
    except OSError:
        return 0


def _piped_bytes() -> int | None:
    """The bytes that wait in standard input, if that is a pipe. It is -1 once the pipe has ended."""
    try:
        if not stat.S_ISFIFO(os.fstat(0).st_mode):
            return None
    except OSError:
        return None
    is_ready = bool(select.select([0], [], [], 0)[0])
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder) or -is_ready


def _has_read(piped_bytes: int | None) -> bool:
    """A second run would then get other input, and could write its result over the first one's."""
    return piped_bytes is not None and (_piped_bytes() or 0) < piped_bytes


def _run(command: list[str], environment: dict[str, str]) -> Run:
    start, peak = time.perf_counter(), 0
    pid = os.posix_spawn(command[0], command, environment, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])

    def pass_on(number: int, _: object) -> None:
        _interruptions.append(number)
        os.kill(pid, number)

    signal.signal(signal.SIGTERM, pass_on)
    # The job's end interrupts the wait.
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        before = time.process_time()
        if len(family := _family(pid)) > 1:
            peak = max(peak, sum(map(_proportional_bytes, family)))
        if select.select([reader], [], [], max(INTERVAL, (time.process_time() - before) * PAUSE))[0]:
            os.read(reader, 64)
    seconds, (_, status, usage) = time.perf_counter() - start, ended
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    peak = max(peak, usage.ru_maxrss << 10)
    return Run(os.waitstatus_to_exitcode(status), seconds, usage.ru_utime + usage.ru_stime, peak)


def _family(pid: int) -> list[int]:
    """A process and its descendants."""
    family = [pid]
    for member in family:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{member}/task").glob("*/children"):
                family += map(int, children.read_text().split())
    return family


def _proportional_bytes(pid: int) -> int:
    """Its PSS, in which a page that processes share is divided among them."""
    try:
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) << 10
    except (OSError, IndexError):
        return 0


def _table(runs: dict[str, Run]) -> str:
    def row(label: str, values: list[float], form: str) -> list[str]:
        is_comparable = len(values) == 2 and values[1] > 0 and not any(run.status for run in runs.values())
        change = f"{values[0] / values[1] - 1:+.0%}" if is_comparable else ""
        return [label, *map(form.format, values), change]

    rows = [
        ["", *runs],
        row("time", [run.seconds for run in runs.values()], "{:.2f} s"),
        row("processor time", [run.processor_seconds for run in runs.values()], "{:.2f} s"),
        row("peak memory", [run.peak_bytes / 2**20 for run in runs.values()], "{:,.1f} MiB"),
    ]
    if any(run.status for run in runs.values()):
        endings = (
            f"signal {-run.status}" if run.status < 0 else f"status {run.status}" for run in runs.values()
        )
        rows.append(["ended with", *endings])
    return "\n".join(
        f"{label:<16}{''.join(f'{cell:>14}' for cell in cells)}".rstrip() for label, *cells in rows
    )
