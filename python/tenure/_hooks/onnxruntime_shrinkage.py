"""ONNX Runtime's run option that shrinks the arenas of a list of devices, such as "cpu:0;gpu:0".

The runtime refuses it for any allocator that a program registers. So for a session on the pool we
take the CPU out of the list, and trim the pool after the run.
"""

import re
import threading
from collections.abc import Callable, Container
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from tenure import _native
from tenure._wrapping import wrap_method

KEY = "memory.enable_memory_arena_shrinkage"
CPU = re.compile("cpu(:0*)?")
RUNS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")


class _Shrinkage:
    def __init__(self, options_type: Any, sessions_on_pool: Container[Any]) -> None:
        self.options_type, self.sessions_on_pool = options_type, sessions_on_pool
        self.real_add, self.real_get = options_type.add_run_config_entry, options_type.get_run_config_entry
        # The list that the program gave to each `RunOptions`.
        self.lists: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()
        self.lock = threading.Lock()

    def add_entry(self, add: Callable[..., None], options: Any, *arguments: Any, **keywords: Any) -> None:
        """The list waits for a run, which knows its session: the runtime warns if an entry changes."""
        match arguments:
            case (key, str(devices)) if key == KEY:
                self.lists[options] = devices
            case _:
                add(options, *arguments, **keywords)

    def get_entry(self, get: Callable[..., str], options: Any, *arguments: Any, **keywords: Any) -> str:
        devices = self.lists.get(options) if arguments == (KEY,) else None
        return get(options, *arguments, **keywords) if devices is None else devices

    def real_list(self, options: Any) -> str | None:
        try:
            return str(self.real_get(options, KEY))
        except RuntimeError:
            return None

    def prepare(self, session: Any, options: Any) -> bool:
        """Give the runtime the devices that it can shrink. True if the pool is left for us."""
        if options not in self.lists:
            # It may be older than the hook.
            self.lists.setdefault(options, self.real_list(options))
        if (devices := self.lists[options]) is None:
            return False
        others = ";".join(device for device in devices.split(";") if not CPU.fullmatch(device))
        wanted = others if session in self.sessions_on_pool else devices
        with self.lock:
            # The CPU is never put back: a run on another thread may be about to read the list.
            if self.real_list(options) not in (wanted, others):
                self.real_add(options, KEY, wanted)
        return wanted != devices

    def trims(self, session: Any, arguments: tuple[Any, ...]) -> bool:
        for argument in arguments:
            if isinstance(argument, self.options_type):
                return self.prepare(session, argument)
        return False

    def run(self, run: Callable[..., Any], session: Any, *arguments: Any, **keywords: Any) -> Any:
        trims = self.trims(session, arguments)
        try:
            return run(session, *arguments, **keywords)
        finally:
            if trims:
                _native.default_pool().trim()

    def run_async(self, run: Callable[..., None], session: Any, *arguments: Any, **keywords: Any) -> None:
        match arguments:
            case (names, feed, callback, *rest) if callable(callback) and self.trims(session, arguments[-1:]):
                arguments = (names, feed, _after_trim(callback), *rest)
        run(session, *arguments, **keywords)


def _after_trim(callback: Callable[..., object]) -> Callable[..., None]:
    def trim_and_call(*results: Any) -> None:
        _native.default_pool().trim()
        callback(*results)

    return trim_and_call


def hook(core: ModuleType, sessions_on_pool: Container[Any]) -> None:
    shrinkage = _Shrinkage(core.RunOptions, sessions_on_pool)
    wrap_method(core.RunOptions, "add_run_config_entry", shrinkage.add_entry)
    wrap_method(core.RunOptions, "get_run_config_entry", shrinkage.get_entry)
    wrap_method(core.InferenceSession, "run_async", shrinkage.run_async)
    for name in RUNS:
        wrap_method(core.InferenceSession, name, shrinkage.run)
