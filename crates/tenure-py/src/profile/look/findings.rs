//! From the objects that hold blocks, to the records that tell of them.

use std::collections::{BTreeMap, BTreeSet};

use tenure_profile::{Finding, Frame, Process, Record, Role, StackId};
use tenure_runtime::profile::{Block, PILE_BLOCKS, Recorder, with_recorder};

use super::holdings::Look;
use super::lines::{LEAST_BYTES, Line, find_graphs, find_lines};
use super::search::Search;
use super::sources::Sources;
use super::variables::Variables;

/// A view is small if its base is this many times larger.
const VIEW_FACTOR: u64 = 4;
/// A store is looked for in this many files.
const MOST_FILES: usize = 32;
const MOST_FINDINGS: usize = 200;

/// Looks, and puts what it finds in the profile.
pub fn record(variables: &Variables<'_>) -> Option<()> {
    let mut search = Search::run(variables);
    search.holders.sort_by_key(|holder| holder.block);
    let graphs = find_graphs(&search);
    // The recorder's lock is held only to look things up, since naming an object may allocate.
    let (lines, files, mut found) = with_recorder(|recorder| {
        recorder.wants_look = false;
        record_weights(recorder, &search);
        let (lines, process) = (find_lines(recorder, &search, &graphs), recorder.journal.process());
        let own = process.stacks.frames().iter().filter(|frame| frame.is_own());
        let files: BTreeMap<_, _> = own.map(|frame| (&frame.file, frame)).collect();
        let views = small_views(process, &search, &lines);
        (lines, files.into_values().take(MOST_FILES).cloned().collect(), views)
    })?;
    let mut look = Look { search: &search, graphs: &graphs, files, sources: Sources::new(variables.py) };
    let earlier = with_recorder(|recorder| recorder.journal.process().findings.clone())?;
    // A look at a line that has shrunk may have come after its pile's variable went out of scope.
    let outweighs = |old: &Finding, line: &Line<'_>| matches!(old, Finding::Held(it) if it.stack == line.stack && it.line_bytes > 2 * line.live_bytes);
    let mut examined = BTreeSet::new();
    for line in &lines {
        if !earlier.iter().any(|old| outweighs(old, line)) {
            let holdings = look.holdings(line);
            let is_outgrown = |old: &Finding| matches!(old, Finding::Held(it) if it.stack == line.stack && 2 * it.line_bytes <= line.live_bytes);
            examined.extend((!holdings.is_empty() || earlier.iter().any(is_outgrown)).then_some(line.stack));
            found.extend(holdings.into_iter().map(|it| Finding::Held(Box::new(it))));
        }
        found.extend(look.unused(line));
    }
    let seen: BTreeSet<_> = lines.iter().flat_map(|it| &it.found).map(|it| it.0.stack).collect();
    let unused: BTreeSet<_> =
        found.iter().filter(|it| matches!(it, Finding::Unused { .. })).map(Finding::stack).collect();
    found.extend(earlier.into_iter().filter(|old| match old {
        Finding::Views { stack, .. } => !seen.contains(stack),
        Finding::Held(holding) => !examined.contains(&holding.stack),
        _ => !unused.contains(&old.stack()),
    }));
    with_recorder(|recorder| {
        found.truncate(MOST_FINDINGS);
        recorder.journal.add(Record::Findings(found));
    })
}

fn record_weights(recorder: &mut Recorder, search: &Search<'_, '_>) {
    let parameters = search.tensors.iter().filter(|it| it.1.is_parameter);
    let mut stacks: BTreeMap<StackId, u64> = BTreeMap::new();
    for (address, bytes) in parameters.map(|it| (it.1.block, it.1.bytes)).collect::<BTreeMap<_, _>>() {
        // Pretrained weights often stay in their file's mapping.
        let block = recorder
            .mapping_at(address)
            .map(|stack| Block { stack, bytes })
            .or_else(|| recorder.block_at(address));
        block.into_iter().for_each(|block| *stacks.entry(block.stack).or_default() += block.bytes);
    }
    stacks.into_iter().for_each(|(stack, bytes)| recorder.journal.raise(stack, Role::Weights, bytes));
}

fn small_views(process: &Process, search: &Search<'_, '_>, lines: &[Line<'_>]) -> Vec<Finding> {
    let mut stacks: BTreeMap<StackId, (u64, u64, usize)> = BTreeMap::new();
    for &(block, sharers) in lines.iter().flat_map(|it| &it.found) {
        let covered =
            sharers.iter().map(|holder| holder.bytes.unwrap_or(u64::MAX)).fold(0, u64::saturating_add);
        // A tensor does not tell who else has its block. But a search that was cut short would hardly find
        // the views of a whole pile, and none of their bases.
        let mut sites = process.accounts.iter().filter_map(|account| account.site(block.stack));
        let is_sure = search.is_complete || sites.any(|site| site.live_blocks >= PILE_BLOCKS);
        let are_alone = sharers[0].references.map_or(is_sure, |references| references == sharers.len());
        if are_alone && covered <= block.bytes / VIEW_FACTOR && search.is_the_users(sharers[0].node) {
            let (bases, views, _) =
                stacks.entry(block.stack).or_insert((0, 0, search.nodes[sharers[0].node].variable));
            (*bases, *views) = (*bases + block.bytes, *views + covered);
        }
    }
    let finding = |(stack, (base_bytes, view_bytes, variable)): (_, (_, _, usize))| {
        let variable = Frame::clip(&search.variables.all[variable].name);
        (base_bytes >= LEAST_BYTES).then_some(Finding::Views { stack, variable, base_bytes, view_bytes })
    };
    stacks.into_iter().filter_map(finding).collect()
}
