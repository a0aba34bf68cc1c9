//! What streams may still do to one block.

use std::sync::Arc;

use super::{Fence, Timeline};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct Uses {
    /// Streams on which the application may use the block until it is freed.
    marked: Vec<Arc<Timeline>>,
    /// The last read and the last write that tenure queued on each stream.
    work: Vec<(Access, Fence)>,
}

impl Uses {
    pub fn mark(&mut self, timeline: &Arc<Timeline>) {
        if !self.has_mark(timeline) {
            self.marked.push(timeline.clone());
        }
    }

    pub fn has_mark(&self, timeline: &Timeline) -> bool {
        self.marked.iter().any(|marked| marked.id == timeline.id)
    }

    /// Notes work that was queued after its [conflicts](Uses::conflicts).
    pub fn note(&mut self, access: Access, fence: Fence) {
        self.work.retain(|(earlier_access, earlier)| {
            let is_covered = earlier.timeline.id == fence.timeline.id && earlier.sequence <= fence.sequence;
            !(is_covered && *earlier_access == access || earlier.is_known_done())
        });
        self.work.push((access, fence));
    }

    /// tenure's own work that must run before an access.
    pub fn conflicts(&self, access: Access) -> impl Iterator<Item = Fence> {
        let conflicting =
            self.work.iter().filter(move |(earlier, _)| [access, *earlier].contains(&Access::Write));
        conflicting.map(|(_, fence)| fence).filter(|fence| !fence.is_known_done()).cloned()
    }

    /// Everything queued so far on the marked streams.
    pub fn marked(&self) -> impl Iterator<Item = Fence> {
        self.marked.iter().map(Timeline::fence)
    }

    /// What must run before the freed block is used again, apart from work on the stream `home`.
    pub fn end(&self, home: Option<u64>) -> Vec<Fence> {
        let all = self.marked().chain(self.conflicts(Access::Write));
        all.filter(|fence| Some(fence.timeline.id) != home).map(Fence::recorded).collect()
    }

    /// Adds the marks of another record of the same block.
    pub fn add_marks(&mut self, other: &Self) {
        other.marked.iter().for_each(|timeline| self.mark(timeline));
    }
}
