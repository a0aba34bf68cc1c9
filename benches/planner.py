"""Times `tenure plan` on problems, beside SuperMalloc if asked, and prints a Markdown table.

A problem is a CSV file, a trace, or stream:COUNT:SEED, which is generated: one buffer starts at each
step, most live briefly and a few for long, and sizes run from 64 bytes to 1 MiB. A plan that is not
proved optimal is given as its arena ÷ the peak live bytes.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def write_stream(path: str, count: int, seed: int) -> None:
    dice = random.Random(seed)
    with open(path, "w") as file:
        file.write("id,lower,upper,size\n")
        for step in range(count):
            length = min(20_000, int((1 - dice.random()) ** -1.43))
            file.write(f"b{step},{step},{step + length},{int(16_384 ** dice.random()) << 6}\n")


def measure(command: list[str]) -> Result:
    """A command's JSON output, with its wall time, CPU time and peak RSS."""
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert child.stdout
    figures: Result = json.load(child.stdout)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return {"wall": time.monotonic() - start, "cpu": cpu, "rss": usage.ru_maxrss << 10} | figures


def solve_with_supermalloc(path: str, seconds: float) -> None:
    """Runs in a process of its own. Only the solver's time counts, not Python's."""
    from omnimalloc import Allocation
    from omnimalloc.allocators import SupermallocAllocator

    with open(path) as file:
        rows = [[int(row[key]) for key in ("lower", "upper", "size")] for row in csv.DictReader(file)]
    problem = tuple(Allocation(id=n, start=row[0], end=row[1], size=row[2]) for n, row in enumerate(rows))
    wall, cpu = time.monotonic(), time.process_time()
    result = SupermallocAllocator(timeout=seconds, num_threads=8).solve(problem)
    cost = {"wall": time.monotonic() - wall, "cpu": time.process_time() - cpu}
    arena = max(placed.offset + placed.size for placed in result.allocations)
    print(json.dumps(cost | {"arena_bytes": arena, "optimal": result.proved_optimal}))


def cells(result: Result, peak: int) -> list[str]:
    verdict = "optimal" if result["optimal"] else f"{result['arena_bytes'] / peak:.4f}"
    return [verdict, f"{result['wall']:.2f}", f"{result['cpu']:.2f}", f"{result['rss'] / 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="+")
    parser.add_argument("--tenure", default="target/release/tenure")
    parser.add_argument("--time-limit", default="10")
    parser.add_argument("--supermalloc", action="store_true", help="needs: pip install omnimalloc==1.0.0")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    limit = ["--time-limit", arguments.time_limit]
    if arguments.as_peer:
        return solve_with_supermalloc(arguments.problems[0], float(arguments.time_limit))

    headings = ["problem", "buffers"]
    for solver in ["tenure"] + ["SuperMalloc"] * arguments.supermalloc:
        headings += [solver, "wall s", "CPU s", "RSS MB"]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for name in arguments.problems:
        with tempfile.TemporaryDirectory() as folder:
            problem, plan = name, f"{folder}/plan.csv"
            if name.startswith("stream:"):
                problem = f"{folder}/stream.csv"
                write_stream(problem, *map(int, name.split(":")[1:]))
            ours = measure([arguments.tenure, "plan", problem, "-o", plan, "--json", *limit])
            subprocess.run([arguments.tenure, "verify", plan], check=True, stdout=subprocess.DEVNULL)
            row = [Path(name).stem, f"{ours['buffers']:,}", *cells(ours, ours["peak_live_bytes"])]
            if arguments.supermalloc:
                theirs = measure([sys.executable, __file__, "--as-peer", plan, *limit])
                row += cells(theirs, ours["peak_live_bytes"])
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
