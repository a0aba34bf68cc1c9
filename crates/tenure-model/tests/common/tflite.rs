//! A flatbuffer writer that is just enough for TFLite's schema.

#[derive(Clone)]
pub enum Item {
    Absent,
    Int(i32),
    Ints(Vec<i32>),
    Bytes(Vec<u8>),
    /// By field number.
    Table(Vec<Item>),
    List(Vec<Item>),
}

use Item::{Absent, Bytes, Int, Ints, List, Table};

/// Appends the item, and makes the word at `slot` hold it or refer to it.
fn write(out: &mut Vec<u8>, slot: usize, item: &Item) {
    if !matches!(item, Absent | Int(_)) {
        out.resize(out.len().next_multiple_of(4), 0);
    }
    let vtable = out.len();
    if let Table(fields) = item {
        let offsets = (4..).step_by(4).zip(fields).map(|(at, it)| if matches!(it, Absent) { 0 } else { at });
        let sizes = [4 + 2 * fields.len() as u16, 4 + 4 * fields.len() as u16];
        out.extend(sizes.into_iter().chain(offsets).flat_map(u16::to_le_bytes));
        out.resize(out.len().next_multiple_of(4), 0);
    }
    let start = out.len();
    let (first, content, children) = match item {
        Absent => return,
        Int(value) => return out[slot..slot + 4].copy_from_slice(&value.to_le_bytes()),
        Ints(values) => (values.len(), values.iter().flat_map(|it| it.to_le_bytes()).collect(), &[][..]),
        Bytes(bytes) => (bytes.len(), [bytes, &[0][..]].concat(), &[][..]),
        Table(fields) => (start - vtable, vec![0; 4 * fields.len()], &fields[..]),
        List(items) => (items.len(), vec![0; 4 * items.len()], &items[..]),
    };
    out[slot..slot + 4].copy_from_slice(&((start - slot) as u32).to_le_bytes());
    out.extend((first as u32).to_le_bytes().into_iter().chain(content));
    (start + 4..).step_by(4).zip(children).for_each(|(slot, child)| write(out, slot, child));
}

pub const CONV_2D: i32 = 3;
pub const TANH: i32 = 28;
pub const PAD: i32 = 34;
pub const IF: i32 = 118;
const CODES: [i32; 4] = [CONV_2D, TANH, PAD, IF];

/// Of floats, unless it has a buffer.
pub fn tensor(name: &str, shape: &[i32], buffer: i32) -> Item {
    Table(vec![Ints(shape.into()), Int(if buffer == 1 { 2 } else { 0 }), Int(buffer), Bytes(name.into())])
}

pub fn operator(code: i32, inputs: &[i32], outputs: &[i32], options: &[i32]) -> Item {
    let index = CODES.iter().position(|&known| known == code).unwrap() as i32;
    let options = Table(options.iter().copied().map(Int).collect());
    Table(vec![Int(index), Ints(inputs.into()), Ints(outputs.into()), Absent, options])
}

/// Its first tensor is its input, and its last its output.
pub fn subgraph(tensors: Vec<Item>, operators: Vec<Item>) -> Item {
    let last = tensors.len() as i32 - 1;
    Table(vec![List(tensors), Ints(vec![0]), Ints(vec![last]), List(operators)])
}

/// Buffer 1 pads an image by one pixel, and buffer 2 holds 3 × 3 weights.
pub fn model(subgraphs: Vec<Item>) -> Vec<u8> {
    model_with(CODES, subgraphs)
}

/// One operator of any kind, on tensors of these shapes and types. The last is its output.
pub fn lone_operator(code: i32, tensors: &[(Vec<i32>, i32)], options: &[i32]) -> Vec<u8> {
    let last = tensors.len() as i32 - 1;
    let operator = operator(CODES[0], &Vec::from_iter(0..last), &[last], options);
    let tensors = tensors.iter().map(|(shape, element)| Table(vec![Ints(shape.clone()), Int(*element)]));
    model_with([code; 4], vec![subgraph(tensors.collect(), vec![operator])])
}

fn model_with(codes: [i32; 4], subgraphs: Vec<Item>) -> Vec<u8> {
    let codes = codes.map(|code| Table(vec![Absent, Absent, Absent, Int(code)]));
    let padding = [0, 0, 1, 1, 1, 1, 0, 0].into_iter().flat_map(i32::to_le_bytes).collect();
    let buffers = [vec![], padding, vec![0; 36]].map(|data| Table(vec![Bytes(data)]));
    let entry = Table(vec![Bytes(b"note".into()), Int(0)]);
    let root = [
        Int(3),
        List(codes.into()),
        List(subgraphs),
        Absent,
        List(buffers.into()),
        Absent,
        List(vec![entry]),
    ];
    let mut out = b"\0\0\0\0TFL3".to_vec();
    write(&mut out, 0, &Table(root.into()));
    out
}

/// Overlapping layers, an operator in place, and a branch.
pub fn sample() -> Vec<u8> {
    let (image, small) = ([1, 8, 8, 1], [1, 4, 4, 1]);
    let tensors = vec![
        tensor("image", &image, 0),
        tensor("padding", &[4, 2], 1),
        tensor("padded", &[1, 10, 10, 1], 0),
        tensor("active", &[1, 10, 10, 1], 0),
        tensor("weights", &[1, 3, 3, 1], 2),
        tensor("features", &small, 0),
        tensor("chosen", &small, 0),
    ];
    let operators = vec![
        operator(PAD, &[0, 1], &[2], &[]),
        operator(TANH, &[2], &[3], &[]),
        operator(CONV_2D, &[3, 4, -1], &[5], &[1, 2, 2]),
        operator(IF, &[1, 5], &[6], &[1, 1]),
    ];
    model(vec![subgraph(tensors, operators), subgraph(vec![tensor("same", &small, 0)], vec![])])
}
