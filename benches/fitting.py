"""Times `tenure fit`, and holds what it states against the real runtime. It prints a row of a table.

For ONNX, memory is how far RSS rises as the inputs are made, and the model is loaded and run three times.
For TFLite it is the smallest arena in which TFLite Micro runs the model.
"""

import argparse
import json
import multiprocessing
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Run = Callable[[], object]


def onnx_run(path: Path, sizes: dict[str, list[int]]) -> Run:
    """`sizes` has those of symbols and of inputs."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def ones(given: Any) -> Any:
        shape = sizes.get(given.name) or [sizes.get(size, [size])[0] for size in given.shape]
        return np.ones(shape, given.type[7:-1].replace("float", "float32"))

    return partial(session.run, None, {given.name: ones(given) for given in session.get_inputs()})


def rise(path: Path, sizes: dict[str, list[int]]) -> float:
    """In MiB. It needs a process of its own."""
    import onnxruntime  # noqa: F401

    def mebibytes(key: str) -> float:
        return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    # This starts the kernel's peak again.
    Path("/proc/self/clear_refs").write_text("5")
    start, run = mebibytes("VmRSS"), onnx_run(path, sizes)
    for _ in range(3):
        run()
    return mebibytes("VmHWM") - start


def time_ratio(runs: list[Run], rounds: int = 9) -> str:
    """They take turns, so that a noisy machine slows both alike."""

    def seconds(run: Run) -> float:
        start = time.process_time()
        run()
        return time.process_time() - start

    before, after = map(min, zip(*(map(seconds, runs) for _ in range(rounds)), strict=True))
    return f"{after / before:.2f}"


def onnx_cells(paths: list[Path], report: Any, flags: list[str]) -> list[str]:
    given = re.findall(r"--(?:dim|shape)[ =](\S+)=([\d,]+)", " ".join(flags))
    sizes = {name: list(map(int, numbers.split(","))) for name, numbers in given}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rises = [pool.apply(rise, (path, sizes)) for path in paths]
    stated = [report["original_ram_bytes"] / 2**20, report["ram_bytes"] / 2**20]
    cells = [f"{before:.0f} to {after:.0f}" for before, after in (stated, rises)]
    return [*cells, time_ratio([onnx_run(path, sizes) for path in paths])]


def tflite_cells(paths: list[Path], report: Any, _flags: list[str]) -> list[str]:
    from micro_arenas import smallest_arena
    from tflite_micro import runtime

    models = [path.read_bytes() for path in paths]
    runs = [runtime.Interpreter.from_bytes(model, arena_size=1 << 25).invoke for model in models]
    more = report["multiplications"] / report["original_multiplications"] - 1
    return [*map(smallest_arena, models), f"{report['ram_bytes']:,}", f"{more:+.0%}", time_ratio(runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `tenure fit`.")
    parser.add_argument("model", type=Path)
    parser.add_argument("--command", default="target/release/tenure")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [arguments.model, Path(folder, arguments.model.name)]
        start = time.perf_counter()
        command = [arguments.command, "fit", paths[0], "-o", paths[1], "--json", *flags]
        output = subprocess.check_output(command)
        # The runtimes are not imported yet, since a child's peak RSS starts at that of its parent.
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        report = json.loads(output)
        cells = (onnx_cells if report["format"] == "onnx" else tflite_cells)(paths, report, flags)
    print(f"| `{arguments.model.stem}` |", " | ".join(cells), f"| {seconds:.1f} s, {peak / 1024:.0f} MiB |")


if __name__ == "__main__":
    main()
