//! Resource variables, which get their bytes when the first assignment to them is prepared.

use std::collections::HashMap;

use super::kernels::Kernel;
use crate::error::Result;
use crate::graph::TensorId;

const SHARED_NAME: usize = 1;

#[derive(Default)]
pub struct Resources {
    /// By name: whether it has its bytes.
    variables: HashMap<String, bool>,
    handles: HashMap<TensorId, String>,
}

impl Resources {
    pub fn count(&self) -> u64 {
        self.variables.len() as u64
    }

    /// Returns the size of the variable that preparing this kernel allocates, if any.
    pub fn note(&mut self, kernel: &Kernel) -> Result<Option<u64>> {
        if let (Some("VAR_HANDLE"), Some(options), Some(handle)) =
            (kernel.builtin, kernel.options, kernel.output())
        {
            let name = options.text(SHARED_NAME)?;
            self.variables.entry(name.clone()).or_default();
            self.handles.insert(handle.id, name);
        }
        Ok(self.assign(kernel))
    }

    fn assign(&mut self, kernel: &Kernel) -> Option<u64> {
        let handle = kernel.input(0).filter(|_| kernel.builtin == Some("ASSIGN_VARIABLE"))?;
        let bytes = kernel.tensor(kernel.input(1)?).bytes();
        let had_bytes = std::mem::replace(self.variables.get_mut(self.handles.get(&handle.id)?)?, true);
        (!had_bytes).then_some(bytes)
    }
}
