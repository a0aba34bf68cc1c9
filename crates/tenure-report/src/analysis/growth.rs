//! Finds the sites that grow from step to step.
//!
//! A site *piles up* if what it still holds, each time that it allocates again, rises all through its
//! life. Its *loop* is the sites that were at work meanwhile. The pile is a leak unless the loop went on
//! without it, as with a cache that is full, or the loop only prepared for the work that followed, as
//! when a model is built or data is loaded.

use std::cmp::Reverse;

use foldhash::HashMap;
use tenure_profile::{
    Account, Content, Finding, Frame, FrameKind, Holding, Place, Process, Site, StackId, Stacks, Window,
};

use super::lines::{frames, is_import, key};

/// A line that has grown by less is no leak, unless that is a twentieth of the peak and an eighth of this.
const LEAST_BYTES: u64 = 256 << 10;
/// The same for memory that is no tensor: it must be many samples, and this share of the peak.
const LEAST_OTHER_BYTES: u64 = 4 << 20;
const LEAST_OTHER_SHARE: u64 = 100;
/// Fewer allocations show no trend.
const LEAST_WINDOWS: usize = 8;
const LEAST_RISING_WINDOWS: usize = 4;
/// A site in a loop allocates at least this often.
const LEAST_REPEATS: u64 = 4;
/// Where the program marks its steps, a pile must span this many.
const LEAST_STEPS: u64 = 3;
/// A steady leak makes a quarter of its growth in the last quarter of its loop. It must make this share.
const LATE_SHARE: f64 = 0.1;
const LEAST_HELD_SHARE: f64 = 0.1;
/// Each pile is compared with each site, largest first, up to this many comparisons in a job.
pub const MOST_COMPARISONS: usize = 200_000_000;

pub struct Growth<'a> {
    pub site: &'a Site,
    pub bytes: u64,
    /// The steps over which it grew, or 1.
    pub steps: u64,
}

/// What a site's stack says of it.
struct Role<'a> {
    site: &'a Site,
    first_clock: u64,
    line: Option<&'a Frame>,
    builds: bool,
    runs_model: bool,
    is_backward: bool,
}

impl<'a> Role<'a> {
    fn of(stacks: &'a Stacks, site: &'a Site) -> Option<Self> {
        let has = |kind| frames(stacks, site.stack).any(|frame| frame.kind == kind);
        Some(Self {
            site,
            first_clock: site.windows.first()?.clock,
            line: stacks.own_line(site.stack),
            // A server's handler does all of its work inside a constructor of the library's.
            builds: stacks.inside_the_line(site.stack).any(is_constructor)
                || frames(stacks, site.stack).any(|frame| frame.is_own() && is_constructor(frame)),
            runs_model: has(FrameKind::Module),
            is_backward: has(FrameKind::Backward),
        })
    }

    /// Whether it has freed blocks as it went.
    fn has_temporaries(&self) -> bool {
        self.site.allocations >= 2 * self.site.most_blocks
    }

    fn shares_line_with(&self, other: &Self) -> bool {
        let key = |role: &Self| role.line.map(key);
        self.line.is_some() && key(self) == key(other)
    }

    /// Whether it lies in another's line, or in what that calls.
    fn is_within(&self, stacks: &Stacks, other: &Self) -> bool {
        other.line.is_some_and(|line| frames(stacks, self.site.stack).any(|frame| key(frame) == key(line)))
    }
}

/// Whether a frame makes, copies or loads an object, or an optimiser's state.
fn is_constructor(frame: &Frame) -> bool {
    let function = frame.name.rsplit('.').next().unwrap_or_default();
    matches!(function, "__init__" | "deepcopy" | "from_pretrained" | "load_state_dict" | "_apply")
        || frame.file.ends_with("torch/serialization.py")
        || frame.file.contains("torch/optim/")
        || frame.name == "allocated before the recording"
}

/// What the looks have found of a stack's blocks, each with the share of them that it keeps.
pub fn holdings(process: &Process, stack: StackId) -> Vec<(&Holding, f64)> {
    let line = process.stacks.line_of(stack);
    let of_line = process.findings.iter().filter_map(|finding| match finding {
        Finding::Held(holding) if holding.stack == line => Some(&**holding),
        _ => None,
    });
    let seen = |holding: &Holding| Some(f64::from(holding.sites.iter().find(|site| site.0 == stack)?.1));
    let mut found: Vec<_> = of_line.clone().filter_map(|holding| Some((holding, seen(holding)?))).collect();
    // Graphs keep the rest, and several paths may lead to one.
    let inferred = of_line.filter(|holding| holding.sites.is_empty());
    let most = inferred.clone().map(|it| f64::from(it.share)).fold(0.0, f64::max);
    let sum: f64 = found.iter().map(|it| it.1).sum();
    let rest = if most > 0.0 { (1.0 - sum).max(0.0) } else { 0.0 };
    // Without one, the rest is the temporaries that the look has met, which are no part of a pile.
    found.iter_mut().for_each(|it| it.1 /= sum + rest);
    found.extend(
        inferred
            .map(|holding| (holding, rest * f64::from(holding.share) / most))
            .filter(|it| it.1 >= LEAST_HELD_SHARE),
    );
    found
}

/// Whether a constructor stores outside the object that it builds.
fn escapes_its_constructor((holding, _): &(&Holding, f64)) -> bool {
    let store = holding.store.as_ref().filter(|store| holding.is_global && is_constructor(store));
    let root = holding.path.split(['.', '[']).next().unwrap_or_default();
    store.is_some_and(|store| {
        store.detail.contains(&format!("{root}.")) || store.detail.contains(&format!("{root}["))
    })
}

/// A comprehension makes one value, however many blocks that takes. A line that adds it to a container may run again.
fn is_one_comprehension(frame: &Frame) -> bool {
    let code = frame.detail.split('#').next().unwrap_or_default();
    let (before, after) = code.split_once(" for ").unwrap_or_default();
    let is_comprehension = frame.name.ends_with("comp>")
        || frame.name.ends_with("<genexpr>")
        || before.contains(['[', '(', '{']) && after.contains(" in ");
    is_comprehension && !["] = ", ".append(", ".extend(", " += "].iter().any(|store| before.contains(store))
}

/// The tensors of the whole process's account are left to their own, which has them exactly.
pub fn leaks<'a>(
    process: &'a Process,
    account: &'a Account,
    peak: u64,
    comparisons: &mut usize,
) -> Vec<Growth<'a>> {
    let stacks = &process.stacks;
    let is_whole = account.place == Place::Process;
    let counts = |site: &&Site| {
        !is_whole || stacks.content(site.stack) != Content::Tensors && !is_import(stacks, site.stack)
    };
    let mut piles: Vec<_> =
        account.sites().iter().filter(counts).filter_map(|site| pile(site, is_whole)).collect();
    if piles.is_empty() {
        return piles;
    }
    let roles: Vec<_> = account.sites().iter().filter_map(|site| Role::of(&process.stacks, site)).collect();
    piles.sort_by_key(|pile| Reverse(pile.bytes));
    piles.truncate(*comparisons / roles.len());
    *comparisons -= piles.len() * roles.len();
    piles.retain(|pile| {
        Role::of(&process.stacks, pile.site)
            .is_some_and(|role| is_leak(process, account, &roles, &role, pile.bytes))
    });
    let line = |pile: &Growth<'_>| stacks.own_line(pile.site.stack).map(key);
    let mut lines: HashMap<_, u64> = HashMap::default();
    piles.iter().for_each(|pile| *lines.entry(line(pile)).or_default() += pile.bytes);
    let least = if is_whole {
        LEAST_OTHER_BYTES.max(peak / LEAST_OTHER_SHARE)
    } else {
        (peak / 20).clamp(LEAST_BYTES / 8, LEAST_BYTES)
    };
    piles.retain(|pile| lines[&line(pile)] >= least);
    piles
}

/// How much a site has piled up, if it has. One that is no tensor may have a buffer that grows in steps, among other blocks.
fn pile(site: &Site, is_other: bool) -> Option<Growth<'_>> {
    // It may have kept nothing for a long time.
    let floor = site.windows.get(1).filter(|_| site.windows.len() >= LEAST_WINDOWS)?.least_blocks;
    let level = site.windows.iter().rposition(|window| window.least_blocks <= floor && floor <= 2);
    let is_late = |&level: &usize| {
        level > 1
            && level + LEAST_RISING_WINDOWS <= site.windows.len()
            && site.windows[..level].iter().all(|it| it.least_blocks <= floor)
    };
    let windows = &site.windows[level.filter(is_late).unwrap_or(0)..];
    let last = windows.last()?;
    let quarters =
        [0, 1, 2, 3].map(|quarter| &windows[windows.len() * quarter / 4..windows.len() * (quarter + 1) / 4]);
    let floors = |figure: fn(&Window) -> u64| quarters.map(|it| it.iter().map(figure).min().unwrap_or(0));
    let rises = |floors: [u64; 4]| floors.is_sorted_by(|a, b| a < b);
    let bytes = floors(|window| window.least_bytes);
    let gains_blocks =
        rises(floors(|window| window.least_blocks)) && site.pause <= 2 * site.longest_pause + 2;
    // Blocks that are replaced by larger ones. Sizes that merely vary do not rise this evenly.
    let gains_size =
        windows.is_sorted_by(|a, b| a.most_bytes < b.most_bytes && a.least_bytes < b.least_bytes);
    let keeps_all = site.longest_pause + site.pause == 0;
    let top = site.live_bytes.max(if keeps_all || gains_size { last.most_bytes } else { last.least_bytes });
    // What came in the first quarter counts only as far as it fits the trend.
    let growth = top.saturating_sub(bytes[0]).min(2 * top.saturating_sub(bytes[1]));
    (rises(bytes)
        && (gains_blocks || gains_size || is_other && windows.is_sorted_by_key(|it| it.least_bytes)))
    .then(|| Growth { site, bytes: growth, steps: site.last_step - windows[0].step + 1 })
}

fn is_leak(process: &Process, account: &Account, roles: &[Role<'_>], pile: &Role<'_>, growth: u64) -> bool {
    let (site, start) = (pile.site, pile.first_clock);
    let middle = start.midpoint(site.last_clock);
    let is_in_loop = |role: &&Role<'_>| {
        role.site.allocations >= LEAST_REPEATS && (role.first_clock..=role.site.last_clock).contains(&middle)
    };
    let in_loop: Vec<_> = roles.iter().filter(is_in_loop).collect();
    let end = in_loop.iter().map(|role| role.site.last_clock).fold(site.last_clock, u64::max);
    if late_share(site, end - (end - start) / 4) < LATE_SHARE {
        return false;
    }
    if process.steps > LEAST_STEPS {
        return site.last_step - site.windows[0].step >= LEAST_STEPS;
    }

    let works = |role: &&&Role<'_>| role.has_temporaries() && !role.builds;
    let builds = pile.builds && !holdings(process, site.stack).iter().any(escapes_its_constructor);
    if builds && !in_loop.iter().any(|role| works(&role)) {
        return false;
    }
    // The layers of a single pass: gradients, or activations that one backward pass then uses up.
    let later = || roles.iter().filter(|role| role.first_clock > end);
    let is_used_up =
        || site.live_bytes == 0 && later().any(|role| role.is_backward && role.shares_line_with(pile));
    if in_loop.iter().all(|role| role.is_backward) || is_used_up() {
        return false;
    }
    let bytes = |sum: u64, role: &Role<'_>| sum.saturating_add(role.site.allocated_bytes);
    let is_step = |role: &Role<'_>| role.site.allocations >= LEAST_REPEATS && role.has_temporaries();
    let (count, count_after) = (end - start, account.clock() - 1 - end);
    let (bytes, bytes_after) = (in_loop.iter().copied().fold(0, bytes), later().fold(0, bytes));
    if in_loop.iter().any(|role| role.is_backward) {
        true
    } else if in_loop.iter().any(|role| role.runs_model) {
        count_after <= 2 * count && !later().any(|role| role.is_backward && is_step(role))
    } else if pile.line.is_some_and(is_one_comprehension)
        && in_loop.iter().filter(works).all(|role| role.is_within(&process.stacks, pile))
    {
        false
    } else if in_loop.iter().filter(works).any(|role| !role.shares_line_with(pile)) {
        // Another loop may follow that was the point of this one, or only a summary of the pile.
        if later().any(is_step) {
            count_after <= count / 4 && bytes_after <= bytes / 4
        } else {
            bytes_after <= bytes.saturating_add(2 * growth)
        }
    } else {
        // The loop does nothing but fill memory. That is loading, if anything at all comes of it.
        count_after <= count / 4 && bytes_after <= growth / 20
    }
}

/// The share of a site's growth that came after a time on the clock.
fn late_share(site: &Site, clock: u64) -> f64 {
    let points = site.windows.iter().map(|window| (window.clock, window.least_bytes as f64));
    let points: Vec<_> = points.collect();
    let &[(_, bottom), .., (before, below), (at, level)] = &points[..] else { return 0.0 };
    // The last window has no end, so it is taken to rise as the one before it did.
    let top =
        level + (level - below) * (site.last_clock - at) as f64 / at.saturating_sub(before).max(1) as f64;
    let points = [&points[..], &[(site.last_clock, top)]].concat();
    let then = points.windows(2).find(|pair| (pair[0].0..pair[1].0).contains(&clock)).map_or(top, |pair| {
        let ((from, low), (to, high)) = (pair[0], pair[1]);
        low + (high - low) * (clock - from) as f64 / (to - from) as f64
    });
    if top > bottom { (top - then) / (top - bottom) } else { 0.0 }
}

/// Whether a stack's blocks were made by an operation that autograd recorded.
pub fn is_recorded(stacks: &Stacks, stack: StackId) -> bool {
    frames(stacks, stack).next().is_some_and(|frame| frame.kind == FrameKind::Recorded)
}
