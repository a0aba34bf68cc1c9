//! The allocators that a trace runs through.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use clap::ValueEnum;
use tenure::backend::{Cuda, Heap, Pinned, Simulated};
use tenure::{Pool, PoolBuilder, Request, Stats, Stream};

use super::allocator::{Allocator, Live, Stop};
use super::cuda::{Call, DriverAllocator};
use super::measure::{self, Figures};
use super::wire::{Block, Program};
use crate::failure::Failure;

/// What frameworks ask of the system allocator.
const TENSOR_ALIGN: usize = 64;

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// Huge pages and page moving on Linux; elsewhere the same as heap
    Host,
    /// The system's allocator
    Heap,
    /// A device that needs no real memory
    Simulated,
    /// A CUDA device
    Cuda,
    /// Page-locked host memory, from CUDA
    Pinned,
}

impl Backend {
    pub fn is_a_device(self) -> bool {
        matches!(self, Self::Simulated | Self::Cuda)
    }

    pub fn peers(self) -> &'static [Contender] {
        match self {
            Self::Host | Self::Heap => &[Contender::System],
            Self::Simulated => &[],
            Self::Cuda => &[Contender::MemAlloc, Contender::MemAllocAsync],
            Self::Pinned => &[Contender::MemHostAlloc],
        }
    }
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Settings {
    pub backend: Backend,
    #[serde(skip)]
    pub device: u32,
    #[serde(rename = "limit_bytes")]
    pub limit: Option<u64>,
}

impl Settings {
    pub fn pool(self) -> Result<Pool, Failure> {
        let builder = match self.backend {
            Backend::Host => PoolBuilder::default(),
            Backend::Heap => Pool::builder(Heap::new()),
            Backend::Simulated => Pool::builder(Simulated::new(usize::MAX)),
            Backend::Cuda => Pool::builder(Cuda::new(self.device)?),
            Backend::Pinned => Pool::builder(Cuda::new(self.device).and_then(|_| Pinned::new())?),
        };
        let mut builder = builder.settings_from_env()?;
        if let Some(limit) = self.limit {
            builder = builder.limit(limit.try_into().unwrap_or(usize::MAX));
        }
        Ok(builder.build()?)
    }

    /// One for each of the trace's streams, or none if the back end has no device.
    fn streams(self, program: &Program) -> Result<Vec<Stream>, Failure> {
        let stream = |_| match self.backend {
            Backend::Host | Backend::Heap => None,
            Backend::Simulated => Some(Ok(Simulated::new(0).stream())),
            Backend::Cuda | Backend::Pinned => Some(Cuda::new(self.device).and_then(|cuda| cuda.stream())),
        };
        Ok((0..program.stream_count().max(1)).map_while(stream).collect::<Result<_, _>>()?)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Contender {
    Tenure,
    System,
    MemAlloc,
    MemAllocAsync,
    MemHostAlloc,
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::Tenure => "tenure",
            Self::System => "system",
            Self::MemAlloc => "cuMemAlloc",
            Self::MemAllocAsync => "cuMemAllocAsync",
            Self::MemHostAlloc => "cuMemHostAlloc",
        }
    }

    pub fn measure(self, settings: Settings, program: &Program) -> Result<Figures, Stop> {
        let driver = |call| {
            measure::run(self.label(), program, || {
                DriverAllocator::new(call, settings.device, settings.streams(program)?)
            })
        };
        match self {
            Self::Tenure if settings.backend.is_a_device() => measure::run(self.label(), program, || {
                Ok(OnStreams { pool: settings.pool()?, streams: settings.streams(program)? })
            }),
            Self::Tenure => measure::run(self.label(), program, || settings.pool()),
            Self::MemAlloc => driver(Call::Plain),
            Self::MemAllocAsync => driver(Call::Async),
            Self::MemHostAlloc => driver(Call::Host),
            Self::System => measure::run(self.label(), program, || Ok(System)),
        }
    }
}

#[inline]
fn request(block: Block) -> Request {
    Request::new(block.size).align(block.align).zeroed(block.zeroed)
}

// SAFETY: a pool gives the bytes that are asked for.
unsafe impl Allocator for Pool {
    #[inline]
    fn allocate(&self, block: Block) -> Result<Live, Failure> {
        Ok(Live(self.allocate_raw(request(block))?))
    }

    #[inline]
    unsafe fn free(&self, live: Live, _: Block) {
        // SAFETY: the block is given up.
        let _ = unsafe { self.free_raw(live.0.as_ptr()) };
    }

    fn is_on_host(&self) -> bool {
        self.place().is_host_visible()
    }

    fn stats(&self) -> Option<Stats> {
        Some(Pool::stats(self))
    }
}

/// A device's pool, used as frameworks use it: every block is on a stream.
struct OnStreams {
    pool: Pool,
    streams: Vec<Stream>,
}

// SAFETY: it is not on the host.
unsafe impl Allocator for OnStreams {
    fn allocate(&self, block: Block) -> Result<Live, Failure> {
        Ok(Live(self.pool.allocate_raw_on(request(block), &self.streams[block.stream])?))
    }

    unsafe fn free(&self, live: Live, block: Block) {
        // SAFETY: the block is the pool's.
        unsafe { self.pool.free(live, block) }
    }

    fn is_on_host(&self) -> bool {
        false
    }

    fn stats(&self) -> Option<Stats> {
        Some(self.pool.stats())
    }
}

/// `calloc` cannot align, so zeroed blocks ask for no more alignment than the trace does.
fn layout(block: Block) -> Option<Layout> {
    Layout::from_size_align(block.size.max(1), block.align.max(if block.zeroed { 1 } else { TENSOR_ALIGN }))
        .ok()
}

// SAFETY: the layout has the block's size.
unsafe impl Allocator for System {
    #[inline]
    fn allocate(&self, block: Block) -> Result<Live, Failure> {
        // SAFETY: the layout is not empty.
        let call =
            |layout| unsafe { if block.zeroed { self.alloc_zeroed(layout) } else { self.alloc(layout) } };
        layout(block)
            .map(call)
            .and_then(NonNull::new)
            .map(Live)
            .ok_or_else(|| Failure::negative("out of memory"))
    }

    #[inline]
    unsafe fn free(&self, live: Live, block: Block) {
        // SAFETY: the block was allocated with this layout.
        layout(block).inspect(|&layout| unsafe { self.dealloc(live.0.as_ptr(), layout) });
    }
}
