//! Finds packages that are installed outside `site-packages`, as by `pip install --target`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use tenure_profile::{Frame, FrameKind};

/// For each folder that has been seen: the names in it that an installer has written.
#[derive(Default)]
pub struct Packages(HashMap<PathBuf, HashSet<OsString>>);

impl Packages {
    /// Marks a frame that only seems to be the user's.
    pub fn classify(&mut self, frame: Frame) -> Frame {
        let is_installed = |path: &Path| {
            path.parent().zip(path.file_name()).is_some_and(|(folder, name)| {
                self.0.entry(folder.to_owned()).or_insert_with(|| installed_in(folder)).contains(name)
            })
        };
        let is_package = frame.is_own() && Path::new(&frame.file).ancestors().any(is_installed);
        Frame { kind: if is_package { FrameKind::Package } else { frame.kind }, ..frame }
    }
}

fn installed_in(folder: &Path) -> HashSet<OsString> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let records = entries.filter(|path| path.extension().is_some_and(|it| it == "dist-info"));
    let mut names = HashSet::default();
    for record in records.filter_map(|path| fs::read_to_string(path.join("RECORD")).ok()) {
        names.extend(record.lines().filter_map(|row| row.split(['/', ',']).next()).map(OsString::from));
    }
    names
}
