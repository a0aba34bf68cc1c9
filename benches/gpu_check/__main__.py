"""Checks tenure on this machine's GPU, and compares it with PyTorch's own allocator.

Exit status: 0 if nothing failed, 1 if something did, and 2 if there is no GPU to check.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

from gpu_check import checks
from gpu_check.isolation import Failure, Runner, Skip

FORMAT = 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="tenure-gpu-check.pyz", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the checks whose names contain one of these")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("tenure-gpu-check.json"), help="the result file"
    )
    parser.add_argument(
        "--small", action="store_true", help="compare on a small model, whose figures mean little"
    )
    parser.add_argument("--seconds", type=float, default=570, help="give up after this long (default: 570)")
    options = parser.parse_args()
    every = checks.every(options.small)
    chosen = {name: every[name] for name in every if any(part in name for part in options.only or [""])}
    if not chosen:
        parser.error(f"no such check; there are: {', '.join(every)}")
    try:
        options.output.write_text("")
        runner = Runner(options.seconds)
    except (OSError, Failure) as error:
        print(f"nothing ran on a GPU: {error}", file=sys.stderr)
        return 2
    print(", ".join(f"{key}: {value}" for key, value in runner.machine.items()), flush=True)

    results = []
    for name, check in chosen.items():
        start, status, detail, figures = time.monotonic(), "passed", None, None
        try:
            figures = check(runner)
        except (Skip, Failure) as error:
            status, detail = "skipped" if isinstance(error, Skip) else "failed", str(error)
        seconds = round(time.monotonic() - start, 1)
        results.append(
            {"name": name, "status": status, "seconds": seconds, "detail": detail, "figures": figures}
        )
        print(f"{status:8}{name} ({seconds} s)" + (f": {detail}" if detail else ""), flush=True)
        # Written each time, in case the machine is taken away.
        report = {"format": FORMAT, "complete": len(results) == len(chosen), "machine": runner.machine}
        options.output.write_text(json.dumps(report | {"checks": results}, indent=1) + "\n")
    counts = Counter(str(result["status"]) for result in results)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f". See {options.output}")
    return int("failed" in counts)


if __name__ == "__main__":
    sys.exit(main())
