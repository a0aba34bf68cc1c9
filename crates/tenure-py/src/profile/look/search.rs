//! A breadth-first search from the variables, by the references that the garbage collector follows.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyModule, PyType};
use tenure_runtime::profile::sampler::may_have_been_recorded;

use super::objects::{self, Array, Object};
use super::tensors::{Tensor, Tensors};
use super::variables::{Scope, Variables};
use crate::modules::native_class;

/// The most objects that are visited from each scope, and the most references that are followed, to mere strings too.
const MOST_OBJECTS: usize = 60_000;
const MOST_REFERENCES: usize = 1_000_000;
/// Of a larger container, an even sample of this many items stands for all.
const MOST_ITEMS: usize = 8_000;

/// An object that was reached, and the shortest way to it.
pub struct Node<'py> {
    pub object: Object<'py>,
    pub parent: Option<usize>,
    pub variable: usize,
    /// How many objects it stands for.
    pub weight: f64,
    /// Another variable leads to it too.
    pub is_shared: bool,
}

/// An object that may keep a block.
pub struct Holder {
    pub node: usize,
    pub block: usize,
    /// For an array or a tensor: how much of the block it covers.
    pub bytes: Option<u64>,
    /// For a view of an array: how many references to that array there are.
    pub references: Option<usize>,
}

pub struct Search<'a, 'py> {
    pub variables: &'a Variables<'py>,
    pub nodes: Vec<Node<'py>>,
    pub holders: Vec<Holder>,
    /// By their nodes.
    pub tensors: Vec<(usize, Tensor)>,
    /// False if it was cut short.
    pub is_complete: bool,
    seen: HashMap<usize, usize>,
    references: usize,
    /// NumPy's array type, whose objects the collector does not follow.
    array: *mut ffi::PyTypeObject,
}

impl<'a, 'py> Search<'a, 'py> {
    /// One scope after another, so that a path starts at a global if it can.
    pub fn run(variables: &'a Variables<'py>) -> Self {
        let array = native_class(variables.py, "numpy", "ndarray")
            .map_or(std::ptr::null_mut(), |it| it.as_type_ptr());
        let (nodes, holders, tensors, seen) = Default::default();
        let mut search =
            Self { variables, nodes, holders, tensors, is_complete: true, seen, references: 0, array };
        let (reader, mut found, mut index) = (Tensors::new(variables.py), Vec::new(), 0..);
        for scope in variables.all.chunk_by(|a, b| a.scope == b.scope) {
            let first = search.nodes.len();
            search.references = 0;
            for (it, variable) in scope.iter().zip(&mut index) {
                search.add(Node {
                    object: it.value.clone(),
                    parent: None,
                    variable,
                    weight: 1.0,
                    is_shared: false,
                });
            }
            let mut next = first;
            while let Some(object) = search.nodes.get(next).map(|node| node.object.clone()) {
                let has_room =
                    search.nodes.len() - first < MOST_OBJECTS && search.references < MOST_REFERENCES;
                if reader.as_ref().is_some_and(|reader| reader.includes(&object)) {
                    found.push((next, object));
                } else if object.get_type_ptr() == array {
                    search.add_array(next, &object);
                } else if has_room {
                    search.add_contents(next, &object);
                } else {
                    search.is_complete = false;
                }
                next += 1;
            }
        }
        let (nodes, objects): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        for (node, tensor) in nodes.into_iter().zip(reader.iter().flat_map(|it| it.read(&objects))) {
            let Some(tensor) = tensor else { continue };
            search.holders.push(Holder {
                node,
                block: tensor.block,
                bytes: Some(tensor.bytes),
                references: None,
            });
            search.tensors.push((node, tensor));
        }
        search
    }

    /// Whether a variable of the user's leads to a node.
    pub fn is_the_users(&self, node: usize) -> bool {
        self.variables.all[self.nodes[node].variable].scope != Scope::Foreign
    }

    /// The nodes from one up to its variable's.
    pub fn ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    fn add(&mut self, node: Node<'py>) {
        let (address, index) = (node.object.as_ptr().addr(), self.nodes.len());
        if self.variables.namespaces.contains(&address) || node.object.is_instance_of::<PyModule>() {
            return;
        }
        match self.seen.entry(address) {
            Entry::Occupied(known) => {
                let known = &mut self.nodes[*known.get()];
                known.is_shared |= known.variable != node.variable;
            }
            Entry::Vacant(new) => {
                let blocks =
                    objects::blocks(&node.object).into_iter().filter(|&it| may_have_been_recorded(it));
                self.holders.extend(blocks.map(|block| Holder {
                    node: index,
                    block,
                    bytes: None,
                    references: None,
                }));
                new.insert(index);
                self.nodes.push(node);
            }
        }
    }

    fn add_child(&mut self, parent: usize, object: Object<'py>, stride: usize) {
        let Node { variable, weight, .. } = self.nodes[parent];
        self.add(Node {
            object,
            parent: Some(parent),
            variable,
            weight: weight * stride as f64,
            is_shared: false,
        });
    }

    fn add_array(&mut self, node: usize, object: &Object<'py>) {
        // SAFETY: the caller has checked its class.
        match unsafe { Array::read(object) } {
            Some(Array { block: Some(block), bytes, references, .. }) => {
                self.holders.push(Holder { node, block, bytes: Some(bytes), references })
            }
            Some(Array { base: Some(base), .. }) => self.add_child(node, base, 1),
            _ => {}
        }
    }

    fn add_contents(&mut self, node: usize, object: &Object<'py>) {
        if object.is_instance_of::<PyType>() {
            return self
                .variables
                .own_fields(object)
                .into_iter()
                .for_each(|fields| self.add_child(node, fields, 1));
        }
        let (mut inner, mut leaves) = (Vec::new(), Vec::new());
        objects::each_referent(object, |found| {
            if objects::is_container(&found) || found.get_type_ptr() == self.array {
                inner.push(found);
            } else if objects::blocks(&found).into_iter().any(may_have_been_recorded) {
                leaves.push(found);
            }
            self.references += 1;
            self.references < MOST_REFERENCES
        });
        // It is odd, so that it does not fall in step with a dictionary's pairs.
        let stride = inner.len().div_ceil(MOST_ITEMS) | 1;
        inner.into_iter().step_by(stride).for_each(|found| self.add_child(node, found, stride));
        leaves.into_iter().for_each(|found| self.add_child(node, found, 1));
    }
}
