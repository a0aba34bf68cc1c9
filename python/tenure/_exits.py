"""Finishes a process's report, trace and profile, in whichever way the process ends."""

import atexit
import os

from tenure import _native
from tenure._wrapping import wrap_function

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable

_are_watched = False


def watch() -> None:
    """Call this in each process that has something to finish."""
    global _are_watched
    _native.close_when_terminated()
    if _are_watched:
        return
    _are_watched = True
    # Forked workers leave this way, which skips `atexit`.
    wrap_function([os], "_exit", _close_and_exit)
    wrap_function([__import__("_signal")], "signal", _set_handler)
    _native.note_standard_error()
    wrap_function([os], "dup2", _redirect)
    atexit.register(_native.close)
    atexit.register(_native.end_profile_at_exit)


def _close_and_exit(exit_at_once: "Callable[..., None]", /, *arguments: object, **keywords: object) -> None:
    # A call with bad arguments raises, and the process goes on.
    match (*arguments, *keywords.values()):
        case [status] if hasattr(status, "__index__"):
            _native.end_profile_at_exit(status.__index__() % 256)
            _native.close()
    exit_at_once(*arguments, **keywords)


def _redirect(duplicate: "Callable[..., int]", /, *arguments: object, **keywords: object) -> int:
    if (descriptor := duplicate(*arguments, **keywords)) == 2:
        _native.note_standard_error()
    return descriptor


def _set_handler(set_handler: "Callable[..., object]", /, *arguments: object) -> object:
    """A server that has shut down on `SIGTERM` may restore the default action, and raise the signal again."""
    previous = set_handler(*arguments)
    _native.close_when_terminated()
    return previous
