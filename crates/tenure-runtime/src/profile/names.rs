//! Gives numbers to frames and stacks, and defines each in the journal when it is first seen.

use std::hash::BuildHasher;

use foldhash::HashMap;
use tenure_profile::source::Source;
use tenure_profile::{Frame, FrameId, FrameKind, Record, StackId, Stacks};

use super::journal::Journal;

/// These bound the profiler's memory. A large model in training has a few thousand frames and some
/// tens of thousands of stacks.
const MOST_FRAMES: usize = 32_000;
const MOST_STACKS: usize = 200_000;
const MOST_SOURCES: usize = 8;

#[derive(Default)]
pub struct Names {
    /// By the hash of the frame's contents, so that the texts are kept only once.
    frames: HashMap<u64, FrameId>,
    stacks: HashMap<(StackId, FrameId), StackId>,
    /// The files that were read last.
    sources: HashMap<String, Source>,
}

impl Names {
    /// Frames that read the same but differ in `instance` are kept apart.
    pub fn frame(&mut self, journal: &mut Journal, mut frame: Frame, instance: usize) -> FrameId {
        let count = journal.process().stacks.frames().len();
        let mut key = self.frames.hasher().hash_one((&frame, instance));
        if count >= MOST_FRAMES && !self.frames.contains_key(&key) {
            (frame, key) = (Frame::marker(FrameKind::Label, "too many lines to tell apart"), 0);
        }
        *self.frames.entry(key).or_insert_with(|| {
            // The profile may be read on another machine, or after an edit.
            if frame.is_own() {
                if self.sources.len() > MOST_SOURCES {
                    self.sources.clear();
                }
                let source = self.sources.entry(frame.file.clone());
                let source = source.or_insert_with(|| Source::read(&frame.file, frame.is_python()));
                frame.detail = source.text_at(frame.line).unwrap_or_default();
            }
            journal.add(Record::Frame(Box::new(frame)));
            count as FrameId
        })
    }

    /// The stack with one more frame. When there are too many, a new one loses its callers, and keeps
    /// only the user's innermost line.
    #[inline]
    pub fn stack(&mut self, journal: &mut Journal, caller: StackId, frame: FrameId) -> StackId {
        match self.stacks.get(&(caller, frame)) {
            Some(&stack) => stack,
            None => self.new_stack(journal, caller, frame),
        }
    }

    #[cold]
    fn new_stack(&mut self, journal: &mut Journal, caller: StackId, frame: FrameId) -> StackId {
        let stacks = &journal.process().stacks;
        let (stack, is_too_deep) = (stacks.count(), stacks.depth(caller) == Stacks::MAX_DEPTH);
        if caller != 0 && (stack >= MOST_STACKS || is_too_deep) {
            let is_own = stacks.frames()[frame as usize].is_own();
            return if is_own { self.stack(journal, 0, frame) } else { caller };
        }
        journal.add(Record::Stack(caller, frame));
        self.stacks.insert((caller, frame), stack as StackId);
        stack as StackId
    }
}
