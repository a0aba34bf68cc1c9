//! Which buffers live when.

use std::ops::Range;

use super::Subproblem;
use crate::solve::item::Span;

pub struct Index {
    /// The buffers of each section in turn; `covers[s]` is where those of section `s` begin.
    buffers: Vec<u32>,
    covers: Vec<u32>,
    /// For each section, how many buffers start before it.
    earlier: Vec<u32>,
}

impl Index {
    pub fn new(subproblem: &Subproblem) -> Self {
        let mut index = Self { buffers: Vec::new(), covers: vec![0], earlier: vec![0] };
        let (mut live, mut next) = (Vec::new(), 0);
        for section in 0..subproblem.sections as u32 {
            live.retain(|&buffer: &u32| subproblem.buffers[buffer as usize].span.end > section);
            while subproblem.buffers.get(next as usize).is_some_and(|buffer| buffer.span.start == section) {
                live.push(next);
                next += 1;
            }
            index.buffers.extend(&live);
            index.covers.push(index.buffers.len() as u32);
            index.earlier.push(next);
        }
        index
    }

    pub fn covering(&self, section: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let range = self.covers[section] as usize..self.covers[section + 1] as usize;
        self.buffers[range].iter().map(|&buffer| buffer as usize)
    }

    pub fn starting_in(&self, span: Span) -> Range<usize> {
        self.earlier[span.start as usize] as usize..self.earlier[span.end as usize] as usize
    }

    pub fn meeting(&self, span: Span) -> impl Iterator<Item = usize> {
        self.covering(span.start as usize).chain(self.starting_in(Span { start: span.start + 1, ..span }))
    }
}
