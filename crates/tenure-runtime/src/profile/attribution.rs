//! Decides which stack is to blame for what the calling thread does.

use std::time::Duration;

use foldhash::HashMap;
use tenure_os::clock;
use tenure_profile::{Content, Frame, FrameId, FrameKind, StackId};

use super::autograd::{Evaluation, Nodes};
use super::journal::Journal;
use super::language::StackReader;
use super::names::Names;

/// Another thread's stack is slow to read, so smaller blocks make do with one that is a few milliseconds old.
const LEAST_FOR_A_FRESH_LOOK: u64 = 1 << 20;

pub struct Attribution {
    pub reader: Box<dyn StackReader>,
    names: Names,
    nodes: Nodes,
    /// The last stack of a thread that has frames.
    last: StackId,
    /// The stack that was last seen waiting, and when.
    waiting: (Option<StackId>, Duration),
    /// What [`Attribution::of_content`] has made of each stack.
    marked: HashMap<(StackId, Content), StackId>,
    backward: FrameId,
    recorded: FrameId,
    native: FrameId,
}

impl Attribution {
    pub fn new(journal: &mut Journal, reader: Box<dyn StackReader>) -> Self {
        let mut names = Names::default();
        let mut marker = |kind, name| names.frame(journal, Frame::marker(kind, name), 0);
        let backward = marker(FrameKind::Backward, "backward");
        let recorded = marker(FrameKind::Recorded, "recorded for backward");
        let native = marker(FrameKind::Label, "native thread");
        let (nodes, last, waiting, marked) = Default::default();
        Self { reader, names, nodes, last, waiting, marked, backward, recorded, native }
    }

    /// The stack of a tensor that is being allocated.
    #[inline]
    pub fn tensor(&mut self, journal: &mut Journal, bytes: u64) -> StackId {
        let stack = self.own_or_last(journal, bytes);
        if self.nodes.is_recording(stack) { self.names.stack(journal, stack, self.recorded) } else { stack }
    }

    /// The stack of any other block.
    pub fn block(&mut self, journal: &mut Journal, content: Content, bytes: u64) -> StackId {
        let stack = self.own(journal).unwrap_or_else(|| {
            let caller = self.caller(journal, bytes >= LEAST_FOR_A_FRESH_LOOK);
            self.names.stack(journal, caller.unwrap_or(self.last), self.native)
        });
        self.of_content(journal, stack, content)
    }

    /// The stack that the process is working for, if the language can tell.
    pub fn running(&mut self, journal: &mut Journal) -> Option<StackId> {
        self.reader.waiting(&mut self.names, journal, false)
    }

    /// The stack that waits for the calling thread, which has no frames.
    fn caller(&mut self, journal: &mut Journal, must_be_fresh: bool) -> Option<StackId> {
        if must_be_fresh || self.waiting.1 != clock::coarse_time() {
            self.waiting = (self.reader.waiting(&mut self.names, journal, true), clock::coarse_time());
        }
        self.waiting.0
    }

    /// A stack with a last frame that says what its blocks are.
    ///
    /// Samples are too few to show a trend in each of a package's many paths. So inside the user's line, a sampled
    /// stack keeps only the first frame, and the last or an import's.
    pub fn of_content(&mut self, journal: &mut Journal, stack: StackId, content: Content) -> StackId {
        if let Some(&known) = self.marked.get(&(stack, content)) {
            return known;
        }
        let stacks = &journal.process().stacks;
        let levels = std::iter::successors(stacks.split(stack), |&(caller, _)| stacks.split(caller));
        let inner: Vec<_> =
            levels.take_while(|&(_, frame)| !stacks.frames()[frame as usize].is_own()).collect();
        let shortened = match inner[..] {
            [(_, last), _, .., (line, first)] if content.is_estimate() && line != 0 => {
                let import = inner.iter().find(|it| stacks.frames()[it.1 as usize].is_import());
                let last = import.map_or(last, |it| it.1);
                [first, last].into_iter().fold(line, |caller, frame| self.names.stack(journal, caller, frame))
            }
            _ => stack,
        };
        let marker = self.names.frame(journal, Frame::marker(FrameKind::Content(content), ""), 0);
        let marked = self.names.stack(journal, shortened, marker);
        // With too many stacks, a new one loses its frame.
        let is_marked = journal.process().stacks.content(marked) == content;
        let marked = if is_marked { marked } else { self.names.stack(journal, 0, marker) };
        *self.marked.entry((stack, content)).or_insert(marked)
    }

    /// Notes the stack of an autograd node that is being recorded.
    pub fn node(&mut self, journal: &mut Journal, sequence: u64) {
        let stack = self.own_or_last(journal, 0);
        self.nodes.note(sequence, stack);
    }

    /// The stack that recorded one of the latest nodes.
    pub fn of_node(&self, sequence: u64) -> Option<StackId> {
        self.nodes.find(sequence)
    }

    /// A framework's own threads work for the thread that called it, which has nearly always just allocated a result.
    #[inline]
    fn own_or_last(&mut self, journal: &mut Journal, bytes: u64) -> StackId {
        match self.own(journal) {
            Some(stack) => {
                self.last = stack;
                stack
            }
            None => {
                // That thread may have gone on. The last stack says more if it has not, since it has modules.
                let is_large = bytes >= LEAST_FOR_A_FRESH_LOOK / 4;
                let waiting = self.caller(journal, is_large).filter(|&stack| is_large || stack == 0);
                let line = |stack| journal.process().stacks.own_line(stack);
                let stack = waiting.filter(|&stack| line(stack) != line(self.last)).unwrap_or(self.last);
                self.names.stack(journal, stack, self.native)
            }
        }
    }

    #[inline]
    fn own(&mut self, journal: &mut Journal) -> Option<StackId> {
        let Some(evaluation) = Evaluation::current() else {
            return self.reader.own(&mut self.names, journal, 0, 0);
        };
        Some(match self.nodes.find(evaluation.sequence) {
            Some(forward) => {
                let base = self.names.stack(journal, forward, self.backward);
                self.reader.own(&mut self.names, journal, base, evaluation.outer_frame).unwrap_or(base)
            }
            None => {
                let caller = self.reader.own(&mut self.names, journal, 0, 0).unwrap_or(0);
                self.names.stack(journal, caller, self.backward)
            }
        })
    }
}
