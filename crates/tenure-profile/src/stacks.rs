//! Call stacks, as a tree in which each stack is its caller's stack and one more frame.

use serde::{Deserialize, Serialize};

use crate::{Invalid, require};

/// A frame's number, from 0 in the order of definition.
pub type FrameId = u32;
/// A stack's number. 0 is the empty stack, and the others follow in the order of definition.
pub type StackId = u32;

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameKind {
    /// A line of Python.
    Python,
    /// A call of an `nn.Module`. The name is its class, and the detail its path in the model.
    Module,
    /// The backward pass of the operation that the outer frames recorded.
    Backward,
    /// The operation was recorded for a backward pass.
    Recorded,
    /// Any other heading, such as a native thread or a size of block.
    Label,
}

/// One level of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// What it stands for.
    pub kind: FrameKind,
    /// The function, class or heading.
    pub name: String,
    /// Empty unless it is a line of Python.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// A line's source or a module's path. Empty if that is unknown.
    pub detail: String,
}

impl Frame {
    /// The most bytes in each text.
    pub const MAX_TEXT: usize = 1024;

    /// A frame that is not a line of Python.
    pub fn marker(kind: FrameKind, name: &str) -> Self {
        Self { kind, name: Self::clip(name), file: String::new(), line: 0, detail: String::new() }
    }

    /// A line of Python.
    pub fn python(function: &str, file: &str, line: u32) -> Self {
        Self { file: Self::clip(file), line, ..Self::marker(FrameKind::Python, function) }
    }

    /// As much of a text as a frame may hold.
    pub fn clip(text: &str) -> String {
        text[..text.floor_char_boundary(Self::MAX_TEXT)].to_owned()
    }

    /// Whether its source may be the argument of `python -c`, which is as secret as any other.
    pub fn is_from_command_line(&self) -> bool {
        self.file.starts_with("<string")
    }

    /// Whether it is a line of the user's: not of an installed package, of Python's own library, or
    /// of code that one of those generated.
    pub fn is_own(&self) -> bool {
        let file = &self.file;
        if file.starts_with('<') {
            let is_typed =
                ["<stdin>", "<python-input", "<ipython-input"].iter().any(|it| file.starts_with(it));
            // `python -c` shares its name with generated methods, such as a dataclass's `__init__`.
            return is_typed || file == "<string>" && !self.name.ends_with("__");
        }
        let mut before = "";
        let is_library = file.split(['/', '\\']).any(|part| {
            let parent = std::mem::replace(&mut before, part);
            matches!(part, "site-packages" | "dist-packages")
                || part.starts_with("torchinductor_")
                || matches!(parent, "lib" | "lib64") && part.starts_with("python3")
        });
        self.kind == FrameKind::Python && !is_library
    }
}

/// A process's frames and stacks.
#[derive(Debug, Default)]
pub struct Stacks {
    frames: Vec<Frame>,
    is_own: Vec<bool>,
    /// For stack 1 and on: the caller's stack, the frame, and the depth.
    nodes: Vec<(StackId, FrameId, u16)>,
}

impl Stacks {
    /// The most frames in a process.
    pub const MAX_FRAMES: usize = 1 << 17;
    /// The most stacks in a process.
    pub const MAX_STACKS: usize = 1 << 20;
    /// The most frames in a stack.
    pub const MAX_DEPTH: usize = 1024;

    /// Each frame, by its number.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// How many stacks there are, with the empty one.
    pub fn count(&self) -> usize {
        self.nodes.len() + 1
    }

    /// The caller's stack and the innermost frame. `None` for the empty stack.
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.nodes.get(stack.checked_sub(1)? as usize).map(|&(caller, frame, _)| (caller, frame))
    }

    /// How many frames a stack has.
    pub fn depth(&self, stack: StackId) -> usize {
        stack.checked_sub(1).map_or(0, |index| self.nodes[index as usize].2.into())
    }

    /// A stack's frames, from the innermost out.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(self.split(stack), |&(caller, _)| self.split(caller)).map(|(_, frame)| frame)
    }

    /// The innermost frame that [is the user's](Frame::is_own).
    pub fn own_line(&self, stack: StackId) -> Option<&Frame> {
        self.walk(stack).find(|&frame| self.is_own[frame as usize]).map(|frame| &self.frames[frame as usize])
    }

    /// Defines a frame.
    pub fn add_frame(&mut self, mut frame: Frame) -> Result<FrameId, Invalid> {
        require(self.frames.len() < Self::MAX_FRAMES, "a process may have at most 131,072 frames")?;
        let longest = frame.name.len().max(frame.file.len()).max(frame.detail.len());
        require(longest <= Frame::MAX_TEXT, "a frame's text may have at most 1,024 bytes")?;
        if frame.is_from_command_line() {
            frame.detail.clear();
        }
        self.is_own.push(frame.is_own());
        self.frames.push(frame);
        Ok(self.frames.len() as FrameId - 1)
    }

    /// Sets a frame's detail.
    pub fn set_detail(&mut self, frame: FrameId, detail: &str) -> Result<(), Invalid> {
        let frame = self.frames.get_mut(frame as usize).ok_or(Invalid("a frame is not defined"))?;
        if !frame.is_from_command_line() {
            frame.detail = Frame::clip(detail);
        }
        Ok(())
    }

    /// Defines a stack.
    pub fn add_stack(&mut self, caller: StackId, frame: FrameId) -> Result<StackId, Invalid> {
        self.check(caller)?;
        require((frame as usize) < self.frames.len(), "a frame is not defined")?;
        require(self.count() < Self::MAX_STACKS, "a process may have at most 1,048,576 stacks")?;
        let depth = self.depth(caller) + 1;
        require(depth <= Self::MAX_DEPTH, "a stack may have at most 1,024 frames")?;
        self.nodes.push((caller, frame, depth as u16));
        Ok(self.nodes.len() as StackId)
    }

    #[inline]
    pub(crate) fn check(&self, stack: StackId) -> Result<(), Invalid> {
        require((stack as usize) < self.count(), "a stack is not defined")
    }
}
