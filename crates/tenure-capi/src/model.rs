//! Planning an ONNX or TFLite file.

use std::ffi::c_char;
use std::{mem, slice};

use ::tenure_model::{Model, Options, Rule};

use crate::boundary::{Failure, destroy, new_handle, required, status, tenure_status, text};
use crate::layout::tenure_layout;
use crate::lifetimes::tenure_planner;

/// A model file, and the sizes to plan it for. Only one thread may change it at a time.
pub struct tenure_model {
    file: Model,
    options: Options,
}

/// A flag for planning a model: a reshape or a slice does not lie in its input.
pub const TENURE_NO_VIEWS: u32 = 1;
/// A flag for planning a model: an element-wise operator does not write over its input.
pub const TENURE_NO_IN_PLACE: u32 = 2;
/// A flag for planning a model: the inputs of a concatenation do not lie in its output.
pub const TENURE_NO_CONCATENATION: u32 = 4;

const RULES: [(u32, Rule); 3] = [
    (TENURE_NO_VIEWS, Rule::Views),
    (TENURE_NO_IN_PLACE, Rule::InPlace),
    (TENURE_NO_CONCATENATION, Rule::Concatenation),
];

/// Reads an ONNX or TFLite file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_model_open(path: *const c_char) -> *mut tenure_model {
    new_handle(|| {
        // SAFETY: the path is null or a C string.
        let path = unsafe { text(path) }?;
        let named = |failure: Failure| Failure { message: format!("{path}: {}", failure.message), ..failure };
        Ok(tenure_model {
            file: Model::open(path).map_err(|error| named(error.into()))?,
            options: Options::new(),
        })
    })
}

/// Destroys a model. Layouts planned from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_model_destroy(model: Option<Box<tenure_model>>) {
    destroy(model);
}

fn change(model: Option<&mut tenure_model>, set: impl FnOnce(Options) -> Options) -> Result<(), Failure> {
    required(model).map(|model| model.options = set(mem::take(&mut model.options)))
}

/// Gives a size to a named dimension of an ONNX model, such as "batch".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_model_set_dim(
    model: Option<&mut tenure_model>,
    symbol: *const c_char,
    size: u64,
) -> tenure_status {
    // SAFETY: the symbol is null or a C string.
    status(|| unsafe { text(symbol) }.and_then(|symbol| change(model, |options| options.dim(symbol, size))))
}

/// Gives the shape of an ONNX model's input, or the largest shape of a tensor that cannot be inferred.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_model_set_shape(
    model: Option<&mut tenure_model>,
    tensor: *const c_char,
    sizes: *const u64,
    rank: usize,
) -> tenure_status {
    status(|| {
        required((rank == 0 || !sizes.is_null()).then_some(()))?;
        // SAFETY: the name is null or a C string, and the caller has `rank` sizes there.
        let (tensor, shape) =
            unsafe { (text(tensor)?, if rank == 0 { &[] } else { slice::from_raw_parts(sizes, rank) }) };
        change(model, |options| options.shape(tensor, shape))
    })
}

/// Plans one block for a run of the operators in their stored order. tenure_layout_find gives the tensors by
/// name; weights are not among them. The planner may be null. `flags` is 0, or the TENURE_NO_ flags for the
/// ways of sharing bytes that your kernels lack.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_model_plan(
    model: Option<&tenure_model>,
    planner: Option<&tenure_planner>,
    flags: u32,
) -> *mut tenure_layout {
    new_handle(|| {
        let model = required(model)?;
        if RULES.iter().fold(flags, |rest, (flag, _)| rest & !flag) != 0 {
            return Err(Failure::invalid(format!("the flags {flags:#x} are unknown")));
        }
        let options = model.options.clone().planner(planner.map(|it| it.0.clone()).unwrap_or_default());
        let lacking = RULES.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, rule)| rule);
        Ok(tenure_layout(model.file.plan(&lacking.fold(options, Options::without))?.layout()?))
    })
}
