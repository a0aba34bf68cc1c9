//! What the gate and the hooks tell the profiler. With no profile, each call costs one load.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenure_os::clock::thread_time;
use tenure_profile::{Content, Place, Record};

use super::autograd::Evaluation;
use super::census::Reading;
use super::garbage;
use super::language::Language;
use super::mappings::{Backing, Mapping};
use super::recorder::{Old, Recorder};
use super::sampler::{self, EXACT, INTERVAL};
use super::state::{record, with_recorder};
use crate::onset;
use tenure_os::reentry;

/// The first profile's. A process has one language.
pub(super) static LANGUAGE: std::sync::OnceLock<&'static dyn Language> = std::sync::OnceLock::new();

/// What a block is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Tensor,
    Malloc,
}

/// Like [`record`], for a call that reads the thread's stack.
fn record_here<R>(call: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let language = LANGUAGE.get().filter(|_| sampler::is_on())?;
    reentry::inside(|| {
        language.prepare_to_read();
        record(call)
    })
}

/// Called after a tensor is allocated.
#[inline]
pub fn tensor_allocated(place: Place, address: usize, bytes: usize) {
    onset::note_tensor(bytes);
    record(|recorder| recorder.add_tensor(place, address, bytes, Old::default()));
}

/// Called after a block is allocated on the host.
#[inline]
pub fn allocated(usage: Use, address: usize, bytes: usize) {
    match usage {
        Use::Tensor => tensor_allocated(Place::Host, address, bytes),
        Use::Malloc => malloc_resized(address, bytes, Old::default()),
    }
}

#[inline]
fn malloc_resized(address: usize, bytes: usize, old: Old) {
    onset::note_other(bytes);
    if bytes >= EXACT || sampler::is_due(bytes) {
        let content = if bytes >= EXACT { Content::LargeBlocks } else { Content::SmallBlocks };
        record_here(|recorder| recorder.add_other(address, bytes, content, old));
    } else if old.is_recorded() {
        record(|recorder| recorder.free(Place::Host, old));
    }
}

/// Called after a small block is allocated that [is due](sampler::is_due).
#[cold]
pub fn sampled(address: usize, content: Content) {
    if address != 0 && !reentry::is_inside() {
        onset::note_other(INTERVAL);
        record_here(|recorder| recorder.add_other(address, 0, content, Old::default()));
    }
}

/// Called before a tensor is freed, since another thread may get its address at once.
#[inline]
pub fn freeing_tensor(place: Place, address: usize) {
    free(place, address, true);
}

/// The same for any other block.
#[inline]
pub fn freeing(address: usize) {
    #[cold]
    fn look_up(address: usize) {
        if !reentry::is_inside() {
            tenure_os::process::keeping_errno(|| free(Place::Host, address, false));
        }
    }
    if sampler::may_be_recorded(address) {
        look_up(address);
    }
}

#[inline]
fn free(place: Place, address: usize, is_tensor: bool) {
    let ends_a_peak = record(|recorder| {
        let old = recorder.take(address, is_tensor);
        let ends_a_peak = recorder.ends_a_peak(old);
        if ends_a_peak {
            recorder.put_back(address, old)
        } else {
            recorder.free(place, old)
        }
        ends_a_peak
    });
    if ends_a_peak == Some(true) {
        free_after_census(place, address, is_tensor);
    }
}

#[cold]
fn free_after_census(place: Place, address: usize, is_tensor: bool) {
    let (start, reading) = (thread_time(), reentry::inside(Reading::take));
    record(|recorder| {
        reading.inspect(|reading| recorder.take_census(reading, None));
        recorder.census_pace.charge(thread_time() - start);
        let old = recorder.take(address, is_tensor);
        recorder.free(place, old);
    });
}

/// Wraps the resizing of a block on the host.
pub fn resizing<E>(
    usage: Use,
    address: usize,
    bytes: usize,
    resize: impl FnOnce() -> Result<NonNull<u8>, E>,
) -> Result<NonNull<u8>, E> {
    let may_be_recorded = usage == Use::Tensor || sampler::may_be_recorded(address);
    let take = || record(|recorder| recorder.take(address, usage == Use::Tensor));
    let old = may_be_recorded.then(take).flatten().unwrap_or_default();
    let result = resize();
    match (&result, usage) {
        (Ok(block), Use::Tensor) => {
            _ = record(|it| it.add_tensor(Place::Host, block.addr().get(), bytes, old))
        }
        (Ok(block), Use::Malloc) => malloc_resized(block.addr().get(), bytes, old),
        (Err(_), _) => _ = record(|recorder| recorder.put_back(address, old)),
    }
    result
}

/// Called after `mmap`. `backing` is `None` for memory that the kernel can always take back.
pub fn mapped(range: Range<usize>, backing: Option<Backing>) {
    let Some(backing) = backing else { return unmapping(range) };
    record_here(|recorder| {
        recorder.mappings.remove(&mut recorder.journal, range.clone());
        let stack = recorder.attribution.block(&mut recorder.journal, backing.content(), 0);
        recorder.mappings.add(range.start, Mapping { end: range.end, backing, stack });
    });
}

pub fn unmapping(range: Range<usize>) {
    record(|recorder| recorder.mappings.remove(&mut recorder.journal, range));
}

/// Called after `mremap`.
pub fn remapped(old: Range<usize>, new: Range<usize>) {
    record(|recorder| {
        let mapping = recorder.mappings.at(old.start);
        for range in [old, new.clone()] {
            recorder.mappings.remove(&mut recorder.journal, range);
        }
        mapping.inspect(|&mapping| recorder.mappings.add(new.start, Mapping { end: new.end, ..mapping }));
    });
}

/// Called when an allocation fails. Returns a sentence to add to its error, or nothing.
#[cold]
pub fn refused(place: Place, bytes: usize) -> String {
    onset::begin();
    let refuse = |recorder: &mut Recorder| {
        let stack = recorder.attribution.tensor(&mut recorder.journal, bytes as u64);
        recorder.refused(place, stack, bytes)
    };
    record_here(refuse).unwrap_or_default()
}

/// The same, when the program is stopped for growth that no call could refuse.
pub fn interrupted(bytes: usize) -> String {
    onset::begin();
    let refuse = |recorder: &mut Recorder| {
        let stack = recorder.attribution.running(&mut recorder.journal).unwrap_or(0);
        recorder.refused(Place::Host, stack, bytes)
    };
    with_recorder(|recorder| (!recorder.is_stopped).then(|| refuse(recorder))).flatten().unwrap_or_default()
}

/// Called as PyTorch records an autograd node.
#[inline]
pub fn node_recorded(sequence: u64) {
    record(|recorder| recorder.attribution.node(&mut recorder.journal, sequence));
}

/// Wraps PyTorch's evaluation of an autograd node, which may throw.
pub fn evaluating(sequence: u64, evaluate: impl FnOnce()) {
    // Frames are read only while recording, which ends before the interpreter frees its threads.
    match record(|recorder| recorder.language.innermost_frame()) {
        Some(outer_frame) => Evaluation::run(sequence, outer_frame, evaluate),
        None => evaluate(),
    }
}

/// Called before PyTorch adds a block to a parameter's gradient. Finding its `address` is slow, and the first steps say all.
pub fn accumulating(address: impl FnOnce() -> Option<usize>) {
    const MOST: usize = 20_000;
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if sampler::is_on()
        && COUNT.fetch_add(1, Relaxed) < MOST
        && let Some(address) = address()
    {
        record(|it| it.gradients.note(&mut it.journal, &it.tensors, address));
    }
}

/// Called as the language's garbage collector starts, and as it stops.
pub fn collecting(starts: bool) {
    if starts {
        garbage::begin();
    } else if garbage::end() {
        record(|recorder| recorder.garbage.settle(&mut recorder.journal));
    }
}

pub fn step() {
    record(|recorder| recorder.journal.add(Record::Step));
}

/// Says what the profile cannot see.
pub fn note(text: &str) {
    record(|recorder| recorder.journal.add(Record::Note(text.to_owned())));
}
