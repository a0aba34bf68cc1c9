//! `tenure._planning`: the planner, the reports and the command. Its types and their documentation are in
//! `python/tenure/_planning.pyi`.
//!
//! It is a library apart from `tenure._native`, so that a hooked program does not carry its code.
#![allow(missing_debug_implementations)]

#[path = "../../tenure-py/src/arguments.rs"]
mod arguments;
mod fit;
mod model;
mod plan;
mod report;
mod source;

#[pyo3::pymodule]
mod _planning {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use tenure_cli::{Installation, Preload};

    #[pymodule_export]
    use crate::fit::{FittedModel, Tradeoff, fit_model, model_tradeoffs};
    #[pymodule_export]
    use crate::model::{Embedded, ModelPlan, PlacedTensor, plan_model};
    #[pymodule_export]
    use crate::plan::{Lifetime, NoPlanError, Plan, plan};
    #[pymodule_export]
    use crate::report::{Report, parse_size};

    #[pyfunction]
    fn run_command(py: Python<'_>, itself: Vec<OsString>, preload: PathBuf, arguments: Vec<OsString>) -> u8 {
        let python = itself.first().map(PathBuf::from).unwrap_or_default();
        py.detach(|| {
            tenure_cli::run(&Installation { itself, preload: Preload::File(preload), python }, arguments)
        })
    }
}
