//! Other ways to write a model, with operators that can be split where its own cannot.

mod editor;
mod resize;
mod statistics;

use super::analysis::{Source, is_quantiser};
use crate::error::Result;
use crate::onnx::element::Element;
use crate::onnx::proto::{self, ModelProto};
use editor::{Editor, Record};

/// Each form changes the operators whose tensors are within one of these factors of the model's largest.
const REACHES: [u64; 3] = [2, 5, 12];

/// The main graph's nodes, with some replaced.
#[derive(PartialEq)]
pub struct Form<'a>(Vec<Record<'a>>);

impl<'a> Form<'a> {
    pub fn all(source: &Source<'a>) -> Vec<Self> {
        // A quantised model's outputs stay exact, and these change the rounding.
        if source.operators().iter().any(|it| is_quantiser(&it.kind) || it.kind.contains("Quantize")) {
            return Vec::new();
        }
        let sizes: Vec<_> = (0..source.operators().len()).map(|index| size(source, index)).collect();
        let made = source
            .operators()
            .iter()
            .flat_map(|it| &it.writes)
            .filter(|&&it| source.facts.tensors[it].is_active);
        let largest = made.map(|&tensor| source.graph.bytes(tensor)).max().unwrap_or(0);
        let (mut forms, mut original) = (Vec::new(), Editor::new(source));
        (0..sizes.len()).for_each(|index| original.keep(index));
        let original = Self(original.finish());
        for (reach, recomputes) in REACHES.into_iter().flat_map(|reach| [(reach, false), (reach, true)]) {
            let mut editor = Editor::new(source);
            for (index, size) in sizes.iter().enumerate() {
                let is_replaced = size.is_some_and(|size| size * reach >= largest)
                    && resize::separate(&mut editor, index)
                        .or_else(|| statistics::take_first(&mut editor, index, recomputes))
                        .is_some();
                if !is_replaced {
                    editor.keep(index);
                }
            }
            let form = Self(editor.finish());
            forms.extend((form != original && !forms.contains(&form)).then_some(form));
        }
        forms
    }

    pub fn model<'b>(&'b self, file: &'b [u8]) -> Result<ModelProto<'b>> {
        let mut model = proto::parse(file)?;
        model.graph.nodes = self.0.iter().map(|record| proto::parse_node(record)).collect::<Result<_>>()?;
        Ok(model)
    }
}

/// The bytes of an operator's largest tensor, if a form may replace it.
fn size(source: &Source, index: usize) -> Option<u64> {
    let (operator, node) = (&source.operators()[index], source.node(index));
    let ends = [*operator.reads.first()?, *operator.writes.first()?];
    let is_floats = ends.iter().all(|&it| source.is_plain(it) && source.element(it) == Element::FLOAT);
    let may_change = node.is_standard() && (resize::is_whole(source, index) || statistics::takes(&node));
    (may_change && is_floats && source.facts.tensors[ends[0]].is_active)
        .then(|| source.graph.bytes(ends[0]).max(source.graph.bytes(ends[1])))
}
