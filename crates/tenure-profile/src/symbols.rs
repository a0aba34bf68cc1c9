//! From addresses in native code to functions and lines.
//!
//! Debug information can take more memory than the job does. So a process records addresses, and names them as it ends.
//! If it is killed first, the report does that.

use std::collections::BTreeMap;
use std::path::Path;

use addr2line::Loader;

use crate::source::Source;
use crate::{Frame, FrameKind, Stacks};

/// What tells a module from a later build of it.
pub fn stamp(module: &Path) -> String {
    let facts = module.metadata().ok().filter(|facts| facts.is_file());
    let time = facts.as_ref().and_then(|it| it.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok());
    facts.zip(time).map_or(String::new(), |(facts, time)| format!("{} {}", facts.len(), time.as_nanos()))
}

/// Turns each [`FrameKind::Address`] into a [`FrameKind::Native`]. Returns the modules that have changed or gone, whose
/// functions stay addresses.
pub fn resolve(stacks: &mut Stacks) -> Vec<String> {
    let mut modules: BTreeMap<(String, String), Vec<usize>> = BTreeMap::new();
    for (id, frame) in stacks.frames().iter().enumerate().filter(|(_, it)| it.kind == FrameKind::Address) {
        modules.entry((frame.file.clone(), frame.detail.clone())).or_default().push(id);
    }
    let mut missing = Vec::new();
    for ((module, recorded), ids) in modules {
        let is_there = !recorded.is_empty() && stamp(Path::new(&module)) == recorded;
        let loader = is_there.then(|| Loader::new(&module).ok()).flatten();
        for id in ids {
            let address = u64::from_str_radix(&stacks.frames()[id].name, 16).unwrap_or(0);
            let named = loader.as_ref().and_then(|loader| name(loader, &module, address));
            stacks.replace_frame(id, named.unwrap_or_else(|| native(&format!("{address:#x}"), &module, 0)));
        }
        missing.extend((!is_there && !recorded.is_empty()).then_some(module));
    }
    missing
}

fn native(function: &str, file: &str, line: u32) -> Frame {
    Frame { kind: FrameKind::Native, ..Frame::python(function, file, line) }
}

/// Of the functions that are inlined at an address, the innermost that is the user's, or else the one that has them all.
fn name(loader: &Loader, module: &str, address: u64) -> Option<Frame> {
    let mut outermost = None;
    let mut inlined = loader.find_frames(address).ok();
    while let Some(found) = inlined.as_mut().and_then(|frames| frames.next().ok()?) {
        let function = found.function.as_ref().and_then(|name| name.demangle().ok());
        let place = found.location.and_then(|location| location.file.zip(location.line));
        let Some((function, (file, line))) = function.zip(place) else { continue };
        let frame = native(&function, file, line);
        if frame.is_own() {
            return Some(Frame {
                detail: Source::read(file, false).text_at(line).unwrap_or_default(),
                ..frame
            });
        }
        outermost = Some(frame);
    }
    let symbol =
        || Some(native(&addr2line::demangle_auto(loader.find_symbol(address)?.into(), None), module, 0));
    outermost.or_else(symbol)
}
