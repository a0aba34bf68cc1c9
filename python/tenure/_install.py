"""Turns the hooks on, in this process and in those that it starts.

This runs before the program does, so it imports as little as it can. Children learn the settings
from the environment, and `tenure.pth` calls `at_startup` in each.
"""

import os
import sys

from tenure import _exits, _hooks, _job, _limits, _native, _profiling, _program
from tenure._warning import warn

# A name in these folders stands for a stream, such as /dev/stdout. No file belongs beside it.
STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")

_is_child = False
_follows_forks = False


def install(
    *,
    limit: int | str | None = None,
    report: bool = False,
    trace: str | os.PathLike[str] | None = None,
    cuda: bool = False,
) -> None:
    """Put PyTorch's CPU tensors, ONNX Runtime's sessions and NumPy's arrays on the default pool.

    Each framework is hooked now if it is imported, and else when it is. Child processes do the same,
    each with its own pool. Calling this again only adds to the settings, as does the first call to those of
    the environment.

    limit: the most memory that the pool may hold, in bytes or as text such as "4GiB". "auto" is whatever
        the system allows the job, and "90%" is that share of it.
    report: print the pool's figures to standard error at exit.
    trace: record to this file, for `tenure replay`. A child adds its process id to the name.
    cuda: also put PyTorch's CUDA tensors on each device's pool. It must come before CUDA's first use.
    """
    global _is_child
    profile = None
    if os.environ.get("TENURE_INSTALL") != "0" and not _hooks.are_installed():
        _is_child = _job.follows()
        if not _is_child:
            _job.lead()
        report, trace = report or _is_on("TENURE_REPORT"), trace or _job.setting("TENURE_TRACE")
        profile = _job.setting(_profiling.VARIABLE)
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
        _profiling.start(profile, is_first=not _is_child and _profiling.leads_the_job())


def at_startup() -> None:
    """Install with the environment's settings, or end the process if they are bad."""
    if _hooks.are_installed() or _program.is_tenures_own():
        return
    try:
        if not _job.follows():
            check_outputs(sys.argv)
        install()
    except (OSError, ValueError) as error:
        print(f"tenure: {error}", file=sys.stderr, flush=True)
        # An exception this early would be printed as a fault of Python's start-up.
        os._exit(2)


def say_unused(variables: list[str]) -> None:
    warn(f"{' and '.join(variables)} did nothing in this process, since tenure is off; set TENURE_INSTALL=1")


def check_outputs(arguments: list[str]) -> None:
    """Raise `OSError` if a job's trace or profile would destroy a file."""
    trace, profile = map(_job.setting, _job.OUTPUTS)
    _native.check_outputs(trace, profile if _profiling.leads_the_job() else None, _program.inputs(arguments))


def _set_limit(limit: int | str | None) -> None:
    # The pool itself reads this variable, and knows only sizes.
    if _limits.is_share(os.environ.get("TENURE_LIMIT")):
        share = os.environ.pop("TENURE_LIMIT")
        limit = share if limit is None else limit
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


def _is_on(variable: str) -> bool:
    return _job.setting(variable) is not None


def _open(report: bool, trace: str | None) -> None:
    global _follows_forks
    if _is_child:
        try:
            _native.open(report, _trace_of_child(trace), True)
        except OSError as error:
            # It may run as another user, or after the folder is gone. That must not stop it.
            warn(str(error))
    else:
        try:
            _native.open(report, trace, False)
        except BlockingIOError as error:
            # Such as another rank, which was started with the same settings.
            own = _trace_of_child(trace)
            _native.open(report, own, False)
            warn(f"{error}, so this one records to {own}")
    _exits.watch()
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=_after_fork)


def _trace_of_child(trace: str | None) -> str | None:
    return _job.own_name(trace) if trace and os.path.dirname(trace) not in STREAM_FOLDERS else None


def _after_fork() -> None:
    global _is_child
    _is_child = True
    _open(_is_on("TENURE_REPORT"), _job.setting("TENURE_TRACE"))
