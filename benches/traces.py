"""Replay traces through tenure and its peers: python3 benches/traces.py traces/*.csv

Each cell is peak RSS ÷ peak live bytes, milliseconds for the warm steps, and nanoseconds to allocate
and free. Each figure is the least of three rounds. Run `cargo build --release` first.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import peers

COMMAND = Path(__file__).parents[1] / "target/release/tenure"
ROUNDS = 3


def compare(trace: str) -> dict[str, peers.Figures]:
    rounds: dict[str, list[peers.Figures]] = defaultdict(list)
    for name, environment in [*peers.environments().items()] * ROUNDS:
        output = subprocess.check_output([COMMAND, "replay", trace, "--json"], env=os.environ | environment)
        report = json.loads(output)
        for label, run in zip(("tenure", name), report["runs"], strict=True):
            if label == name or name == "glibc":
                memory = run["peak_rss_bytes"] / report["peak_live_bytes"]
                rounds[label].append((memory, run["warm"]["seconds"] * 1e3, run["nanoseconds_per_pair"]))
    return {name: peers.least(figures) for name, figures in rounds.items()}


if __name__ == "__main__":
    peers.print_table({Path(trace).stem: compare(trace) for trace in sys.argv[1:]}, "{:.2f}, {:.1f}, {:.0f}")
