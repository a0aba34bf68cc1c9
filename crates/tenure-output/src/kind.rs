//! Tells by its content whether a file is an earlier output. What any release wrote must go on passing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// A kind of output. It replaces only a file of the same kind, or an empty one.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// For messages, such as "a trace".
    pub noun: &'static str,
    /// Whether a regular file that is not empty is of this kind.
    pub recognises: fn(&Path) -> io::Result<bool>,
}

#[allow(missing_docs, reason = "the nouns say it")]
impl Kind {
    pub const TRACE: Self = Self {
        noun: "a trace",
        recognises: |path| {
            let start = start(path)?;
            Ok(start.strip_prefix("op,id,size").is_some_and(|rest| rest.starts_with([',', '\r', '\n'])))
        },
    };
    pub const PLAN: Self = Self { noun: "a plan", recognises: is_plan };
    pub const PICTURE: Self = Self {
        noun: "a picture that tenure drew",
        recognises: |path| {
            let root = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 "#;
            let marks = [
                r#"" font-family="sans-serif" font-size="1"#,
                r#" y="24" font-size="16" font-weight="bold">"#,
            ];
            begins(path, root, &marks)
        },
    };
    pub const PAGE: Self = Self {
        noun: "a page that tenure wrote",
        recognises: |path| {
            let marks = ["content=\"default-src 'none';", "<title>Where the memory went</title>"];
            begins(path, "<!doctype html>", &marks)
        },
    };
    pub const HEADER: Self = Self {
        noun: "a header of offsets that tenure wrote",
        recognises: |path| begins(path, "/* Tensor offsets, written by tenure.", &[]),
    };
    pub const C_ARRAY: Self = Self {
        noun: "a C array that tenure wrote",
        recognises: |path| begins(path, "/* A TFLite model, written by tenure.", &[]),
    };
}

fn start(path: &Path) -> io::Result<String> {
    let mut start = Vec::new();
    File::open(path)?.take(64 << 10).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn begins(path: &Path, first: &str, marks: &[&str]) -> io::Result<bool> {
    start(path).map(|start| start.starts_with(first) && marks.iter().all(|mark| start.contains(mark)))
}

/// A problem may have the same columns, with offsets only in the rows that it pins.
fn is_plan(path: &Path) -> io::Result<bool> {
    let is_header = |line: &str| line.starts_with("id,lower,upper,size,") && line.ends_with(",offset");
    if !start(path)?.lines().next().is_some_and(is_header) {
        return Ok(false);
    }
    let (mut columns, mut row, mut is_quoted) = (None, Vec::new(), false);
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        // An id in quotes may span lines.
        is_quoted ^= line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        row.extend(line);
        if is_quoted {
            continue;
        }
        let row = std::mem::take(&mut row);
        let cells = row.trim_ascii_end().split(|&byte| byte == b',');
        let Some(columns) = columns else {
            columns = Some(cells.count());
            continue;
        };
        let is_number = |cell: &[u8]| !cell.is_empty() && cell.iter().all(u8::is_ascii_digit);
        let has_offset = cells.clone().count() >= columns && cells.clone().next_back().is_some_and(is_number);
        if !has_offset && !row.trim_ascii().is_empty() {
            return Ok(false);
        }
    }
    Ok(!is_quoted)
}
