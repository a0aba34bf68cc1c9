//! Measures RSS, and what it is made of.

use foldhash::HashSet;
use tenure::{Manager, Place};
use tenure_profile::Resident;

use crate::system;

/// The pool maps whole pages of this size.
const PAGE: usize = 2 << 20;

/// The pages that the pool's blocks have lain in.
#[derive(Clone, Default)]
pub struct PoolPages {
    pages: HashSet<usize>,
    last: usize,
}

impl PoolPages {
    #[inline]
    pub fn note(&mut self, address: usize, bytes: usize) {
        let (first, last) = (address / PAGE, (address + bytes - 1) / PAGE);
        if (first, last) != (self.last, self.last) {
            self.pages.extend(first..=last);
            self.last = last;
        }
    }

    /// The sample has no time yet.
    pub fn measure(&self) -> Option<Resident> {
        let pool = Manager::global().pool(Place::Host).ok()?.stats();
        let in_pool: usize =
            self.pages.iter().map(|page| system::resident_bytes(page * PAGE..(page + 1) * PAGE)).sum();
        let status = system::status(None);
        let [private, files, shared] =
            ["RssAnon", "RssFile", "RssShmem"].map(|key| system::figure(&status, key));
        // Each part takes at most what is left, so that they add up whatever changed meanwhile.
        let mut left = private?;
        let mut take = |bytes: u64| {
            let taken = bytes.min(left);
            left -= taken;
            taken
        };
        let in_pool = take(in_pool.min(pool.reserved_bytes) as u64);
        let (tensors, malloc) = (in_pool.min(pool.live_bytes as u64), take(system::malloc_bytes()));
        Some(Resident {
            time: 0,
            tensors,
            cache: in_pool - tensors,
            malloc,
            other: left,
            files: files?,
            shared: shared?,
        })
    }
}
