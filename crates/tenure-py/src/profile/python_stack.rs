//! Finds the number of the calling thread's Python stack.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use pyo3::prelude::*;
use tenure_profile::{Frame, FrameId, FrameKind, StackId};

use super::interpreter::{Interpreter, RawFrame};
use super::journal::Journal;
use super::names::Names;

/// Only the innermost frames of a deeper stack are read.
const MOST_FRAMES: usize = 256;
/// Further modules are told apart by their class alone.
const MOST_MODULES: usize = 16_000;

/// The code of `nn.Module.__call__`, or 0.
static MODULE_CALL: AtomicUsize = AtomicUsize::new(0);

/// From now on, a frame of this code stands for a call of the module that is its first argument.
pub fn set_module_call(code: Bound<'_, PyAny>) -> PyResult<()> {
    if code.getattr("co_argcount")?.extract::<usize>()? > 0 {
        // It is kept for good, so no other code can take its address.
        MODULE_CALL.store(code.into_ptr().addr(), Relaxed);
    }
    Ok(())
}

/// What tells a frame apart while its code lives: its instruction, or the module that it calls.
type Key = usize;

#[derive(Default)]
pub struct PythonStack {
    /// The frame of each instruction, and the instructions of each code object.
    lines: HashMap<Key, FrameId>,
    instructions: HashMap<usize, Vec<Key>>,
    /// By the addresses of the module and its class.
    modules: HashMap<(usize, usize), FrameId>,
    /// Modules whose path in their model has not been looked for yet.
    pub new_modules: Vec<(usize, FrameId)>,
    /// The last stack, outermost frame first. The next one usually begins the same way.
    last: Vec<(Key, StackId)>,
    last_base: StackId,
}

impl PythonStack {
    /// The stack that the frames inside the frame `outer` make on top of `base`. `None` if there are none.
    #[inline]
    pub fn find(
        &mut self,
        names: &mut Names,
        journal: &mut Journal,
        base: StackId,
        outer: usize,
    ) -> Option<StackId> {
        let frames = Interpreter::get()?.own_frames().take_while(|frame| frame.address() != outer);
        let (mut buffer, mut depth) = ([const { std::mem::MaybeUninit::uninit() }; MOST_FRAMES], 0);
        for (slot, frame) in buffer.iter_mut().zip(frames) {
            slot.write(frame);
            depth += 1;
        }
        if depth == 0 {
            return None;
        }
        if std::mem::replace(&mut self.last_base, base) != base {
            self.last.clear();
        }
        let (module_call, mut stack) = (MODULE_CALL.load(Relaxed), base);
        for (level, slot) in buffer[..depth].iter().rev().enumerate() {
            // SAFETY: these slots were written above.
            let frame: RawFrame<'_> = unsafe { slot.assume_init() };
            let is_module = frame.code() == module_call;
            // SAFETY: that code has an argument.
            let key = if is_module { unsafe { frame.local(0) } } else { frame.instruction() };
            stack = match self.last.get(level) {
                Some(&(known, stack)) if known == key => stack,
                _ => {
                    let frame = if is_module {
                        self.module(names, journal, frame, key)
                    } else {
                        self.line(names, journal, frame)
                    };
                    let stack = names.stack(journal, stack, frame);
                    self.last.truncate(level);
                    self.last.push((key, stack));
                    stack
                }
            };
        }
        Some(stack)
    }

    /// Called before a code object is freed.
    pub fn forget(&mut self, code: usize) {
        for instruction in self.instructions.remove(&code).unwrap_or_default() {
            self.lines.remove(&instruction);
            self.last.clear();
        }
    }

    fn line(&mut self, names: &mut Names, journal: &mut Journal, frame: RawFrame<'_>) -> FrameId {
        *self.lines.entry(frame.instruction()).or_insert_with(|| {
            self.instructions.entry(frame.code()).or_default().push(frame.instruction());
            names.frame(journal, frame.describe(), 0)
        })
    }

    fn module(
        &mut self,
        names: &mut Names,
        journal: &mut Journal,
        frame: RawFrame<'_>,
        module: usize,
    ) -> FrameId {
        // SAFETY: that code has an argument.
        let (class, name) = unsafe { frame.class_of_first() };
        if let Some(&known) = self.modules.get(&(module, class)) {
            return known;
        }
        let frame = Frame::marker(FrameKind::Module, &name.to_string_lossy());
        if self.modules.len() == MOST_MODULES {
            return names.frame(journal, frame, 0);
        }
        let frame = names.frame(journal, frame, module);
        self.modules.insert((module, class), frame);
        self.new_modules.push((module, frame));
        frame
    }
}
