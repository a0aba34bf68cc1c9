//! Lifetimes and arenas, from C.
#![cfg(target_os = "linux")]

mod support;

use support::{compile, succeed};

#[test]
fn the_arena_example_runs() {
    let output = succeed(&mut compile("examples/arena.c", "libtenure.so")).stdout;
    assert_eq!(String::from_utf8(output).unwrap(), "8192 bytes instead of 12288\ny[20] = 41\n");
}

#[test]
fn planning_works_and_refuses_bad_arguments() {
    succeed(&mut compile("tests/c/planning.c", "libtenure.so"));
}
