//! The operators of `ai.onnx.ml`, which converters of scikit-learn, XGBoost and LightGBM write.
//! Their input is a row of features, or a matrix with one such row for each example.

use crate::graph::{Dim, product};
use crate::onnx::element::Element;
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::value::Shape;

pub const DOMAIN: &str = "ai.onnx.ml";

pub fn shapes(node: &Node) -> Outcome<Vec<Shape>> {
    let input = node.shape(0)?;
    let rows = if input.len() > 1 { input[0] } else { 1 };
    let classes = listed(node, "classlabels_");
    let classified = |scores| Ok(vec![vec![rows], vec![rows, scores]]);
    Ok(vec![match node.kind() {
        "Binarizer" | "CategoryMapper" | "Imputer" | "LabelEncoder" | "Normalizer" | "Scaler" => {
            input.to_vec()
        }
        "OneHotEncoder" => [input, &[listed(node, "cats_")]].concat(),
        "ArrayFeatureExtractor" => match input {
            [] | [_] => vec![1, product(node.shape(1)?)],
            [outer @ .., _] => [outer, &[product(node.shape(1)?)]].concat(),
        },
        "FeatureVectorizer" => vec![rows, node.ints("inputdimensions").unwrap_or_default().iter().sum()],
        "DictVectorizer" => vec![1, listed(node, "int64_vocabulary") + listed(node, "string_vocabulary")],
        "CastMap" if node.text("map_form") == "SPARSE" => vec![1, node.int("max_map", 1)],
        "CastMap" => return Err(Stop::DependsOnData),
        "ZipMap" => vec![rows],
        "LinearRegressor" => vec![rows, node.int("targets", 1)],
        "SVMRegressor" => vec![rows, 1],
        "TreeEnsemble" | "TreeEnsembleRegressor" => vec![rows, node.count("n_targets")?],
        "TreeEnsembleClassifier" => return classified(classes),
        "LinearClassifier" => return classified(classes.max(listed(node, "intercepts"))),
        // Without probabilities, support vectors give a score for each pair of classes.
        "SVMClassifier" if listed(node, "vectors_per_class") > 0 && listed(node, "prob_a") == 0 => {
            return classified((classes * (classes - 1) / 2).max(2));
        }
        "SVMClassifier" => return classified(classes),
        _ => return Err(Stop::UnknownOperator),
    }])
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
