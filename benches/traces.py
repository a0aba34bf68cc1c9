"""Replay traces through tenure and its peers: python3 benches/traces.py traces/*.csv

Each cell is peak physical memory ÷ peak live bytes, milliseconds to the end of the first step and for the
warm steps, and nanoseconds to allocate and free. Each figure is the least of three rounds, or of as many
as ROUNDS says. Needs root. Run `cargo build --release` first.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import peers

COMMAND = Path(__file__).parents[1] / "target/release/tenure"
ROUNDS = int(os.environ.get("ROUNDS", "3"))


def compare(trace: str) -> dict[str, peers.Figures]:
    rounds: dict[str, list[peers.Figures]] = defaultdict(list)
    for name, environment in [*peers.environments().items()] * ROUNDS:
        output = subprocess.check_output([COMMAND, "replay", trace, "--json"], env=os.environ | environment)
        report = json.loads(output)
        for label, run in zip(("tenure", name), report["runs"], strict=True):
            if label == name or name == "glibc":
                physical = run["peak_physical_bytes"] or sys.exit("Measuring physical memory needs root.")
                times = [run[part]["seconds"] * 1e3 for part in ("first_step", "warm")]
                figures = (physical / report["peak_live_bytes"], *times, run["nanoseconds_per_pair"])
                rounds[label].append(figures)
    return {name: peers.least(figures) for name, figures in rounds.items()}


if __name__ == "__main__":
    table = {Path(trace).stem: compare(trace) for trace in sys.argv[1:]}
    peers.print_table(table, "{:.2f}, {:.0f}, {:.1f}, {:.0f}")
