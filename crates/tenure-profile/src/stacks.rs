//! Call stacks, as a tree in which each stack is its caller's stack and one more frame.

use crate::{Content, Frame, FrameKind, Invalid, require};

/// A frame's number, from 0 in the order of definition.
pub type FrameId = u32;
/// A stack's number. 0 is the empty stack, and the others follow in the order of definition.
pub type StackId = u32;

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

    /// The innermost frame that [is the user's](Frame::is_own). A nameless one counts only if there is no other.
    pub fn own_line(&self, stack: StackId) -> Option<&Frame> {
        let own = self.walk(stack).filter(|&frame| self.is_own[frame as usize]);
        let mut own = own.map(|frame| &self.frames[frame as usize]).peekable();
        let innermost = own.peek().copied();
        // Python runs `.pth` files as it starts.
        let is_start_up =
            || self.walk(stack).any(|frame| self.frames[frame as usize].file == "<frozen site>");
        own.find(|frame| !frame.is_nameless()).or_else(|| innermost.filter(|_| !is_start_up()))
    }

    /// The part of a stack that ends with [the user's line](Stacks::own_line), or the empty stack.
    pub fn line_of(&self, stack: StackId) -> StackId {
        let callers = std::iter::successors(Some(stack), |&stack| Some(self.split(stack)?.0));
        callers.into_iter().nth(self.inside_the_line(stack).count()).unwrap_or(0)
    }

    /// The frames that [the user's line](Stacks::own_line) called, from the innermost out.
    pub fn inside_the_line(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        let line = self.own_line(stack).map(std::ptr::from_ref);
        let frames = self.walk(stack).map(|frame| &self.frames[frame as usize]);
        frames.take_while(move |&frame| line != Some(frame))
    }

    /// What a stack's blocks are.
    pub fn content(&self, stack: StackId) -> Content {
        match self.split(stack).map(|(_, frame)| self.frames[frame as usize].kind) {
            Some(FrameKind::Content(content)) => content,
            _ => Content::Tensors,
        }
    }

    /// Says better what a frame is.
    pub(crate) fn replace_frame(&mut self, id: usize, frame: Frame) {
        (self.is_own[id], self.frames[id]) = (frame.is_own(), frame);
    }

    pub(crate) fn frames_mut(&mut self) -> &mut [Frame] {
        &mut self.frames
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
