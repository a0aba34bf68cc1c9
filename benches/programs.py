"""Run ordinary programs under tenure and its peers: target/venv/bin/python benches/programs.py [NAME ...]

Each cell is seconds for the warm steps, and MiB of physical memory: peak RSS above glibc's RSS after the
imports, plus the most that RSS hid at the end of any step, in the unmapped parts of huge pages. Each
figure is the least of three rounds, or of as many as ROUNDS says. Needs root. Run
`scripts/python-env --release` first.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import checkpoints
import peers
import physical

WORKLOADS = Path(__file__).with_name("workloads.py")
ROUNDS = int(os.environ.get("ROUNDS", "3"))


def compare(workload: str) -> dict[str, peers.Figures]:
    rounds: dict[str, list[peers.Figures]] = defaultdict(list)
    reports = []
    for name, environment in [*peers.environments().items(), ("tenure", {})] * ROUNDS:
        command = [sys.executable, *(["-m", "tenure"] if name == "tenure" else []), str(WORKLOADS), workload]
        output, footprints = checkpoints.watch([*command, "--stop"], environment)
        report = json.loads(output)
        reports.append(report)
        if name == "tenure" and report["results"] != reports[0]["results"]:
            sys.exit(f"{workload} computes other results under tenure")
        resident = (report["peak_kib"] - reports[0]["imports_kib"]) << 10
        hidden = max(footprint.hidden for footprint in footprints)
        rounds[name].append((report["seconds"], (resident + hidden) / 2**20))
    return {name: peers.least(figures) for name, figures in rounds.items()}


if __name__ == "__main__":
    physical.require_root()
    names = sys.argv[1:] or subprocess.check_output([sys.executable, WORKLOADS], text=True).split()
    peers.print_table({name: compare(name) for name in names}, "{:.2f} s, {:.0f} MiB")
