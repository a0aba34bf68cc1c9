//! The types of a buffer's values.

use std::ffi::CStr;

pub struct Element {
    pub name: &'static str,
    pub bytes: usize,
    /// DLPack's code for its kind.
    pub code: u8,
    /// The buffer protocol's format, where it has one.
    pub format: Option<&'static CStr>,
}

const fn element(name: &'static str, bytes: usize, code: u8, format: &'static CStr) -> Element {
    Element { name, bytes, code, format: if format.is_empty() { None } else { Some(format) } }
}

pub static BYTE: &Element = &ELEMENTS[0];

pub static ELEMENTS: [Element; 15] = [
    element("uint8", 1, 1, c"B"),
    element("uint16", 2, 1, c"H"),
    element("uint32", 4, 1, c"I"),
    element("uint64", 8, 1, c"Q"),
    element("int8", 1, 0, c"b"),
    element("int16", 2, 0, c"h"),
    element("int32", 4, 0, c"i"),
    element("int64", 8, 0, c"q"),
    element("float16", 2, 2, c"e"),
    element("float32", 4, 2, c"f"),
    element("float64", 8, 2, c"d"),
    element("bfloat16", 2, 4, c""),
    element("complex64", 8, 5, c"Zf"),
    element("complex128", 16, 5, c"Zd"),
    element("bool", 1, 6, c"?"),
];
