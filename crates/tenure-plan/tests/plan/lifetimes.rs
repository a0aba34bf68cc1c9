use tenure_plan::{ErrorKind, Layout, Lifetimes, Planner, Role, Tensor};

use crate::samples::Dice;

/// A sub-tensor, its parent and its offset in that.
type Nesting = (Tensor, Tensor, u64);

/// A random walk over a graph, with the outermost tensors that were in use after each start.
fn walk(seed: u64) -> (Lifetimes, Vec<Vec<Tensor>>, Vec<Nesting>) {
    let (mut dice, mut lifetimes) = (Dice::new(seed), Lifetimes::new());
    let (mut moments, mut nested, mut constants) = (Vec::new(), Vec::new(), Vec::new());
    // Each unfinished tensor, with its outermost parent.
    let mut open: Vec<(Tensor, Tensor)> = Vec::new();
    for _ in 0..40 {
        match (dice.below(8), open.len() as u64) {
            (0, _) => constants.push(lifetimes.start_as(Role::Constant, dice.below(500))),
            (1, count @ 1..) => {
                let (parent, root) = open[dice.below(count) as usize];
                let offset = dice.below(parent.bytes() + 1);
                let child = lifetimes.start_inside(parent, offset, (parent.bytes() - offset) / 2).unwrap();
                open.push((child, root));
                nested.push((child, parent, offset));
            }
            (2..5, count @ 1..) => lifetimes.finish(open.swap_remove(dice.below(count) as usize).0).unwrap(),
            _ => {
                let tensor =
                    lifetimes.start_as(dice.pick(&[Role::Activation, Role::Scratch]), dice.below(900));
                open.push((tensor, tensor));
            }
        }
        moments.push(open.iter().map(|&(_, root)| root).collect::<Vec<_>>());
    }
    open.iter().for_each(|&(tensor, _)| lifetimes.finish(tensor).unwrap());
    moments.iter_mut().for_each(|moment| moment.extend(&constants));
    (lifetimes, moments, nested)
}

fn assert_sound(layout: &Layout, moments: &[Vec<Tensor>], nested: &[Nesting]) {
    for moment in moments {
        for &tensor in moment {
            let a = layout.locate(tensor).unwrap();
            let block = layout.blocks()[a.block];
            assert!(
                a.offset.is_multiple_of(64) && block.alignment == 64 && a.offset + a.bytes <= block.bytes
            );
            for b in
                moment.iter().filter(|&&other| other != tensor).map(|&other| layout.locate(other).unwrap())
            {
                assert!(
                    a.block != b.block
                        || a.offset.max(b.offset) >= (a.offset + a.bytes).min(b.offset + b.bytes)
                );
            }
        }
    }
    for &(child, parent, offset) in nested {
        let [child, parent] = [child, parent].map(|tensor| layout.locate(tensor).unwrap());
        assert_eq!((child.block, child.offset), (parent.block, parent.offset + offset));
    }
    for totals in [Role::Constant, Role::Activation, Role::Scratch].map(|role| layout.totals(role)) {
        assert!(totals.lower_bound <= totals.planned_bytes);
    }
}

#[test]
fn tensors_in_use_together_never_share_bytes_in_either_mode() {
    for seed in 0..300 {
        let (lifetimes, moments, nested) = walk(seed);
        let offsets = lifetimes.plan_with(&Planner::new().steps(100_000)).unwrap();
        assert_sound(&offsets, &moments, &nested);
        assert_eq!(offsets.blocks().iter().map(|block| block.constant).collect::<Vec<_>>(), [true, false]);
        let blobs = lifetimes.plan_blobs().unwrap();
        assert_sound(&blobs, &moments, &nested);
        assert!(moments.iter().flatten().all(|&tensor| blobs.locate(tensor).unwrap().offset == 0));
    }
}

/// A chain of layers, each with weights and scratch.
fn chain(sizes: &[u64]) -> Lifetimes {
    let mut lifetimes = Lifetimes::new();
    let mut input = lifetimes.start(sizes[0]);
    for &size in &sizes[1..] {
        lifetimes.start_as(Role::Constant, 128);
        let scratch = lifetimes.start_as(Role::Scratch, size / 2);
        let output = lifetimes.start(size);
        lifetimes.finish(scratch).unwrap();
        lifetimes.finish(input).unwrap();
        input = output;
    }
    lifetimes.finish(input).unwrap();
    lifetimes
}

fn figures(layout: &Layout, role: Role) -> [u64; 3] {
    let totals = layout.totals(role);
    [totals.total_bytes, totals.planned_bytes, totals.lower_bound]
}

#[test]
fn roles_are_planned_and_reported_apart() {
    let layout = chain(&[1024, 256, 128, 2048]).plan().unwrap();
    assert_eq!(figures(&layout, Role::Constant), [384, 384, 384]);
    assert_eq!(figures(&layout, Role::Scratch), [1216, 1024, 1024]);
    assert_eq!(figures(&layout, Role::Activation), [3456, 2176, 2176]);
    assert_eq!(layout.blocks().iter().map(|block| block.bytes).collect::<Vec<_>>(), [384, 1024 + 2176]);
}

#[test]
fn blobs_are_few_and_reused() {
    let layout = chain(&[1024, 256, 128, 256, 128, 2048, 128, 1024]).plan_blobs().unwrap();
    let mut blobs: Vec<_> =
        layout.blocks().iter().filter(|block| !block.constant).map(|block| block.bytes).collect();
    blobs.sort_unstable();
    // The 1024 at the start and the 2048 can share only if a third blob breaks the alternation.
    assert_eq!(blobs, [128, 256, 1024, 2048]);
    assert_eq!(figures(&layout, Role::Activation), [4992, 2432, 2304]);
}

#[test]
fn the_capacity_covers_scratch_and_activations_together() {
    let lifetimes = chain(&[1024, 256, 128, 2048]);
    assert!(lifetimes.plan_with(&Planner::new().capacity(3200)).is_ok());
    let error = lifetimes.plan_with(&Planner::new().capacity(3199)).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Impossible { lower_bound: 3200, .. }), "{error}");
}

#[test]
fn a_sub_tensor_keeps_its_parent_alive() {
    let mut lifetimes = Lifetimes::new();
    let parent = lifetimes.start(1024);
    let child = lifetimes.start_inside(parent, 512, 256).unwrap();
    let grandchild = lifetimes.start_inside(child, 16, 16).unwrap();
    lifetimes.finish(parent).unwrap();
    lifetimes.finish(child).unwrap();
    let other = lifetimes.start(64);
    lifetimes.finish(other).unwrap();
    lifetimes.finish(grandchild).unwrap();
    assert_eq!(lifetimes.plan().unwrap().totals(Role::Activation).planned_bytes, 1088);
}

#[test]
fn misuse_is_an_error_that_names_the_tensor() {
    let mut lifetimes = Lifetimes::new();
    lifetimes.start_as(Role::Constant, 1);
    let [x, y] = [lifetimes.start(100), lifetimes.start(100)];
    lifetimes.set_name(x, "x").unwrap();
    let stranger = Lifetimes::new().start(1);
    let mut messages = vec![
        lifetimes.start_inside(x, 60, 41).unwrap_err(),
        lifetimes.start_inside(x, u64::MAX, 2).unwrap_err(),
        lifetimes.set_alignment(x, 48).unwrap_err(),
        lifetimes.finish(stranger).unwrap_err(),
    ];
    lifetimes.finish(x).unwrap();
    messages.push(lifetimes.finish(x).unwrap_err());
    messages.push(lifetimes.start_inside(x, 0, 1).unwrap_err());
    messages.push(lifetimes.plan().unwrap_err());
    messages.push(lifetimes.plan_blobs().unwrap_err());
    lifetimes.finish(y).unwrap();
    let layout = lifetimes.plan().unwrap();
    messages.push(layout.locate(x.resized(101)).unwrap_err());
    messages.push(layout.locate(stranger).unwrap_err());
    lifetimes.set_name(y, "x").unwrap();
    messages.push(lifetimes.plan().unwrap_err());
    assert_eq!(messages.last().unwrap().buffers(), [y.index(), x.index()]);
    let expected = [
        "\"x\", which has only 100 bytes",
        "\"x\", which has only 100 bytes",
        "\"x\" has an alignment of 48",
        "another set of lifetimes",
        "\"x\" is finished twice",
        "\"x\", which is finished",
        "\"#2\" is never finished",
        "\"#2\" is never finished",
        "\"x\" was planned for 100 bytes, not 101",
        "another set of lifetimes",
        "\"x\" is repeated",
    ];
    assert_eq!(messages.len(), expected.len());
    for (error, words) in messages.iter().zip(expected) {
        assert!(error.to_string().contains(words), "{error}");
    }
}
