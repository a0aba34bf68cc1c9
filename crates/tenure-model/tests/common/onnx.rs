//! Fields of `onnx.proto`, each as its encoded bytes.

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

pub fn nested(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(field << 3 | 2), &varint(content.len() as u64), content].concat()
}

pub fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    let import = |domain| nested(8, [nested(1, domain), number(2, 18)].concat());
    let imports = ["ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc", ""].map(import);
    [number(1, 10), nested(7, graph.concat()), imports.concat()].concat()
}

/// Of floats.
pub fn input(name: &str, shape: &[i64]) -> Vec<u8> {
    let shape: Vec<u8> = shape.iter().flat_map(|&size| nested(1, number(1, size))).collect();
    nested(11, [nested(1, name), nested(2, nested(1, [number(1, 1), nested(2, shape)].concat()))].concat())
}

pub fn output(name: &str) -> Vec<u8> {
    nested(12, nested(1, name))
}

/// A list of 64-bit integers.
pub fn constant(name: &str, values: &[i64]) -> Vec<u8> {
    let raw: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    nested(5, [number(1, values.len() as i64), number(2, 7), nested(8, name), nested(9, raw)].concat())
}

/// `kind` may follow its domain and a dot. `inputs` and `outputs` are names with commas between them.
pub fn node(kind: &str, inputs: &str, outputs: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    let names = |field, list: &str| list.split_terminator(',').flat_map(|name| nested(field, name)).collect();
    let (domain, kind) = kind.rsplit_once('.').unwrap_or(("", kind));
    nested(
        1,
        [names(1, inputs), names(2, outputs), nested(4, kind), nested(7, domain), attributes.concat()]
            .concat(),
    )
}

pub fn ints(name: &str, values: &[i64]) -> Vec<u8> {
    nested(5, [nested(1, name), values.iter().flat_map(|&value| number(8, value)).collect()].concat())
}

pub fn subgraph(name: &str, graph: &[Vec<u8>]) -> Vec<u8> {
    nested(5, [nested(1, name), nested(6, graph.concat())].concat())
}

/// Convolution, shape arithmetic, every rule, and a branch.
pub fn sample() -> Vec<u8> {
    let branch = |name, kind| subgraph(name, &[node(kind, "low", "inner", &[]), output("inner")]);
    model(&[
        input("image", &[1, 2, 8, 8]),
        input("weights", &[4, 2, 3, 3]),
        input("flag", &[]),
        constant("rest", &[-1]),
        node("Conv", "image,weights", "features", &[ints("pads", &[1; 4]), ints("strides", &[2, 2])]),
        node("Relu", "features", "active", &[]),
        node("Split", "active", "low,high", &[ints("axis", &[1])]),
        node("Cast", "flag", "test", &[ints("to", &[9])]),
        node("If", "test", "chosen", &[branch("then_branch", "Neg"), branch("else_branch", "Abs")]),
        node("Concat", "chosen,high", "joined", &[ints("axis", &[1])]),
        node("Shape", "joined", "outer", &[ints("end", &[2])]),
        node("Concat", "outer,rest", "target", &[ints("axis", &[0])]),
        node("Reshape", "joined,target", "rows", &[]),
        output("rows"),
    ])
}
