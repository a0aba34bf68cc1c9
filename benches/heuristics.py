"""What each of the host pool's heuristics buys, on the everyday programs and the traces.

Each figure is the run without the heuristic over the mean of two runs with all of them: the geometric mean
of the programs, and the program that loses most. The first row is a third run with all, and shows the noise.
Needs root, and a build with the switches:

    RUSTFLAGS="--cfg tenure_switches" scripts/python-env --release
"""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean

import everyday
import physical

ROOT = Path(__file__).parents[1]
VARIABLE = "WITHOUT_HEURISTICS"
# Physical MiB, MiB of RSS and seconds, by program.
Figures = dict[str, tuple[float, float, float]]


def heuristics() -> list[str]:
    source = (ROOT / "crates/tenure/src/heuristics.rs").read_text()
    return re.findall(r"^    (\w+),$", source, re.MULTILINE)


def replay(trace: Path) -> tuple[float, float, float]:
    """The first step is left out, since the price of a fresh page varies severalfold."""
    command = [str(Path(sys.executable).with_name("tenure")), "replay", str(trace), "--json"]
    run = json.loads(subprocess.check_output(command))["runs"][0]
    return run["peak_physical_bytes"] / 2**20, run["peak_rss_bytes"] / 2**20, run["warm"]["seconds"]


def measure(without: str) -> Figures:
    os.environ[VARIABLE] = without
    figures = {trace.stem: replay(trace) for trace in sorted((ROOT / "traces").glob("*.csv"))}
    for name, module in everyday.find_programs().items():
        run = everyday.run(module, name, "-m", "tenure")
        figures[name] = run.mib, run.rss_mib, run.seconds
    return figures


def cells(figures: Figures, baselines: list[Figures], column: int) -> list[str]:
    ratios = {
        name: row[column] / fmean(it[name][column] for it in baselines) for name, row in figures.items()
    }
    worst = max(ratios, key=ratios.__getitem__)
    return [f"{geometric_mean(ratios.values()):.2f}", f"{ratios[worst]:.2f} `{worst}`"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="one heuristic, or several in one word")
    parser.add_argument("--jobs", type=int, default=1, help="how many runs share the machine")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    options = parser.parse_args()
    physical.require_root()
    unknown = [sys.executable, "-c", "import tenure; tenure.Pool().allocate('1MiB')"]
    if not subprocess.run(unknown, env=os.environ | {VARIABLE: "?"}, capture_output=True).returncode:
        parser.error("this build of tenure has no switches")
    names = ["", *(options.names or heuristics())]
    print("| without | physical | worst | RSS | worst | time | worst |\n" + "|---" * 7 + "|")
    with ProcessPoolExecutor(options.jobs) as pool:
        runs = pool.map(measure, ["", "", *names])
        baselines = [next(runs), next(runs)]
        everything = {"first": baselines[0], "second": baselines[1]}
        for name, figures in zip(names, runs, strict=True):
            row = [
                name or "nothing",
                *(cell for column in range(3) for cell in cells(figures, baselines, column)),
            ]
            print("|", " | ".join(row), "|", flush=True)
            everything[row[0]] = figures
            if options.json:
                options.json.write_text(json.dumps(everything))


if __name__ == "__main__":
    main()
