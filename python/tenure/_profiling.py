"""Starts and ends this process's profile. Children learn the file from the environment."""

import os
import sys

from tenure import _exits, _hooks, _native
from tenure._warning import warn

VARIABLE = "TENURE_PROFILE"

_follows_forks = False


def start(path: str, is_first: bool) -> None:
    global _follows_forks
    path = os.path.abspath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        if os.path.isdir(path):
            raise IsADirectoryError(f"cannot write {path}: it is a folder")
        warn(f"cannot write {path}: a profile must be a regular file; the job goes on without one")
        os.environ.pop(VARIABLE, None)
        return
    rank = os.environ.get("RANK", "")
    command = " ".join([os.path.basename(sys.executable), *sys.orig_argv[1:]])
    _native.start_profile(
        path,
        is_first,
        int(rank) if rank.isdecimal() and len(rank) < 10 else None,
        command.encode(errors="replace").decode(),
        os.environ.get("TENURE_DECAY", "").lower() != "off",
    )
    os.environ[VARIABLE] = path
    _native.take_all_arrays()
    _hooks.follow_torch()
    _exits.watch()
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=_after_fork)


def leads_the_job() -> bool:
    """Ranks that were each started with the same file leave it to rank 0."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def end(has_failed: bool) -> None:
    os.environ.pop(VARIABLE, None)
    _native.end_profile(None if has_failed else 0)


def _after_fork() -> None:
    if path := os.environ.get(VARIABLE):
        start(path, is_first=False)
