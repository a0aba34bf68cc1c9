"""The smallest arena in which TFLite Micro runs each model, as it is and with tenure's plans, and
what tenure states for each target."""

import argparse
import bisect
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tflite_micro import runtime

SIZES = range(16, 1 << 24, 16)
PLANS = {"planned": [], "reference": ["--kernels", "reference"]}
TARGETS = ["x86-64", "cortex-m4", "cortex-m55"]


def runs(model: bytes, arena_bytes: int) -> bool:
    """Tried in a child process, since the interpreter may crash in an arena that is too small."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.close(2)
            runtime.Interpreter.from_bytes(model, arena_size=arena_bytes).invoke()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def smallest_arena(model: bytes) -> str:
    index = bisect.bisect_left(SIZES, True, key=lambda size: runs(model, size))
    return f"{SIZES[index]:,}" if index < len(SIZES) else "fails"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--command", default="target/release/tenure")
    arguments = parser.parse_args()
    print(f"{'':28}{'original':>12}", *(f"{name:>11}" for name in [*PLANS, *TARGETS]))
    with tempfile.TemporaryDirectory() as folder:
        planned = Path(folder, "planned.tflite")
        for path in arguments.models:
            sizes = [smallest_arena(path.read_bytes())]
            for flags in PLANS.values():
                command = [arguments.command, "plan", path, "--embed", planned, *flags]
                subprocess.run(command, check=True, capture_output=True)
                sizes.append(smallest_arena(planned.read_bytes()))
            for target in TARGETS:
                command = [arguments.command, "plan", path, "--target", target, "--json"]
                report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
                sizes.append(f"{report['ram_bytes']:,}")
            print(f"{path.stem:28}", *(f"{size:>11}" for size in sizes))


if __name__ == "__main__":
    main()
