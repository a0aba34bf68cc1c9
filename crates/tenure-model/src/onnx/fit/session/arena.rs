//! ONNX Runtime's arena: regions that double in size, from which the smallest free chunk that fits is taken.
//!
//! It gives nothing back, so every page that was ever used stays resident.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const GRANULE: u64 = 256;
const FIRST_REGION: u64 = 1 << 20;
/// Regions stop doubling here, unless a request needs more.
const LARGEST_STEP: u64 = 1 << 30;
/// A chunk is given whole if less than half of it, and less than this, would be left.
const MOST_WASTE: u64 = 128 << 20;

/// A region and an offset. The system maps each region below the one before.
type Address = (Reverse<usize>, u64);

#[derive(Clone, Copy)]
pub struct Chunk {
    address: Address,
    bytes: u64,
}

pub struct Arena {
    /// By region: how far it has been written.
    touched: Vec<u64>,
    /// The regions' tables, which have eight bytes for each granule.
    table_bytes: u64,
    next_region: u64,
    free_by_address: BTreeMap<Address, u64>,
    free_by_size: BTreeSet<(u64, Address)>,
}

impl Arena {
    pub fn new() -> Self {
        Self {
            touched: Vec::new(),
            table_bytes: 0,
            next_region: FIRST_REGION,
            free_by_address: BTreeMap::new(),
            free_by_size: BTreeSet::new(),
        }
    }

    pub fn resident_bytes(&self) -> u64 {
        self.touched.iter().fold(self.table_bytes, |sum, &bytes| sum.saturating_add(bytes))
    }

    pub fn allocate(&mut self, wanted: u64) -> Chunk {
        let wanted = wanted.clamp(1, 1 << 56).next_multiple_of(GRANULE);
        let best = self.free_by_size.range((wanted, (Reverse(usize::MAX), 0))..).next().copied();
        let (mut bytes, address @ (region, offset)) = best.unwrap_or_else(|| self.extend(wanted));
        self.take(address);
        if bytes - wanted >= wanted.min(MOST_WASTE) {
            self.add((region, offset + wanted), bytes - wanted);
            bytes = wanted;
        }
        self.touched[region.0] = self.touched[region.0].max(offset + wanted);
        Chunk { address, bytes }
    }

    pub fn free(&mut self, Chunk { address: (region, mut offset), mut bytes }: Chunk) {
        bytes += self.take((region, offset + bytes));
        if let Some((&(own, before), &size)) = self.free_by_address.range(..(region, offset)).next_back()
            && (own, before + size) == (region, offset)
        {
            (offset, bytes) = (before, bytes + self.take((region, before)));
        }
        self.add((region, offset), bytes);
    }

    fn extend(&mut self, wanted: u64) -> (u64, Address) {
        let bytes = self.next_region.max(wanted.next_power_of_two());
        self.next_region = if wanted > self.next_region { bytes } else { LARGEST_STEP.min(2 * bytes) };
        self.touched.push(0);
        self.table_bytes += bytes / GRANULE * 8;
        (bytes, (Reverse(self.touched.len() - 1), 0))
    }

    fn add(&mut self, address: Address, bytes: u64) {
        self.free_by_address.insert(address, bytes);
        self.free_by_size.insert((bytes, address));
    }

    /// The size of the free chunk that was at an address, or 0.
    fn take(&mut self, address: Address) -> u64 {
        let bytes = self.free_by_address.remove(&address).unwrap_or(0);
        self.free_by_size.remove(&(bytes, address));
        bytes
    }
}
