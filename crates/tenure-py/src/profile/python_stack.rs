//! Finds the numbers of Python's stacks.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;

use foldhash::{HashMap, HashSet};
use pyo3::prelude::*;
use tenure_os::peek;
use tenure_profile::{Frame, FrameId, FrameKind, StackId};
use tenure_runtime::profile::{Journal, Names, StackReader, with_recorder};

use super::interpreter::{Interpreter, RawFrame, TYPE};
use super::packages::Packages;
use super::threads::{self, Position, Threads};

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
    /// The last module of each class that each stack has called, or `None` once one of those has been freed.
    callees: HashMap<(StackId, usize), Option<usize>>,
    /// Modules whose path in their model has not been looked for yet.
    pub new_modules: Vec<(usize, FrameId)>,
    /// The last stack, outermost frame first. The next one usually begins the same way.
    last: Vec<(Key, StackId)>,
    last_base: StackId,
    threads: Threads,
    /// The instructions at which a thread has been found in a call without the GIL.
    calls: HashSet<Key>,
    pub packages: Packages,
    /// The thread that names modules.
    pub inspector: Option<Thread>,
}

/// Calls a function with the profile's reader, if there is a profile.
pub fn with<R>(call: impl FnOnce(&mut PythonStack) -> R) -> Option<R> {
    with_recorder(|recorder| (&mut *recorder.attribution.reader as &mut dyn Any).downcast_mut().map(call))?
}

impl StackReader for PythonStack {
    fn own(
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
                        self.module(names, journal, stack, frame, key)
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

    fn waiting(&mut self, names: &mut Names, journal: &mut Journal, must_wait: bool) -> Option<StackId> {
        let positions = if must_wait { self.caller() } else { running(self.threads.likeliest()?) };
        let Some(positions) = positions else { return threads::can_be_read().then_some(0) };
        let stack = positions.into_iter().rev().try_fold(0, |stack, position| {
            let frame = match self.lines.entry(position.instruction) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let frame = names.frame(journal, self.packages.classify(position.describe()?), 0);
                    self.instructions.entry(position.code).or_default().push(position.instruction);
                    *new.insert(frame)
                }
            };
            Some(names.stack(journal, stack, frame))
        });
        stack.filter(|&stack| stack != 0)
    }
}

/// A thread's frames, unless it is idle. It may have moved while they were read.
fn running(thread: threads::Thread) -> Option<Vec<Position>> {
    (!thread.is_idle()).then(|| thread.positions()).filter(|_| !thread.is_idle())
}

/// Whether an object of a class is still at an address.
fn is_alive(object: usize, class: usize) -> bool {
    peek::word(object).is_some_and(|references| references != 0) && peek::word(object + TYPE) == Some(class)
}

impl PythonStack {
    /// Called before a code object is freed.
    pub fn forget(&mut self, code: usize) {
        for instruction in self.instructions.remove(&code).unwrap_or_default() {
            self.lines.remove(&instruction);
            self.calls.remove(&instruction);
            self.last.clear();
        }
    }

    /// The frames of the call that a library's threads work for, if there is one.
    fn caller(&mut self) -> Option<Vec<Position>> {
        let thread = self.threads.likeliest().filter(threads::Thread::may_be_calling)?;
        let positions = thread.positions();
        let call = positions.first()?.instruction;
        // It may have moved while its frames were read. Making sure takes a while, so that is done once for each call.
        let is_calling = if self.calls.contains(&call) {
            thread.may_be_calling()
        } else {
            thread.is_calling() && thread.positions().first()?.instruction == call && self.calls.insert(call)
        };
        is_calling.then_some(positions)
    }

    fn line(&mut self, names: &mut Names, journal: &mut Journal, frame: RawFrame<'_>) -> FrameId {
        *self.lines.entry(frame.instruction()).or_insert_with(|| {
            self.instructions.entry(frame.code()).or_default().push(frame.instruction());
            names.frame(journal, self.packages.classify(frame.describe()), 0)
        })
    }

    fn module(
        &mut self,
        names: &mut Names,
        journal: &mut Journal,
        caller: StackId,
        frame: RawFrame<'_>,
        module: usize,
    ) -> FrameId {
        // SAFETY: that code has an argument.
        let (class, name) = unsafe { frame.class_of_first() };
        // A module that is made for one call, as a slice of a model is, would start a new stack each time.
        let callee = self.callees.entry((caller, class)).or_insert(Some(module));
        let is_new = !self.modules.contains_key(&(module, class));
        *callee = callee.filter(|&last| !is_new || is_alive(last, class)).map(|_| module);
        let module = callee.unwrap_or(0);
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
        self.inspector.iter().filter(|_| self.new_modules.len() == 1).for_each(Thread::unpark);
        frame
    }
}
