//! Lists of spans by size, with bitmaps that find the next list in use in constant time.

use super::spans::{Id, NONE};

/// Each doubling of size has 64 bins, so the spans in one differ by under 1.6%.
const COLUMNS: usize = 64;
const ROWS: usize = 38;
const UNIT_SHIFT: u32 = 6;

pub(super) type Bin = u16;

#[derive(Clone)]
pub(super) struct Bins {
    rows_in_use: u64,
    columns_in_use: [u64; ROWS],
    heads: [Id; ROWS * COLUMNS],
}

#[inline]
pub(super) fn bin_of(bytes: usize) -> Bin {
    let units = bytes >> UNIT_SHIFT;
    let dropped = (units | COLUMNS).ilog2() - COLUMNS.ilog2();
    (dropped as usize * COLUMNS + (units >> dropped)) as Bin
}

impl Bins {
    pub const EMPTY: Self = Self { rows_in_use: 0, columns_in_use: [0; ROWS], heads: [NONE; ROWS * COLUMNS] };

    /// Makes `id` the head, and returns the old one.
    #[inline]
    pub fn push(&mut self, bin: Bin, id: Id) -> Id {
        let bin = usize::from(bin);
        self.columns_in_use[bin / COLUMNS] |= 1 << (bin % COLUMNS);
        self.rows_in_use |= 1 << (bin / COLUMNS);
        std::mem::replace(&mut self.heads[bin], id)
    }

    /// Replaces the head with the span after it.
    #[inline]
    pub fn pop(&mut self, bin: Bin, next: Id) {
        let bin = usize::from(bin);
        self.heads[bin] = next;
        let columns = &mut self.columns_in_use[bin / COLUMNS];
        *columns &= !(u64::from(next == NONE) << (bin % COLUMNS));
        self.rows_in_use &= !(u64::from(*columns == 0) << (bin / COLUMNS));
    }

    /// The head of the first bin in use, from `bin` up.
    #[inline]
    pub fn first_from(&self, bin: Bin) -> Id {
        let (mut row, column) = (usize::from(bin) / COLUMNS, usize::from(bin) % COLUMNS);
        let mut columns = self.columns_in_use[row] & (u64::MAX << column);
        if columns == 0 {
            let rows = self.rows_in_use & (u64::MAX << (row + 1));
            if rows == 0 {
                return NONE;
            }
            row = rows.trailing_zeros() as usize;
            columns = self.columns_in_use[row];
        }
        self.heads[row * COLUMNS + columns.trailing_zeros() as usize]
    }
}
