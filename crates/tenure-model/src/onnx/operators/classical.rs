//! The operators of `ai.onnx.ml`, which converters of scikit-learn, XGBoost and LightGBM write.
//! Their input is a row of features, or a matrix with one such row for each example.

use super::family::{Family, rule};
use super::operands::{Operands, uncut};
use super::outputs::Outputs;
use crate::graph::Dim;
use crate::onnx::element::Element;
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::size::Size;

const SCALERS: &str = "ml.Binarizer ml.CategoryMapper ml.Imputer ml.LabelEncoder ml.Normalizer ml.Scaler";

pub const FAMILY: Family = Family {
    rules: &[
        rule(SCALERS, uncut),
        rule("ml.OneHotEncoder", |node| with_last(node.sizes(0)?, listed(node, "cats_"))),
        rule("ml.ArrayFeatureExtractor", extractor),
        rule("ml.FeatureVectorizer", |node| table(node, node.ints("inputdimensions").iter().flatten().sum())),
        rule("ml.DictVectorizer", |node| {
            Ok(Outputs::whole([1, listed(node, "int64_vocabulary") + listed(node, "string_vocabulary")]))
        }),
        rule("ml.CastMap", |node| match node.text("map_form") {
            "SPARSE" => Ok(Outputs::whole([1, node.int("max_map", 1)])),
            _ => Err(Stop::DependsOnData),
        }),
        rule("ml.ZipMap", |node| Ok(Outputs::whole([rows(node)?]))),
        rule("TfIdfVectorizer", n_grams),
        rule("ml.LinearRegressor", |node| table(node, node.int("targets", 1))),
        rule("ml.SVMRegressor", |node| table(node, 1)),
        rule("ml.TreeEnsemble ml.TreeEnsembleRegressor", |node| table(node, node.count("n_targets")?)),
        rule("ml.TreeEnsembleClassifier", |node| classified(node, classes(node))),
        rule("ml.LinearClassifier", |node| classified(node, classes(node).max(listed(node, "intercepts")))),
        rule("ml.SVMClassifier", support_vectors),
    ],
    kernel: |_, _| None,
};

fn rows(node: &Operands) -> Outcome<Size> {
    Ok(if let [rows, _, ..] = node.sizes(0)? { rows.clone() } else { 1.into() })
}

fn classes(node: &Node) -> Dim {
    listed(node, "classlabels_")
}

fn with_last(outer: &[Size], last: impl Into<Size>) -> Outcome<Outputs> {
    Ok(Outputs::whole(outer.iter().chain([&last.into()])))
}

fn table(node: &Operands, columns: Dim) -> Outcome<Outputs> {
    with_last(&[rows(node)?], columns)
}

/// A label for each row, and so many scores.
fn classified(node: &Operands, scores: Dim) -> Outcome<Outputs> {
    Ok(Outputs::whole([rows(node)?]).with_others([table(node, scores)?.first()]))
}

/// Without probabilities, they give a score for each pair of classes.
fn support_vectors(node: &Operands) -> Outcome<Outputs> {
    let (classes, by_pairs) =
        (classes(node), listed(node, "vectors_per_class") > 0 && listed(node, "prob_a") == 0);
    classified(node, if by_pairs { (classes * (classes - 1) / 2).max(2) } else { classes })
}

fn extractor(node: &Operands) -> Outcome<Outputs> {
    let picked = Size::product(node.sizes(1)?);
    match node.sizes(0)? {
        [] | [_] => with_last(&[1.into()], picked),
        [outer @ .., _] => with_last(outer, picked),
    }
}

fn n_grams(node: &Operands) -> Outcome<Outputs> {
    let last = node.ints("ngram_indexes").into_iter().flatten().max().ok_or("it has no ngram_indexes")?;
    with_last(node.sizes(0)?.split_last().ok_or("its input is a scalar")?.1, last + 1)
}

pub fn element(node: &Node, output: usize) -> Outcome<Element> {
    let text_or = |is_text, other| if is_text { Element::STRING } else { other };
    let input = node.input(0)?.element;
    Ok(match (node.kind(), output) {
        ("ArrayFeatureExtractor" | "Binarizer" | "Imputer" | "TreeEnsemble", _) => input,
        ("LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier", 0) => {
            text_or(listed(node, "classlabels_strings") > 0, Element::INT64)
        }
        ("CategoryMapper", _) => text_or(input != Element::STRING, Element::INT64),
        ("LabelEncoder", _) if node.opset < 2 => text_or(input != Element::STRING, Element::INT64),
        ("LabelEncoder", _) => match node.attribute("values_tensor").and_then(|it| it.tensor.as_ref()) {
            Some(values) => values.element,
            None if listed(node, "values_floats") > 0 => Element::FLOAT,
            None => text_or(listed(node, "values_strings") > 0, Element::INT64),
        },
        ("CastMap", _) if node.text("cast_to") == "TO_INT64" => Element::INT64,
        ("CastMap", _) => text_or(node.text("cast_to") == "TO_STRING", Element::FLOAT),
        ("DictVectorizer", _) => input.map_value().ok_or("its input is not a map")?,
        ("ZipMap", _) => Element::FLOAT.in_map(),
        _ => Element::FLOAT,
    })
}

/// The length of the list, of whichever type, whose name starts so.
fn listed(node: &Node, prefix: &str) -> Dim {
    let lists = node.attributes.iter().filter(|(name, _)| name.starts_with(prefix));
    lists.map(|(_, list)| (list.ints.len() + list.floats.len() + list.strings) as Dim).max().unwrap_or(0)
}
