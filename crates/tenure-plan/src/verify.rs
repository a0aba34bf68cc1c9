//! The only maker of a [`Plan`]. It works on the problem as stated, and uses nothing from `solve`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::{Error, ErrorKind, Problem};

/// Offsets for a problem's buffers that are known to break none of its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    offsets: Vec<u64>,
    arena_bytes: u64,
    lower_bound: u64,
}

impl Plan {
    /// Each buffer's offset from the start of the arena, by index. Sub-buffers are included.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// The size of the arena: the end of the highest buffer.
    pub fn arena_bytes(&self) -> u64 {
        self.arena_bytes
    }

    /// No plan for this problem is smaller. It is 0 for offsets that were only verified.
    pub fn lower_bound(&self) -> u64 {
        self.lower_bound
    }

    /// Whether the arena is as small as the lower bound.
    pub fn is_optimal(&self) -> bool {
        self.arena_bytes == self.lower_bound
    }
}

impl Problem {
    /// Checks offsets from any source, one for each buffer.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidPlan`] names the two buffers that collide, or one that is off its pin,
    /// its alignment or its place in its parent.
    pub fn verify(&self, offsets: Vec<u64>) -> Result<Plan, Error> {
        self.check()?;
        certify(self, offsets, 0)
    }
}

/// Verifies offsets for a problem that has passed [`Problem::check`].
pub(crate) fn certify(problem: &Problem, offsets: Vec<u64>, lower_bound: u64) -> Result<Plan, Error> {
    let invalid = |buffers: &[usize], message| Error::new(ErrorKind::InvalidPlan, buffers, message);
    let buffers = problem.buffers();
    if offsets.len() != buffers.len() {
        return Err(invalid(
            &[],
            format!("there are {} offsets for {} buffers", offsets.len(), buffers.len()),
        ));
    }
    let mut arena_bytes = 0;
    for (index, (buffer, &offset)) in buffers.iter().zip(&offsets).enumerate() {
        let fault = match (buffer.pin(), buffer.parent(), offset.checked_add(buffer.size())) {
            (Some(pin), ..) if pin != offset => format!("is not its pin, {pin}"),
            (_, Some((parent, at)), _) if offsets[parent].checked_add(at) != Some(offset) => {
                format!("is not {at} bytes into its parent {:?}", problem.name(parent))
            }
            _ if !offset.is_multiple_of(buffer.alignment()) => {
                format!("breaks its alignment of {}", buffer.alignment())
            }
            (.., None) => "overflows when its size is added".into(),
            (.., Some(end)) => {
                arena_bytes = arena_bytes.max(end);
                continue;
            }
        };
        return Err(invalid(&[index], format!("buffer {:?} is at {offset}, which {fault}", buffer.name())));
    }
    match find_collision(problem, |index| Some(offsets[index]))? {
        Some(collision) => Err(invalid(&collision.buffers, collision.describe(problem))),
        None => Ok(Plan { offsets, arena_bytes, lower_bound }),
    }
}

/// Two buffers that use one byte at one time.
pub(crate) struct Collision {
    pub buffers: [usize; 2],
    time: i64,
    offset: u64,
}

impl Collision {
    pub fn describe(&self, problem: &Problem) -> String {
        let [first, second] = self.buffers.map(|index| problem.name(index));
        format!("buffers {first:?} and {second:?} collide at time {}, offset {}", self.time, self.offset)
    }
}

/// Bytes of the arena that one buffer holds for a time.
struct Claim {
    buffer: usize,
    time: Range<i64>,
    bytes: Range<u64>,
}

impl Claim {
    fn shares_bytes(&self, other: &Self) -> bool {
        self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// The earliest collision among the buffers that have an offset.
pub(crate) fn find_collision(
    problem: &Problem,
    offset_of: impl Fn(usize) -> Option<u64>,
) -> Result<Option<Collision>, Error> {
    let mut claims = claims(problem, &offset_of)?;
    claims.sort_unstable_by_key(|claim| (claim.time.start, claim.buffer));
    let mut ends: Vec<_> = claims.iter().enumerate().map(|(at, claim)| (claim.time.end, at)).collect();
    ends.sort_unstable();
    let mut ends = ends.into_iter().peekable();

    let mut partners: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for overlap in problem.overlaps() {
        let apart =
            offset_of(overlap.above).zip(offset_of(overlap.below)).and_then(|(a, b)| a.checked_sub(b));
        if apart.is_some_and(|apart| apart >= overlap.distance) {
            partners.entry(overlap.below).or_default().insert(overlap.above);
            partners.entry(overlap.above).or_default().insert(overlap.below);
        }
    }

    // The live claims by address, and those of buffers with partners by buffer too.
    let mut live: BTreeMap<(u64, usize), &Claim> = BTreeMap::new();
    let mut partnered: HashMap<usize, &Claim> = HashMap::new();
    let partners_of = |claim: &Claim| partners.get(&claim.buffer).into_iter().flatten();
    for claim in &claims {
        while let Some((_, at)) = ends.next_if(|&(end, _)| end <= claim.time.start) {
            live.remove(&(claims[at].bytes.start, claims[at].buffer));
            partnered.remove(&claims[at].buffer);
        }
        let collides = |other: &&Claim| {
            claim.shares_bytes(other)
                && !partners.get(&claim.buffer).is_some_and(|own| own.contains(&other.buffer))
        };
        // Walk down to the first claim that lies wholly below. Whatever starts lower still and
        // reaches this far must overlap that one, and so is one of its partners.
        let mut rival = None;
        for (_, &other) in live.range(..(claim.bytes.end, 0)).rev() {
            let is_below = !claim.shares_bytes(other);
            rival = if is_below {
                partners_of(other).filter_map(|partner| partnered.get(partner).copied()).find(collides)
            } else {
                Some(other).filter(collides)
            };
            if is_below || rival.is_some() {
                break;
            }
        }
        if let Some(rival) = rival {
            let (buffers, offset) = ([rival.buffer, claim.buffer], rival.bytes.start.max(claim.bytes.start));
            return Ok(Some(Collision { buffers, time: claim.time.start, offset }));
        }
        live.insert((claim.bytes.start, claim.buffer), claim);
        if partners.contains_key(&claim.buffer) {
            partnered.insert(claim.buffer, claim);
        }
    }
    Ok(None)
}

fn claims(problem: &Problem, offset_of: impl Fn(usize) -> Option<u64>) -> Result<Vec<Claim>, Error> {
    let mut claims = Vec::new();
    for (index, (buffer, lifetime)) in problem.buffers().iter().zip(problem.held_lifetimes()?).enumerate() {
        let (None, Some(offset)) = (buffer.parent(), offset_of(index)) else { continue };
        let mut claim = |time: Range<i64>, bytes: Range<u64>| {
            if !time.is_empty() && !bytes.is_empty() {
                claims.push(Claim { buffer: index, time, bytes: offset + bytes.start..offset + bytes.end });
            }
        };
        let mut from = lifetime.start;
        for gap in buffer.gaps() {
            claim(from..gap.time().start, 0..buffer.size());
            claim(gap.time(), gap.used());
            from = gap.time().end;
        }
        claim(from..lifetime.end, 0..buffer.size());
    }
    Ok(claims)
}
