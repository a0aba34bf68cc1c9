//! The stacks of all processes, with equal ones merged.

use foldhash::HashMap;
use serde::Serialize;
use tenure_profile::{Frame, FrameKind, Process, StackId};

use crate::analysis::lines::{self, Origin};

#[derive(Default, Serialize)]
pub struct Tree<'a> {
    /// Kind, name, file, line, detail, and whether it is the user's.
    frames: Vec<(FrameKind, &'a str, &'a str, u32, &'a str, bool)>,
    /// For stack 1 and on: its caller and its frame.
    stacks: Vec<(StackId, u32)>,
    /// What the text report says of a site, after its line.
    labels: Vec<String>,
    #[serde(skip)]
    frame_numbers: HashMap<(&'a Frame, bool), u32>,
    #[serde(skip)]
    stack_numbers: HashMap<(StackId, u32), StackId>,
    #[serde(skip)]
    label_numbers: HashMap<String, u32>,
}

impl<'a> Tree<'a> {
    /// A site's merged stack, its label, and whether it is an import's.
    pub fn site(&mut self, process: &'a Process, stack: StackId) -> (StackId, u32, bool) {
        // The page takes the innermost own frame for the line.
        let inside = process.stacks.inside_the_line(stack).count();
        let frames = lines::frames(&process.stacks, stack).enumerate();
        let frames: Vec<_> = frames.filter(|it| is_shown(it.1)).collect();
        let merged = frames.into_iter().rev().fold(0, |caller, (depth, frame)| {
            let is_own = depth >= inside && frame.is_own();
            let number = *self.frame_numbers.entry((frame, is_own)).or_insert_with(|| {
                self.frames.push((frame.kind, &frame.name, &frame.file, frame.line, &frame.detail, is_own));
                self.frames.len() as u32 - 1
            });
            *self.stack_numbers.entry((caller, number)).or_insert_with(|| {
                self.stacks.push((caller, number));
                self.stacks.len() as StackId
            })
        });
        let label = *self.label_numbers.entry(Origin::of(&process.stacks, stack).label()).or_insert_with_key(
            |label| {
                self.labels.push(label.clone());
                self.labels.len() as u32 - 1
            },
        );
        (merged, label, lines::is_import(&process.stacks, stack))
    }
}

/// Each call of a module passes through the same frames of PyTorch's, which say nothing.
fn is_shown(frame: &Frame) -> bool {
    let is_plumbing = frame.name.contains("_call_impl") && frame.file.ends_with("module.py");
    !matches!(frame.kind, FrameKind::Recorded | FrameKind::Content(_))
        && !is_plumbing
        && !frame.file.starts_with("<frozen ")
}
