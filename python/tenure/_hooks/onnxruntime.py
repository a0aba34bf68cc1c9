"""ONNX Runtime's sessions.

A session takes its memory from the environment's allocator if one setting is on, so each new
session gets that setting.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tenure import _native
from tenure._hooks import give_up, require_version

SETTING = "session.use_env_allocators"


class _Hook:
    def __init__(self, onnxruntime: ModuleType) -> None:
        self.onnxruntime = onnxruntime
        self.core = onnxruntime.capi._pybind_state
        self.is_registered = False
        self.gave_up = False

    def stop(self, reason: str) -> None:
        if not self.gave_up:
            self.gave_up = True
            give_up(self.onnxruntime, reason)

    def register(self) -> None:
        """This waits for the first session, because the program may set up the environment until then."""
        try:
            self.core.SessionOptions().register_custom_ops_library(_native.__file__)
            self.is_registered = True
        except Exception as error:
            self.stop(str(error))

    def before_session(self, session: Any, options: Any = None, *arguments: Any, **keywords: Any) -> None:
        if not (self.gave_up or self.is_registered):
            self.register()
        if not self.gave_up and isinstance(options, self.core.SessionOptions):
            try:
                options.get_session_config_entry(SETTING)
            except RuntimeError:
                options.add_session_config_entry(SETTING, "1")

    def before_own_allocator(self, *arguments: Any, **keywords: Any) -> None:
        _native.unhook_onnxruntime()
        self.stop("the program registered an allocator of its own")


def _preceded(function: Callable[..., Any], first: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*arguments: Any, **keywords: Any) -> Any:
        first(*arguments, **keywords)
        return function(*arguments, **keywords)

    return both


def _then_trimming(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        finally:
            _native.trim_malloc()

    return both


def hook(onnxruntime: ModuleType) -> None:
    # Before this, the Python module's environment is not the one that its C interface gives out.
    require_version(onnxruntime, (1, 23))
    state = _Hook(onnxruntime)
    session_type = state.core.InferenceSession
    session_type.__init__ = _preceded(session_type.__init__, state.before_session)
    session_type.initialize_session = _then_trimming(session_type.initialize_session)
    function = _preceded(onnxruntime.create_and_register_allocator, state.before_own_allocator)
    onnxruntime.create_and_register_allocator = function  # type: ignore[attr-defined]
