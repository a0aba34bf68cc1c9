"""A job's physical memory, measured from outside: its processes' own, and its spill files' page cache."""

import contextlib
import ctypes
import mmap
import os
from pathlib import Path

_LIBC = ctypes.CDLL(None)


def processes(pid: int) -> list[int]:
    """A process and its descendants."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return [pid, *(member for child in children for member in processes(child))]


def own_bytes(pid: int, is_alone: bool) -> int:
    """Its anonymous and shared memory. What several processes have counts once, which is slower to read."""
    name, keys = (
        ("status", ("RssAnon", "RssShmem")) if is_alone else ("smaps_rollup", ("Pss_Anon", "Pss_Shmem"))
    )
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/{name}").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(keys))
    return 0


def cached_bytes(path: Path) -> int:
    """How much of a file is in the page cache."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
            flags = ctypes.create_string_buffer(len(view) // mmap.PAGESIZE + 1)
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
            _LIBC.mincore(start, ctypes.c_size_t(len(view)), flags)
        return (len(flags) - flags.raw.count(0)) * mmap.PAGESIZE
    return 0


def job_bytes(pid: int, spill_dir: Path) -> int:
    members, files = processes(pid), {}
    for member in members:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{member}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if Path(os.readlink(link)).parent == spill_dir:
                        files[link.stat().st_ino] = link
    own = [own_bytes(member, len(members) == 1) for member in members]
    cached = sum(map(cached_bytes, files.values()))
    # Memory moves to the file meanwhile, and must not count twice.
    return cached + min(sum(own), sum(own_bytes(member, len(members) == 1) for member in members))
