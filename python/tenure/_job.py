"""Which process leads a job, and so writes the trace and the profile under the names that were given.

The first Python does. A shell script may start several, and a program may replace itself with `exec`. Such a
process leads only if the job has recorded nothing yet.
"""

import os
import time

from tenure import _native

FIRST, CHILD = "1", "child"
# The id of the leading process, and the job's start in microseconds.
VARIABLE = "TENURE_JOB"
OUTPUTS = ("TENURE_TRACE", "TENURE_PROFILE")


def setting(variable: str) -> str | None:
    """A variable's value, unless that means off."""
    value = os.environ.get(variable)
    return None if value in ("", "0") else value


def new() -> dict[str, str]:
    """The environment of a job that starts now."""
    return {"TENURE_INSTALL": FIRST, VARIABLE: f"0,{time.time_ns() // 1000}"}


def lead() -> None:
    start = os.environ.get(VARIABLE, new()[VARIABLE]).partition(",")[2]
    os.environ[VARIABLE] = f"{os.getpid()},{start}"


def follows() -> bool:
    """Whether another process leads this one's job."""
    leader, _, start = os.environ.get(VARIABLE, "").partition(",")
    if os.environ.get("TENURE_INSTALL") == CHILD and leader != str(os.getpid()):
        return True
    return start.isdecimal() and _has_recorded(int(start))


def _has_recorded(start: int) -> bool:
    trace, profile = map(setting, OUTPUTS)
    if profile:
        return _native.has_recorded_since(profile, start)
    if not (trace and os.path.isfile(trace) and os.access(trace, os.R_OK)):
        return False
    with open(trace, "rb") as file:
        return os.stat(trace).st_mtime_ns // 1000 >= start and bool(file.readline(256) and file.read(1))


def own_name(path: str) -> str:
    """For a process that must not write `path` itself."""
    stem, extension = os.path.splitext(path)
    return f"{stem}.{os.getpid()}{extension}"
