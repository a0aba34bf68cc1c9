use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tenure_spill::Spill;

use super::background::Background;
use super::config::{self, Config};
use super::engine::{Engine, Idle};
use super::lease::{Lease, Owner};
use super::request::Request;
use super::stats::Stats;
use crate::backend::Backend;
use crate::{Error, Place, Result, Shortage, SpillStats, Stream};

/// A thread-safe pool of memory from one back end. Clones are handles to the same pool.
///
/// Everything goes back to the back end once the handles and the buffers are all dropped, in any order.
#[derive(Clone)]
pub struct Pool {
    /// The owner's engine, one load nearer. It is dropped first, so the owner's reference is the last.
    engine: Arc<Engine>,
    owner: Arc<Owner>,
}

impl Pool {
    pub(super) fn new(backend: Arc<dyn Backend>, config: Config) -> Result<Self> {
        let place = config.place;
        let engine = Engine::new(backend, config, Background::start);
        let engine = engine.ok_or_else(|| Stats::default().out_of_memory(place, 0, Shortage::Records))?;
        Ok(Self { owner: Arc::new(Owner::new(engine.clone())), engine })
    }

    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    #[inline]
    pub(crate) fn lease(&self, request: Request) -> Result<Lease> {
        Lease::new(&self.owner, request)
    }

    pub(crate) fn lease_on(&self, request: Request, stream: &Stream) -> Result<Lease> {
        Lease::on_stream(&self.owner, request, stream)
    }

    /// Gives free memory back to the back end now, from every thread's cache too. It waits for
    /// the streams that may still be using freed memory.
    pub fn trim(&self) {
        self.engine().trim();
    }

    /// The pool's figures. This stops its threads for a moment.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// How much of what the pool has reserved is in RAM: what has been touched, and not taken back. `None` if its
    /// back end cannot tell. It takes up to a millisecond for each GiB.
    pub fn resident_bytes(&self) -> Option<usize> {
        self.engine().residency().map(|(residency, _)| residency.all_resident_bytes())
    }

    /// Starts the peaks in [`Stats`] again from the present.
    pub fn reset_peaks(&self) {
        self.engine().reset_peaks();
    }

    /// Where the pool's memory lies.
    #[inline]
    pub fn place(&self) -> Place {
        self.engine().config.place
    }

    /// The least alignment of every block.
    pub fn alignment(&self) -> usize {
        self.engine().config.sizing.align
    }

    /// The pool's [limit](crate::PoolBuilder::limit), if it has one.
    pub fn limit(&self) -> Option<usize> {
        Some(self.engine().locked(|central| central.space.limit())).filter(|&limit| limit != usize::MAX)
    }

    /// Changes the limit, and trims to meet it. An error if the pool still holds more.
    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        let limit = limit.unwrap_or(usize::MAX);
        config::check_limit(limit)?;
        let refuse =
            |needed| Error::setting("limit", limit, format!("the pool already needs {needed} bytes"));
        self.engine().set_limit(limit).map_err(refuse)
    }

    /// Changes the [size for the job](crate::PoolBuilder::ram), or sets one. `None` lifts it.
    ///
    /// Only the first call's folder counts, and blocks from before that call stay in memory.
    pub fn set_ram(&self, bytes: Option<usize>, spill_dir: Option<&Path>) -> Result<()> {
        let engine = self.engine();
        bytes.map(|bytes| config::check_ram(bytes, &*engine.backend)).transpose()?;
        match (engine.spill.get(), bytes) {
            (Some(spill), _) => spill.set_size(bytes.unwrap_or(usize::MAX)),
            (None, Some(bytes)) => {
                let spill = Spill::new(bytes, spill_dir, Box::new(Idle(engine.visitor.weak())));
                let _ = engine.spill.set(Box::new(spill.map_err(Error::Spill)?));
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// What the job takes and what has been spilled, if the pool has a [size for the job](crate::PoolBuilder::ram).
    pub fn spill_stats(&self) -> Option<SpillStats> {
        self.engine()
            .spill
            .get()
            .map(Spill::figures)
            .filter(|figures| figures.size_bytes < tenure_spill::UNBOUNDED)
    }

    /// The back end. As a `&dyn Any` it can be cast to its own type.
    pub fn backend(&self) -> &dyn Backend {
        &*self.engine().backend
    }

    pub(crate) fn out_of_memory(&self, requested: usize, shortage: Shortage) -> Error {
        self.engine().out_of_memory(requested, shortage)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("backend", &self.backend().name())
            .field("place", &self.place())
            .field("limit", &self.limit())
            .finish_non_exhaustive()
    }
}
