//! The streams' work on a buffer. Most buffers have none, and pay for one null pointer.

use std::sync::{Mutex, PoisonError};

use once_cell::race::OnceBox;

use crate::pool::Lease;
use crate::stream::{Access, Fence, Uses};
use crate::{Error, Result};
use tenure_os::fork;

#[derive(Default)]
pub(super) struct Ordering(OnceBox<Mutex<Uses>>);

impl Ordering {
    #[inline]
    pub fn has_uses(&self) -> bool {
        self.0.get().is_some()
    }

    /// A child process could never take a lock that it inherited held, so no fork happens meanwhile.
    pub fn with_uses<R>(&self, action: impl FnOnce(&mut Uses) -> R) -> R {
        let _no_fork = fork::postpone();
        action(&mut self.0.get_or_init(Box::default).lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// tenure's own work that must run before an access, and with `marked` the application's too.
    pub fn conflicts(&self, access: Access, marked: bool) -> Vec<Fence> {
        if !self.has_uses() {
            return Vec::new();
        }
        let fences: Vec<Fence> =
            self.with_uses(|uses| uses.marked().filter(|_| marked).chain(uses.conflicts(access)).collect());
        fences.into_iter().map(Fence::recorded).collect()
    }

    pub fn wait(&self, access: Access, marked: bool) -> Result<()> {
        self.conflicts(access, marked).iter().try_for_each(Fence::wait).map_err(Error::Backend)
    }

    /// Leaves the waiting to the pool if it can do that, and else waits. False if that failed.
    #[cold]
    pub fn end(&self, lease: Option<&Lease>) -> bool {
        let uses = self.with_uses(std::mem::take);
        let left = match lease {
            Some(lease) => lease.hand_over(uses),
            None => Some(uses),
        };
        left.is_none_or(|uses| uses.end(None).iter().all(|fence| fence.wait().is_ok()))
    }
}
