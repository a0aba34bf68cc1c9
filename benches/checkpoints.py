"""Measures a program from outside, at no cost to it, whenever it stops itself with SIGSTOP."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import physical

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def watch(command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, list[physical.Footprint]]:
    """What the command prints, and what it and its descendants hold at each stop. Raises if it fails."""
    footprints = []
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output, env={**ONE_THREAD, **os.environ, **environment})
        try:
            while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
                footprints.append(physical.measure(family(child.pid)))
                os.kill(child.pid, signal.SIGCONT)
            child.returncode = os.waitstatus_to_exitcode(status)
        finally:
            # If measuring is interrupted, a stopped child would stay for ever.
            child.kill()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        return output.read(), footprints


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    members = [pid]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members
