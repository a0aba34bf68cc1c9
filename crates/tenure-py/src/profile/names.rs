//! Gives numbers to frames and stacks, and defines each in the journal when it is first seen.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use tenure_profile::{Frame, FrameId, FrameKind, Record, StackId, Stacks};

use super::journal::Journal;

/// These bound the profiler's memory. A large model in training has a few thousand frames and some
/// tens of thousands of stacks.
const MOST_FRAMES: usize = 32_000;
const MOST_STACKS: usize = 200_000;
/// Lines past this far into a file have no source in the profile.
const MOST_SOURCE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Names {
    /// By the hash of the frame's contents, so that the texts are kept only once.
    frames: HashMap<u64, FrameId>,
    stacks: HashMap<(StackId, FrameId), StackId>,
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
            if frame.is_own() {
                frame.detail = source_line(&frame).unwrap_or_default();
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

/// The profile carries the user's lines, since it may be read on another machine, or after an edit.
fn source_line(frame: &Frame) -> Option<String> {
    let file = std::fs::metadata(&frame.file)
        .ok()
        .filter(|it| it.is_file())
        .and_then(|_| File::open(&frame.file).ok())?;
    let line =
        BufReader::new(file.take(MOST_SOURCE_BYTES)).split(b'\n').nth(frame.line.checked_sub(1)? as usize)?;
    Some(Frame::clip(String::from_utf8_lossy(&line.ok()?).trim_start_matches('\u{feff}').trim()))
}
