//! Shows the profiler when PyTorch records an autograd node, and when it evaluates one. Both calls go
//! through the dynamic linker, as its allocator's do.

use std::ffi::{CStr, c_void};
use std::mem::offset_of;
use std::sync::OnceLock;

use tenure_os::{linkage, peek};

use super::torch_storage::{IN_TENSOR, Storage};
use crate::profile;

const LIBRARY: &CStr = c"libtorch_cpu.so";
/// `at::sequence_number::get_and_increment`
const NUMBER: &CStr = c"_ZN2at15sequence_number17get_and_incrementEv";
/// `torch::autograd::Engine::evaluate_function`
const EVALUATE: &CStr = c"_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE";

type Opaque = *mut c_void;
type Number = unsafe extern "C" fn() -> u64;
type Evaluate = unsafe extern "C-unwind" fn(Opaque, Opaque, *const u64, Opaque, Opaque);

static THEIRS: OnceLock<(Number, Evaluate)> = OnceLock::new();

unsafe extern "C" fn number() -> u64 {
    // SAFETY: the call was meant for it.
    let sequence = unsafe { THEIRS.wait().0() };
    profile::node_recorded(sequence);
    sequence
}

unsafe extern "C-unwind" fn evaluate(
    engine: Opaque,
    task: Opaque,
    node: *const u64,
    inputs: Opaque,
    queue: Opaque,
) {
    // SAFETY: a node is far longer than four words. Its sequence number follows its table of methods and
    // either a count of references or, in older versions, a weak pointer to itself.
    let sequence = unsafe {
        let second = std::sync::atomic::AtomicU64::from_ptr(node.add(1).cast_mut());
        let is_older = second.load(std::sync::atomic::Ordering::Relaxed) == node.addr() as u64;
        *node.add(if is_older { 3 } else { 2 })
    };
    // Only a node that adds to a parameter's gradient has no number. Its inputs start with a vector of tensors.
    if sequence == u64::MAX {
        profile::accumulating(|| {
            [0, 0, IN_TENSOR, offset_of!(Storage, data)]
                .into_iter()
                .try_fold(inputs.addr(), |base, at| peek::word(base + at))
        });
    }
    // SAFETY: the call was meant for it.
    profile::evaluating(sequence, || unsafe { THEIRS.wait().1(engine, task, node, inputs, queue) });
}

/// PyTorch must be imported.
pub fn hook() -> Result<(), String> {
    if THEIRS.get().is_some() {
        return Ok(());
    }
    let [numbers, evaluations] = linkage::slots(LIBRARY, [NUMBER, EVALUATE]);
    let theirs = linkage::lookup(LIBRARY, NUMBER).zip(linkage::lookup(LIBRARY, EVALUATE));
    let Some((their_number, their_evaluate)) =
        theirs.filter(|_| !numbers.is_empty() && !evaluations.is_empty())
    else {
        return Err("its autograd engine does not go through the dynamic linker".into());
    };
    // SAFETY: the symbols' names spell out their signatures, and Python never unloads PyTorch.
    unsafe {
        THEIRS.get_or_init(|| {
            (
                std::mem::transmute::<Opaque, Number>(their_number.as_ptr()),
                std::mem::transmute::<Opaque, Evaluate>(their_evaluate.as_ptr()),
            )
        });
        numbers
            .iter()
            .try_for_each(|slot| slot.redirect(number as *const ()))
            .map_err(|error| error.to_string())?;
        evaluations
            .iter()
            .try_for_each(|slot| slot.redirect(evaluate as *const ()))
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}
