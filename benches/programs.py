"""Run ordinary programs under tenure and its peers: target/venv/bin/python benches/programs.py [NAME ...]

Each cell is seconds for the warm steps, and the MiB by which peak RSS exceeds glibc's RSS after the
imports. Each figure is the least of three rounds. Run `scripts/python-env --release` first.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import peers

WORKLOADS = Path(__file__).with_name("workloads.py")
ROUNDS = 3


def compare(workload: str) -> dict[str, peers.Figures]:
    rounds: dict[str, list[peers.Figures]] = defaultdict(list)
    reports = []
    for name, environment in [*peers.environments().items(), ("tenure", {})] * ROUNDS:
        command = [sys.executable, *(["-m", "tenure"] if name == "tenure" else []), str(WORKLOADS), workload]
        report = json.loads(
            subprocess.check_output(command, env={"OMP_NUM_THREADS": "1", **os.environ, **environment})
        )
        reports.append(report)
        if name == "tenure" and report["results"] != reports[0]["results"]:
            sys.exit(f"{workload} computes other results under tenure")
        rounds[name].append((report["seconds"], (report["peak_kib"] - reports[0]["imports_kib"]) / 1024))
    return {name: peers.least(figures) for name, figures in rounds.items()}


if __name__ == "__main__":
    names = sys.argv[1:] or subprocess.check_output([sys.executable, WORKLOADS], text=True).split()
    peers.print_table({name: compare(name) for name in names}, "{:.2f} s, {:.0f} MiB")
