//! What the planner is asked: buffers, and how they may share bytes.

mod buffer;
mod check;
mod usage;

pub use buffer::{Buffer, Gap};
pub(crate) use check::Member;
pub use usage::Usage;

use crate::{Error, ErrorKind};

/// The most buffers, and the most permitted overlaps, in one problem.
pub(crate) const MAX_BUFFERS: usize = 1 << 26;
/// The limit on the sum of all sizes, alignments and the highest pin. It leaves the solvers room
/// to add and double offsets without checking.
pub(crate) const MAX_BYTES: u64 = 1 << 60;

/// Buffers to place in one arena. Each is known by its index, in the order of adding.
///
/// A problem holds at most 2²⁶ buffers, whose sizes and alignments, with the highest pin, sum to at
/// most 2⁶⁰ bytes. Faults that involve several buffers, such as a repeated name or colliding pins,
/// are reported when the problem is planned or verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problem {
    buffers: Vec<Buffer>,
    overlaps: Vec<Overlap>,
}

/// Leave for two buffers to share bytes; see [`Problem::permit_overlap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overlap {
    /// The index of the buffer that starts lower when they overlap.
    pub below: usize,
    /// The index of the other buffer.
    pub above: usize,
    /// The least distance between their starts.
    pub distance: u64,
}

impl Problem {
    /// A problem with no buffers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer and returns its index.
    ///
    /// # Errors
    /// If the lifetime is empty or reversed, a gap or pin makes no sense, or the problem is full.
    pub fn add(&mut self, mut buffer: Buffer) -> Result<usize, Error> {
        let index = self.buffers.len();
        buffer.sort_gaps();
        if let Some(fault) = buffer.fault() {
            return Err(Error::bad_input(&[index], format!("buffer {:?} {fault}", buffer.name())));
        }
        // A buffer cloned from another problem carries an index that may mean something else here.
        if let Some((parent, offset)) = buffer.parent() {
            self.check_fit(index, &buffer, parent, offset)?;
        }
        make_room(&mut self.buffers, "buffers")?;
        self.buffers.push(buffer);
        Ok(index)
    }

    /// Makes `child` a sub-buffer that lies `offset` bytes into `parent`. Nesting may be of any depth.
    ///
    /// The outermost parent is in use, whole, from the earliest start to the latest end of all that
    /// lies in it, and its sub-buffers share its bytes freely. None of them may have gaps. A
    /// sub-buffer's offset in the outermost parent must be a multiple of its own alignment.
    ///
    /// # Errors
    /// If the child reaches outside the parent or already has one, or an index is unknown.
    pub fn nest(&mut self, child: usize, parent: usize, offset: u64) -> Result<(), Error> {
        let buffer = self.get(child)?;
        if buffer.parent().is_some() {
            return Err(Error::bad_input(&[child], format!("buffer {:?} has two parents", buffer.name())));
        }
        self.check_fit(child, buffer, parent, offset)?;
        self.buffers[child].set_parent(parent, offset);
        Ok(())
    }

    /// Lets two live buffers share bytes, provided that `below` starts at least `distance` bytes
    /// lower than `above`. A convolution's output can overlap its dying input in this way.
    ///
    /// The two may still lie apart, in either order. Neither may be a sub-buffer: state the overlap
    /// between the outermost parents. Each pair can be permitted once.
    ///
    /// # Errors
    /// If an index is unknown, or the two are the same.
    pub fn permit_overlap(&mut self, below: usize, above: usize, distance: u64) -> Result<(), Error> {
        self.get(above)?;
        let name = self.get(below)?.name();
        if below == above {
            return Err(Error::bad_input(
                &[below],
                format!("buffer {name:?} is permitted to overlap itself"),
            ));
        }
        make_room(&mut self.overlaps, "permitted overlaps")?;
        self.overlaps.push(Overlap { below, above, distance });
        Ok(())
    }

    /// The buffers, by index.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The permitted overlaps.
    pub fn overlaps(&self) -> &[Overlap] {
        &self.overlaps
    }

    pub(crate) fn name(&self, index: usize) -> &str {
        self.buffers[index].name()
    }

    fn get(&self, index: usize) -> Result<&Buffer, Error> {
        self.buffers.get(index).ok_or_else(|| Error::bad_input(&[], format!("there is no buffer {index}")))
    }

    fn check_fit(&self, index: usize, child: &Buffer, parent: usize, offset: u64) -> Result<(), Error> {
        let outer = self.get(parent)?;
        if offset.checked_add(child.size()).is_some_and(|end| end <= outer.size()) {
            return Ok(());
        }
        let message = format!(
            "buffer {:?}, of {} bytes at offset {offset}, reaches outside its parent {:?} of {} bytes",
            child.name(),
            child.size(),
            outer.name(),
            outer.size()
        );
        Err(Error::bad_input(&[index, parent], message))
    }
}

fn make_room<T>(list: &mut Vec<T>, what: &str) -> Result<(), Error> {
    let count = list.len();
    if count >= MAX_BUFFERS {
        return Err(Error::bad_input(&[], format!("a problem holds at most {MAX_BUFFERS} {what}")));
    }
    let exhausted =
        |_| Error::new(ErrorKind::OutOfMemory, &[], format!("out of memory after {count} {what}"));
    list.try_reserve(1).map_err(exhausted)
}
