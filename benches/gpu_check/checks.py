"""The list of checks, and how each kind is judged. The most basic come first."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from gpu_check.isolation import ALLOCATORS, Failure, Runner, Skip, Timeout

Check = Callable[[Runner], Any]

MOST_TIME_RATIO = 1.02

# These need no kernel, and check their own results.
CALLS = {
    "reports": ["statistics", "snapshots", "history", "profiler", "workspace"],
    "pressure": ["exhaustion", "fraction", "caches_give_way", "caches_stay"],
    "routing": [
        "streams",
        "bare_addresses",
        "mem_pool",
        "graph",
        "capture_beside_a_trim",
        "sharing",
        "peers",
    ],
}
# These return a result, which must be the same on the native allocator.
PROGRAMS = ["graph_trees", "compiled", "convolutions", "transformers", "distributed"]


def every(small: bool) -> dict[str, Check]:
    checks: dict[str, Check] = {f"rust.{name}": partial(rust, name) for name in ("conformance", "cuda")}
    checks |= {f"calls.{name}": partial(call, module, name) for module in CALLS for name in CALLS[module]}
    checks |= {f"compare.{name}": partial(compare, name, small) for name in ("training", "generation")}
    return checks | {f"programs.{name}": partial(program, name) for name in PROGRAMS}


def _run(module: str, name: str, *arguments: Any) -> Any:
    """In the child, so that this process never imports PyTorch."""
    return getattr(import_module(f"gpu_check.{module}"), name)(*arguments)


def rust(suite: str, runner: Runner) -> Any:
    """The back ends' conformance suite, or the other tests of devices and streams."""
    chosen = ["cuda::conformance"] if suite == "conformance" else ["cuda::", "--skip", "cuda::conformance"]
    tests = str(Path(__file__).with_name("pool-tests"))
    output = runner.command(tests, *chosen, "--test-threads", "1", "--nocapture", TEST_ON_GPU="1")
    skipped = len(set(re.findall(r"SKIPPED (\S+)", output)))
    passed = sum(map(int, re.findall(r"(\d+) passed", output))) - skipped
    if not passed:
        raise Failure("no test ran")
    return {"passed": passed, "only_for_the_stand_in": skipped}


def call(module: str, name: str, runner: Runner) -> Any:
    return runner.call("tenure", _run, module, name)


def program(name: str, runner: Runner) -> Any:
    def run(allocator: str) -> Any:
        return runner.call(allocator, _run, "programs", name, runner.machine["runs_kernels"])

    if not runner.machine["runs_kernels"]:
        run("tenure")
        return {"identical": None}
    try:
        expected = run("native")
    except Timeout:
        raise
    except Failure as failure:
        raise Skip(f"it fails without tenure too: {failure}") from None
    if (result := run("tenure")) != expected:
        raise Failure(f"it gave {result}, and {expected} without tenure")
    return {"identical": True}


def compare(name: str, small: bool, runner: Runner) -> Any:
    runs_kernels = runner.machine["runs_kernels"]
    runs: dict[str, list[Any]] = {allocator: [] for allocator in ALLOCATORS}
    # In turns, so that a card that warms up favours none.
    for allocator in ALLOCATORS * (2 if runs_kernels else 1):
        runs[allocator].append(runner.call(allocator, _run, "comparison", "measure", name, small))
    figures: dict[str, Any] = {}
    for allocator, results in runs.items():
        figures[allocator] = min(results, key=lambda result: result["step_seconds"])
        figures[allocator]["largest_batch"] = runner.call(
            allocator, _run, "comparison", "largest_batch", name, small
        )
    if not runs_kernels:
        for measured in figures.values():
            measured.update(result=None, step_seconds=None, first_pass_seconds=None)
        return figures | {"identical": None, "time_ratio": None, "as_fast": None}
    if len({result["result"] for results in runs.values() for result in results}) > 1:
        raise Failure(f"the results differ: {runs}")
    ratio = figures["tenure"]["step_seconds"] / figures["native"]["step_seconds"]
    if ratio > MOST_TIME_RATIO:
        print(f"note    compare.{name}: a step takes {ratio:.3f} times as long as on the native allocator")
    return figures | {"identical": True, "time_ratio": round(ratio, 4), "as_fast": ratio <= MOST_TIME_RATIO}
