"""A tensor memory manager: PyTorch, ONNX Runtime and NumPy on one lean pool, and an arena planner."""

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
        Lifetime,
        ModelPlan,
        NoPlanError,
        PlacedTensor,
        Plan,
        plan,
        plan_model,
    )
else:

    def __getattr__(name: str) -> object:
        """The planner loads on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'tenure' has no attribute {name!r}")
        return getattr(__import__("tenure._planning", fromlist=[name]), name)


__version__ = _native.VERSION
__all__ = [
    "Buffer",
    "Embedded",
    "FrameworkStats",
    "Lifetime",
    "ModelPlan",
    "NoDeviceError",
    "NoPlanError",
    "OutOfMemoryError",
    "PlacedTensor",
    "Plan",
    "Pool",
    "Recording",
    "Stats",
    "Stream",
    "default_pool",
    "device_count",
    "device_pool",
    "install",
    "pinned_pool",
    "plan",
    "plan_model",
    "stats",
    "step",
    "trim",
]


def trim() -> None:
    """Give the default pool's free memory back to the system now."""
    default_pool().trim()
