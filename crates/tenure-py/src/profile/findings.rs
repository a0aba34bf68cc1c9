//! From the objects that hold blocks, to what is worth telling of each stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use tenure_profile::{Finding, Frame, Process, StackId};

use super::blocks::Blocks;
use super::variables::{Holder, Variables};

/// A view is small if its base is this many times larger.
const VIEW_FACTOR: u64 = 4;
/// Stacks that hold less are left out.
const LEAST_BYTES: u64 = 32 << 10;
/// This many live blocks of one stack are a pile.
pub const PILE_BLOCKS: u64 = 8;
const MOST_GRAPHS: usize = 3;
const MOST_FINDINGS: usize = 200;

#[derive(Default)]
struct Held {
    detached_bytes: u64,
    base_bytes: u64,
    view_bytes: u64,
    view_variable: usize,
}

/// Earlier findings stay where this look says nothing new: the variables may have gone out of scope.
pub fn update(
    process: &Process,
    blocks: &Blocks,
    variables: &Variables<'_>,
    look: (Vec<Holder>, bool),
) -> Vec<Finding> {
    let (mut holders, saw_all) = look;
    let site = |stack| process.accounts.iter().find_map(|account| account.site(stack));
    holders.sort_by_key(|holder| holder.block);
    let mut stacks: BTreeMap<StackId, Held> = BTreeMap::new();
    // For each variable: how many tensors with a graph it leads to, and the size and stack of one.
    let mut graphs: BTreeMap<usize, (usize, u64, StackId)> = BTreeMap::new();
    for sharers in holders.chunk_by(|a, b| a.block == b.block) {
        let Some(block) = blocks.get(sharers[0].block) else { continue };
        let held = stacks.entry(block.stack).or_default();
        for holder in sharers.iter().filter(|holder| holder.has_graph) {
            graphs.entry(holder.variable).or_insert((0, holder.bytes, block.stack)).0 += 1;
        }
        if sharers.iter().any(|holder| holder.has_graph) {
            continue;
        }
        held.detached_bytes += block.bytes;
        let covered = sharers.iter().map(|holder| holder.bytes).fold(0, u64::saturating_add);
        // A tensor does not tell who else has its block. But a search that was cut short would hardly find
        // the views of a whole pile, and none of their bases.
        let is_piled = site(block.stack).is_some_and(|site| site.live_blocks >= PILE_BLOCKS);
        let are_alone =
            sharers[0].references.map_or(saw_all || is_piled, |references| references == sharers.len());
        if are_alone && covered <= block.bytes / VIEW_FACTOR {
            (held.base_bytes, held.view_bytes) = (held.base_bytes + block.bytes, held.view_bytes + covered);
            held.view_variable = sharers[0].variable;
        }
    }

    let name = |variable| Frame::clip(variables.name(variable));
    // A list of losses, or else a running total, which is small.
    let mut graphs: Vec<_> = graphs.into_iter().collect();
    graphs.sort_by_key(|&(_, (count, bytes, _))| (Reverse(count), bytes));
    let mut found: Vec<_> = (graphs.iter().take(MOST_GRAPHS))
        .map(|&(variable, (_, _, stack))| Finding::Graph { stack, variable: name(variable) })
        .collect();
    for (&stack, held) in stacks.iter().filter(|(_, held)| held.detached_bytes >= LEAST_BYTES) {
        let &Held { detached_bytes, base_bytes, view_bytes, view_variable } = held;
        if base_bytes >= LEAST_BYTES {
            found.push(Finding::Views { stack, variable: name(view_variable), base_bytes, view_bytes });
        }
        if site(stack).is_some_and(|site| site.live_blocks > 2 && 2 * detached_bytes > site.live_bytes) {
            found.push(Finding::Detached { stack });
        }
    }
    let seen: HashSet<_> = stacks.keys().collect();
    let still_holds = |old: &&Finding| match old {
        Finding::Graph { .. } => graphs.is_empty(),
        _ => !seen.contains(&old.stack()),
    };
    found.extend(process.findings.iter().filter(still_holds).cloned());
    if found.len() > MOST_FINDINGS {
        let bytes = |stack| site(stack).map_or(0, |site| site.live_bytes);
        found.sort_by_key(|it| {
            Reverse(if matches!(it, Finding::Graph { .. }) { u64::MAX } else { bytes(it.stack()) })
        });
        found.truncate(MOST_FINDINGS);
    }
    found
}
