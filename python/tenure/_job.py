"""Tells a job's later processes that this one leads it."""

import os
import time

CHILD = "child"
# The id of the leading process, and the job's start in microseconds.
VARIABLE = "TENURE_JOB"


def setting(variable: str) -> str | None:
    """A variable's value, unless that means off."""
    value = os.environ.get(variable)
    return None if value in ("", "0") else value


def lead() -> None:
    start = os.environ.get(VARIABLE, "").partition(",")[2] or time.time_ns() // 1000
    os.environ[VARIABLE] = f"{os.getpid()},{start}"
