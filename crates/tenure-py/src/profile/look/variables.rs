//! The program's variables.
#![allow(unsafe_code)]

use foldhash::{HashMap, HashSet};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenure_profile::Frame;

use super::objects::{self, Object};
use crate::modules::{self, item};
use crate::profile::interpreter::Interpreter;
use crate::profile::python_stack;
use crate::text::text_of;

/// Objects of the user's classes are looked for among this many that are near packages' locals, and this many references of each.
const MOST_NEAR_OBJECTS: usize = 4000;
const MOST_NEAR_REFERENCES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Global,
    Local,
    /// An object of the user's class that a package's local leads to, as a data set is in a loader's worker.
    Instance,
    /// A local of a package's, whose name means nothing to the user.
    Foreign,
}

pub struct Variable<'py> {
    pub name: String,
    pub value: Object<'py>,
    pub scope: Scope,
    /// The index of the frame that alone can name it.
    pub frame: Option<usize>,
}

/// The globals of the user's modules, and the locals of every thread.
pub struct Variables<'py> {
    pub py: Python<'py>,
    /// In the order of their scopes.
    pub all: Vec<Variable<'py>>,
    /// The user's frames. The main module has one past its last line once it has ended.
    pub frames: Vec<Frame>,
    /// The names of the user's modules.
    own_modules: HashSet<String>,
    /// The addresses of all modules' globals, through which everything leads to everything.
    pub namespaces: HashSet<usize>,
    collector_was_on: bool,
}

fn is_own(frame: Frame) -> bool {
    frame.is_own() && python_stack::with(|stack| stack.packages.classify(frame).is_own()) == Some(true)
}

impl<'py> Variables<'py> {
    pub fn new(py: Python<'py>) -> Self {
        // SAFETY: the GIL is held. A collection would run the program's finalizers on this thread.
        let collector_was_on = unsafe { ffi::PyGC_Disable() } != 0;
        let (all, frames, own_modules, namespaces) = Default::default();
        let mut found = Self { py, all, frames, own_modules, namespaces, collector_was_on };
        let running = found.add_frames();
        for (name, globals) in modules::each(py) {
            let file = item(&globals, "__file__").and_then(|file| text_of(&file)).unwrap_or_default();
            let end = Frame::python("<module>", &file, u32::MAX);
            if name == "__main__" {
                let mut own = running.iter().filter(|it| it.0.is(&globals)).map(|it| it.1).peekable();
                let has_ended = own.peek().is_none().then_some(found.frames.len());
                let frame = own.rfind(|&it| found.frames[it].name == "<module>").or(has_ended);
                found.frames.push(end);
                found.add_globals(&globals, "", frame);
            } else if !file.is_empty() && is_own(end) {
                found.add_globals(&globals, &format!("{name}."), None);
            } else {
                found.namespaces.insert(globals.as_ptr().addr());
                continue;
            }
            found.own_modules.insert(name);
        }
        // Code that `exec` runs belongs to no module.
        for (globals, frame) in running {
            found.add_globals(&globals, "", Some(frame).filter(|&it| found.frames[it].name == "<module>"));
        }
        found.add_instances();
        // Of two names for one object, the first is told.
        found.all.sort_by_key(|it| (it.scope, it.name.starts_with('_')));
        found
    }

    /// The attributes of a class, if it is the user's.
    pub fn own_fields(&self, class: &Object<'py>) -> Option<Object<'py>> {
        let fields = objects::is_made_at_run_time(class).then(|| objects::fields(class))??;
        let module = text_of(&item(&fields, "__module__")?)?;
        self.own_modules.contains(&module).then(|| fields.into_any())
    }

    fn add_instances(&mut self) {
        let mut near: Vec<_> =
            self.all.iter().filter(|it| it.scope == Scope::Foreign).map(|it| it.value.clone()).collect();
        let (mut seen, mut own_classes) = (self.namespaces.clone(), HashMap::default());
        for index in 0..MOST_NEAR_OBJECTS {
            let Some(object) = near.get(index).cloned() else { break };
            let class = object.get_type();
            if !seen.insert(object.as_ptr().addr()) {
                continue;
            }
            if *own_classes.entry(class.as_ptr()).or_insert_with(|| self.own_fields(&class).is_some()) {
                let name = class.name().ok().and_then(|name| text_of(&name)).unwrap_or_default();
                self.all.push(Variable {
                    name: format!("{name}()"),
                    value: object,
                    scope: Scope::Instance,
                    frame: None,
                });
            } else {
                let mut references = 0..MOST_NEAR_REFERENCES;
                objects::each_referent(&object, |found| {
                    near.extend(Some(found).filter(objects::is_container));
                    references.next().is_some()
                });
            }
        }
    }

    /// Returns the globals of each of the user's frames, with its index.
    fn add_frames(&mut self) -> Vec<(Bound<'py, PyDict>, usize)> {
        let mut running = Vec::new();
        Interpreter::get().inspect(|interpreter| {
            interpreter.each_frame(self.py, |frame| {
                let Ok((globals, locals)) = frame.variables(self.py) else { return };
                let index = is_own(frame.describe()).then_some(self.frames.len());
                let scope = if index.is_some() { Scope::Local } else { Scope::Foreign };
                self.all.extend(locals.into_iter().map(|(name, value)| Variable {
                    name,
                    value,
                    scope,
                    frame: index,
                }));
                self.frames.extend(index.map(|_| frame.describe()));
                running.extend(globals.cast_into().ok().zip(index));
            });
        });
        running
    }

    fn add_globals(&mut self, globals: &Bound<'py, PyDict>, prefix: &str, frame: Option<usize>) {
        if self.namespaces.insert(globals.as_ptr().addr()) {
            self.all.extend(globals.iter().filter_map(|(name, value)| {
                let name = text_of(&name).filter(|name| !name.ends_with("__"))?;
                Some(Variable { name: format!("{prefix}{name}"), value, scope: Scope::Global, frame })
            }));
        }
    }
}

impl Drop for Variables<'_> {
    fn drop(&mut self) {
        if self.collector_was_on {
            // SAFETY: the GIL is held.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}
