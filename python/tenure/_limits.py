"""Limits on the whole job: a share of what the system allows, such as "auto", and a size to spill at."""

import atexit
import os

from tenure import _job, _native

VARIABLE = "TENURE_SHARE"
RAM_VARIABLE = "TENURE_RAM"
FOLDER_VARIABLE = "TENURE_SPILL_DIR"
# Where the kernel names this process's cgroups.
PROCESS = "/proc/self"

_has_guarded = False


def is_share(limit: object) -> bool:
    return isinstance(limit, str) and _native.is_share(limit)


def set_share(limit: str) -> None:
    """Guard this process, and tell its children to guard theirs."""
    most = _guard(limit)
    _native.default_pool().limit = most
    os.environ[VARIABLE] = limit


def inherit_share() -> None:
    if limit := os.environ.get(VARIABLE):
        set_share(limit)


def clear_share() -> None:
    os.environ.pop(VARIABLE, None)
    _native.unguard()


def set_ram(size: int | str, folder: str | os.PathLike[str] | None) -> None:
    """Spill in this process, and tell its children to."""
    size, folder = _native.set_ram(str(size), folder or os.environ.get(FOLDER_VARIABLE) or None)
    os.environ.update({RAM_VARIABLE: str(size), FOLDER_VARIABLE: os.fspath(folder)})
    inherit_share()


def guard_ram() -> None:
    if not os.environ.get(VARIABLE) and (share := _share()):
        _guard(share)


def _share() -> str | None:
    """A job that spills is always guarded: small objects cannot go to disk, and nothing refuses them."""
    return os.environ.get(VARIABLE) or ("auto" if _job.setting(RAM_VARIABLE) else None)


def _guard(limit: str, is_forked: bool = False) -> int | None:
    global _has_guarded
    most = _native.guard(limit, PROCESS, is_forked, _error_class)
    if not _has_guarded:
        _has_guarded = True
        os.register_at_fork(after_in_child=_guard_child)
        atexit.register(_native.unguard)
    return most


def _guard_child() -> None:
    if share := _share():
        _guard(share, is_forked=True)


def _error_class(message: str) -> type:
    """Another thread can be sent only a class. Calling this one makes the error with the message."""
    error = _native.OutOfMemoryError

    def deliver(*_: object) -> MemoryError:
        _native.note_delivery()
        return error(message)

    return type(error.__name__, (error,), {"__new__": deliver})
