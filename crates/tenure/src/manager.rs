use std::fmt;

use once_cell::race::OnceBox;

use crate::{Error, Place, Pool, PoolBuilder, Result};

const DEVICES: usize = 64;

/// One pool for each place, made on first use.
///
/// An unconfigured pool has [the environment's settings](PoolBuilder::settings_from_env). On the host
/// it uses the platform's best back end; in other places CUDA, if the feature `cuda` is on.
///
/// ```
/// use tenure::backend::Simulated;
/// use tenure::{Manager, Place, Pool};
///
/// let manager = Manager::new();
/// manager.configure(Pool::builder(Simulated::new(24 << 30)).limit(8 << 30))?;
/// let on_device = manager.pool(Place::Device(0))?.allocate(1 << 30)?;
/// let on_host = manager.pool(Place::Host)?.allocate(4096)?;
/// assert_ne!(on_device.place(), on_host.place());
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Manager {
    // No lock, so a fork during first use cannot leave the child waiting for one.
    pools: [OnceBox<Pool>; 2 + DEVICES],
}

impl Manager {
    /// A manager with no pools yet.
    pub const fn new() -> Self {
        Self { pools: [const { OnceBox::new() }; 2 + DEVICES] }
    }

    /// The process's own manager.
    #[inline]
    pub fn global() -> &'static Self {
        static GLOBAL: Manager = Manager::new();
        &GLOBAL
    }

    /// Makes the pool for the place of the builder's back end. An error once that pool exists.
    pub fn configure(&self, builder: PoolBuilder) -> Result<&Pool> {
        let pool = builder.build()?;
        let place = pool.place();
        self.slot(place)?.set(Box::new(pool)).or(Err(Error::AlreadyConfigured(place)))?;
        self.pool(place)
    }

    /// The pool for a place. Devices 0 to 63 may have one.
    #[inline]
    pub fn pool(&self, place: Place) -> Result<&Pool> {
        self.slot(place)?.get_or_try_init(|| default_pool(place))
    }

    #[inline]
    fn slot(&self, place: Place) -> Result<&OnceBox<Pool>> {
        let index = match place {
            Place::Host => 0,
            Place::Pinned => 1,
            Place::Device(number) => 2 + (number as usize).min(DEVICES),
        };
        match self.pools.get(index) {
            Some(slot) => Ok(slot),
            None => Err(Error::NoBackend(place)),
        }
    }
}

#[cold]
fn default_pool(place: Place) -> Result<Box<Pool>> {
    let builder = match place {
        Place::Host => PoolBuilder::default(),
        #[cfg(feature = "cuda")]
        Place::Pinned => Pool::builder(crate::backend::Pinned::new()?),
        #[cfg(feature = "cuda")]
        Place::Device(number) => Pool::builder(crate::backend::Cuda::new(number)?),
        #[cfg(not(feature = "cuda"))]
        _ => return Err(Error::NoBackend(place)),
    };
    builder.settings_from_env()?.build().map(Box::new)
}

impl Default for Manager {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.pools.iter().filter_map(OnceBox::get)).finish()
    }
}
