use std::ops::Range;

/// Bytes that are needed for a span of time.
///
/// Lifetimes are half-open: a buffer that ends at 5 may share bytes with one that starts at 5.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    name: Box<str>,
    lifetime: Range<i64>,
    size: u64,
    alignment: u64,
    /// Boxed because most buffers have none, and there may be millions of buffers.
    extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Extras {
    pin: Option<u64>,
    hint: Option<u64>,
    parent: Option<(usize, u64)>,
    gaps: Vec<Gap>,
}

impl Buffer {
    /// A buffer of `size` bytes that may lie at any offset.
    pub fn new(name: impl Into<Box<str>>, lifetime: Range<i64>, size: u64) -> Self {
        Self { name: name.into(), lifetime, size, alignment: 1, extras: None }
    }

    /// Requires the offset to be a multiple of `alignment`, which need not be a power of two.
    #[must_use]
    pub fn with_alignment(mut self, alignment: u64) -> Self {
        self.alignment = alignment;
        self
    }

    /// Requires exactly this offset.
    #[must_use]
    pub fn with_pin(mut self, offset: u64) -> Self {
        self.extras().pin = Some(offset);
        self
    }

    /// Suggests an offset. The search starts from the hints that collide with nothing.
    #[must_use]
    pub fn with_hint(mut self, offset: u64) -> Self {
        self.extras().hint = Some(offset);
        self
    }

    /// Adds a time during which other buffers may use some or all of this one's bytes.
    #[must_use]
    pub fn with_gap(mut self, gap: Gap) -> Self {
        self.extras().gaps.push(gap);
        self
    }

    /// The name, which is unique within a problem.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lifetime as stated. Sub-buffers may keep the bytes in use for longer.
    pub fn lifetime(&self) -> Range<i64> {
        self.lifetime.clone()
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The number that must divide the offset.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// The required offset, if any.
    pub fn pin(&self) -> Option<u64> {
        self.extras.as_ref()?.pin
    }

    /// The suggested offset, if any.
    pub fn hint(&self) -> Option<u64> {
        self.extras.as_ref()?.hint
    }

    /// The parent's index and the offset in it, as set by [`Problem::nest`](crate::Problem::nest).
    pub fn parent(&self) -> Option<(usize, u64)> {
        self.extras.as_ref()?.parent
    }

    /// The gaps. Once the buffer is in a problem, they are in order of time.
    pub fn gaps(&self) -> &[Gap] {
        self.extras.as_ref().map_or(&[], |extras| &extras.gaps)
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(super) fn set_parent(&mut self, parent: usize, offset: u64) {
        self.extras().parent = Some((parent, offset));
    }

    pub(super) fn sort_gaps(&mut self) {
        if let Some(extras) = &mut self.extras {
            extras.gaps.sort_by_key(|gap| gap.time.start);
        }
    }

    /// What is wrong with this buffer on its own, as the end of a sentence about it.
    pub(super) fn fault(&self) -> Option<String> {
        let Range { start, end } = self.lifetime;
        if start >= end {
            let how = if start == end { "an empty" } else { "a reversed" };
            return Some(format!("has {how} lifetime, from {start} to {end}"));
        }
        if self.alignment == 0 {
            return Some("has an alignment of 0; use 1 for none".into());
        }
        if let Some(pin) = self.pin().filter(|pin| !pin.is_multiple_of(self.alignment)) {
            return Some(format!("is pinned at {pin}, which breaks its alignment of {}", self.alignment));
        }
        let mut earliest = start;
        for Gap { time, used } in self.gaps() {
            let fault = if time.is_empty() {
                "is empty or reversed"
            } else if time.start < start || time.end > end {
                "lies outside its lifetime"
            } else if time.start < earliest {
                "overlaps another gap"
            } else if used.start > used.end || used.end > self.size {
                "uses bytes outside the buffer"
            } else {
                earliest = time.end;
                continue;
            };
            return Some(format!("has a gap from {} to {} that {fault}", time.start, time.end));
        }
        None
    }
}

/// A part of a buffer's lifetime during which it uses only some of its bytes, or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    time: Range<i64>,
    used: Range<u64>,
}

impl Gap {
    /// No byte is used during `time`.
    pub fn new(time: Range<i64>) -> Self {
        Self { time, used: 0..0 }
    }

    /// Only these bytes, counted from the buffer's start, are used during `time`.
    pub fn using(time: Range<i64>, bytes: Range<u64>) -> Self {
        Self { time, used: bytes }
    }

    /// When the gap lasts.
    pub fn time(&self) -> Range<i64> {
        self.time.clone()
    }

    /// The bytes that stay in use; empty if none do.
    pub fn used(&self) -> Range<u64> {
        self.used.clone()
    }
}
