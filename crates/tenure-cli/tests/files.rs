//! No slip at the command line destroys a file.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FIT: &str = "tenure fit m.tflite --ram 1GiB";
/// One command for each output, and the name that it is usually given.
const OUTPUTS: [(&str, &str); 11] = [
    ("tenure plan problem.csv -o", "plan.csv"),
    ("tenure plan problem.csv --picture", "plan.svg"),
    ("tenure plan m.tflite --steps 0 -o", "tensors.csv"),
    ("tenure plan m.tflite --steps 0 --header", "offsets.h"),
    ("tenure plan m.tflite --steps 0 --embed", "planned.cc"),
    ("tenure plan m.tflite --steps 0 --ordered-model", "ordered.tflite"),
    ("tenure fit m.tflite --ram 1GiB -o", "fitted.tflite"),
    ("tenure fit m.tflite --ram 1GiB -o", "fitted.h"),
    ("tenure fit m.tflite --ram 1GiB --picture", "fit.svg"),
    ("tenure replay trace.csv --backend simulated --picture", "replay.svg"),
    ("tenure report trace.csv --html", "page.html"),
];
const USERS_FILES: [(&str, &str); 8] = [
    ("problem.csv", "id,lower,upper,size\na,0,2,300\nb,1,3,500\n"),
    ("pinned.csv", "id,lower,upper,size,offset\na,0,2,300,0\nb,1,3,500,\n"),
    ("trace.csv", "op,id,size\nalloc,a,100\nfree,a,\n"),
    ("job.py", "BATCH = 32\n"),
    ("mine.h", "/* Offsets. */\n#define SIZE 4\n"),
    ("mine.cc", "const unsigned char model_tflite[] = {0};\n"),
    ("mine.html", "<!doctype html>\n<html lang=\"en\">\n<title>Mine</title>\n"),
    ("mine.svg", "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 9 9\"></svg>\n"),
];

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        USERS_FILES.iter().for_each(|(name, text)| fs::write(desk.path(name), text).unwrap());
        fs::write(desk.path("m.tflite"), fs::read(format!("{ROOT}/models/classifier.tflite")).unwrap())
            .unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a line in the shell, and returns standard error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let programs = Path::new(env!("CARGO_BIN_EXE_tenure")).parent().unwrap().display();
        let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
        let output =
            Command::new("sh").args(["-c", line]).env("PATH", path).current_dir(&self.0).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "{line}: {errors}");
        errors
    }

    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let before = self.contents();
        let errors = self.run(line, 2);
        assert!(errors.contains(cause), "{line}: {errors}");
        assert!(self.contents() == before, "{line} changed a file");
    }
}

#[test]
fn no_output_replaces_a_file_of_the_users() {
    let desk = Desk::new();
    for (command, _) in OUTPUTS {
        for (name, _) in USERS_FILES {
            desk.refuses(&format!("{command} {name}"), &format!("cannot write {name}"));
        }
    }
}

#[test]
fn an_output_replaces_its_own_kind_and_no_other() {
    let desk = Desk::new();
    for (command, name) in OUTPUTS {
        desk.run(&format!("touch {name} && {command} {name} && {command} {name} && test -s {name}"), 0);
    }
    for line in [
        "tenure plan problem.csv -o plan.svg",
        "tenure plan m.tflite --header fitted.h",
        "tenure plan m.tflite --embed offsets.h",
        "tenure plan m.tflite --picture fitted.tflite",
        "tenure report trace.csv --html replay.svg",
    ] {
        desk.refuses(line, "it exists, and is not");
    }
}

#[test]
fn a_plan_whose_ids_span_lines_is_a_plan() {
    let desk = Desk::new();
    fs::write(desk.path("q.csv"), "id,lower,upper,size\n\"a\nb\",0,2,8\n").unwrap();
    desk.run("tenure plan q.csv -o out && tenure plan q.csv -o out", 0);
}

#[test]
fn a_model_is_not_replaced_if_another_output_fails() {
    Desk::new().refuses("tenure fit m.tflite --ram 64KiB -o m.tflite --picture /dev/full", "/dev/full");
}

#[test]
fn an_input_is_refused_under_any_name() {
    let desk = Desk::new();
    desk.run(
        "tenure plan problem.csv -o plan.csv && ln plan.csv hard && ln -s plan.csv soft && ln -s . here",
        0,
    );
    for name in
        ["plan.csv", "./plan.csv", "$PWD/plan.csv", "here/plan.csv", "hard", "soft", "/dev/stdout >>hard"]
    {
        desk.refuses(&format!("tenure plan plan.csv -o {name}"), "would destroy the input");
    }
    desk.refuses("tenure plan /dev/stdin -o plan.csv <plan.csv", "would destroy the input");
    desk.run("ln m.tflite hard.tflite && ln -s m.tflite soft.tflite", 0);
    for line in ["--ordered-model m.tflite", "--embed hard.tflite", "--embed soft.tflite"] {
        desk.refuses(&format!("tenure plan m.tflite {line}"), "would destroy the input");
    }
    desk.run("tenure fit m.tflite --ram 64KiB -o ./m.tflite && cmp m.tflite hard.tflite", 0);
}

#[test]
fn two_outputs_cannot_share_a_file() {
    let desk = Desk::new();
    desk.run("ln -s new dangling && touch empty log && ln empty twin", 0);
    for line in [
        &format!("{FIT} -o out.tflite --picture out.tflite"),
        "tenure plan problem.csv -o new --picture ./new",
        "tenure plan problem.csv -o new --picture dangling",
        "tenure plan problem.csv -o empty --picture twin",
        "tenure plan m.tflite --header new.h --embed new.h",
        "tenure plan problem.csv -o log >log",
    ] {
        desk.refuses(line, "goes there too");
    }
}

#[test]
fn the_mode_the_owner_and_the_links_stay() {
    let desk = Desk::new();
    let facts =
        |name| fs::metadata(desk.path(name)).map(|it| (it.mode(), it.uid(), it.gid(), it.nlink())).unwrap();
    // Only the superuser can give a file away.
    desk.run(
        "ln -s real soft && tenure plan trace.csv -o soft && chmod 640 real && (chown 7:8 real || :)",
        0,
    );
    for (preparation, input) in [(":", "problem.csv"), ("ln real hard", "pinned.csv"), (":", "trace.csv")] {
        desk.run(preparation, 0);
        let before = facts("real");
        desk.run(&format!("tenure plan {input} -o soft && tenure plan {input} -o fresh"), 0);
        desk.run("test -L soft && cmp real fresh", 0);
        assert_eq!(facts("real"), before);
    }
    desk.run("chmod 444 real", 0);
    desk.refuses("tenure plan problem.csv -o real", "read-only");
}

#[test]
fn a_write_that_fails_leaves_the_old_file() {
    let desk = Desk::new();
    for preparation in ["cp m.tflite out", "ln out twin"] {
        desk.run(preparation, 0);
        desk.refuses("trap '' XFSZ; ulimit -f 1; tenure fit m.tflite --ram 64KiB -o out", "cannot write out");
    }
}

#[test]
fn streams_are_written_and_never_replaced() {
    let desk = Desk::new();
    for line in [
        "tenure plan problem.csv -o /dev/null --picture /dev/null",
        "tenure plan problem.csv -o /dev/stdout | tenure verify /dev/stdin",
        "tenure plan problem.csv -o /dev/stdout >out && tenure verify out",
        "echo first >log && tenure plan problem.csv -o /dev/stdout >>log && grep first log && grep offset log",
        "mkfifo pipe && (tenure plan problem.csv -o pipe &) && tenure verify pipe",
    ] {
        desk.run(line, 0);
    }
}
