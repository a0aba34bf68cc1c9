//! Addresses that are set aside without being mapped, so that no limit or tool counts them.
//!
//! The kernel hands out addresses from one end of the space. Zones lie near the middle, which it reaches
//! only after tens of terabytes. Nothing stops another mapping from landing in one, so their pages are
//! mapped only in a way that fails if one has.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenure_os::process::page_size as base_page;

use super::syscalls::{self, Mapped, PAGE};

const STRIDE: u64 = 128 << 30;
const ZONES: u64 = 128;

/// A zone is taken while its first base page is mapped, by this copy of the library or another.
pub(super) struct Zone {
    marker: usize,
    pub start: usize,
}

impl Zone {
    /// `None` if the size is too large, or no zone is free.
    pub fn claim(bytes: usize) -> Option<Self> {
        let anchor = anchor().filter(|_| bytes as u64 <= STRIDE / 2)? as u64;
        // This keeps the kernel's randomness in the addresses.
        let offset = (anchor % (STRIDE / 4)) as usize / PAGE * PAGE + PAGE;
        // Growable buffers are many and smaller, and must leave some for pools.
        let zones = if (bytes as u64) < STRIDE / 2 { ZONES / 2 } else { ZONES };
        let markers =
            (1..=anchor / 2 / STRIDE).rev().take(zones as usize).map(|zone| (zone * STRIDE) as usize);
        for marker in markers {
            if syscalls::map_unless_taken(marker..marker + base_page(), libc::PROT_NONE).is_ok() {
                return Some(Self { marker, start: marker + offset });
            }
        }
        None
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        // SAFETY: the marker is ours, and holds nothing.
        let _ = unsafe { Mapped::new(self.marker..self.marker + base_page()) }.unmap();
    }
}

/// An address that the kernel chose.
fn anchor() -> Option<usize> {
    static ANCHOR: AtomicUsize = AtomicUsize::new(0);
    if ANCHOR.load(Relaxed) == 0 {
        let start = syscalls::reserve(base_page(), base_page()).ok()?;
        // SAFETY: the page is new.
        let _ = unsafe { Mapped::at(start, base_page()) }.unmap();
        ANCHOR.store(start.addr().get(), Relaxed);
    }
    Some(ANCHOR.load(Relaxed))
}
