"""A tensor memory manager for PyTorch, ONNX Runtime and NumPy.

`install` puts their tensors on one lean pool, and `profile` says which lines hold them. `fit_model`
rewrites an ONNX or TFLite model to run in less memory. `plan` and `plan_model` pack tensors into an arena.
"""

import sys

from tenure import _native
from tenure._install import install
from tenure._native import (
    Buffer,
    FrameworkStats,
    NoDeviceError,
    OutOfMemoryError,
    Pool,
    Recording,
    Stats,
    Stream,
    default_pool,
    device_count,
    device_pool,
    pinned_pool,
    stats,
    step,
)

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from tenure._planning import (
        Embedded,
        FittedModel,
        Lifetime,
        ModelPlan,
        NoPlanError,
        PlacedTensor,
        Plan,
        Tradeoff,
        fit_model,
        model_tradeoffs,
        plan,
        plan_model,
    )
    from tenure._reports import Profile, Report, profile, report
else:

    def __getattr__(name: str) -> object:
        """The planner and the reports load on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'tenure' has no attribute {name!r}")
        module = "_reports" if name.lower() in ("profile", "report") else "_planning"
        return getattr(__import__(f"tenure.{module}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__doc__", "__version__"]


__version__ = _native.VERSION
__all__ = [
    "Buffer",
    "Embedded",
    "FittedModel",
    "FrameworkStats",
    "Lifetime",
    "ModelPlan",
    "NoDeviceError",
    "NoPlanError",
    "OutOfMemoryError",
    "PlacedTensor",
    "Plan",
    "Pool",
    "Profile",
    "Recording",
    "Report",
    "Stats",
    "Stream",
    "Tradeoff",
    "default_pool",
    "device_count",
    "device_pool",
    "fit_model",
    "install",
    "model_tradeoffs",
    "pinned_pool",
    "plan",
    "plan_model",
    "profile",
    "report",
    "stats",
    "step",
    "trim",
]


def trim() -> None:
    """Give the default pool's free memory back to the system now."""
    default_pool().trim()


def load_ipython_extension(shell: object) -> None:
    """Add `%%tenure`. `%load_ext tenure` calls this, and so does importing tenure in a cell."""
    from tenure import _magic

    _magic.register(shell)


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
