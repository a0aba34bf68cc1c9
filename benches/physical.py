"""The anonymous memory that processes take from the machine, frame by frame. Needs root.

RSS is not that figure. It omits the unmapped parts of huge pages, which stay allocated until the kernel
splits them. It includes pages given up with MADV_FREE, and counts a shared page once for each process.
"""

import mmap
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

PAGE = mmap.PAGESIZE
# The largest transparent huge page spans one page table.
FRAMES_PER_BLOCK = PAGE // 8
PAGES_PER_READ = 1 << 17
# Bits of /proc/PID/pagemap, and of /proc/kpageflags.
PRESENT, FRAME_NUMBER = 1 << 63, (1 << 55) - 1
ANONYMOUS, SWAP_BACKED, COMPOUND_TAIL = 1 << 12, 1 << 14, 1 << 16
MAPPING = re.compile(r"^(\w+)-(\w+) .*?^Anonymous: +(\d+).*?^LazyFree: +(\d+)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Footprint:
    """In bytes. The zero page is in none of these."""

    mapped: int
    # The unmapped parts of huge pages that are mapped in part.
    hidden: int
    # Mapped, but the kernel may take it back at any time.
    lazy_free: int

    @property
    def physical(self) -> int:
        return self.mapped + self.hidden - self.lazy_free


def require_root() -> None:
    """Exits unless frames can be read. Without CAP_SYS_ADMIN, the kernel reports them all as frame 0."""
    if not (os.access("/proc/kpageflags", os.R_OK) and measure([os.getpid()]).mapped):
        sys.exit("Measuring physical memory needs root, with CAP_SYS_ADMIN, to read /proc/kpageflags.")


def measure(pids: Sequence[int]) -> Footprint:
    """What the processes hold together. They should be at rest."""
    frames, lazy_free = [np.empty(0, np.uint64)], 0
    for pid in pids:
        for start, end, anonymous_kib, lazy_kib in MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
            # This skips reservations, however large.
            if int(anonymous_kib):
                frames += present_frames(pid, range(int(start, 16) // PAGE, int(end, 16) // PAGE))
                lazy_free += int(lazy_kib) << 10
    blocks, within = np.divmod(np.concatenate(frames).astype(np.int64), FRAMES_PER_BLOCK)
    blocks, rows = np.unique(blocks, return_inverse=True)
    flags = frame_flags(blocks.tolist())
    mapped = np.zeros(len(flags), bool)
    mapped[rows * FRAMES_PER_BLOCK + within] = True
    mapped &= flags & ANONYMOUS != 0

    # A huge page is a head frame and the tails that follow it. One mapped frame holds them all.
    page_of_frame = np.cumsum(flags & COMPOUND_TAIL == 0)
    held = np.isin(page_of_frame, page_of_frame[mapped], kind="table")
    # Only smaps knows whether a lazily freed page was written again, but it counts a shared one many times.
    ever_freed = mapped & (flags & SWAP_BACKED == 0)
    return Footprint(
        mapped=PAGE * int(mapped.sum()),
        hidden=PAGE * int((held & ~mapped).sum()),
        lazy_free=min(lazy_free, PAGE * int(ever_freed.sum())),
    )


def present_frames(pid: int, pages: range) -> Iterator[Words]:
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for first in pages[::PAGES_PER_READ]:
            count = min(PAGES_PER_READ, pages.stop - first)
            entries = np.frombuffer(os.pread(pagemap.fileno(), 8 * count, 8 * first), np.uint64)
            yield entries[entries >= PRESENT] & np.uint64(FRAME_NUMBER)


def frame_flags(blocks: Sequence[int]) -> Words:
    """The flags of every frame in these blocks, end to end."""
    flags = np.zeros((len(blocks), FRAMES_PER_BLOCK), np.uint64)
    with open("/proc/kpageflags", "rb", buffering=0) as kpageflags:
        for block, row in zip(blocks, flags, strict=True):
            os.preadv(kpageflags.fileno(), [row.data], block * row.nbytes)
    return flags.ravel()
