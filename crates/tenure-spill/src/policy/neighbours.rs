//! The guess where no loop is known. Programs use their memory in the order in which they made it, or in reverse, as a
//! backward pass does.

/// Which way from a touched page the next may lie.
#[derive(Clone, Copy, PartialEq)]
pub struct Direction {
    pub is_forward: bool,
    /// Whether it lies in another block.
    pub is_beyond: bool,
}

impl Direction {
    pub const ALL: [Self; 4] = [
        Self { is_forward: true, is_beyond: false },
        Self { is_forward: false, is_beyond: true },
        Self { is_forward: true, is_beyond: true },
        Self { is_forward: false, is_beyond: false },
    ];

    fn index(self) -> usize {
        2 * usize::from(self.is_forward) + usize::from(self.is_beyond)
    }
}

/// How many pages to fetch in each direction. That grows with each right guess, and shrinks with each wrong one.
pub struct Neighbours([usize; 4]);

impl Default for Neighbours {
    fn default() -> Self {
        Self([16; 4])
    }
}

impl Neighbours {
    pub const DEEPEST: usize = 128;

    pub fn depth(&self, direction: Direction) -> usize {
        self.0[direction.index()]
    }

    pub fn reward(&mut self, direction: Direction) {
        self.0[direction.index()] = Self::DEEPEST.min(self.depth(direction) + 2);
    }

    pub fn punish(&mut self, direction: Direction) {
        self.0[direction.index()] = self.depth(direction) * 15 / 16;
    }
}
