"""ONNX Runtime's sessions.

A session takes its memory from the environment's allocator if one setting is on, so each new
session gets that setting.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakSet

from tenure import _native
from tenure._hooks import give_up, onnxruntime_shrinkage, require_version
from tenure._wrapping import wrap_function, wrap_method

SETTING = "session.use_env_allocators"


class _Hook:
    def __init__(self, onnxruntime: ModuleType) -> None:
        self.onnxruntime = onnxruntime
        self.core = onnxruntime.capi._pybind_state
        self.sessions_on_pool: WeakSet[Any] = WeakSet()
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

    def opt_in(self, options: Any) -> bool:
        """Whether a session with these options will use the pool.

        The runtime can neither copy options nor remove an entry, so the program's own object gets it.
        """
        if not (self.gave_up or self.is_registered):
            self.register()
        if self.gave_up or not isinstance(options, self.core.SessionOptions):
            return False
        try:
            return bool(options.get_session_config_entry(SETTING) == "1")
        except RuntimeError:
            options.add_session_config_entry(SETTING, "1")
            return True

    def create_session(
        self, create: Callable[..., None], session: Any, *arguments: Any, **keywords: Any
    ) -> None:
        is_on_pool = bool(arguments) and self.opt_in(arguments[0])
        create(session, *arguments, **keywords)
        if is_on_pool:
            self.sessions_on_pool.add(session)

    def register_theirs(self, register: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """The program's allocator replaces ours, if it is for the CPU. Sessions that have ours keep it."""
        register(*arguments, **keywords)
        # Only the function's second version takes a provider.
        if not isinstance(arguments[0], str) or arguments[0] == "CPUExecutionProvider":
            self.stop("the program registered an allocator of its own")


def hook(onnxruntime: ModuleType) -> None:
    # Before this, the Python module's environment is not the one that its C interface gives out.
    require_version(onnxruntime, (1, 23))
    state = _Hook(onnxruntime)
    wrap_method(state.core.InferenceSession, "__init__", state.create_session)
    modules = [onnxruntime.capi.onnxruntime_pybind11_state, state.core, onnxruntime]
    for name in "create_and_register_allocator", "create_and_register_allocator_v2":
        wrap_function(modules, name, state.register_theirs)
    onnxruntime_shrinkage.hook(state.core, state.sessions_on_pool)
