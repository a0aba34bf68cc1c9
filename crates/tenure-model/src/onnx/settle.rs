//! Settles a node's outputs: as inferred where that works, and otherwise as the user or the model states them.

use super::doubts::{self, Doubt};
use super::element::Element;
use super::flags::{ANY_SIZES, flag};
use super::node::{Node, Stop};
use super::outputs::Inferred;
use super::proto::{Dimension, ValueInfo};
use super::value::{Sequence, Shape, Value};
use super::walk::{Scope, Walker};
use super::{monotone, operators};
use crate::Error;
use crate::error::Result;
use crate::graph::{Operator, TensorId, check_shape, product};

/// Complex64, which stands for any type of up to 64 bits: nothing is cast to it.
const ANY_ELEMENT: Element = Element(14);

impl<'a> Walker<'a> {
    /// Each output's value, or `None` for an omitted one.
    pub fn settle(
        &mut self,
        scope: &Scope<'a, '_>,
        node: &Node<'a>,
        operator: &Operator,
        inferred: Vec<Inferred>,
    ) -> Result<Vec<Option<Value>>> {
        let (mut inferred, mut values, mut is_stuck) = (inferred.into_iter(), Vec::new(), false);
        for (index, &name) in node.proto.outputs.iter().enumerate() {
            let output = inferred.next();
            if name.is_empty() {
                values.push(None);
                continue;
            }
            let mut output = output.ok_or_else(|| failure(node, operator, "it has too many outputs"))?;
            if !self.may_guess {
                monotone::confine(node, &mut output);
            }
            let Inferred { mut value, stop, worst } = output;
            let (given, declared) = (self.bindings.shape(name), scope.declared.get(name).copied());
            let mut verdict = Ok(());
            let rehearsed =
                self.largest.get(name).filter(|_| given.is_none() && (stop.is_some() || value.is_bound));
            let checked = match (stop, given, rehearsed) {
                (.., Some(rehearsed)) => Ok(rehearsed.in_place_of(&value)),
                (Some(Stop::Invalid(fault)), ..) if !value.is_bound => {
                    return Err(self.misfit(node, operator, &fault));
                }
                (None, given, _)
                    if !value.is_bound || given.as_ref().is_none_or(|given| *given == value.shape) =>
                {
                    if given.is_some_and(|given| given != value.shape) {
                        let fault = format!("{name:?} is {:?}, not the shape given", value.shape);
                        verdict = Err(failure(node, operator, &fault));
                    }
                    check_shape(&value.shape).map(|()| value)
                }
                (stop, given, _) => {
                    let stop = stop.unwrap_or(Stop::DependsOnData);
                    value.is_bound |= matches!(stop, Stop::DependsOnData | Stop::DependsOnInputs(_));
                    if value.element == Element::default() {
                        self.give_element(&mut value, node, name, declared);
                        value.sequence =
                            declared.filter(|info| info.is_sequence).map(|_| Sequence::default());
                    }
                    let worst = worst.or_else(|| operators::worst_case(node, index));
                    let shape = given.or_else(|| self.guess(node, operator, name, stop, worst, declared));
                    is_stuck |= shape.is_none();
                    value.stated(shape.unwrap_or_else(|| vec![0]))
                }
            };
            self.bindings.judge(name, verdict);
            let mut value =
                checked.map_err(|fault| self.misfit(node, operator, &format!("{name:?} {fault}")))?;
            value.varies |= value.is_bound;
            values.push(Some(value));
        }
        is_stuck.then(|| doubts::error(&self.doubts)).flatten().map_or(Ok(values), Err)
    }

    /// The error for a node that cannot run at these shapes.
    fn misfit(&mut self, node: &Node, operator: &Operator, fault: &str) -> Error {
        self.has_misfit = true;
        failure(node, operator, &format!("{fault}{}", self.bindings.formula_remark().unwrap_or_default()))
    }

    /// The shape to go on with where neither inference nor the user gives one. Unless the declared one is
    /// sure to hold, it leaves a doubt.
    fn guess(
        &mut self,
        node: &Node,
        operator: &Operator,
        name: &str,
        stop: Stop,
        worst: Option<Shape>,
        info: Option<&ValueInfo>,
    ) -> Option<Shape> {
        let worst = worst.filter(|worst| check_shape(worst).is_ok());
        let declared = info.and_then(|info| self.bindings.resolve(info));
        let dimensions = info.and_then(|info| info.shape.as_deref()).unwrap_or_default();
        let is_fixed =
            |dimensions: &[Dimension]| dimensions.iter().all(|it| matches!(it, Dimension::Size(_)));
        // With fixed inputs, every example has the same sizes unless data decides them.
        let has_one_size =
            || self.model.graph.inputs.iter().all(|it| it.shape.as_deref().is_some_and(is_fixed));
        let is_computed =
            matches!(stop, Stop::UnknownConstant) && !node.inputs.iter().flatten().any(|it| it.is_bound);
        // Some exporters declare no dimensions where they do not know how many there are.
        let stated = declared.as_ref().filter(|shape| !shape.is_empty());
        if let Some(shape) = stated {
            let holds = |at: usize| match &worst {
                _ if self.bindings.is_bound(&dimensions[at]) => true,
                Some(worst) => worst.len() == shape.len() && shape[at] >= worst[at],
                None => false,
            };
            if (0..shape.len()).all(holds) || is_computed && has_one_size() {
                return declared;
            }
        }
        if self.may_guess && node.kind() == "NonZero" && worst.is_some() {
            return worst;
        }
        // An operator that tenure does not know is most often as its model says, so that is proposed.
        let is_likely = matches!(stop, Stop::UnknownOperator | Stop::UnknownConstant)
            && stated.is_some()
            && (!is_fixed(dimensions) || has_one_size());
        let open =
            info.filter(|_| declared.is_none() || is_likely).and_then(|info| self.bindings.open_sizes(info));
        let rank = operators::rank(node).or(stated.map(Vec::len));
        let open = open.or(rank.map(|rank| vec!["N".into(); rank])).unwrap_or_else(|| vec![ANY_SIZES.into()]);
        let values =
            if let Stop::DependsOnInputs(inputs) = &stop { self.value_flags(inputs) } else { Vec::new() };
        let is_guessed = self.may_guess && declared.is_some();
        let shape = worst.clone().filter(|_| !is_guessed).or(declared.clone());
        let (node, tensor) = (operator.label(), name.into());
        self.doubts.push(Doubt { node, stop, tensor, worst, open, values, declared, is_guessed });
        shape
    }

    /// The flags that give these inputs' contents.
    pub fn value_flags(&self, inputs: &[TensorId]) -> Vec<String> {
        let inputs = inputs.iter().map(|&input| &self.graph.tensors[input]);
        inputs.map(|input| flag("value", &input.name, &vec!["N"; product(&input.shape) as usize])).collect()
    }

    /// Gives a type to an unknown operator's output.
    fn give_element(&mut self, value: &mut Value, node: &Node, name: &str, declared: Option<&ValueInfo>) {
        value.element = declared.and_then(|info| info.element).unwrap_or_else(|| {
            let likely = node.optional(0).map_or(Element::FLOAT, |input| input.element);
            let element = if self.may_guess { likely } else { ANY_ELEMENT };
            value.is_bound |= !self.may_guess;
            let bits = element.bits().unwrap_or(0);
            let warning = format!("the type of {name:?} is not declared, so each element gets {bits} bits");
            self.graph.warnings.push(warning);
            element
        });
    }
}

fn failure(node: &Node, operator: &Operator, fault: &str) -> Error {
    let shapes: Vec<_> = node.inputs.iter().flatten().map(|input| &input.shape).take(8).collect();
    Error::bad_input(format!("the node {} fails on inputs of {shapes:?}: {fault}", operator.label()))
}
