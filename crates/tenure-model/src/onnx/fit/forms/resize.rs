//! A Resize by any factor, as one along the rows and then one along the columns.
//!
//! The second makes nearly all of the bytes, and treats each row by itself. So it can be split.

use super::editor::Editor;
use crate::graph::product;
use crate::onnx::fit::analysis::Source;

const ROWS: usize = 2;
const COLUMNS: usize = 3;

/// Whether an operator enlarges an image, and cannot be split along its rows.
pub fn is_whole(source: &Source, index: usize) -> bool {
    let (node, is_cuttable) = (source.node(index), |axis| source.facts.cuttable.contains_key(&(index, axis)));
    let (Ok(old @ [_, _, _, _]), &[output]) = (node.shape(0), &source.operators()[index].writes[..]) else {
        return false;
    };
    // An operator that can be cut along the batch has no setting that ties the axes together.
    node.kind() == "Resize"
        && node.attribute("axes").is_none()
        && is_cuttable(0)
        && !is_cuttable(ROWS)
        && source.shape(output).get(COLUMNS) > Some(&old[COLUMNS])
}

pub fn separate(editor: &mut Editor, index: usize) -> Option<()> {
    is_whole(editor.source, index).then_some(())?;
    let (node, source) = (editor.source.node(index), editor.source);
    let mut inputs: Vec<String> = node.proto.inputs.iter().map(|&name| name.into()).collect();
    if node.shape(3).is_ok_and(|sizes| product(sizes) > 0) {
        let (old, others, last) =
            (editor.apply("Shape", &[&inputs[0]]), editor.ints(&[0, 1, 2]), editor.ints(&[3]));
        let (others, last) =
            (editor.apply("Gather", &[&inputs[3], &others]), editor.apply("Gather", &[&old, &last]));
        let first = [&inputs[..3], &[editor.concat(&[&others, &last])]].concat();
        inputs[0] = editor.repeat(index, &first, false);
    } else {
        let is_constant = source.facts.tensors[source.inputs(index).get(2).copied()??].is_constant;
        let &[batch, channels, rows, columns] = node.data(2).ok().filter(|_| is_constant)? else {
            return None;
        };
        inputs[2] = editor.floats(&[batch, channels, rows, 1.0]);
        inputs[0] = editor.repeat(index, &inputs, false);
        inputs[2] = editor.floats(&[1.0, 1.0, 1.0, columns]);
    }
    editor.repeat(index, &inputs, true);
    Some(())
}
