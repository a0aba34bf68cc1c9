"""Starts and ends this process's profile. Children learn the file from the environment."""

import gc
import os

from tenure import _exits, _hooks, _job, _native, _program

VARIABLE = "TENURE_PROFILE"

_follows_forks = False


def start(path: str, is_child: bool = False, is_temporary: bool = False) -> str | None:
    """Return the file's path, which is another if a running job has this one, or `None` without one."""
    global _follows_forks
    if not (started := _native.start_profile(path, is_child, is_temporary, _program.command())):
        if not _native.is_profiling():
            os.environ.pop(VARIABLE, None)
        return None
    os.environ[VARIABLE] = started
    if _native.note_collection not in gc.callbacks:
        gc.callbacks.append(_native.note_collection)
    _hooks.follow_torch()
    _exits.watch()
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=_after_fork)
    return started


def end(error: BaseException | None, outer: str | None) -> None:
    """End the innermost profile. Later children record to `outer` again."""
    os.environ.pop(VARIABLE, None)
    os.environ.update({VARIABLE: outer} if outer else {})
    _native.end_profile(error)
    if not _native.is_profiling() and _native.note_collection in gc.callbacks:
        gc.callbacks.remove(_native.note_collection)


def _after_fork() -> None:
    if path := _job.setting(VARIABLE):
        start(path, is_child=True)
