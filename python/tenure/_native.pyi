from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self, final

from typing_extensions import Buffer as _Exporter

VERSION: str

class OutOfMemoryError(MemoryError):
    """A pool could not provide the memory. The message has its figures."""

class NoDeviceError(RuntimeError):
    """The CUDA driver is missing or too old, or has no such device. The message says which."""

@final
class Pool:
    """A thread-safe pool. Sizes are bytes, or text such as "512MiB"."""

    def __new__(
        cls,
        backend: str = "host",
        *,
        device: int = 0,
        limit: int | str | None = None,
        cache_limit: int | str | None = None,
        decay: float | None = ...,
    ) -> Self:
        """backend is "host", "heap", "pinned", or "cuda" with a device's number.

        Memory idle for `decay` seconds is given back: by default after 10, and on a device never.
        """

    def allocate(
        self, size: int | str, *, align: int = 1, zeroed: bool = False, stream: Stream | None = None
    ) -> Buffer:
        """A buffer of bytes, at least 64-byte aligned. Unless zeroed, its contents are arbitrary.

        On a stream, neither this nor dropping the buffer waits for the device.
        """

    def stats(self) -> Stats:
        """The pool's figures now."""

    def reset_peaks(self) -> None:
        """Start the peaks in `stats` again from the present."""

    def trim(self) -> None:
        """Give free memory back now."""

    def record(self, path: str | PathLike[str]) -> Recording:
        """Write each later allocation, and its free, to a trace for `tenure replay`."""

    @property
    def backend(self) -> str:
        """The back end's name."""

    @property
    def place(self) -> str:
        """Where the memory lies: "host", "pinned", or a device such as "device 0"."""

    @property
    def limit(self) -> int | None:
        """The most memory to hold, live or cached, or None. Lowering it trims the pool."""

    @limit.setter
    def limit(self, limit: int | str | None) -> None: ...

@final
class Recording:
    """A trace that is being recorded. As a context manager, it finishes on leaving."""

    def step(self) -> None:
        """Mark the end of one iteration."""

    def finish(self) -> None:
        """Write the rest of the trace, and close it."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Buffer:
    """A share of some memory, with the buffer protocol and DLPack. Only `copy_from` copies."""

    @staticmethod
    def adopt(owner: _Exporter) -> Buffer:
        """The bytes of a contiguous object that has the buffer protocol. Objects and pointers are refused."""

    @staticmethod
    def from_dlpack(tensor: Any) -> Buffer:
        """A contiguous tensor, with its type and shape."""

    def view(self, dtype: str, shape: Sequence[int] | None = None) -> Buffer:
        """The same memory as values such as "float32", in a shape that fills it."""

    def slice(self, start: int, stop: int) -> Buffer:
        """A range of the bytes."""

    def copy_from(self, source: Buffer) -> None:
        """Copy from a buffer of the same size in any place, and wait for that."""

    def fill(self, pattern: bytes) -> None:
        """Repeat the bytes over the buffer, in any place, and wait for that."""

    def mark_used_by(self, stream: Stream) -> None:
        """Keep the memory from reuse until the work that is on the stream when it is freed has run."""

    @property
    def address(self) -> int:
        """The first byte's address, in the buffer's place."""

    @property
    def size(self) -> int:
        """The bytes that were asked for, or that a slice covers."""

    @property
    def allocated_size(self) -> int:
        """The bytes that this share keeps allocated."""

    @property
    def place(self) -> str:
        """Where the memory lies: "host", "pinned", or a device such as "device 0"."""

    @property
    def readonly(self) -> bool:
        """Whether writing is refused."""

    @property
    def dtype(self) -> str:
        """The type of its values. It is "uint8" until `view` gives another."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values, in C order."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Stream:
    """A CUDA stream. Work on a buffer follows that of the other streams which have used it."""

    def __new__(cls, device: int = 0) -> Self:
        """A new stream, which does not wait for the default one."""

    @staticmethod
    def wrap(handle: int, device: int = 0) -> Stream:
        """Another library's stream, such as `torch.cuda.Stream().cuda_stream`; 0 is the default one.

        It must exist for as long as the result, or a buffer that has used it, does.
        """

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Queue a copy. A view of either buffer that is taken later waits for it."""

    def fill(self, buffer: Buffer, pattern: bytes) -> None:
        """Queue the repeating of the bytes over a pinned or device buffer."""

    def wait_for(self, other: Stream) -> None:
        """Make later work wait for what is queued on another stream. The host does not wait."""

    def synchronize(self) -> None:
        """Wait for everything that is queued."""

    @property
    def handle(self) -> int:
        """The driver's handle, a `cudaStream_t`."""

    @property
    def place(self) -> str:
        """Its device, such as "device 0"."""

@final
class Stats:
    """A pool's figures at one moment. They are read-only."""

    live_bytes: int
    """The bytes that live blocks asked for."""
    peak_live_bytes: int
    """The most live bytes at once."""
    reserved_bytes: int
    """The memory that the pool holds, live or cached."""
    peak_reserved_bytes: int
    """The most reserved bytes at once."""
    cached_bytes: int
    """Reserved bytes that are not live."""
    live_blocks: int
    """How many blocks are live."""
    allocations: int
    """How many blocks have been allocated."""
    allocated_bytes: int
    """The bytes that they asked for, together."""
    backend_acquires: int
    """Calls to the back end for memory."""
    backend_releases: int
    """Calls to the back end that gave memory back."""
    backend_moves: int
    """Calls to the back end that moved pages."""
    moved_bytes: int
    """The bytes that were moved."""
    invalid_frees: int
    """Frees of an address that was not a live block's."""
    stream_waits: int
    """How often the pool made the host wait for a stream."""
    frameworks: dict[str, FrameworkStats]
    """By module name, and "malloc" for all other large blocks. Only `tenure.stats()` fills this in."""

@final
class FrameworkStats:
    """What has gone through a framework's hook."""

    hooked: bool
    """Whether the framework allocates from the pool."""
    reason: str | None
    """Why it is not hooked."""
    allocations: int
    """How many blocks it has allocated there."""
    allocated_bytes: int
    """The bytes that they asked for, together."""

def default_pool() -> Pool:
    """The pool behind the hooks."""

def device_pool(number: int = 0) -> Pool:
    """The process's pool for a CUDA device, which the PyTorch plug-in uses."""

def pinned_pool() -> Pool:
    """The process's pool of page-locked host memory."""

def device_count() -> int:
    """How many devices the CUDA driver finds."""

def stats() -> Stats:
    """The default pool's figures, and each framework's."""

def step() -> None:
    """Mark the end of one iteration in the profile, and in the trace of `install` or `--trace`."""

def launch(command: Sequence[str], library: str, **options: str | bool) -> tuple[int, str | None]: ...
def follows() -> bool: ...
def check_outputs(arguments: Sequence[str]) -> None: ...
def note_standard_error() -> None: ...
def has_standard_error() -> bool: ...
def open(report: bool, trace: str | None, is_child: bool) -> None: ...
def close() -> None: ...
def close_when_terminated() -> None: ...
def start_profile(path: str, is_child: bool, is_temporary: bool, command: str) -> str | None: ...
def is_profiling() -> bool: ...
def note_collection(phase: str, figures: dict[str, int]) -> None: ...
def name_files(names: dict[str, str]) -> None: ...
def end_profile(error: BaseException | None) -> None: ...
def end_profile_at_exit(status: int | None = None) -> None: ...
def is_share(limit: str) -> bool: ...
def guard(share: str, folder: str, is_forked: bool, make_error: Callable[[str], type]) -> int | None: ...
def note_delivery() -> None: ...
def set_ram(size: str, folder: str | PathLike[str] | None) -> tuple[int, PathLike[str]]: ...
def unguard() -> None: ...
def hook_malloc() -> None: ...
def dismiss_preloaded() -> None: ...
def hook_autograd(module_call: object) -> None: ...
def note_hook(name: str, reason: str | None) -> None: ...
def hook_numpy(api: object, advises_huge_pages: bool) -> None: ...
def take_numpy_failure() -> str | None: ...
def hook_torch() -> None: ...
def hook_torch_cuda() -> None: ...
def torch_cuda_stats(device: int) -> tuple[dict[str, list[list[int]]], dict[str, int]]: ...
def torch_cuda_segments() -> list[tuple[int, int, int, list[tuple[int, int]]]]: ...
def torch_cuda_owns(address: int) -> bool: ...
