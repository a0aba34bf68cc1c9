"""Runs jobs under `--ram`, in shares of the memory that they take under tenure without it.

    python benches/ram.py [JOB ...] [--shares 0.5 0.33] [--picture FILE]

The jobs are the programs in ram_programs/. Memory is measured from outside, with the spill file's cache.
The picture is the first job's memory against time, and needs matplotlib. TMPDIR chooses the disk.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from job_memory import job_bytes

PROGRAMS = Path(__file__).with_name("ram_programs")
MIB = 1 << 20
# Measuring takes this share of one processor.
EFFORT = 0.05


@dataclass
class Run:
    label: str
    output: str
    report: str
    samples: list[tuple[float, int]]

    @property
    def peak(self) -> int:
        return max(size for _, size in self.samples)

    @property
    def seconds(self) -> float:
        return self.samples[-1][0]


def run(job: str, ram: int | None, threads: int) -> Run:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as errors:
        options = ["--ram", f"{ram}MiB", "--spill-dir", name] if ram else []
        command = [sys.executable, "-m", "tenure", "--report", *options, str(PROGRAMS / f"{job}.py")]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        start, samples = time.perf_counter(), []
        child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True)
        while child.poll() is None:
            before = time.process_time()
            samples.append((time.perf_counter() - start, job_bytes(child.pid, Path(name))))
            time.sleep(max(0.01, (time.process_time() - before) / EFFORT))
        samples.append((time.perf_counter() - start, 0))
        errors.seek(0)
        text = errors.read()
    if child.returncode:
        sys.exit(f"{job} failed with {options}:\n{text[-2000:]}")
    report = (re.findall(r"wrote .* s(?= \()", text) or [""])[-1]
    return Run(" ".join(options[:2]) or "without --ram", child.communicate()[0], report, samples)


def draw(runs: list[Run], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3), layout="constrained")
    for one, colour in zip(runs, ["#999999", "#0072b2", "#d55e00", "#009e73"], strict=False):
        times, sizes = zip(*one.samples, strict=True)
        axes.plot(times, [size / (1 << 30) for size in sizes], color=colour, label=one.label)
    axes.set(xlabel="seconds", ylabel="the job's memory, GiB", xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(runs), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=sorted(path.stem for path in PROGRAMS.glob("*.py")))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.5, 1 / 3])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    for job in arguments.jobs:
        whole = run(job, None, arguments.threads)
        print(f"{job}: {whole.peak // MIB} MiB in {whole.seconds:.1f} s", flush=True)
        runs = [whole]
        for share in arguments.shares:
            runs.append(ours := run(job, int(whole.peak * share) // MIB, arguments.threads))
            results = "the same results" if ours.output == whole.output else "OTHER RESULTS"
            figures = f"{ours.peak // MIB} MiB, {ours.seconds / whole.seconds:.2f} x the time"
            print(f"  {ours.label}: {figures}, {results}; {ours.report}", flush=True)
        if arguments.picture and job == arguments.jobs[0]:
            draw(runs, arguments.picture)


if __name__ == "__main__":
    main()
