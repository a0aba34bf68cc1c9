use tenure_plan::{Buffer, Error, ErrorKind, Gap, Planner, Problem};

use crate::samples::problem_of;

#[track_caller]
fn assert_fault(error: Error, buffers: &[usize], words: &[&str]) {
    assert_eq!((error.kind(), error.buffers()), (ErrorKind::BadInput, buffers), "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

fn refusal(problem: &Problem) -> Error {
    Planner::new().plan(problem).unwrap_err()
}

fn two() -> Problem {
    problem_of([Buffer::new("a", 0..4, 8), Buffer::new("b", 2..6, 8)])
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn a_senseless_buffer_is_refused_by_name() {
    let x = || Buffer::new("x", 0..9, 8);
    let cases = [
        (Buffer::new("x", 3..3, 8), "empty lifetime"),
        (Buffer::new("x", 5..3, 8), "reversed lifetime"),
        (x().with_alignment(0), "alignment of 0"),
        (x().with_alignment(4).with_pin(6), "pinned at 6"),
        (x().with_gap(Gap::new(4..4)), "empty"),
        (x().with_gap(Gap::new(7..10)), "outside its lifetime"),
        (x().with_gap(Gap::new(3..6)).with_gap(Gap::new(1..4)), "overlaps another gap"),
        (x().with_gap(Gap::using(1..2, 4..9)), "outside the buffer"),
    ];
    for (buffer, words) in cases {
        let mut problem = two();
        assert_fault(problem.add(buffer).unwrap_err(), &[2], &["\"x\"", words]);
        assert_eq!(problem, two());
    }
}

#[test]
fn the_first_repeated_id_is_named() {
    let problem = problem_of(["a", "b", "c", "b", "a"].map(|name| Buffer::new(name, 0..1, 1)));
    assert_fault(refusal(&problem), &[3, 1], &["\"b\" is repeated"]);
}

#[test]
fn sums_that_overflow_are_refused() {
    let huge = [
        Buffer::new("x", 0..1, u64::MAX),
        Buffer::new("x", 0..1, 1 << 60),
        Buffer::new("x", 0..1, 1).with_pin(u64::MAX),
        Buffer::new("x", 0..1, 1).with_alignment(u64::MAX),
    ];
    for buffer in huge {
        let problem = problem_of([Buffer::new("a", 0..1, 1), buffer]);
        assert_fault(refusal(&problem), &[1], &["overflow", "\"x\""]);
        assert_fault(problem.usage().unwrap_err(), &[1], &["overflow"]);
    }
    let largest =
        problem_of([Buffer::new("a", 0..2, 1 << 59), Buffer::new("b", 1..3, 1 << 59).with_hint(u64::MAX)]);
    assert_eq!(Planner::new().plan(&largest).unwrap().arena_bytes(), 1 << 60);
}

#[test]
fn colliding_pins_name_both_buffers() {
    let problem = problem_of([Buffer::new("a", 0..4, 8).with_pin(0), Buffer::new("b", 3..6, 8).with_pin(7)]);
    assert_fault(refusal(&problem), &[0, 1], &["pinned", "\"a\" and \"b\" collide at time 3"]);
}

#[test]
fn sub_buffers_must_lie_in_one_parent() {
    assert_fault(two().nest(1, 0, 1).unwrap_err(), &[1, 0], &["\"b\"", "outside its parent \"a\""]);
    assert_fault(two().nest(1, 0, u64::MAX).unwrap_err(), &[1, 0], &["outside"]);
    assert_fault(two().nest(1, 2, 0).unwrap_err(), &[], &["no buffer 2"]);
    let mut problem = two();
    problem.nest(1, 0, 0).unwrap();
    assert_fault(problem.nest(1, 0, 0).unwrap_err(), &[1], &["two parents"]);
    problem.nest(0, 1, 0).unwrap();
    assert_fault(refusal(&problem), &[0], &["inside itself"]);
}

#[test]
fn a_sub_buffer_must_agree_with_its_parent() {
    let parent = Buffer::new("parent", 0..4, 16);
    let child = Buffer::new("child", 0..4, 4);
    let cases = [
        (parent.clone(), child.clone().with_alignment(8), "alignment of 8"),
        (parent.clone(), child.clone().with_pin(3), "pins"),
        (parent.clone().with_pin(0), child.clone().with_pin(5), "pins"),
        (parent.with_gap(Gap::new(1..2)), child, "gaps"),
    ];
    for (parent, child, words) in cases {
        let mut problem = problem_of([parent, child]);
        problem.nest(1, 0, 4).unwrap();
        assert_fault(refusal(&problem), &[1, 0], &["\"child\" lies in \"parent\"", words]);
    }
}

#[test]
fn an_overlap_joins_two_outermost_buffers_once() {
    assert_fault(two().permit_overlap(0, 0, 1).unwrap_err(), &[0], &["itself"]);
    assert_fault(two().permit_overlap(0, 9, 1).unwrap_err(), &[], &["no buffer 9"]);
    let mut problem = two();
    problem.permit_overlap(0, 1, 4).unwrap();
    let mut nested = problem.clone();
    problem.permit_overlap(1, 0, 4).unwrap();
    assert_fault(refusal(&problem), &[1, 0], &["twice"]);
    nested.nest(1, 0, 0).unwrap();
    assert_fault(refusal(&nested), &[0, 1], &["sub-buffer"]);
}
