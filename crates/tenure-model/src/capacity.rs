//! Holds a TFLite model to a capacity, which is that of the interpreter's whole arena.

use crate::error::Result;
use crate::{Embedded, Error, ErrorKind, ModelPlan, Ram};

impl ModelPlan {
    /// TFLite Micro's whole arena for `embedded`, or without it for the model as it was given. With
    /// no target, it is the largest that any of them needs.
    ///
    /// # Errors
    /// If the model is not TFLite.
    pub fn whole_arena(&self, embedded: Option<&Embedded>) -> Result<Ram> {
        self.require_tflite("has a whole arena")?;
        let file = embedded.map_or(&self.model.bytes[..], |embedded| &embedded.model);
        Ram::largest(file, &self.options.targets())
    }

    /// Whether an arena that [`whole_arena`](Self::whole_arena) gave is known to fit in `capacity` bytes.
    ///
    /// # Errors
    /// If it is larger, or only a lower bound.
    pub fn check_capacity(&self, ram: &Ram, capacity: u64) -> Result<()> {
        let Ram { target, ram_bytes, unpriced, .. } = ram;
        let message = match ram_bytes.checked_sub(capacity) {
            Some(over @ 1..) => format!(
                "it needs {}{ram_bytes} bytes on {target}, with its peak at {}, and that is {over} more \
                 than the capacity",
                if unpriced.is_empty() { "" } else { "at least " },
                self.report().peak.operator.as_deref().unwrap_or("its inputs or outputs"),
            ),
            _ if unpriced.is_empty() => return Ok(()),
            _ => format!(
                "it is not known to fit: it needs at least {ram_bytes} bytes on {target}, which leaves {} \
                 for operators whose needs are unknown: {unpriced:?}",
                capacity - ram_bytes
            ),
        };
        let lower_bound = if self.report().optimal { *ram_bytes } else { self.report().lower_bound };
        let kind = tenure_plan::does_not_fit(lower_bound, *ram_bytes, capacity).kind();
        Err(Error::new(ErrorKind::Planner(kind), message))
    }
}
