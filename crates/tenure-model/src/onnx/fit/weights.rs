//! Finds the files that hold a model's external weights.

use std::collections::BTreeSet;
use std::path::{Component, PathBuf};

use crate::Error;
use crate::error::Result;
use crate::onnx::wire::fields;

#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Sparse,
    Tensor,
}

/// Their paths from the model's folder. The model has been parsed, so its nesting is within the limit.
pub fn files(model: &[u8]) -> Result<Vec<PathBuf>> {
    let mut found = BTreeSet::new();
    search(model, Kind::Model, &mut found)?;
    let checked = |location: &str| {
        let path = PathBuf::from(location);
        let is_inside =
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        is_inside.then_some(path).ok_or_else(|| {
            Error::bad_input(format!("the weights at {location:?} lie outside the model's folder"))
        })
    };
    found.into_iter().map(checked).collect()
}

fn search<'a>(message: &'a [u8], kind: Kind, found: &mut BTreeSet<&'a str>) -> Result<()> {
    for field in fields(message) {
        let field = field?;
        let inner = match (kind, field.number) {
            (Kind::Model, 7) | (Kind::Attribute, 6) => Kind::Graph,
            (Kind::Model, 25) => Kind::Function,
            (Kind::Graph, 1) | (Kind::Function, 7) => Kind::Node,
            (Kind::Node, 5) => Kind::Attribute,
            (Kind::Graph, 15) | (Kind::Attribute, 22) => Kind::Sparse,
            (Kind::Graph | Kind::Attribute, 5) | (Kind::Sparse, 1 | 2) => Kind::Tensor,
            (Kind::Tensor, 13) => {
                let entry = fields(field.bytes).collect::<Result<Vec<_>>>()?;
                if entry.iter().any(|part| (part.number, part.bytes) == (1, b"location")) {
                    found.extend(
                        entry.iter().find(|part| part.number == 2).map(|part| part.text()).transpose()?,
                    );
                }
                continue;
            }
            _ => continue,
        };
        search(field.bytes, inner, found)?;
    }
    Ok(())
}
