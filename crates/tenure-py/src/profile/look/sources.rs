//! The source of the user's files.

use std::rc::Rc;

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use tenure_profile::Frame;
use tenure_profile::source::Source;

use crate::modules::{self, item};
use crate::text::text_of;

pub struct Sources<'py> {
    py: Python<'py>,
    known: HashMap<String, Rc<Source>>,
}

impl<'py> Sources<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self { py, known: HashMap::default() }
    }

    /// The code of `python -c` is as secret as any argument, and has none.
    pub fn of(&mut self, frame: &Frame) -> Rc<Source> {
        let read = || match cached(self.py, &frame.file) {
            _ if frame.is_from_command_line() => Source::default(),
            Some(text) => Source::parse(&text, true),
            None => Source::read(&frame.file, true),
        };
        self.known.entry(frame.file.clone()).or_insert_with(|| Rc::new(read())).clone()
    }
}

/// A notebook's cells are no files. Their source is in Python's `linecache`.
fn cached(py: Python<'_>, file: &str) -> Option<String> {
    let entry = item(item(&modules::globals(py, "linecache")?, "cache")?.cast().ok()?, file)?;
    let lines = entry.cast::<PyTuple>().ok()?.iter().nth(2)?;
    lines.cast::<PyList>().ok()?.iter().map(|line| text_of(&line)).collect()
}
