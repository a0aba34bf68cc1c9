//! The libraries and the header, from C.
#![cfg(target_os = "linux")]

mod support;

use std::process::Command;

use support::{CRATE, LIBRARIES, compile, succeed};

#[test]
fn the_header_is_current() {
    let mut config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    let parts = ["MAJOR", "MINOR", "PATCH"].into_iter().zip(version.split('.'));
    let macros: String =
        parts.map(|(part, number)| format!("\n#define TENURE_VERSION_{part} {number}")).collect();
    config.after_includes =
        Some(format!("\n// The version of this header.\n#define TENURE_VERSION {version:?}{macros}"));
    let bindings = cbindgen::Builder::new().with_config(config).with_src(format!("{CRATE}/src/lib.rs"));
    let header = format!("{CRATE}/include/tenure.h");
    assert!(
        !bindings.generate().unwrap().write_to_file(&header),
        "tenure.h was stale, and is now regenerated"
    );
    succeed(Command::new("c++").args(["-fsyntax-only", "-Wall", "-Werror", "-xc++", &header]));
}

#[test]
fn the_example_runs_with_either_library() {
    for library in ["libtenure.so", "libtenure.a"] {
        let output = String::from_utf8(succeed(&mut compile("examples/pool.c", library)).stdout).unwrap();
        assert!(output.starts_with("out of host memory: asked for 128.0 MiB"), "{output}");
        assert!(output.ends_with("the pool's limit is 64.0 MiB\nstill here\n4016 bytes live\n"), "{output}");
    }
}

#[test]
fn bad_frees_and_settings_are_printed_once() {
    let mut program = compile("tests/c/default_pool.c", "libtenure.so");
    let errors = String::from_utf8(succeed(program.env("TENURE_LIMIT", "64MiB")).stderr).unwrap();
    assert!(errors.lines().count() == 1 && errors.contains("bad free"), "{errors}");

    let refused = program.env("TENURE_LIMIT", "lots").output().unwrap();
    let errors = String::from_utf8(refused.stderr).unwrap();
    assert!(errors.lines().count() == 1 && errors.contains("TENURE_LIMIT \"lots\""), "{errors}");
    assert_eq!(refused.status.code(), Some(3));
}

#[test]
fn handles_work_and_refuse_bad_arguments() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    succeed(compile("tests/c/handles.c", "libtenure.so").arg(trace.path()));
    assert_eq!(
        std::fs::read_to_string(trace).unwrap(),
        "op,id,size,align,zeroed,stream\nalloc,0,21474836480,1,0,\nstep,,,,,\n"
    );
}

#[test]
fn the_device_example_runs_or_says_why_not() {
    let mut program = compile("examples/device.c", "libtenure.so");
    program.env("LD_LIBRARY_PATH", tenure_stand_in::library_path(env!("CARGO_TARGET_TMPDIR")));
    assert_eq!(succeed(&mut program).stdout, b"1.5 and 2.5 came back from device 0\n");

    let refused = program.arg("63").output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(refused.stderr.starts_with(b"no CUDA device has the number 63"));
}

#[test]
fn a_back_end_of_callbacks_may_fail_or_misalign() {
    succeed(&mut compile("tests/c/backend.c", "libtenure.so"));
}

#[test]
fn the_library_does_not_load_the_maths_library() {
    let needed = succeed(Command::new("ldd").arg(LIBRARIES.join("libtenure.so"))).stdout;
    let needed = String::from_utf8(needed).unwrap();
    assert!(needed.contains("libc.so") && !needed.contains("libm.so"), "{needed}");
}
