//! The heads of a segregated free list: a bin for each range of sizes, and bitmaps that find the
//! nearest bin in use in constant time, as in TLSF.

/// Each doubling of size has 64 bins, so the extents in one differ by under 1.6%.
const COLUMNS: usize = 64;
const ROWS: usize = 38;
const UNIT_SHIFT: u32 = 6;

pub(super) type Bin = u16;
pub(super) const LAST_BIN: Bin = (ROWS * COLUMNS - 1) as Bin;

/// A head is an extent's id, or 0 for none.
#[derive(Clone)]
pub(super) struct FreeList {
    /// The size of all of its extents.
    pub bytes: usize,
    /// The part of that which is whole pages or, without pages, whole regions.
    pub whole_bytes: usize,
    rows_in_use: u64,
    columns_in_use: [u64; ROWS],
    heads: [u32; ROWS * COLUMNS],
}

#[inline]
pub(super) fn bin_of(bytes: usize) -> Bin {
    let units = bytes >> UNIT_SHIFT;
    let dropped = (units | COLUMNS).ilog2() - COLUMNS.ilog2();
    (dropped as usize * COLUMNS + (units >> dropped)) as Bin
}

impl FreeList {
    pub const EMPTY: Self = Self {
        bytes: 0,
        whole_bytes: 0,
        rows_in_use: 0,
        columns_in_use: [0; ROWS],
        heads: [0; ROWS * COLUMNS],
    };

    /// Makes `id` the head, and returns the old one.
    #[inline]
    pub fn push(&mut self, bin: Bin, id: u32) -> u32 {
        let bin = usize::from(bin);
        self.columns_in_use[bin / COLUMNS] |= 1 << (bin % COLUMNS);
        self.rows_in_use |= 1 << (bin / COLUMNS);
        std::mem::replace(&mut self.heads[bin], id)
    }

    /// Replaces the head with the extent after it.
    #[inline]
    pub fn pop(&mut self, bin: Bin, next: u32) {
        let bin = usize::from(bin);
        self.heads[bin] = next;
        let columns = &mut self.columns_in_use[bin / COLUMNS];
        *columns &= !(u64::from(next == 0) << (bin % COLUMNS));
        self.rows_in_use &= !(u64::from(*columns == 0) << (bin / COLUMNS));
    }

    /// The head of the first bin in use, from `bin` up.
    #[inline]
    pub fn first_from(&self, bin: Bin) -> u32 {
        let (mut row, column) = (usize::from(bin) / COLUMNS, usize::from(bin) % COLUMNS);
        let mut columns = self.columns_in_use[row] & (u64::MAX << column);
        if columns == 0 {
            let rows = self.rows_in_use & (u64::MAX << (row + 1));
            if rows == 0 {
                return 0;
            }
            row = rows.trailing_zeros() as usize;
            columns = self.columns_in_use[row];
        }
        self.heads[row * COLUMNS + columns.trailing_zeros() as usize]
    }

    /// The head of the last bin in use below `bin`.
    pub fn last_below(&self, bin: Bin) -> u32 {
        let (mut row, column) = (usize::from(bin) / COLUMNS, usize::from(bin) % COLUMNS);
        let mut columns = self.columns_in_use[row] & !(u64::MAX << column);
        if columns == 0 {
            let Some(lower) = (self.rows_in_use & !(u64::MAX << row)).checked_ilog2() else { return 0 };
            row = lower as usize;
            columns = self.columns_in_use[row];
        }
        self.heads[row * COLUMNS + columns.ilog2() as usize]
    }
}
