//! From a problem to items: sub-buffers folded into their parents, and time compressed.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::item::{Item, Partner, Piece, Rules, Span, align_up, gcd, lcm};
use crate::problem::{MAX_BYTES, Member};
use crate::{Buffer, Error, Problem, verify};

pub struct Instance {
    /// By start, and the longest first among equals.
    pub(super) items: Vec<Item>,
    /// By buffer. Final for the buffers that use no bytes, and so are not items.
    pub(super) offsets: Vec<u64>,
    /// The height that those buffers need.
    pub(super) floor: u64,
    /// Divides every offset of every plan.
    pub(super) unit: u64,
    /// Divides every offset, and the height, of a plan in which nothing can move down.
    pub(super) granularity: u64,
    /// There are hints, and they collide neither with each other nor with a pin.
    pub(super) hints_agree: bool,
}

/// What a buffer and its sub-buffers require of its offset.
#[derive(Clone, Copy)]
struct Anchor {
    alignment: u64,
    pin: Option<u64>,
}

impl Anchor {
    fn of(buffer: &Buffer) -> Self {
        Self { alignment: buffer.alignment(), pin: buffer.pin() }
    }
}

impl Instance {
    pub fn new(problem: &Problem, members: &[Member]) -> Result<Self, Error> {
        let buffers = problem.buffers();
        let families = family_anchors(problem, members)?;
        let anchor = |index: usize| families.get(&index).copied().unwrap_or(Anchor::of(&buffers[index]));
        if buffers.iter().any(|buffer| buffer.pin().is_some())
            && let Some(collision) = verify::find_collision(problem, |index| anchor(index).pin)?
        {
            return Err(Error::bad_input(
                &collision.buffers,
                format!("the pinned {}", collision.describe(problem)),
            ));
        }

        let lifetimes = problem.held_lifetimes()?;
        let (mut offsets, mut floor, mut unit) = (vec![0; buffers.len()], 0, 0);
        let mut roots = Vec::new();
        for (index, buffer) in buffers.iter().enumerate().filter(|(_, buffer)| buffer.parent().is_none()) {
            let Anchor { alignment, pin } = anchor(index);
            offsets[index] = pin.unwrap_or(0);
            floor = floor.max(offsets[index] + buffer.size());
            if stretches(buffer, &lifetimes[index]).next().is_some() {
                let starts = buffer.gaps().iter().map(|gap| gap.used().start);
                unit = starts.chain([pin.unwrap_or(alignment)]).fold(unit, gcd);
                roots.push((lifetimes[index].clone(), index));
            }
        }
        let unit = unit.max(1);
        let times = roots.iter().flat_map(|(lifetime, index)| stretches(&buffers[*index], lifetime));
        let sections = Sections::new(times.map(|(time, _)| time));
        drop(lifetimes);
        roots.sort_unstable_by_key(|(lifetime, _)| lifetime.start);

        let mut items = Vec::with_capacity(roots.len());
        for (lifetime, index) in roots {
            let (buffer, Anchor { alignment, pin }) = (&buffers[index], anchor(index));
            let mut pieces = stretches(buffer, &lifetime).map(|(time, bytes)| Piece {
                span: sections.span(time),
                low: bytes.start,
                high: align_up(bytes.end, unit),
            });
            let (span, pieces) = if buffer.gaps().is_empty() {
                (pieces.next().map(|piece| piece.span), Vec::new())
            } else {
                let pieces: Vec<_> = pieces.collect();
                (pieces.iter().map(|piece| piece.span).reduce(Span::hull), pieces)
            };
            let hint = buffer.hint().filter(|&hint| hint <= MAX_BYTES && hint.is_multiple_of(alignment));
            let rules = (pin.is_some() || hint.is_some() || !pieces.is_empty())
                .then(|| Box::new(Rules { pin, hint, pieces, partners: Vec::new() }));
            let (span, size) = (span.unwrap_or_default(), buffer.size());
            items.push(Item {
                span,
                size,
                padded: align_up(size, unit),
                alignment,
                buffer: index as u32,
                rules,
            });
        }
        // Sizes break ties, so that the order of rows matters as little as it can.
        let key = |item: &Item| (item.span.start, Reverse((item.span.end, item.size)), item.buffer);
        if items.is_sorted_by_key(|item| item.span.start) {
            for tied in items.chunk_by_mut(|a, b| a.span.start == b.span.start) {
                tied.sort_unstable_by_key(key);
            }
        } else {
            // A gap at the start of a lifetime has moved it.
            items.sort_unstable_by_key(key);
        }
        link_partners(problem, &mut items, unit);
        let granularity = gcd(granularity(&items, unit), floor);
        let hints_agree = hints_agree(problem, &items)?;
        Ok(Self { items, offsets, floor, unit, granularity, hints_agree })
    }
}

/// One sweep tells, where trying each hint in turn may take more than the budget.
fn hints_agree(problem: &Problem, items: &[Item]) -> Result<bool, Error> {
    if items.iter().all(|item| item.hint().is_none()) {
        return Ok(false);
    }
    let mut offsets = vec![None; problem.buffers().len()];
    for item in items {
        offsets[item.buffer as usize] = item.pin().or(item.hint());
    }
    Ok(verify::find_collision(problem, |index| offsets[index])?.is_none())
}

/// The anchors of the buffers that have sub-buffers.
fn family_anchors(problem: &Problem, members: &[Member]) -> Result<HashMap<usize, Anchor>, Error> {
    let buffers = problem.buffers();
    let mut anchors = HashMap::new();
    let mut padding = 0u64;
    for &Member { index, root, offset } in members {
        let anchor = anchors.entry(root).or_insert(Anchor::of(&buffers[root]));
        let alignment = lcm(anchor.alignment, buffers[index].alignment());
        padding = padding.saturating_add(alignment - anchor.alignment);
        if padding > MAX_BYTES / 2 {
            return Err(problem.overflow(index));
        }
        let implied = buffers[index].pin().map(|pin| pin.checked_sub(offset));
        let pin = anchor.pin.or(implied.flatten());
        if implied.is_some_and(|implied| implied.is_none() || implied != pin)
            || pin.is_some_and(|pin| !pin.is_multiple_of(alignment))
        {
            let (inner, outer) = (problem.name(index), problem.name(root));
            let message =
                format!("buffer {inner:?} lies in {outer:?}, and no offset suits their pins and alignments");
            return Err(Error::bad_input(&[index, root], message));
        }
        *anchor = Anchor { alignment, pin };
    }
    Ok(anchors)
}

/// When a buffer uses which of its bytes.
fn stretches(buffer: &Buffer, lifetime: &Range<i64>) -> impl Iterator<Item = (Range<i64>, Range<u64>)> {
    let gaps = buffer.gaps();
    let starts = [lifetime.start].into_iter().chain(gaps.iter().map(|gap| gap.time().end));
    let ends = gaps.iter().map(|gap| gap.time().start).chain([lifetime.end]);
    let whole = starts.zip(ends).map(|(start, end)| (start..end, 0..buffer.size()));
    let partial = gaps.iter().map(|gap| (gap.time(), gap.used()));
    whole.chain(partial).filter(|(time, bytes)| !time.is_empty() && !bytes.is_empty())
}

/// The time of each section: a start that is followed by an end before any other start.
struct Sections(Vec<i64>);

impl Sections {
    fn new(times: impl Iterator<Item = Range<i64>>) -> Self {
        let (mut starts, mut ends): (Vec<_>, Vec<_>) = times.map(|time| (time.start, time.end)).unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        let mut starts = starts.into_iter().peekable();
        let last_start_before = |end| std::iter::from_fn(|| starts.next_if(|&start| start < end)).last();
        Self(ends.into_iter().filter_map(last_start_before).collect())
    }

    fn span(&self, time: Range<i64>) -> Span {
        let first = |from: i64| self.0.partition_point(|&section| section < from);
        Span::new(first(time.start), first(time.end))
    }
}

fn link_partners(problem: &Problem, items: &mut [Item], unit: u64) {
    if problem.overlaps().is_empty() {
        return;
    }
    let position: HashMap<_, _> =
        items.iter().enumerate().map(|(at, item)| (item.buffer as usize, at)).collect();
    for overlap in problem.overlaps() {
        let (Some(&low), Some(&high)) = (position.get(&overlap.below), position.get(&overlap.above)) else {
            continue;
        };
        if overlap.distance >= items[low].size || !items[low].span.meets(items[high].span) {
            continue;
        }
        let (near, far) = (align_up(overlap.distance, unit), items[high].padded);
        let shift = high as isize - low as isize;
        items[low].rules.get_or_insert_default().partners.push(Partner { shift, above: near, below: far });
        items[high].rules.get_or_insert_default().partners.push(Partner {
            shift: -shift,
            above: far,
            below: near,
        });
    }
}

fn granularity(items: &[Item], unit: u64) -> u64 {
    let mut granularity = 0;
    for item in items {
        let edges = item.pieces().flat_map(|piece| [piece.low, piece.high]);
        let distances = item.partners().iter().map(|partner| partner.above);
        granularity =
            edges.chain(distances).chain(item.pin()).fold(gcd(item.size, granularity), |a, b| gcd(b, a));
    }
    // An alignment that divides the granularity never moves an offset. Any other moves it to a multiple
    // of itself, and the smaller granularity that results may bring more alignments into play.
    while let Some(finer) = items
        .iter()
        .filter(|item| !granularity.is_multiple_of(item.alignment))
        .find_map(|item| Some(gcd(granularity, item.alignment)).filter(|&finer| finer < granularity))
    {
        granularity = finer;
    }
    if granularity == 0 { unit } else { granularity }
}
