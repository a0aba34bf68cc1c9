"""How a report scales: target/venv/bin/python benches/reports.py [MILLIONS ...]

For so many million allocations, 1 and 10 unless others are named, it prints the processor time and the
peak RSS of `tenure report --html`, and the size of the page. Run `scripts/python-env --release` first.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

# A thousand lines, of which each keeps its last few blocks.
LINES, KEPT = 1000, 5000
JOB = """
import collections, numpy, sys
kept = collections.deque(maxlen={kept})
for step in range(int(sys.argv[1])):
""" + "".join(f"    kept.append(numpy.empty({line} + step % 97))\n" for line in range(1, LINES + 1))


def profile(path: Path, count: int) -> None:
    (job := path.with_suffix(".py")).write_text(JOB.format(kept=KEPT))
    subprocess.run([sys.executable, "-m", "tenure", "--profile", path, job, str(count // LINES)], check=True)


def trace(path: Path, count: int) -> None:
    with path.open("w") as file:
        file.write("op,id,size\n")
        for block in range(count):
            file.write(f"alloc,{block},{block % 9973 * 64}\n" + f"free,{block - KEPT},\n" * (block >= KEPT))


def snapshot(path: Path, count: int) -> None:
    stacks = [[{"filename": "train.py", "line": line, "name": "main"}] for line in range(LINES)]

    def event(action: str, block: int) -> dict[str, object]:
        place = {"addr": block << 20, "size": block % 9973 * 512, "stream": 0}
        return {"action": action, **place, "time_us": len(events) + 1, "frames": stacks[block % LINES]}

    events: list[dict[str, object]] = []
    for block in range(count):
        events.append(event("alloc", block))
        if block >= KEPT:
            events += [event("free_requested", block - KEPT), event("free_completed", block - KEPT)]
    path.write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))


def measure(path: Path) -> str:
    page = path.with_suffix(".html")
    command: list[str | Path] = [Path(sys.executable).with_name("tenure"), "report", path, "--html", page]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"no report on {path}")
    sizes = [size / 1e6 for size in (path.stat().st_size, usage.ru_maxrss << 10, page.stat().st_size)]
    return "| {1:.1f} MB | {0:.2f} s | {2:.0f} MB | {3:.1f} MB |".format(
        usage.ru_utime + usage.ru_stime, *sizes
    )


if __name__ == "__main__":
    print("| | millions | file | time | memory | page |\n|---|---|---|---|---|---|", flush=True)
    for make in profile, trace, snapshot:
        for millions in map(float, sys.argv[1:] or ["1", "10"]):
            # Writing a larger snapshot takes Python many gigabytes.
            if make is snapshot and millions > 1:
                continue
            with tempfile.TemporaryDirectory() as folder:
                # In a child, since a command's peak RSS starts at that of its parent.
                if not (child := os.fork()):
                    make(Path(folder, "input"), int(millions * 1e6))
                    os._exit(0)
                os.waitpid(child, 0)
                print(f"| {make.__name__} | {millions:g}", measure(Path(folder, "input")), flush=True)
