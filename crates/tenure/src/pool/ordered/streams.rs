//! A private free list for each stream: the memory that was freed on it, which its queued work may
//! still use.
//!
//! Extents coalesce only within a list, so that loses no dependency. A list's extents become idle once
//! its fence is done, or join another list whose stream has been made to wait for that fence.

use std::sync::Arc;

use crate::space::{ExtentId, ListId, Space};
use crate::stream::{Fence, Timeline};

/// The most streams that have memory in one pool at a time.
pub(super) const MAX_STREAMS: usize = 240;

/// How many of a list's extents one gathering or tick looks at. The largest matter most.
const MOST_LOOKED_AT: usize = 256;

/// A stream's place in a pool. As the owner of blocks it counts from 1, and 0 is no stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StreamId(u8);

impl StreamId {
    pub fn of_owner(owner: u8) -> Option<Self> {
        owner.checked_sub(1).map(Self)
    }

    pub fn owner(stream: Option<Self>) -> u8 {
        stream.map_or(0, |stream| stream.0 + 1)
    }
}

struct Member {
    list: ListId,
    /// Covers the last free.
    fence: Fence,
    /// Cover what other streams had queued by then, if their uses [may be unmarked](Streams::suspect).
    suspects: Vec<Fence>,
    /// Covers the frees before the last tick of decay.
    fence_at_tick: Option<Fence>,
    /// Blocks that will come back to it, and calls that are placing one.
    users: usize,
    /// It is no stream's place, and only holds a list that was [sealed](Streams::seal).
    is_sealed: bool,
}

impl Member {
    fn has_memory(&self, space: &Space) -> bool {
        space.extents().bytes(self.list) > 0
    }

    fn is_active(&self, space: &Space) -> bool {
        self.users > 0 || self.has_memory(space)
    }
}

#[derive(Default)]
pub(super) struct Streams {
    members: Vec<Member>,
    /// The one stream whose blocks need no suspects. Without it, none do.
    main: Option<Arc<Timeline>>,
}

impl Streams {
    /// A stream's place, which stays its own until [`Streams::leave`]. `None` if all are taken.
    pub fn enter(&mut self, space: &mut Space, timeline: &Arc<Timeline>) -> Option<StreamId> {
        let known = self.members.iter().position(|it| it.fence.timeline.id == timeline.id && !it.is_sealed);
        let index =
            known.or_else(|| self.admit(space, Fence { timeline: timeline.clone(), sequence: 0 }, false))?;
        self.members[index].users += 1;
        Some(StreamId(index as u8))
    }

    /// From now on, a block of any stream but `main` may be in use on the others with no mark. Its memory
    /// leaves that stream only once they too have run past its free.
    pub fn suspect(&mut self, main: &Arc<Timeline>) {
        self.main = Some(main.clone());
    }

    pub fn leave(&mut self, stream: StreamId) {
        self.member_mut(stream).users -= 1;
    }

    #[cold]
    fn admit(&mut self, space: &mut Space, fence: Fence, is_sealed: bool) -> Option<usize> {
        let member =
            |list| Member { list, fence, suspects: Vec::new(), fence_at_tick: None, users: 0, is_sealed };
        if let Some(index) = self.members.iter().position(|member| !member.is_active(space)) {
            self.members[index] = member(self.members[index].list);
            return Some(index);
        }
        if self.members.len() == MAX_STREAMS || self.members.try_reserve(1).is_err() {
            return None;
        }
        self.members.push(member(space.add_private_list()?));
        Some(self.members.len() - 1)
    }

    /// Sets each list aside with its fence, and gives its stream an empty one. Later frees then cannot
    /// move that fence on while somebody waits for it.
    pub fn seal(&mut self, space: &mut Space) {
        for stream in self.pending(space) {
            if !self.member_mut(stream).is_sealed
                && let Some(index) = self.admit(space, self.fence(stream).clone(), true)
            {
                self.members[index].suspects = std::mem::take(&mut self.member_mut(stream).suspects);
                let empty = self.members[index].list;
                self.members[index].list = std::mem::replace(&mut self.member_mut(stream).list, empty);
            }
        }
    }

    fn member_mut(&mut self, stream: StreamId) -> &mut Member {
        &mut self.members[usize::from(stream.0)]
    }

    pub fn list(&self, stream: StreamId) -> ListId {
        self.members[usize::from(stream.0)].list
    }

    pub fn fence(&self, stream: StreamId) -> &Fence {
        &self.members[usize::from(stream.0)].fence
    }

    /// All that a stream's list waits for.
    pub fn fences(&self, stream: StreamId) -> impl Iterator<Item = &Fence> {
        self.members[usize::from(stream.0)].suspects.iter().chain([self.fence(stream)])
    }

    /// Notes that a stream's work up to a sequence number may use its free memory.
    pub fn note_free(&mut self, stream: StreamId, sequence: u64) {
        let fence = &mut self.member_mut(stream).fence;
        fence.sequence = fence.sequence.max(sequence);
    }

    /// Notes what the other streams have queued, as a block is freed on this one.
    pub fn note_suspects(&mut self, stream: StreamId) {
        let own = self.fence(stream).timeline.id;
        let Some(main) = self.main.as_ref().filter(|main| main.id != own) else { return };
        let mut suspects = std::mem::take(&mut self.members[usize::from(stream.0)].suspects);
        let others = self.members.iter().filter(|it| !it.is_sealed).map(|it| &it.fence.timeline);
        let others = others.filter(|it| it.id != own && it.id != main.id && !it.is_transient).chain([main]);
        suspects.retain(|old| !old.is_known_done() && others.clone().all(|new| new.id != old.timeline.id));
        suspects.extend(others.map(Timeline::fence));
        self.member_mut(stream).suspects = suspects;
    }

    /// The streams whose lists have memory.
    pub fn pending(&self, space: &Space) -> Vec<StreamId> {
        (0..self.members.len())
            .filter(|&index| self.members[index].has_memory(space))
            .map(|index| StreamId(index as u8))
            .collect()
    }

    /// Everything queued so far on the streams that have live blocks.
    pub fn work_on_live_blocks(&self) -> impl Iterator<Item = Fence> {
        self.members.iter().filter(|member| member.users > 0).map(|member| member.fence.timeline.fence())
    }

    /// Whether a list has memory that could be released if it were idle.
    pub fn have_whole_bytes(&self, space: &Space) -> bool {
        self.members.iter().any(|member| space.extents().whole_bytes(member.list) > 0)
    }

    /// Makes idle the lists, other than one stream's, whose fences are done. It never waits.
    pub fn reclaim(&self, space: &mut Space, except: Option<StreamId>) {
        for stream in self.pending(space) {
            if Some(stream) != except && poll_all(self.fences(stream)) {
                while let Some(id) = { space.extents().ascending(self.list(stream), 0).next() } {
                    space.transfer(id, None);
                }
            }
        }
    }

    /// Gives a stream the idle extents that would coalesce with its own, so that they make larger holes.
    /// A stream that is alone takes them all, and so packs its blocks as if there were no streams.
    pub fn gather(&self, space: &mut Space, stream: StreamId) {
        let list = self.list(stream);
        let takes_all = space.page().is_some()
            && self.members.iter().all(|member| member.list == list || !member.is_active(space));
        for idle in space.idle_lists() {
            let largest: Vec<ExtentId> =
                space.extents().descending(idle, None).take(MOST_LOOKED_AT).collect();
            for id in largest.into_iter().rev() {
                let extents = space.extents();
                if takes_all
                    || [extents[id].before, extents[id].after].iter().any(|&it| extents[it].list == list)
                {
                    space.transfer(id, Some(list));
                }
            }
        }
    }

    /// Gives one stream the memory of another, after making it wait on the device.
    pub fn take_over(&mut self, space: &mut Space, stream: StreamId, other: StreamId) {
        let timeline = &self.fence(stream).timeline;
        if self.fences(other).all(|fence| timeline.wait_on_device(fence).is_ok_and(|waits| waits)) {
            self.note_free(stream, self.fence(stream).timeline.fence().secured().sequence);
            space.merge_lists(self.list(other), self.list(stream));
        }
    }

    /// Makes stale memory idle, so that it decays even if its stream is never without work. It was
    /// freed before the last tick, so the fence from then covers it.
    pub fn tick(&mut self, space: &mut Space) {
        for member in &mut self.members {
            let earlier = member.fence_at_tick.replace(member.fence.clone());
            if !member.has_memory(space) {
                continue;
            }
            if earlier.is_some_and(|fence| poll_all(member.suspects.iter().chain([&fence]))) {
                let largest = space.extents().descending(member.list, None).take(MOST_LOOKED_AT);
                for id in largest.collect::<Vec<ExtentId>>() {
                    space.idle_stale_parts(id, member.list);
                }
            }
            member.fence.poll();
        }
    }
}

/// Whether all are done. Each is asked, so that each has its event by the next time.
fn poll_all<'a>(fences: impl Iterator<Item = &'a Fence>) -> bool {
    fences.filter(|fence| !fence.poll()).count() == 0
}
