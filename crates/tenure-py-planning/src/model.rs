//! Planning a model file.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use tenure_model::{Kernels, Options, Rule};

use crate::arguments::Size;
use crate::plan::{interruptible, planner};
use crate::source::{Dims, Shapes, Source, Values, open, options, raise, warn};

/// A tensor's place in a model's arena.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct PlacedTensor {
    /// The model's own name, which in TFLite may be empty or repeated.
    name: String,
    /// In TFLite, its position in its subgraph's list.
    index: Option<usize>,
    /// Its shape.
    shape: Vec<u64>,
    /// Its size, not rounded.
    bytes: u64,
    /// From the start of the arena.
    offset: u64,
    /// When it is written. The inputs arrive at step 0, and each operator takes one step.
    first_step: usize,
    /// When it is last read.
    last_step: usize,
}

#[pymethods]
impl PlacedTensor {
    fn __repr__(&self) -> String {
        format!("<tenure.PlacedTensor {:?} of {} bytes at {}>", self.name, self.bytes, self.offset)
    }
}

fn placed(tensors: &[tenure_model::PlacedTensor]) -> Vec<PlacedTensor> {
    let convert = |tensor| {
        let tenure_model::PlacedTensor { name, index, shape, bytes, offset, first_step, last_step, .. } =
            tensor;
        PlacedTensor { name, index, shape, bytes, offset, first_step, last_step }
    };
    tensors.iter().cloned().map(convert).collect()
}

/// A TFLite file with a plan, or the original if a plan would not help.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct Embedded {
    /// The file to write.
    model: Py<PyBytes>,
    /// False if it is the original.
    changed: bool,
    /// What the plan gains in TFLite Micro, or why it was left out.
    explanation: String,
    /// With a target: TFLite Micro's whole arena for this file.
    ram_bytes: Option<u64>,
}

#[pymethods]
impl Embedded {
    fn __repr__(&self) -> String {
        format!("<tenure.Embedded: {}>", self.explanation)
    }
}

/// A verified plan for a model.
#[pyclass(frozen, module = "tenure")]
pub struct ModelPlan(tenure_model::ModelPlan);

#[pymethods]
impl ModelPlan {
    /// The size of the arena that the tensors fill.
    #[getter]
    fn arena_bytes(&self) -> u64 {
        self.0.report().arena_bytes
    }

    /// With a target: TFLite Micro's whole arena for the model as it was given.
    #[getter]
    fn ram_bytes(&self) -> Option<u64> {
        self.0.report().ram.as_ref().map(|ram| ram.ram_bytes)
    }

    /// The kinds of operator whose needs are unknown, and which make `ram_bytes` a lower bound.
    #[getter]
    fn unpriced(&self) -> Vec<String> {
        self.0.report().ram.iter().flat_map(|ram| ram.unpriced.clone()).collect()
    }

    /// No plan is smaller, given this order and these shared tensors.
    #[getter]
    fn lower_bound(&self) -> u64 {
        self.0.report().lower_bound
    }

    /// Whether the arena is as small as the lower bound.
    #[getter]
    fn optimal(&self) -> bool {
        self.0.report().optimal
    }

    /// The main graph's, those that share bytes included.
    #[getter]
    fn tensors(&self) -> Vec<PlacedTensor> {
        placed(&self.0.report().tensors)
    }

    /// The tensors of each branch, loop body or function, which lie in the same arena.
    #[getter]
    fn subgraphs(&self) -> Vec<Vec<PlacedTensor>> {
        self.0.report().subgraphs.iter().map(|subgraph| placed(&subgraph.tensors)).collect()
    }

    /// The arena after packing, and after each rule.
    #[getter]
    fn stages<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.report().stages.iter().map(|stage| (stage.name, stage.arena_bytes)).into_py_dict(py)
    }

    /// The operators' positions in the file, if they must run in another order than the stored one.
    #[getter]
    fn order(&self) -> Option<Vec<usize>> {
        self.0.report().order.clone()
    }

    /// The whole report, with the keys of `tenure plan --json`.
    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(self.0.report()).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// The plan as `tenure verify` reads it.
    fn to_csv(&self) -> PyResult<String> {
        let mut csv = Vec::new();
        tenure_formats::problem::write_plan(&mut csv, self.0.problem(), self.0.plan())?;
        Ok(String::from_utf8_lossy(&csv).into_owned())
    }

    /// The offsets as C, in identifiers that start with `prefix`.
    fn c_header(&self, prefix: &str) -> String {
        self.0.c_header(prefix)
    }

    /// The model with its operators in the plan's order.
    fn ordered_model<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        to_bytes(py, &self.0.ordered_model().map_err(|error| raise(py, error))?)
    }

    /// The TFLite model with the plan, and its order, where TFLite Micro reads them.
    fn embed(&self, py: Python<'_>) -> PyResult<Embedded> {
        let tenure_model::Embedded { model, changed, explanation, ram, .. } =
            self.0.embed().map_err(|error| raise(py, error))?;
        let ram_bytes = ram.map(|ram| ram.ram_bytes);
        Ok(Embedded { model: to_bytes(py, &model)?.unbind(), changed, explanation, ram_bytes })
    }

    fn __repr__(&self) -> String {
        format!("<tenure.ModelPlan of {} bytes, lower bound {}>", self.arena_bytes(), self.lower_bound())
    }
}

/// Unlike `PyBytes::new`, it raises when memory runs out.
fn to_bytes<'py>(py: Python<'py>, content: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, content.len(), |bytes| {
        bytes.copy_from_slice(content);
        Ok(())
    })
}

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(known, _)| known).collect();
        PyValueError::new_err(format!("bad {what} {name:?}: expected one of {names:?}"))
    })
}

/// Plan an ONNX or TFLite model, given as a path or as the file's content.
///
/// A plan for `kernels="reference"` gives wrong results with any but TFLite Micro's reference kernels.
/// A TFLite model's `capacity` bounds the whole arena of `embed()`'s file, on `target` or else on all.
#[pyfunction]
#[pyo3(signature = (
    model, *, dims = None, shapes = None, values = None, outside = Vec::new(), overwrite_inputs = false,
    alignment = None, without = Vec::new(), kernels = "any", reorder = false, target = None, capacity = None,
    time_limit = 10.0, steps = None,
))]
#[allow(clippy::too_many_arguments)]
pub fn plan_model(
    py: Python<'_>,
    model: Source<'_>,
    dims: Dims,
    shapes: Shapes,
    values: Values,
    outside: Vec<String>,
    overwrite_inputs: bool,
    alignment: Option<u64>,
    without: Vec<String>,
    kernels: &str,
    reorder: bool,
    target: Option<&str>,
    capacity: Option<Size>,
    time_limit: f64,
    steps: Option<u64>,
) -> PyResult<ModelPlan> {
    let kernels = choose("kernels", kernels, &[("any", Kernels::Any), ("reference", Kernels::Reference)])?;
    let options = options(py, dims, shapes, values, target)?;
    let mut options =
        alignment.into_iter().fold(options, Options::alignment).kernels(kernels).reorder(reorder);
    options = outside.into_iter().fold(options, Options::outside).overwrite_inputs(overwrite_inputs);
    let rules = [("views", Rule::Views), ("in-place", Rule::InPlace), ("concatenation", Rule::Concatenation)];
    for name in without {
        options = options.without(choose("rule", &name, &rules)?);
    }
    let (model, planner) = (open(py, model)?, planner(capacity, time_limit, steps)?);
    let plan = interruptible(py, |stop| model.plan(&options.planner(planner.stop_flag(stop))))?;
    let plan = plan.map_err(|error| raise(py, error))?;
    warn(py, &plan.report().warnings)?;
    Ok(ModelPlan(plan))
}
