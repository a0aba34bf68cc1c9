//! Faults that involve more than one buffer.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::{MAX_BYTES, Overlap, Problem};
use crate::Error;

/// A sub-buffer's place in its outermost parent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub index: usize,
    pub root: usize,
    pub offset: u64,
}

impl Problem {
    /// Checks the problem as a whole, and returns where each sub-buffer lies.
    pub(crate) fn check(&self) -> Result<Vec<Member>, Error> {
        self.check_names()?;
        self.check_sums()?;
        self.check_overlaps()?;
        self.members()
    }

    fn check_names(&self) -> Result<(), Error> {
        // Sorted hashes take a quarter of a hash table's memory, and less time.
        let hasher = RandomState::new();
        let mut keys: Vec<u64> =
            (0..).zip(&self.buffers).map(|(index, b)| hasher.hash_one(b.name()) << 26 | index).collect();
        keys.sort_unstable();
        let index = |key: &u64| (key % (1 << 26)) as usize;
        let repeats = keys.chunk_by(|a, b| a >> 26 == b >> 26).filter_map(|run| {
            run.iter().map(index).enumerate().find_map(|(at, later)| {
                let earlier = run[..at].iter().map(index).find(|&i| self.name(i) == self.name(later))?;
                Some([later, earlier])
            })
        });
        match repeats.min() {
            Some(pair) => {
                Err(Error::bad_input(&pair, format!("the id {:?} is repeated", self.name(pair[0]))))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_sums(&self) -> Result<(), Error> {
        let (mut sum, mut highest_pin) = (0u64, 0);
        for index in (0..self.buffers.len()).chain(self.overlaps.iter().map(|overlap| overlap.below)) {
            let buffer = &self.buffers[index];
            sum = sum.saturating_add(buffer.size()).saturating_add(buffer.alignment() - 1);
            highest_pin = highest_pin.max(buffer.pin().unwrap_or(0));
            if sum.saturating_add(highest_pin) > MAX_BYTES {
                return Err(self.overflow(index));
            }
        }
        Ok(())
    }

    pub(crate) fn overflow(&self, index: usize) -> Error {
        let name = self.name(index);
        Error::bad_input(&[index], format!("sizes and offsets overflow 2^60 bytes at buffer {name:?}"))
    }

    fn check_overlaps(&self) -> Result<(), Error> {
        let mut seen = HashSet::new();
        for &Overlap { below, above, .. } in &self.overlaps {
            let fault = if !seen.insert((below.min(above), below.max(above))) {
                "are permitted to overlap twice"
            } else if self.buffers[below].parent().or(self.buffers[above].parent()).is_some() {
                "are permitted to overlap, but one is a sub-buffer; name its outermost parent"
            } else {
                continue;
            };
            let message = format!("buffers {:?} and {:?} {fault}", self.name(below), self.name(above));
            return Err(Error::bad_input(&[below, above], message));
        }
        Ok(())
    }

    pub(super) fn members(&self) -> Result<Vec<Member>, Error> {
        const UNKNOWN: u32 = u32::MAX;
        let mut members: Vec<Member> = Vec::new();
        let mut position = vec![UNKNOWN; self.buffers.len()];
        let mut path = Vec::new();
        for start in 0..self.buffers.len() {
            let mut at = start;
            while let (Some((parent, offset)), UNKNOWN) = (self.buffers[at].parent(), position[at]) {
                if path.len() == self.buffers.len() {
                    return Err(Error::bad_input(
                        &[at],
                        format!("buffer {:?} lies inside itself", self.name(at)),
                    ));
                }
                path.push((at, offset));
                at = parent;
            }
            let (root, mut offset) =
                members.get(position[at] as usize).map_or((at, 0), |m| (m.root, m.offset));
            for (index, step) in path.drain(..).rev() {
                offset += step;
                position[index] = members.len() as u32;
                members.push(self.checked(Member { index, root, offset })?);
            }
        }
        Ok(members)
    }

    fn checked(&self, member: Member) -> Result<Member, Error> {
        let Member { index, root, offset } = member;
        let (inner, outer) = (&self.buffers[index], &self.buffers[root]);
        let fault = if !offset.is_multiple_of(inner.alignment()) {
            format!(" at offset {offset}, which breaks its alignment of {}", inner.alignment())
        } else if !(inner.gaps().is_empty() && outer.gaps().is_empty()) {
            ", so neither may have gaps".into()
        } else {
            return Ok(member);
        };
        Err(Error::bad_input(
            &[index, root],
            format!("buffer {:?} lies in {:?}{fault}", inner.name(), outer.name()),
        ))
    }
}
