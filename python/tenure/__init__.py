"""A tensor memory manager: PyTorch, ONNX Runtime and NumPy on one lean pool, and an arena planner."""

from tenure import _native
from tenure._install import install
from tenure._native import (
    Buffer,
    Embedded,
    FrameworkStats,
    Lifetime,
    ModelPlan,
    NoPlanError,
    OutOfMemoryError,
    PlacedTensor,
    Plan,
    Pool,
    Recording,
    Stats,
    default_pool,
    plan,
    plan_model,
    stats,
    step,
)

__version__ = _native.VERSION
__all__ = [
    "Buffer",
    "Embedded",
    "FrameworkStats",
    "Lifetime",
    "ModelPlan",
    "NoPlanError",
    "OutOfMemoryError",
    "PlacedTensor",
    "Plan",
    "Pool",
    "Recording",
    "Stats",
    "default_pool",
    "install",
    "plan",
    "plan_model",
    "stats",
    "step",
    "trim",
]


def trim() -> None:
    """Give the default pool's free memory back to the system now."""
    default_pool().trim()
