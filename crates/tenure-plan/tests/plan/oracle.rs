//! The rules of a plan, read literally, and brute force over every offset.

use std::ops::Range;

use tenure_plan::Problem;

/// A buffer's outermost parent, and its offset in that.
fn root(problem: &Problem, index: usize) -> (usize, u64) {
    problem.buffers()[index].parent().map_or((index, 0), |(parent, offset)| {
        let (root, base) = root(problem, parent);
        (root, base + offset)
    })
}

pub struct Oracle<'a> {
    problem: &'a Problem,
    roots: Vec<usize>,
    /// For each buffer, the bytes that it holds at each time. Sub-buffers hold none of their own.
    held: Vec<Vec<Range<u64>>>,
}

impl<'a> Oracle<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let buffers = problem.buffers();
        let times =
            buffers.iter().map(|b| b.lifetime()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let held = (0..buffers.len()).map(|index| {
            let family: Vec<_> =
                (0..buffers.len()).filter(|&other| root(problem, other).0 == index).collect();
            let held_at = |time: i64| {
                let live = family.iter().any(|&member| buffers[member].lifetime().start <= time)
                    && family.iter().any(|&member| buffers[member].lifetime().end > time);
                let gap = buffers[index].gaps().iter().find(|gap| gap.time().contains(&time));
                if live { gap.map_or(0..buffers[index].size(), |gap| gap.used()) } else { 0..0 }
            };
            times.clone().unwrap_or(0..0).map(held_at).collect()
        });
        let mut roots: Vec<_> =
            (0..buffers.len()).filter(|&index| buffers[index].parent().is_none()).collect();
        roots.sort_by_key(|&index| (buffers[index].pin().is_none(), !buffers[index].size()));
        Self { problem, roots, held: held.collect() }
    }

    fn collide(&self, a: usize, b: usize, offsets: &[u64]) -> bool {
        let permitted = self.problem.overlaps().iter().any(|overlap| {
            [(a, b), (b, a)].contains(&(overlap.below, overlap.above))
                && offsets[overlap.below] + overlap.distance <= offsets[overlap.above]
        });
        let share = |(x, y): (&Range<u64>, &Range<u64>)| {
            (offsets[a] + x.start).max(offsets[b] + y.start) < (offsets[a] + x.end).min(offsets[b] + y.end)
        };
        !permitted && self.held[a].iter().zip(&self.held[b]).any(share)
    }

    fn suits(&self, index: usize, offset: u64) -> bool {
        let buffer = &self.problem.buffers()[index];
        offset.is_multiple_of(buffer.alignment()) && buffer.pin().is_none_or(|pin| pin == offset)
    }

    pub fn accepts(&self, offsets: &[u64]) -> bool {
        (0..offsets.len()).all(|index| {
            let (root, inset) = root(self.problem, index);
            offsets[index] == offsets[root] + inset
                && self.suits(index, offsets[index])
                && (0..index).all(|other| !self.collide(index, other, offsets))
        })
    }

    /// Whether any plan fits in `capacity`.
    pub fn fits(&self, capacity: u64) -> bool {
        let buffers = self.problem.buffers();
        let choices = |&index: &usize| {
            let family: Vec<_> =
                (0..buffers.len()).map(|member| (member, root(self.problem, member))).collect();
            let suits_all = |&offset: &u64| {
                family
                    .iter()
                    .all(|&(member, (root, inset))| root != index || self.suits(member, offset + inset))
            };
            (index, (0..(capacity + 1).saturating_sub(buffers[index].size())).filter(suits_all).collect())
        };
        self.extend(self.roots.iter().map(choices).collect(), &mut vec![0; buffers.len()])
    }

    /// Tries every offset of the buffer with the fewest left, striking out those that it denies to others.
    fn extend(&self, mut open: Vec<(usize, Vec<u64>)>, offsets: &mut [u64]) -> bool {
        open.sort_by_key(|(_, choices)| !choices.len());
        let Some((index, choices)) = open.pop() else { return true };
        choices.into_iter().any(|offset| {
            offsets[index] = offset;
            let mut rest = open.clone();
            for (other, choices) in &mut rest {
                choices.retain(|&choice| {
                    offsets[*other] = choice;
                    !self.collide(index, *other, offsets)
                });
            }
            self.extend(rest, offsets)
        })
    }
}
