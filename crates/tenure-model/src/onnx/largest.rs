//! What a loop's rehearsal finds.

use std::collections::HashMap;

use super::value::Value;

/// Each tensor at its largest, by the address of its name in the file, since subgraphs repeat names.
#[derive(Default)]
pub struct Largest(HashMap<*const u8, Value>);

impl Largest {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(&name.as_ptr())
    }

    pub fn add(&mut self, name: &str, value: &Value) -> Option<()> {
        let largest = self.get(name).unwrap_or(value).or(value).ok()?;
        self.0.insert(name.as_ptr(), largest);
        Some(())
    }
}
