//! What goes into firmware: a TFLite model's file, and the figures for its interpreter.

use std::path::Path;

use tenure::ByteSize;
use tenure_model::{CArray, Ram};

use crate::failure::Failure;
use crate::output::{self, count, table};

/// Writes a C array if the name asks for one, and otherwise the model itself.
pub fn write_model(path: &Path, model: &[u8], ram: Option<&Ram>) -> Result<(), Failure> {
    output::replace_file(path, |out| match CArray::for_path(path, model, ram) {
        Some(array) => write!(out, "{array}"),
        None => out.write_all(model),
    })
}

/// The whole arena with its parts, and the resolver's lines.
pub fn describe(ram: &Ram) -> String {
    let Ram { target, ram_bytes, tensor_bytes, record_bytes, unpriced, resolver, .. } = ram;
    let parts = [
        ("  tensors and scratch", *tensor_bytes),
        ("  records and kernels' data", *record_bytes),
        ("  more during start-up", ram_bytes.saturating_sub(tensor_bytes + record_bytes)),
    ];
    let row = |(label, bytes): (&str, u64)| vec![label.into(), count(bytes), ByteSize(bytes).to_string()];
    let rows: Vec<_> = parts.into_iter().filter(|&(_, bytes)| bytes > 0).map(row).collect();
    let least = if unpriced.is_empty() { "" } else { "at least " };
    let mut text = format!(
        "On {target}, TFLite Micro needs an arena of {least}{} bytes:\n{}",
        count(*ram_bytes),
        table(&rows)
    );
    if !unpriced.is_empty() {
        text += &format!(
            "\nThat is a lower bound, since the needs of these operators are unknown: {unpriced:?}."
        );
    }
    text += &format!("\n\ntflite::MicroMutableOpResolver<{}> resolver;", resolver.len());
    text.extend(resolver.iter().map(|call| format!("\nresolver.{call};")));
    text
}
