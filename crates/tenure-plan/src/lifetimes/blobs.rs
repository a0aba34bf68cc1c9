//! Blob mode: each tensor has a whole block to itself while it lives.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::{Buffer, Error, Plan, Problem};

pub struct Blobs {
    /// Each buffer's blob.
    pub blob_of: Vec<usize>,
    /// Where each blob starts when they are laid end to end, as they are in `plan`.
    pub starts: Vec<u64>,
    pub plan: Plan,
    pub lower_bound: u64,
}

/// An outermost buffer.
struct Tenant {
    buffer: usize,
    time: Range<i64>,
    bytes: u64,
}

pub fn assign(problem: &Problem) -> Result<Blobs, Error> {
    let members = problem.check()?;
    let buffers = problem.buffers();
    let mut tenants: Vec<_> = (problem.held_lifetimes()?.into_iter().enumerate())
        .filter(|(buffer, _)| buffers[*buffer].parent().is_none())
        .map(|(buffer, time)| Tenant { buffer, time, bytes: buffers[buffer].size() })
        .collect();
    tenants.sort_by_key(|tenant| Reverse(tenant.bytes));

    let attempts = [largest_first(&tenants), earliest_first(&tenants)];
    let sizes_of = |choice: &[usize]| {
        let mut sizes = vec![0; choice.iter().max().map_or(0, |last| last + 1)];
        tenants.iter().zip(choice).for_each(|(tenant, &blob)| sizes[blob] = tenant.bytes.max(sizes[blob]));
        sizes
    };
    let choice =
        attempts.into_iter().min_by_key(|choice| sizes_of(choice).iter().sum::<u64>()).unwrap_or_default();

    // Laid end to end, the blobs are a plan that the verifier can check.
    let alignment = buffers.iter().map(Buffer::alignment).max().unwrap_or(1);
    let (mut starts, mut end) = (Vec::new(), 0u64);
    for size in sizes_of(&choice) {
        starts.push(end);
        end = end.checked_add(size.next_multiple_of(alignment)).ok_or_else(|| problem.overflow(0))?;
    }
    let (mut blob_of, mut offsets) = (vec![0; buffers.len()], vec![0; buffers.len()]);
    for (tenant, &blob) in tenants.iter().zip(&choice) {
        (blob_of[tenant.buffer], offsets[tenant.buffer]) = (blob, starts[blob]);
    }
    for member in members {
        (blob_of[member.index], offsets[member.index]) =
            (blob_of[member.root], offsets[member.root] + member.offset);
    }
    Ok(Blobs { blob_of, starts, plan: problem.verify(offsets)?, lower_bound: lower_bound(&tenants) })
}

/// Takes tenants by size, so that no blob ever grows, and gives each the free blob whose other
/// tenants come nearest in time.
fn largest_first(tenants: &[Tenant]) -> Vec<usize> {
    /// Keeps the work linear when thousands of tensors are live together.
    const BLOBS_TRIED: usize = 512;
    let mut bookings: Vec<BTreeMap<i64, i64>> = Vec::new();
    let place = |Tenant { time, .. }: &Tenant| {
        let recent = bookings.iter().enumerate().rev().take(BLOBS_TRIED);
        let distances = recent.filter_map(|(blob, booked)| {
            let before = booked.range(..time.end).next_back().map_or(i64::MAX, |(_, end)| time.start - end);
            let after = booked.range(time.end..).next().map_or(i64::MAX, |(start, _)| start - time.end);
            (before >= 0).then_some((before.min(after), blob))
        });
        let blob = distances.min().map_or(bookings.len(), |(_, blob)| blob);
        bookings.resize_with(bookings.len().max(blob + 1), BTreeMap::new);
        bookings[blob].insert(time.start, time.end);
        blob
    };
    tenants.iter().map(place).collect()
}

/// Takes tenants by time, and gives each the smallest free blob that holds it, or else grows the
/// largest. This uses the fewest blobs possible.
fn earliest_first(tenants: &[Tenant]) -> Vec<usize> {
    let mut events: Vec<_> = (tenants.iter().enumerate())
        .flat_map(|(index, tenant)| [(tenant.time.start, true, index), (tenant.time.end, false, index)])
        .collect();
    events.sort_unstable();
    let (mut choice, mut sizes, mut free) = (vec![0; tenants.len()], Vec::new(), BTreeSet::new());
    for (_, starts, index) in events {
        if !starts {
            free.insert((sizes[choice[index]], choice[index]));
            continue;
        }
        let bytes = tenants[index].bytes;
        let (size, blob) =
            free.range((bytes, 0)..).next().or(free.last()).copied().unwrap_or((0, sizes.len()));
        if !free.remove(&(size, blob)) {
            sizes.push(0);
        }
        (choice[index], sizes[blob]) = (blob, size.max(bytes));
    }
    choice
}

/// If k tenants of at least some size are ever live together, k blobs are at least that large.
/// So each tenant, largest first, that raises the most ever live adds its size to the bound.
fn lower_bound(tenants: &[Tenant]) -> u64 {
    let mut times: Vec<_> = tenants.iter().flat_map(|tenant| [tenant.time.start, tenant.time.end]).collect();
    times.sort_unstable();
    times.dedup();
    // A tree over the changes in the live count. Each node has their sum and their highest prefix sum.
    let leaves = times.len().next_power_of_two();
    let mut tree = vec![(0i64, 0i64); 2 * leaves];
    let mut bound = 0;
    for tenant in tenants {
        let most_before = tree[1].1;
        for (time, change) in [(tenant.time.start, 1), (tenant.time.end, -1)] {
            let mut node = leaves + times.partition_point(|&other| other < time);
            tree[node] = (tree[node].0 + change, tree[node].0 + change);
            while node > 1 {
                node /= 2;
                let (left, right) = (tree[2 * node], tree[2 * node + 1]);
                tree[node] = (left.0 + right.0, left.1.max(left.0 + right.1));
            }
        }
        if tree[1].1 > most_before {
            bound += tenant.bytes;
        }
    }
    bound
}
