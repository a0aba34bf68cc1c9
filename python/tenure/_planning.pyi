from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Literal, Self, final

class NoPlanError(RuntimeError):
    """No plan fits the capacity, or none was found in time."""

    impossible: bool
    least_bytes: int
    """Only from `fit_model`: the least memory that the model was fitted in."""

@final
class Lifetime:
    """A buffer of `size` bytes, live from `lower` up to but not at `upper`. An offset pins it."""

    lower: int
    """The first step at which it is live."""
    upper: int
    """The first step at which it is no longer live."""
    size: int
    """Its size in bytes."""
    name: str | None
    """What errors call it. Without one, they give its index."""
    alignment: int
    """What its offset must be a multiple of."""
    offset: int | None
    """The offset that it is pinned to, if any."""
    def __new__(
        cls,
        lower: int,
        upper: int,
        size: int | str,
        *,
        name: str | None = None,
        alignment: int = 1,
        offset: int | None = None,
    ) -> Self: ...

@final
class Plan:
    """A verified plan."""

    offsets: list[int]
    """One for each lifetime, in their order."""
    arena_bytes: int
    """The size of the arena."""
    lower_bound: int
    """No plan is smaller than this."""
    optimal: bool
    """Whether the arena is as small as the lower bound."""

@final
class PlacedTensor:
    """A tensor's place in a model's arena."""

    name: str
    """The model's own name, which in TFLite may be empty or repeated."""
    index: int | None
    """In TFLite, its position in its subgraph's list."""
    shape: list[int]
    """Its shape."""
    bytes: int
    """Its size, not rounded."""
    offset: int
    """From the start of the arena."""
    first_step: int
    """When it is written. The inputs arrive at step 0, and each operator takes one step."""
    last_step: int
    """When it is last read."""

@final
class Embedded:
    """A TFLite file with a plan, or the original if a plan would not help."""

    model: bytes
    """The file to write."""
    changed: bool
    """False if it is the original."""
    explanation: str
    """What the plan gains in TFLite Micro, or why it was left out."""
    ram_bytes: int | None
    """With a target: TFLite Micro's whole arena for this file."""

@final
class ModelPlan:
    """A verified plan for a model."""

    arena_bytes: int
    """The size of the arena that the tensors fill."""
    ram_bytes: int | None
    """With a target: TFLite Micro's whole arena for the model as it was given."""
    unpriced: list[str]
    """The kinds of operator whose needs are unknown, and which make `ram_bytes` a lower bound."""
    lower_bound: int
    """No plan is smaller, given this order and these shared tensors."""
    optimal: bool
    """Whether the arena is as small as the lower bound."""
    tensors: list[PlacedTensor]
    """The main graph's, those that share bytes included."""
    subgraphs: list[list[PlacedTensor]]
    """The tensors of each branch, loop body or function, which lie in the same arena."""
    stages: dict[str, int]
    """The arena after packing, and after each rule."""
    order: list[int] | None
    """The operators' positions in the file, if they must run in another order than the stored one."""
    def to_json(self) -> str:
        """The whole report, with the keys of `tenure plan --json`."""
    def to_csv(self) -> str:
        """The plan as `tenure verify` reads it."""
    def c_header(self, prefix: str) -> str:
        """The offsets as C, in identifiers that start with `prefix`."""
    def ordered_model(self) -> bytes:
        """The model with its operators in the plan's order."""
    def embed(self) -> Embedded:
        """The TFLite model with the plan, and its order, where TFLite Micro reads them."""

def plan(
    lifetimes: Iterable[Lifetime],
    *,
    capacity: int | str | None = None,
    time_limit: float = 10.0,
    steps: int | None = None,
) -> Plan:
    """Place buffers in the smallest arena, or in `capacity`. With `steps` the result is reproducible."""

def plan_model(
    model: str | PathLike[str] | bytes,
    *,
    dims: dict[str, int] | None = None,
    shapes: dict[str, Sequence[int]] | None = None,
    values: dict[str, float | Sequence[float]] | None = None,
    outside: Sequence[str] = ...,
    overwrite_inputs: bool = False,
    alignment: int | None = None,
    without: Sequence[Literal["views", "in-place", "concatenation"]] = ...,
    kernels: Literal["any", "reference"] = "any",
    reorder: bool = False,
    target: Literal["x86-64", "cortex-m4", "cortex-m55"] | None = None,
    capacity: int | str | None = None,
    time_limit: float = 10.0,
    steps: int | None = None,
) -> ModelPlan:
    """Plan an ONNX or TFLite model, given as a path or as the file's content.

    A plan for `kernels="reference"` gives wrong results with any but TFLite Micro's reference kernels.
    A TFLite model's `capacity` bounds the whole arena of `embed()`'s file, on `target` or else on all.
    """

def parse_size(text: str) -> int: ...

@final
class Report:
    """What `tenure.Report` wraps."""

    def __new__(
        cls, paths: Sequence[str | PathLike[str]], ram: str | None, against: Sequence[str | PathLike[str]]
    ) -> Report: ...
    def text(self) -> str: ...
    def json(self) -> str: ...
    def html(self) -> str: ...

class FittedModel:
    """A model that runs in a given amount of memory."""

    ram_bytes: int
    """TFLite Micro's whole arena, or ONNX Runtime's whole session."""
    original_ram_bytes: int
    """The same for the model as it was given."""
    time_ratio: float
    """An estimate of the time for one run, as a multiple of the original's."""
    measured: bool
    """Whether `ram_bytes` was measured in ONNX Runtime, and not predicted."""
    changed: bool
    """False if the model fitted as it was."""
    def to_bytes(self) -> bytes:
        """The model's file, without any external weights."""
    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, with any external weights beside it. A name such as `model.cc` gives a C array."""
    def to_json(self) -> str:
        """The report, as `tenure fit --json` gives it."""

@final
class Tradeoff:
    """A size that a model can be fitted in, and what that costs."""

    ram_bytes: int
    """The `ram` to give `fit_model`."""
    multiplications: int
    """How many one run then makes."""
    time_ratio: float
    """An estimate of the time for one run, as a multiple of the original's."""

def fit_model(
    model: str | PathLike[str] | bytes,
    ram: int | str,
    *,
    dims: dict[str, int] | None = None,
    shapes: dict[str, Sequence[int]] | None = None,
    values: dict[str, float | Sequence[float]] | None = None,
    target: Literal["x86-64", "cortex-m4", "cortex-m55"] | None = None,
    unrolled: bool = False,
    check: bool = True,
) -> FittedModel:
    """Rewrite an ONNX or TFLite model to run in `ram`, with the same outputs and the least extra work.

    Where ONNX Runtime is installed, it runs an ONNX model and its result, unless `check` is false.
    If the model does not fit, `NoPlanError.least_bytes` is the least that was found.
    """

def model_tradeoffs(
    model: str | PathLike[str] | bytes,
    *,
    dims: dict[str, int] | None = None,
    shapes: dict[str, Sequence[int]] | None = None,
    values: dict[str, float | Sequence[float]] | None = None,
    target: Literal["x86-64", "cortex-m4", "cortex-m55"] | None = None,
    unrolled: bool = False,
    check: bool = True,
) -> list[Tradeoff]:
    """Sizes that `fit_model` can reach, from the model unsplit to the smallest."""

def run_command(itself: Sequence[str], preload: str, arguments: Sequence[str]) -> int: ...
