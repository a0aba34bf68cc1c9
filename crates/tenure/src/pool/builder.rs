use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::config::Config;
use super::directory::CELL;
use crate::backend::{self, Backend};
use crate::{Error, Result};

const LEAST_DECAY: Duration = Duration::from_millis(10);

/// The settings of a pool. The default has the platform's best back end for host memory.
#[derive(Clone)]
#[must_use]
pub struct PoolBuilder {
    backend: Arc<dyn Backend>,
    limit: usize,
    frugal: bool,
    cache_limit: usize,
    decay: Option<Duration>,
}

impl PoolBuilder {
    pub(super) fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            limit: usize::MAX,
            frugal: false,
            cache_limit: usize::MAX,
            decay: Some(Duration::from_secs(10)),
        }
    }

    /// The most memory to hold from the back end, live or cached: 4 KiB or more. The pool's own
    /// records do not count. By default there is no limit.
    pub fn limit(self, bytes: usize) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Whether to spend up to about 1% of the time on page faults, to hold a few per cent less memory.
    /// That suits programs that compute far longer than they allocate. By default, no.
    pub fn frugal(self, frugal: bool) -> Self {
        Self { frugal, ..self }
    }

    /// The most free memory to keep, apart from the rest of a page or region that is in use.
    /// With 0, each request goes straight to the back end, rounded up to 4 KiB. By default there is
    /// no limit.
    pub fn cache_limit(self, bytes: usize) -> Self {
        Self { cache_limit: bytes, ..self }
    }

    /// Gives back memory that has been idle this long, and at the latest half as long again: 10 ms
    /// or more, and by default 10 s. That takes a thread, which starts once the pool holds more
    /// than 4 MiB. With `None` the pool never starts one.
    pub fn decay(self, idle: Option<Duration>) -> Self {
        Self { decay: idle, ..self }
    }

    /// Applies `TENURE_DECAY` (seconds, or `off`) and the [sizes](crate::ByteSize) for the back end's
    /// place: `TENURE_LIMIT` and `TENURE_CACHE_LIMIT` on the host, else `TENURE_DEVICE_LIMIT` or
    /// `TENURE_PINNED_LIMIT`. A bad value or a misspelt name is an error.
    pub fn settings_from_env(self) -> Result<Self> {
        self.check()?;
        let place = self.backend.place();
        crate::settings::apply(self, place)
    }

    /// Makes the pool. It takes no memory from the back end until it is used.
    pub fn build(self) -> Result<Pool> {
        self.check()?;
        let config = Config::new(&*self.backend, self.limit, self.cache_limit, self.decay);
        Pool::new(self.backend, Config { frugal: self.frugal, ..config })
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_limit(self.limit)?;
        if let Some(decay) = self.decay.filter(|&decay| decay < LEAST_DECAY) {
            return Err(Error::setting("decay", format!("{decay:?}"), "it must be at least 10 ms"));
        }
        let alignment = self.backend.alignment();
        if !alignment.is_power_of_two() || alignment > CELL {
            return Err(Error::setting(
                "back end alignment",
                alignment,
                "it must be a power of two up to 4096",
            ));
        }
        if let Some(geometry) = self.backend.paging().map(|paging| paging.geometry()) {
            let is_page = |size: usize, most| size.is_power_of_two() && (CELL..=most).contains(&size);
            if !is_page(geometry.page, 1 << 30) || !is_page(geometry.base_page, geometry.page) {
                let reason = "pages must be powers of two from 4 KiB to 1 GiB, and the base page no larger";
                return Err(Error::setting("back end geometry", format!("{geometry:?}"), reason));
            }
        }
        Ok(())
    }
}

pub(super) fn check_limit(limit: usize) -> Result<()> {
    if limit < CELL {
        return Err(Error::setting("limit", limit, "no block fits in less than 4KiB; is a unit missing?"));
    }
    Ok(())
}

impl Default for PoolBuilder {
    fn default() -> Self {
        #[cfg(target_os = "linux")]
        let backend = backend::Host::new();
        #[cfg(not(target_os = "linux"))]
        let backend = backend::Heap::new();
        Self::new(Arc::new(backend))
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("backend", &self.backend.name())
            .field("limit", &self.limit)
            .field("cache_limit", &self.cache_limit)
            .field("decay", &self.decay)
            .finish()
    }
}
