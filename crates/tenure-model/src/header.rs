//! A plan as a C header.

use std::fmt::{self, Write};

use crate::{Format, Ram, Report};

impl Report {
    /// See [`ModelPlan::c_header`](crate::ModelPlan::c_header).
    pub fn c_header(&self, prefix: &str) -> String {
        Header { report: self, prefix }.to_string()
    }
}

struct Header<'a> {
    report: &'a Report,
    prefix: &'a str,
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { arena_bytes, alignment, tensors, subgraphs, order, warnings, format, ram, .. } =
            self.report;
        let name = identifier(self.prefix);
        let upper = name.to_ascii_uppercase();
        let graphs = || [tensors].into_iter().chain(subgraphs.iter().map(|subgraph| &subgraph.tensors));
        writeln!(f, "/* Tensor offsets, written by tenure. Tensors may share bytes: run the operators one")?;
        writeln!(f, "   at a time, in the stored order, or in that of {name}_order if it is here. */")?;
        writeln!(f, "#ifndef {upper}_PLAN_H\n#define {upper}_PLAN_H\n\n#include <stddef.h>\n")?;
        for warning in warnings {
            writeln!(f, "/* Warning: {} */", warning.replace(|c: char| !is_plain(c) && c != '"', "_"))?;
        }
        if *format == Format::Tflite {
            writeln!(
                f,
                "/* The planned tensors alone. This is NOT the size of TFLite Micro's arena, which also"
            )?;
            writeln!(f, "   holds its records. With --target, that size is below, as {upper}_RAM_BYTES. */")?;
        }
        writeln!(f, "#define {upper}_ARENA_BYTES {arena_bytes}u")?;
        if let Some(Ram { target, ram_bytes, unpriced, .. }) = ram {
            let least = if unpriced.is_empty() { "" } else { "LEAST_" };
            writeln!(f, "#define {upper}_{least}RAM_BYTES {ram_bytes}u /* on {target} */")?;
        }
        writeln!(f, "#define {upper}_ARENA_ALIGNMENT {alignment}u")?;
        writeln!(f, "#define {upper}_TENSOR_COUNT {}u\n", graphs().map(Vec::len).sum::<usize>())?;
        writeln!(f, "struct {name}_tensor {{\n    const char *name;\n    int subgraph;")?;
        writeln!(f, "    int index; /* in a TFLite subgraph's list, or -1 */")?;
        writeln!(f, "    size_t offset;\n    size_t bytes;\n}};\n")?;
        writeln!(f, "/* It ends with a null name. */")?;
        writeln!(f, "static const struct {name}_tensor {name}_tensors[] = {{")?;
        for (subgraph, tensors) in graphs().enumerate() {
            for tensor in tensors {
                let (name, index) = (Literal(&tensor.name), tensor.index.map_or(-1, |index| index as i64));
                writeln!(f, "    {{{name}, {subgraph}, {index}, {}u, {}u}},", tensor.offset, tensor.bytes)?;
            }
        }
        writeln!(f, "    {{NULL, 0, -1, 0u, 0u}}\n}};\n")?;
        if let Some(order) = order {
            writeln!(f, "/* The operators' positions in the file, first to run first. */")?;
            writeln!(f, "#define {upper}_OPERATOR_COUNT {}u", order.len())?;
            writeln!(f, "static const int {name}_order[] = {{")?;
            for line in order.chunks(16) {
                writeln!(
                    f,
                    "   {}",
                    line.iter().map(|position| format!(" {position},")).collect::<String>()
                )?;
            }
            writeln!(f, "}};\n")?;
        }
        writeln!(f, "#endif")
    }
}

pub fn identifier(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_lowercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("model_{name}") }
}

/// Whether it can end neither a string nor a comment, nor start a trigraph.
fn is_plain(character: char) -> bool {
    matches!(character, ' '..='~') && !matches!(character, '"' | '\\' | '?' | '*')
}

/// Users' text as a C string.
struct Literal<'a>(&'a str);

impl fmt::Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for byte in self.0.bytes() {
            // Three octal digits end an escape, which a hexadecimal one never does.
            if is_plain(byte.into()) { f.write_char(byte.into())? } else { write!(f, "\\{byte:03o}")? }
        }
        f.write_char('"')
    }
}
