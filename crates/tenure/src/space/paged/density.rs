//! Which fresh memory has earned huge pages.
//!
//! One touch makes all of a huge page resident, so a block that is used only in part must be on base
//! pages. Blocks of a similar size tend to be used alike. For each doubling of size, a *witness* is a
//! part of one block that was put on base pages, where the kernel shows how much was touched. A dense
//! witness earns an allowance of huge pages, and the block that exhausts it carries the next witness.

use std::ops::Range;

use crate::backend::residency::is_dense;

/// Blocks below twice this size are one class.
const LEAST_CLASS: usize = 512 << 10;
const CLASSES: usize = 24;

/// What a wrong guess may cost: this much, and a share of what proved to be right.
const LEAST_ALLOWANCE: usize = 6 << 20;
const ALLOWANCE_SHARE: usize = 12;
/// Freed blocks add their size to the allowance, so that it may cover one more of up to this size.
const MOST_REFUND: usize = 32 << 20;

/// How to back a block's fresh pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    Huge,
    HugeAfterWitness,
    Base,
}

/// With nothing to go by, a block this large may be used only in part, like a key-value cache.
const LEAST_SPARSE: usize = 192 << 20;

#[expect(clippy::large_enum_variant, reason = "there is one for each pool")]
pub(super) enum HugePages {
    Never,
    /// The back end has no smaller pages.
    Always,
    /// The back end cannot tell what is resident.
    BySize,
    Earned(Density),
}

impl HugePages {
    /// See [`Density::choose`].
    pub fn choose(
        &mut self,
        size: usize,
        fresh: usize,
        committed: usize,
        resident: impl Fn(Range<usize>) -> usize,
    ) -> Backing {
        match self {
            Self::Always => Backing::Huge,
            Self::BySize if size < LEAST_SPARSE => Backing::Huge,
            Self::BySize | Self::Never => Backing::Base,
            Self::Earned(density) => density.choose(size, fresh, committed, resident),
        }
    }

    pub fn are_earned(&self) -> bool {
        matches!(self, Self::Earned(_))
    }
}

#[derive(Clone, Default)]
struct Class {
    /// `None` until the next dense witness.
    allowance: Option<usize>,
    witness: Range<usize>,
    /// The bytes that have been huge since the last witness that was not dense.
    streak: usize,
    /// How many witnesses in a row were not dense.
    failures: u8,
}

#[derive(Default)]
pub(super) struct Density([Class; CLASSES]);

fn class_of(size: usize) -> usize {
    ((size / LEAST_CLASS).max(1).ilog2() as usize).min(CLASSES - 1)
}

impl Class {
    fn judge(&mut self, resident: impl Fn(Range<usize>) -> usize) {
        let witness = std::mem::take(&mut self.witness);
        if witness.is_empty() {
            return;
        }
        if is_dense(resident(witness.clone()), witness.len()) {
            self.allowance = Some(LEAST_ALLOWANCE + self.streak / ALLOWANCE_SHARE);
            self.failures = 0;
        } else {
            (self.allowance, self.streak, self.failures) = (None, 0, self.failures.saturating_add(1));
        }
    }
}

impl Density {
    /// Decides for `fresh` bytes of a block, in a pool that holds `committed`.
    pub fn choose(
        &mut self,
        size: usize,
        fresh: usize,
        committed: usize,
        resident: impl Fn(Range<usize>) -> usize,
    ) -> Backing {
        let class = &mut self.0[class_of(size)];
        class.judge(resident);
        let Some(allowance) = class.allowance else { return Backing::Base };
        // The pool may have shrunk since the allowance was earned.
        let most = LEAST_ALLOWANCE + size.min(MOST_REFUND) + committed / ALLOWANCE_SHARE;
        class.allowance = allowance.min(most).checked_sub(fresh);
        class.streak = (class.streak + fresh).min(committed + fresh);
        if class.allowance.is_some() { Backing::Huge } else { Backing::HugeAfterWitness }
    }

    /// Whether blocks of this size keep being sparse. One witness may only have been judged too early.
    pub fn is_refuted(&self, size: usize) -> bool {
        self.0[class_of(size)].failures > 1
    }

    pub fn set_witness(&mut self, size: usize, witness: Range<usize>) {
        self.0[class_of(size)].witness = witness;
    }

    /// Learns from a block that got fresh pages, before they serve another.
    pub fn note_free(&mut self, block: &Range<usize>, resident: impl Fn(Range<usize>) -> usize) {
        let class = &mut self.0[class_of(block.len())];
        if block.start <= class.witness.start && class.witness.end <= block.end {
            class.judge(resident);
        }
        // A guess costs memory only while its block lives.
        if let Some(allowance) = &mut class.allowance {
            *allowance = allowance.saturating_add(block.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The MiB that are huge in a row of blocks, of which the first `dense` are used densely.
    fn huge_mib(size: usize, count: usize, dense: usize) -> usize {
        let (mut density, mut huge) = (Density::default(), 0);
        let resident = |range: Range<usize>| if range.start < dense * size { range.len() } else { 4096 };
        for start in (0..count).map(|index| index * size) {
            let backing = density.choose(size, size, start, resident);
            if backing != Backing::Huge {
                density.set_witness(size, start..start + 2 * MIB);
            }
            huge += match backing {
                Backing::Huge => size,
                Backing::HugeAfterWitness => size - 2 * MIB,
                Backing::Base => 0,
            };
        }
        huge / MIB
    }

    #[test]
    fn dense_blocks_earn_huge_pages_and_sparse_ones_lose_them() {
        assert_eq!(huge_mib(8 * MIB, 100, 0), 0);
        assert!(huge_mib(8 * MIB, 100, 100) > 700);
        assert!(huge_mib(8 * MIB, 100, 30) <= 240 * 11 / 10 + 16);
    }
}
