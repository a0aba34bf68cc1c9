//! The file of a trace, from C.
#![cfg(target_os = "linux")]

mod support;

use std::fs;

use support::{compile, succeed};

#[test]
fn a_recording_replaces_only_a_trace() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut program = compile("tests/c/recording.c", "libtenure.so");
    program.arg(file.path());
    let mut record_over = |old: &str| {
        fs::write(&file, old).unwrap();
        let said = String::from_utf8(succeed(&mut program).stdout).unwrap();
        (said.contains("not a trace"), fs::read_to_string(&file).unwrap())
    };
    assert_eq!(record_over("my notes"), (true, "my notes".into()));
    let trace = "op,id,size,align,zeroed,stream\n";
    assert_eq!(record_over(&format!("{trace}alloc,0,9,1,0,\n")), (false, trace.into()));
}
