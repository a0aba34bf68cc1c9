//! The figures for a TFLite model's interpreter.

use tenure::ByteSize;
use tenure_model::Ram;

use crate::output::{count, table};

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
        text += &format!("\n{}", lower_bound(unpriced));
    }
    text += &format!("\n\ntflite::MicroMutableOpResolver<{}> resolver;", resolver.len());
    text.extend(resolver.iter().map(|call| format!("\nresolver.{call};")));
    text
}

/// Why a figure is only a lower bound.
pub fn lower_bound(unpriced: &[String]) -> String {
    let mut text = format!(
        "That is only a lower bound. TFLite Micro lacks these operators or their types, or their needs are \
         unknown: {unpriced:?}."
    );
    if unpriced.iter().any(|kind| kind == "DEQUANTIZE" || kind == "DENSIFY") {
        text += "\nIt cannot load float16 or sparse weights. `tenure fit` stores them as plain constants.";
    }
    text
}
