//! The files that a command is asked to write. It claims them all before it starts to work.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tenure_model::{CArray, Format, Model, Ram};
use tenure_output::{Kind, Output};

use crate::failure::Failure;
use crate::output;

const ONNX: Kind =
    Kind { noun: "an ONNX model", recognises: |path| Ok(format_of(path) == Some(Format::Onnx)) };
const TFLITE: Kind =
    Kind { noun: "a TFLite model", recognises: |path| Ok(format_of(path) == Some(Format::Tflite)) };

fn format_of(path: &Path) -> Option<Format> {
    Model::open(path).ok().filter(Model::is_well_formed).map(|model| model.format())
}

pub fn kind_of(model: &Model) -> Kind {
    if model.format() == Format::Onnx { ONNX } else { TFLITE }
}

pub fn claim(path: &Option<PathBuf>, kind: Kind, inputs: &[PathBuf]) -> Result<Option<Output>, Failure> {
    path.as_ref().map(|path| Output::claim(path, kind, inputs).map_err(Failure::bad_input)).transpose()
}

pub fn write(file: &Output, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    if file.is_standard_output() {
        output::give_way();
    }
    file.write(fill).map(drop).map_err(Failure::bad_input)
}

/// For a new form of a model, which may replace it; or for a C array of that, if the name asks for one.
pub fn claim_model(path: &Path, model: &Model) -> Result<Output, Failure> {
    let claim = match (is_array(path), model.format()) {
        (false, _) => Output::claim_in_place(path, kind_of(model), &model.files()),
        (true, Format::Tflite) => Output::claim(path, Kind::C_ARRAY, &model.files()),
        (true, _) => return Err(Failure::bad_input("only a TFLite model can be written as a C array")),
    };
    claim.map_err(Failure::bad_input)
}

/// Fails unless the model's external weights are beside `file`, or can be put there.
pub fn check_weights(file: &Output, model: &Model) -> Result<(), Failure> {
    if file.is_stream() { Ok(()) } else { model.check_weights(file.name()).map_err(Failure::bad_input) }
}

/// Nothing belongs beside a name such as /dev/null.
pub fn copy_weights(file: &Output, model: &Model) -> Result<(), Failure> {
    if file.is_stream() { Ok(()) } else { model.copy_weights(file.name()).map_err(Failure::bad_input) }
}

/// Writes a C array if the name asks for one, and otherwise the model itself.
pub fn write_model(file: &Output, model: &[u8], ram: Option<&Ram>) -> Result<(), Failure> {
    write(file, |out| match CArray::for_path(file.name(), model, ram) {
        Some(array) => write!(out, "{array}"),
        None => out.write_all(model),
    })
}

pub fn is_array(path: &Path) -> bool {
    CArray::for_path(path, &[], None).is_some()
}
