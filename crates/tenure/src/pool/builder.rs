use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::config::{Config, Settings, check_limit, check_ram};
use super::handle::Pool;
use crate::backend::{self, Backend};
use crate::space::classes::GRANULE;
use crate::{Error, Place, Result};

const LEAST_DECAY: Duration = Duration::from_millis(10);

/// The settings of a pool. The default has the platform's best back end for host memory.
#[derive(Clone)]
#[must_use]
pub struct PoolBuilder {
    backend: Arc<dyn Backend>,
    settings: Settings,
    ram: Option<usize>,
    spill_dir: Option<PathBuf>,
}

impl Pool {
    /// The settings for a pool over a back end. [`PoolBuilder::default`] picks one for host memory.
    pub fn builder(backend: impl Backend) -> PoolBuilder {
        // Another job would take a device's memory while this one pauses.
        let decay = backend.place().is_host_visible().then_some(Duration::from_secs(10));
        let settings =
            Settings { limit: usize::MAX, frugal: false, huge_pages: true, cache_limit: usize::MAX, decay };
        PoolBuilder { backend: Arc::new(backend), settings, ram: None, spill_dir: None }
    }
}

impl PoolBuilder {
    /// The most memory to hold from the back end, live or cached: 4 KiB or more. The pool's own
    /// records do not count. By default there is no limit.
    pub fn limit(self, bytes: usize) -> Self {
        Self { settings: Settings { limit: bytes, ..self.settings }, ..self }
    }

    /// Whether to spend up to about 1% of the time on page faults, to hold a few per cent less memory.
    /// That suits programs that compute far longer than they allocate. By default, no.
    pub fn frugal(self, frugal: bool) -> Self {
        Self { settings: Settings { frugal, ..self.settings }, ..self }
    }

    /// Whether host memory may use huge pages, once it has proved to be used densely. By default, yes.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { settings: Settings { huge_pages, ..self.settings }, ..self }
    }

    /// The most free memory to keep, apart from the rest of a page or region that is in use.
    /// With 0, each request goes straight to the back end, rounded up to 4 KiB. By default there is
    /// no limit.
    pub fn cache_limit(self, bytes: usize) -> Self {
        Self { settings: Settings { cache_limit: bytes, ..self.settings }, ..self }
    }

    /// Gives back memory that has been idle this long, and at the latest half as long again: 10 ms
    /// or more. By default that is 10 s, and on a device never. It takes a thread, which starts once
    /// the pool holds more than 4 MiB. The same thread releases idle pages when the rest of the process grows.
    /// With `None`, or under a limit on addresses below 2 GiB, the pool never starts one.
    pub fn decay(self, idle: Option<Duration>) -> Self {
        Self { settings: Settings { decay: idle, ..self.settings }, ..self }
    }

    /// The most physical memory that the job may take: this process and those that it forks, with their own heaps.
    /// When the job nears it, the pool keeps its idle blocks in a file, and reads them back before they are needed.
    /// If what cannot go there is too much, allocations fail with [`Shortage::Ram`](crate::Shortage::Ram).
    ///
    /// It is 32 MiB or more, and needs the Linux host back end. One pool of a process can have it.
    pub fn ram(self, bytes: usize) -> Self {
        Self { ram: Some(bytes), ..self }
    }

    /// The folder of that file, on a local disk. By default it is the first such among the temporary folder,
    /// `/var/tmp`, the home folder and the current one.
    pub fn spill_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_dir: Some(folder.into()), ..self }
    }

    /// Checks the settings, and returns the folder that would be used. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn check_spill_dir(&self) -> Result<PathBuf> {
        self.check()?;
        tenure_spill::Spill::choose_folder(self.spill_dir.as_deref()).map_err(Error::Spill)
    }

    /// The same pool, but with its memory from `malloc` if it would map its own. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn behind_malloc(self) -> Self {
        match self.backend.paging().and_then(|paging| paging.residency()) {
            Some(_) => Self { backend: Arc::new(backend::Heap::new()), ..self }.cache_limit(4 << 20),
            None => self,
        }
    }

    pub(crate) fn place(&self) -> Place {
        self.backend.place()
    }

    /// Makes the pool. It takes no memory from the back end until it is used.
    pub fn build(self) -> Result<Pool> {
        self.check()?;
        let config = Config::new(&*self.backend, self.settings);
        let pool = Pool::new(self.backend, config)?;
        pool.set_ram(self.ram, self.spill_dir.as_deref()).map(|()| pool)
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_limit(self.settings.limit)?;
        self.ram.map(|bytes| check_ram(bytes, &*self.backend)).transpose()?;
        if let Some(decay) = self.settings.decay.filter(|&decay| decay < LEAST_DECAY) {
            return Err(Error::setting("decay", format!("{decay:?}"), "it must be at least 10 ms"));
        }
        let alignment = self.backend.alignment();
        if !alignment.is_power_of_two() || alignment > GRANULE {
            return Err(Error::setting(
                "back end alignment",
                alignment,
                "it must be a power of two up to 4096",
            ));
        }
        if let Some(geometry) = self.backend.paging().map(|paging| paging.geometry()) {
            let is_page = |size: usize, most| size.is_power_of_two() && (GRANULE..=most).contains(&size);
            if !is_page(geometry.page, 1 << 30) || !is_page(geometry.base_page, geometry.page) {
                let reason = "pages must be powers of two from 4 KiB to 1 GiB, and the base page no larger";
                return Err(Error::setting("back end geometry", format!("{geometry:?}"), reason));
            }
        }
        Ok(())
    }
}

impl Default for PoolBuilder {
    fn default() -> Self {
        #[cfg(target_os = "linux")]
        let backend = backend::Host::new();
        #[cfg(not(target_os = "linux"))]
        let backend = backend::Heap::new();
        Pool::builder(backend)
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("backend", &self.backend.name())
            .field("limit", &self.settings.limit)
            .field("cache_limit", &self.settings.cache_limit)
            .field("ram", &self.ram)
            .field("decay", &self.settings.decay)
            .finish()
    }
}
