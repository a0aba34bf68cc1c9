//! Walks autograd's graphs. Other threads may be changing them, so the kernel does each read, and a wrong one costs only a count.

use std::collections::BinaryHeap;

use foldhash::HashSet;
use tenure_os::peek;

const WORD: usize = size_of::<usize>();
/// The offset of `autograd_meta_` in a `TensorImpl`, and those of `grad_` and `grad_fn_` in that.
const META: usize = 24;
const GRADIENT: usize = 40;
const NODE: usize = 48;
/// The index of `next_edges_` in a node, from its sequence number on.
const EDGES: usize = 4 + size_of::<libc::pthread_mutex_t>() / WORD;
const MOST_EDGES: usize = 4096;

/// For each tensor: the last node of its graph, and that of its gradient's. Each is 0 if there is none.
pub fn last_nodes(tensors: &[usize]) -> Vec<[usize; 2]> {
    let metas = peek::words_at(tensors, META);
    let of_gradients = peek::words_at(&peek::words_at(&peek::words_at(&metas, GRADIENT), META), NODE);
    peek::words_at(&metas, NODE).into_iter().zip(of_gradients).map(Into::into).collect()
}

/// The sequence numbers of the latest nodes that the roots lead to, and how many of the roots are among those.
pub fn walk(roots: &[usize], most: usize) -> (Vec<u64>, usize) {
    let mut seen: HashSet<_> = roots.iter().copied().collect();
    let mut pending: BinaryHeap<_> = roots.iter().filter_map(|&root| Some((read(root)?, true))).collect();
    let (mut numbers, mut walked) = (Vec::new(), 0);
    while let Some(((number, edges), is_root)) = pending.pop().filter(|_| numbers.len() < most) {
        numbers.push(number);
        walked += usize::from(is_root);
        let new = edges.into_iter().filter(|&node| node != 0 && seen.insert(node));
        pending.extend(new.filter_map(|node| Some((read(node)?, false))));
    }
    (numbers, walked.max(1))
}

/// A node's sequence number, and the nodes that it leads to.
fn read(node: usize) -> Option<(u64, Vec<usize>)> {
    let mut words = [[0; WORD]; EDGES + 5];
    peek::bytes(node, words.as_flattened_mut())?;
    let words = words.map(usize::from_ne_bytes);
    // Older versions have a weak pointer to the node itself, and shared pointers in the edges. Each takes one more word.
    let start = if words[1] == node { 3 } else { 2 };
    let (first, end) = (words[start + EDGES], words[start + EDGES + 1]);
    let mut edges = vec![[0; WORD]; (end.checked_sub(first)? / WORD).min(MOST_EDGES)];
    if !edges.is_empty() {
        peek::bytes(first, edges.as_flattened_mut())?;
    }
    Some((words[start] as u64, edges.into_iter().step_by(start).map(usize::from_ne_bytes).collect()))
}
