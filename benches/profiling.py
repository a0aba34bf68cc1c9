"""What a profile costs, beside Memray and torch.profiler: python benches/profiling.py [NAME ...]

Each cell is the processor time and the peak RSS that profiling adds to the warm steps of a workload: to
a run on tenure's pool for tenure, and to one on tcmalloc for the peers. The cost of glibc's `malloc`
varies so much with what else is allocated that it hides a profiler's. The two runs of a pair share one
core at the same time, so that a noisy machine slows them alike. Each figure is the median of three pairs,
or of as many as ROUNDS says. WORKLOADS may name another file of workloads, which prints its `seconds` and
`peak_rss` as JSON. PROFILERS may name fewer columns. Needs memray and tcmalloc.
Run `scripts/python-env --release` first.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE

import peers

WORKLOADS = os.environ.get("WORKLOADS", str(Path(__file__).with_name("workloads.py")))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
PROFILERS = os.environ.get("PROFILERS", "tenure memray torch.profiler").split()


def run_workload(name: str, under_torch_profiler: bool) -> None:
    # Processor time counts the profilers' own threads, and not the machine's other work.
    time.perf_counter = time.process_time
    sys.argv, sys.path[0] = [WORKLOADS, name], os.path.dirname(WORKLOADS)
    if under_torch_profiler:
        import torch

        torch.profiler.profile(profile_memory=True, with_stack=True).start()
    runpy.run_path(WORKLOADS, run_name="__main__")
    if under_torch_profiler:
        # Ending the profile takes far more of both, and is not counted.
        sys.stdout.flush()
        os._exit(0)


def added(name: str, pair: tuple[tuple[str, ...], ...], allocator: dict[str, str]) -> peers.Figures:
    """What the second command takes beyond the first, in per cent of the time and in MiB."""
    core, environment = max(os.sched_getaffinity(0)), os.environ | allocator | {"OMP_NUM_THREADS": "1"}
    commands = [["taskset", "-c", str(core), sys.executable, *words, name] for words in pair]
    runs = [subprocess.Popen(it, env=environment, stdout=PIPE, stderr=DEVNULL) for it in commands]
    off, on = (json.loads(run.communicate()[0].splitlines()[-1]) for run in runs)
    peaks = [report.get("peak_rss") or report["peak_kib"] << 10 for report in (off, on)]
    return 100 * (on["seconds"] / off["seconds"] - 1), (peaks[1] - peaks[0]) / 2**20


def compare(name: str, folder: str) -> dict[str, peers.Figures]:
    run, pool, memray = [__file__, "--run"], ["-m", "tenure"], ["-m", "memray", "run", "-qfo", f"{folder}/m"]
    pairs = {
        "tenure": ((*pool, *run), (*pool, f"--profile={folder}/p", *run)),
        "memray": ((*run,), (*memray, *run)),
        # The import alone is not the profiler's cost, in a workload that does not use PyTorch.
        "torch.profiler": ((__file__, "--run-with-torch"), (__file__, "--run-torch-profiler")),
    }
    medians: dict[str, peers.Figures] = {}
    for profiler in PROFILERS:
        allocator = {} if profiler == "tenure" else peers.environments()["tcmalloc"]
        rounds = [added(name, pairs[profiler], allocator) for _ in range(ROUNDS)]
        medians[profiler] = tuple(map(median, zip(*rounds, strict=True)))
    return medians


if __name__ == "__main__":
    if sys.argv[1:] and (mode := sys.argv[1]).startswith("--run"):
        if mode != "--run":
            __import__("torch")
        run_workload(sys.argv[2], mode == "--run-torch-profiler")
    else:
        names = sys.argv[1:] or subprocess.check_output([sys.executable, WORKLOADS], text=True).split()
        print("| |", " | ".join(PROFILERS), "|\n|---|" + "---|" * len(PROFILERS))
        with tempfile.TemporaryDirectory() as scratch:
            for workload in names:
                cells = ("{:+.1f}%, {:+.1f} MiB".format(*it) for it in compare(workload, scratch).values())
                print(f"| {workload} |", " | ".join(cells), "|", flush=True)
