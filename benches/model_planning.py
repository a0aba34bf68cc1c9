"""Times `tenure plan` on an ONNX model, beside ONNX Runtime opening a session on it."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable

import onnxruntime


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    kept = action()
    elapsed = time.perf_counter() - start
    del kept
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `tenure plan`.")
    parser.add_argument("model")
    parser.add_argument("--command", default="target/release/tenure")
    parser.add_argument("--rounds", type=int, default=11)
    arguments, flags = parser.parse_known_args()
    command = [arguments.command, "plan", arguments.model, "--json", *flags]
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    contenders: dict[str, Callable[[], object]] = {
        "tenure plan, as a process": lambda: subprocess.check_output(command),
        "ONNX Runtime": lambda: onnxruntime.InferenceSession(arguments.model),
        "ONNX Runtime, not optimising": lambda: onnxruntime.InferenceSession(arguments.model, plain),
    }
    print(f"arena: {json.loads(subprocess.check_output(command))['arena_bytes']:,} bytes")
    # The contenders take turns, so that a noisy machine slows them alike.
    rounds = [[seconds(action) for action in contenders.values()] for _ in range(arguments.rounds)]
    for name, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"{name:30}{1000 * statistics.median(times):8.1f} ms")


if __name__ == "__main__":
    main()
