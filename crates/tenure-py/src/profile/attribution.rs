//! Decides which stack is to blame for what the calling thread does.

use tenure_profile::{Frame, FrameId, FrameKind, StackId};

use super::autograd::{Evaluation, Nodes};
use super::journal::Journal;
use super::names::Names;
use super::python_stack::PythonStack;

pub struct Attribution {
    pub python: PythonStack,
    names: Names,
    nodes: Nodes,
    /// The last stack of a thread that runs Python.
    last: StackId,
    backward: FrameId,
    recorded: FrameId,
    native: FrameId,
}

impl Attribution {
    pub fn new(journal: &mut Journal) -> Self {
        let mut names = Names::default();
        let mut marker = |kind, name| names.frame(journal, Frame::marker(kind, name), 0);
        let backward = marker(FrameKind::Backward, "backward");
        let recorded = marker(FrameKind::Recorded, "recorded for backward");
        let native = marker(FrameKind::Label, "native thread");
        Self {
            python: PythonStack::default(),
            names,
            nodes: Nodes::default(),
            last: 0,
            backward,
            recorded,
            native,
        }
    }

    /// The stack of a block that is being allocated.
    #[inline]
    pub fn block(&mut self, journal: &mut Journal) -> StackId {
        let stack = self.current(journal);
        if self.nodes.is_recording(stack) { self.names.stack(journal, stack, self.recorded) } else { stack }
    }

    /// Notes the stack of an autograd node that is being recorded.
    pub fn node(&mut self, journal: &mut Journal, sequence: u64) {
        let stack = self.current(journal);
        self.nodes.note(sequence, stack);
    }

    #[inline]
    fn current(&mut self, journal: &mut Journal) -> StackId {
        let Some(evaluation) = Evaluation::current() else { return self.python_or_native(journal) };
        self.last = match self.nodes.find(evaluation.sequence) {
            Some(forward) => {
                let base = self.names.stack(journal, forward, self.backward);
                self.python.find(&mut self.names, journal, base, evaluation.outer_frame).unwrap_or(base)
            }
            None => {
                let caller = self.python.find(&mut self.names, journal, 0, 0).unwrap_or(0);
                self.names.stack(journal, caller, self.backward)
            }
        };
        self.last
    }

    /// A framework's own threads work for the Python thread that called it, which has nearly always
    /// just allocated a result.
    #[inline]
    fn python_or_native(&mut self, journal: &mut Journal) -> StackId {
        match self.python.find(&mut self.names, journal, 0, 0) {
            Some(stack) => {
                self.last = stack;
                stack
            }
            None => self.names.stack(journal, self.last, self.native),
        }
    }
}
