"""Starts and ends this process's profile. Children learn the file from the environment."""

import os

from tenure import _exits, _hooks, _job, _native, _program
from tenure._warning import warn

VARIABLE = "TENURE_PROFILE"

_follows_forks = False


def start(path: str, is_first: bool) -> str:
    """Return the file's path, which is another if a running job has this one."""
    global _follows_forks
    path = os.path.abspath(path)
    if os.path.isdir(path):
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    text = os.environ.get("RANK", "")
    rank = int(text) if text.isdecimal() and len(text) < 10 else None
    watches = os.environ.get("TENURE_DECAY", "").lower() != "off"
    is_special = os.path.exists(path) and not os.path.isfile(path)
    try:
        has_started = not is_special and _native.start_profile(
            path, is_first, rank, _program.command(), watches
        )
    except BlockingIOError as error:
        own = _job.own_name(path)
        warn(f"{error}, so this one records to {own}")
        return start(own, is_first)
    if not has_started:
        warn(f"cannot write {path}: a profile must be a regular file; the job goes on without one")
        os.environ.pop(VARIABLE, None)
        return path
    os.environ[VARIABLE] = path
    _native.take_all_arrays()
    _hooks.follow_torch()
    _exits.watch()
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=_after_fork)
    return path


def leads_the_job() -> bool:
    """Ranks that were each started with the same file leave it to rank 0."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def end(has_failed: bool) -> None:
    os.environ.pop(VARIABLE, None)
    _native.end_profile(None if has_failed else 0)


def _after_fork() -> None:
    if path := _job.setting(VARIABLE):
        start(path, is_first=False)
