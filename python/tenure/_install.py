"""Turns the hooks on, in this process and in those that it starts.

This runs before the program does, so it imports as little as it can. Children learn the settings
from the environment, and `tenure.pth` calls `at_startup` in each.
"""

import os
import sys

from tenure import _exits, _hooks, _job, _limits, _native, _profiling, _program
from tenure._warning import warn

_is_child = False
_follows_forks = False


def install(
    *,
    ram: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    limit: int | str | None = None,
    report: bool = False,
    trace: str | os.PathLike[str] | None = None,
    cuda: bool = False,
) -> None:
    """Put PyTorch's CPU tensors, ONNX Runtime's sessions and NumPy's arrays on the default pool.

    Each framework is hooked now if it is imported, and else when it is. Child processes do the same,
    each with its own pool. Calling this again only adds to the settings, as does the first call to those of
    the environment. Other memory is limited and profiled too, but comes from the pool only under
    `python -m tenure`.

    ram: the most physical memory that the whole job may take, in bytes, as text such as "4GiB", or as
        "auto" or "50%". Idle blocks of the pool's then go to a file in `spill_dir`, or on a local disk.
    limit: the most memory that the pool may hold, in bytes or as text such as "4GiB". "auto" is whatever
        the system allows the job, and "90%" is that share of it.
    report: print the pool's figures to standard error at exit.
    trace: record to this file, for `tenure replay`. A child adds its process id to the name.
    cuda: also put PyTorch's CUDA tensors on each device's pool. It must come before CUDA's first use.
    """
    global _is_child
    profile = None
    if os.environ.get("TENURE_INSTALL") != "0" and not _hooks.are_installed():
        _is_child = _native.follows()
        if not _is_child:
            _job.lead()
        report, trace = report or _is_on("TENURE_REPORT"), trace or _job.setting("TENURE_TRACE")
        profile = _job.setting(_profiling.VARIABLE)
    # The pool itself reads this variable, and knows only sizes.
    if _limits.is_share(os.environ.get("TENURE_LIMIT")):
        share = os.environ.pop("TENURE_LIMIT")
        limit = share if limit is None else limit
    _native.hook_malloc()
    if ram is not None:
        _limits.set_ram(ram, spill_dir)
    elif spill_dir is not None:
        raise ValueError("spill_dir needs ram")
    _set_limit(limit)
    if report or trace:
        path = os.path.abspath(trace) if trace else None
        _open(report, path)
        os.environ.update({"TENURE_REPORT": "1"} if report else {}, **{"TENURE_TRACE": path} if path else {})
    os.environ["TENURE_INSTALL"] = _job.CHILD
    _hooks.install()
    if cuda or _is_on("TENURE_CUDA"):
        from tenure._hooks import torch_cuda

        os.environ["TENURE_CUDA"] = "1"
        torch_cuda.install()
    if profile:
        _profiling.start(profile, _is_child)


def at_startup() -> None:
    """Install with the environment's settings, or end the process if they are bad."""
    if _hooks.are_installed():
        return
    if _program.is_tenures_own():
        return _native.dismiss_preloaded()
    try:
        if not _native.follows():
            _native.check_outputs(sys.argv)
        install()
    except (OSError, ValueError) as error:
        print(f"tenure: {error}", file=sys.stderr, flush=True)
        # An exception this early would be printed as a fault of Python's start-up.
        os._exit(2)


def say_unused(variables: list[str]) -> None:
    warn(f"{' and '.join(variables)} did nothing in this process, since tenure is off; set TENURE_INSTALL=1")


def _set_limit(limit: int | str | None) -> None:
    pool = _native.default_pool()
    if isinstance(limit, str) and _limits.is_share(limit):
        _limits.set_share(limit)
        os.environ.pop("TENURE_LIMIT", None)
    elif limit is not None:
        pool.limit = limit
        os.environ["TENURE_LIMIT"] = str(pool.limit or "")
        _limits.clear_share()
    elif not (_hooks.are_installed() or os.environ.get("TENURE_LIMIT")):
        _limits.inherit_share()
    _limits.guard_ram()


def _is_on(variable: str) -> bool:
    return _job.setting(variable) is not None


def _open(report: bool, trace: str | None) -> None:
    global _follows_forks
    _native.open(report, trace, _is_child)
    _exits.watch()
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    global _is_child
    _is_child = True
    _open(_is_on("TENURE_REPORT"), _job.setting("TENURE_TRACE"))
