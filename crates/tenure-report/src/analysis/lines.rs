//! Adds bytes up by the user's line.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;
use tenure_profile::{Frame, FrameKind, StackId, Stacks};

/// The most parts that are named under a line.
const PARTS: usize = 12;

/// The innermost line of a stack that is the user's. All is null if there is none.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub source: Option<String>,
}

impl Location {
    pub fn of(stacks: &Stacks, stack: StackId) -> Self {
        stacks.own_line(stack).map_or_else(Self::default, |frame| Self {
            file: Some(frame.file.clone()),
            line: Some(frame.line),
            function: Some(frame.name.clone()),
            source: Some(frame.detail.clone()).filter(|source| !source.is_empty()),
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub location: Location,
    pub bytes: u64,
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
        let inner = || frames().take_while(|frame| !frame.is_own());
        let inside = inner().find(|frame| matches!(frame.kind, FrameKind::Python | FrameKind::Label));
        let inside = inside.filter(|_| inner().all(|frame| frame.kind != FrameKind::Module)).map(|frame| {
            let file = frame.file.rsplit("-packages/").next().unwrap_or_default();
            if file.is_empty() { frame.name.clone() } else { format!("{} in {file}", frame.name) }
        });
        let backward = frames().any(|frame| frame.kind == FrameKind::Backward);
        Self { module: module.map(module_name), inside, backward }
    }

    /// For people. Empty if there is nothing to add to the line.
    pub fn label(&self) -> String {
        let words = [self.module.as_deref(), self.inside.as_deref(), self.backward.then_some("backward")];
        words.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// A stack's frames, from the innermost out.
pub fn frames(stacks: &Stacks, stack: StackId) -> impl Iterator<Item = &Frame> {
    stacks.walk(stack).map(|frame| &stacks.frames()[frame as usize])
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

/// The lines, largest first.
pub fn by_line<'a>(shares: impl IntoIterator<Item = (&'a Stacks, StackId, u64)>) -> Vec<Line> {
    let mut lines: HashMap<_, (Location, HashMap<Origin, u64>)> = HashMap::default();
    for (stacks, stack, bytes) in shares.into_iter().filter(|share| share.2 > 0) {
        let key = stacks.own_line(stack).map(|frame| (&frame.file, frame.line));
        let (_, parts) =
            lines.entry(key).or_insert_with(|| (Location::of(stacks, stack), HashMap::default()));
        let part = parts.entry(Origin::of(stacks, stack)).or_default();
        *part = part.saturating_add(bytes);
    }
    let line = |(location, parts): (Location, HashMap<Origin, u64>)| {
        let mut parts: Vec<_> = parts.into_iter().map(|(origin, bytes)| Part { origin, bytes }).collect();
        parts.sort_by(|a, b| (Reverse(a.bytes), &a.origin).cmp(&(Reverse(b.bytes), &b.origin)));
        let bytes = parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add);
        parts.truncate(PARTS);
        Line { location, bytes, parts }
    };
    let mut lines: Vec<_> = lines.into_values().map(line).collect();
    lines.sort_by_cached_key(|line| (Reverse(line.bytes), line.location.file.clone(), line.location.line));
    lines
}
