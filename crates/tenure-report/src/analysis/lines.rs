//! Adds bytes up by the user's line.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;
use tenure_profile::{Content, Frame, FrameKind, StackId, Stacks};

/// The most parts that are named under a line.
const PARTS: usize = 12;

/// The innermost line of a stack that is the user's. All is null if there is none. Native code without debug
/// information has its module for a file, and no line.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub source: Option<String>,
}

impl Location {
    pub fn of(stacks: &Stacks, stack: StackId) -> Self {
        stacks.own_line(stack).map(Self::from).unwrap_or_default()
    }
}

impl From<&Frame> for Location {
    fn from(frame: &Frame) -> Self {
        Self {
            file: Some(frame.file.clone()),
            line: Some(frame.line).filter(|&line| line > 0),
            function: Some(frame.name.clone()),
            source: Some(frame.detail.clone()).filter(|source| !source.is_empty()),
        }
    }
}

/// A frame's file and line, for a sentence.
pub fn short_position(stacks: &Stacks, frame: &Frame) -> String {
    shorten(stacks.frames().iter(), &frame.file, frame.line)
}

/// A position with as much of its path as tells it from the user's other files among some frames.
pub fn shorten<'a>(frames: impl Iterator<Item = &'a Frame>, file: &str, line: u32) -> String {
    let in_common =
        |other: &Frame| other.file.rsplit('/').zip(file.rsplit('/')).take_while(|(a, b)| a == b).count();
    let others = frames.filter(|it| it.file != file && in_common(it) > 0 && it.is_own());
    let start =
        file.rmatch_indices('/').nth(others.map(in_common).max().unwrap_or(0)).map_or(0, |it| it.0 + 1);
    if line > 0 { format!("{}:{line}", &file[start..]) } else { file[start..].to_owned() }
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub location: Location,
    pub bytes: u64,
    /// Whether a twentieth of the bytes or more come from samples.
    pub estimate: bool,
    /// The largest first.
    pub parts: Vec<Part>,
}

/// What a line's blocks were made by, further in.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    #[serde(flatten)]
    pub origin: Origin,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Origin {
    pub content: Content,
    /// The innermost `nn.Module`: its path, with `*` for each number, and its class.
    pub module: Option<String>,
    /// If there is no module inside the line: the innermost function of a package, or a heading.
    pub inside: Option<String>,
    pub backward: bool,
}

impl Origin {
    pub fn of(stacks: &Stacks, stack: StackId) -> Self {
        let frames = || frames(stacks, stack);
        let module = frames().find(|frame| frame.kind == FrameKind::Module);
        let inner = || stacks.inside_the_line(stack);
        let content = stacks.content(stack);
        let inside = inner().find(|frame| frame.is_python() || frame.kind == FrameKind::Label);
        let inside = inside.filter(|_| inner().all(|frame| frame.kind != FrameKind::Module)).map(|frame| {
            match within_library(&frame.file) {
                _ if is_import(stacks, stack) => "import".to_owned(),
                "" => frame.name.clone(),
                file => format!("{} in {file}", frame.name),
            }
        });
        let backward = frames().any(|frame| frame.kind == FrameKind::Backward);
        Self { content, module: module.map(module_name), inside, backward }
    }

    /// For people. Empty if there is nothing to add to the line.
    pub fn label(&self) -> String {
        let content = Some(self.content).filter(|&it| it != Content::Tensors).map(Content::label);
        let words =
            [self.module.as_deref(), self.inside.as_deref(), self.backward.then_some("backward"), content];
        words.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// A path from the folder of packages, or from Python's library.
fn within_library(file: &str) -> &str {
    let in_python = || file.rsplit_once("/lib/python3")?.1.split_once('/');
    file.rsplit_once("-packages/").or_else(in_python).map_or(file, |it| it.1)
}

/// A stack's frames, from the innermost out.
pub fn frames(stacks: &Stacks, stack: StackId) -> impl Iterator<Item = &Frame> {
    stacks.walk(stack).map(|frame| &stacks.frames()[frame as usize])
}

/// Whether a stack's blocks are what importing a package takes.
pub fn is_import(stacks: &Stacks, stack: StackId) -> bool {
    stacks.content(stack) != Content::Tensors && stacks.inside_the_line(stack).any(Frame::is_import)
}

/// The layers of a model are alike, and are more telling together.
fn module_name(frame: &Frame) -> String {
    if frame.detail.is_empty() {
        return frame.name.clone();
    }
    let path = frame
        .detail
        .split('.')
        .map(|name| if name.bytes().all(|it| it.is_ascii_digit()) { "*" } else { name });
    format!("{} ({})", path.collect::<Vec<_>>().join("."), frame.name)
}

/// What tells lines apart. Without a number, it is the function.
pub fn key(frame: &Frame) -> (&str, u32, &str) {
    (&frame.file, frame.line, if frame.line == 0 { &frame.name } else { "" })
}

/// The lines, largest first.
pub fn by_line<'a>(shares: impl IntoIterator<Item = (&'a Stacks, StackId, u64)>) -> Vec<Line> {
    let mut lines: HashMap<_, (Location, HashMap<Origin, u64>)> = HashMap::default();
    for (stacks, stack, bytes) in shares.into_iter().filter(|share| share.2 > 0) {
        let key = stacks.own_line(stack).map(key);
        let (_, parts) =
            lines.entry(key).or_insert_with(|| (Location::of(stacks, stack), HashMap::default()));
        let part = parts.entry(Origin::of(stacks, stack)).or_default();
        *part = part.saturating_add(bytes);
    }
    let line = |(location, parts): (Location, HashMap<Origin, u64>)| {
        let mut parts: Vec<_> = parts.into_iter().map(|(origin, bytes)| Part { origin, bytes }).collect();
        parts.sort_by(|a, b| (Reverse(a.bytes), &a.origin).cmp(&(Reverse(b.bytes), &b.origin)));
        let bytes = parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add);
        let sampled = parts.iter().filter(|part| part.origin.content.is_estimate()).map(|part| part.bytes);
        let estimate = sampled.fold(0, u64::saturating_add) >= bytes.div_ceil(20);
        parts.truncate(PARTS);
        Line { location, bytes, estimate, parts }
    };
    let mut lines: Vec<_> = lines.into_values().map(line).collect();
    lines.sort_by_cached_key(|line| {
        (Reverse(line.bytes), line.location.file.clone(), line.location.line, line.location.function.clone())
    });
    lines
}
