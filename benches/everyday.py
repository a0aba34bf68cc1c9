"""Is tenure ever the worse choice? Runs ordinary programs with and without it. Needs root.

Memory is the most physical memory at any of a program's checkpoints. Time is CPU time after the imports.
Both include child processes. Exits 1 if a program fails or prints other results under tenure, or takes
more than 1.1 x the memory + 16 MiB or 1.25 x the time + 0.3 s. Run `scripts/python-env --release` first.
"""

import argparse
import importlib
import inspect
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import checkpoints
import physical
from everyday_programs.limits import SET_BEFORE_START

MODULES = ["servers", "notebooks", "pipelines", "limits", "pytorch", "onnx_runtime"]


@dataclass
class Run:
    results: list[str]
    mib: float
    # With the pages that are on offer to the kernel.
    rss_mib: float
    seconds: float


def find_programs() -> dict[str, str]:
    """Each program's module, by the program's name."""
    return {
        name: module
        for module in MODULES
        for name, member in vars(importlib.import_module(f"everyday_programs.{module}")).items()
        if inspect.isgeneratorfunction(member)
    }


def run(module: str, name: str, *launcher: str) -> Run:
    limit = ["prlimit", SET_BEFORE_START[name]] if name in SET_BEFORE_START else []
    command = [*limit, sys.executable, *launcher, "-m", "everyday_programs", module, name]
    output, footprints = checkpoints.watch(command, {"PYTHONPATH": str(Path(__file__).parent)})
    *results, seconds = output.splitlines()
    most = max(it.physical for it in footprints), max(it.mapped for it in footprints)
    return Run(results, most[0] / 2**20, most[1] / 2**20, float(seconds))


def faults(default: Run, ours: Run) -> list[str]:
    checks = {
        "results": ours.results != default.results,
        "memory": ours.mib > 1.1 * default.mib + 16,
        "time": ours.seconds > 1.25 * default.seconds + 0.3,
    }
    return [fault for fault, found in checks.items() if found]


def compare(module: str, name: str) -> bool:
    """Prints the program's row, and says whether it is worse under tenure."""
    default = run(module, name)
    try:
        ours = run(module, name, "-m", "tenure")
        mib, seconds, worse = f"{ours.mib:.0f}", f"{ours.seconds:.2f}", faults(default, ours)
    except subprocess.CalledProcessError:
        mib, seconds, worse = "", "", ["fails"]
    cells = [f"`{name}`", f"{default.mib:.0f}", mib, f"{default.seconds:.2f}", seconds, ", ".join(worse)]
    print("|", " | ".join(cells), "|", flush=True)
    return bool(worse)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a program or a module; all by default")
    names = parser.parse_args().names or MODULES
    physical.require_root()
    programs = find_programs()
    if unknown := set(names) - {*programs, *MODULES}:
        parser.error(
            f"no program {', '.join(sorted(unknown))}; choose from {' '.join([*MODULES, *programs])}"
        )

    print("| program | default, MiB | tenure, MiB | default, s | tenure, s | worse |\n" + "|---" * 6 + "|")
    worse = [compare(module, name) for name, module in programs.items() if name in names or module in names]
    print(f"\nWorse in {sum(worse)} of {len(worse)}.")
    return int(any(worse))


if __name__ == "__main__":
    sys.exit(main())
