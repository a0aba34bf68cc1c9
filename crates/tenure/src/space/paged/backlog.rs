//! Calls to a slow back end that are made later, so that its pool can be unlocked meanwhile.
//!
//! The space's records change at once, as if each call had succeeded. The calls are then made in order, one
//! batch at a time. If one fails, it and those after it are undone.

use std::ops::Range;

use crate::space::source::Source;

pub(super) enum Call {
    /// In mappings of a size, if it has one.
    Commit {
        range: Range<usize>,
        piece_size: Option<usize>,
    },
    /// With the pieces that were there.
    Decommit {
        range: Range<usize>,
        pieces: Vec<Range<usize>>,
    },
    Move {
        from: Range<usize>,
        to: usize,
    },
}

impl Call {
    /// The addresses that get memory.
    pub fn target(&self) -> Option<Range<usize>> {
        match self {
            Self::Commit { range, .. } => Some(range.clone()),
            Self::Decommit { .. } => None,
            Self::Move { from, to } => Some(*to..to + from.len()),
        }
    }

    /// False if it failed. What is left of it is then still to be done.
    fn make(&mut self, source: &mut Source) -> bool {
        match self {
            Self::Commit { range, piece_size: None } => source.commit(range.clone(), false).is_ok(),
            Self::Commit { range, piece_size: Some(size) } => {
                source.commit_pieces(range.clone(), *size).is_ok()
            }
            Self::Decommit { range, .. } => source.decommit(range.clone()).is_ok(),
            Self::Move { from, to } => {
                let moved = source.move_pages(from.clone(), *to);
                (from.start, *to) = (from.start + moved, *to + moved);
                from.start == from.end
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Whether calls wait here. It is empty otherwise.
    pub is_open: bool,
    /// Whether a batch is out. No memory may be committed until it is back.
    pub is_running: bool,
    pub calls: Vec<Call>,
}

impl Backlog {
    pub fn is_settled(&self) -> bool {
        self.calls.is_empty() && !self.is_running
    }

    /// `None` if there are no calls, or a batch is out. The source has counted their bytes already.
    pub fn take(&mut self, source: &Source) -> Option<Batch> {
        if self.calls.is_empty() || std::mem::replace(&mut self.is_running, true) {
            return None;
        }
        let committed = self.calls.iter().rev().fold(source.committed, |bytes, call| match call {
            Call::Commit { range, .. } => bytes - range.len(),
            Call::Decommit { range, .. } => bytes + range.len(),
            Call::Move { .. } => bytes,
        });
        Some(Batch { calls: std::mem::take(&mut self.calls), source: source.branch(committed) })
    }
}

/// Calls that need no lock.
#[must_use]
pub(crate) struct Batch {
    /// Those that have not been made.
    pub(super) calls: Vec<Call>,
    pub(super) source: Source,
}

impl Batch {
    pub fn adds_memory(&self) -> bool {
        self.calls.iter().any(|call| call.target().is_some())
    }

    /// Makes the calls, until one fails.
    pub fn run(&mut self) {
        let made =
            self.calls.iter_mut().map(|call| call.make(&mut self.source)).take_while(|&made| made).count();
        self.calls.drain(..made);
    }
}
