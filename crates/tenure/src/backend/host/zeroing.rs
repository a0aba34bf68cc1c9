//! Zeroing that makes no more memory resident than it must.

use std::ops::Range;
use std::ptr::NonNull;

use tenure_os::process::{page_size as base_page, resident_bytes};

use super::syscalls::{Mapped, PAGE};

/// For less than this, asking the kernel would cost about as much as writing.
const LEAST_TO_ASK: usize = 256 << 10;
/// A page that is resident in a smaller share than this is cheaper to fault in again than to write.
const SPARSE_SHARE: usize = 16;

/// # Safety
/// The bytes are mapped, and the caller alone uses them.
pub(super) unsafe fn zero(at: NonNull<u8>, bytes: usize) {
    let (first, end) = (at.addr().get(), at.addr().get() + bytes);
    // SAFETY: each range is a part of the caller's.
    let write = |range: Range<usize>| unsafe { at.add(range.start - first).write_bytes(0, range.len()) };
    let mut start = first;
    while start < end {
        let part = start..end.min((start + 1).next_multiple_of(PAGE));
        start = part.end;
        if part.len() < LEAST_TO_ASK {
            write(part);
            continue;
        }
        let inner = part.start.next_multiple_of(base_page())..part.end / base_page() * base_page();
        let discards = resident_bytes(inner.clone()) < inner.len() / SPARSE_SHARE;
        // SAFETY: the contents are not wanted.
        if discards && unsafe { Mapped::new(inner.clone()) }.discard().is_ok() {
            write(part.start..inner.start);
            write(inner.end..part.end);
        } else {
            write(part);
        }
    }
}
