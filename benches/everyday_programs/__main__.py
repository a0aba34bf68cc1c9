"""Runs MODULE NAME for everyday.py: stops at each checkpoint, and prints the CPU seconds last."""

import importlib
import os
import signal
import sys


def cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


if __name__ == "__main__":
    module, name = sys.argv[1:]
    program = getattr(importlib.import_module(f"everyday_programs.{module}"), name)
    start = cpu_seconds()
    for result in program():
        print(result, flush=True)
        signal.raise_signal(signal.SIGSTOP)
    print(cpu_seconds() - start)
