//! `tenure plan` and `tenure verify`, as a user runs them.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const SMALL: &str = "id,lower,upper,size\ninput,0,2,300\nhidden,1,3,500\noutput,2,4,200\nnothing,0,4,0\n";
const PROBLEMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../problems");

/// A folder with `in.csv` in it.
struct Desk(TempDir);

impl Desk {
    fn new(input: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        fs::write(desk.0.path().join("in.csv"), input).unwrap();
        desk
    }

    fn with_problem(name: &str) -> Self {
        Self::new(&fs::read_to_string(format!("{PROBLEMS}/{name}.csv")).unwrap())
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenure"));
        command.current_dir(&self.0).args(words.split(' '));
        command
    }

    /// Standard output after a success, and standard error after a failure.
    #[track_caller]
    fn run(&self, words: &str, status: i32) -> String {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
        let (said, silent) = if status == 0 { (stdout, stderr) } else { (stderr, stdout) };
        assert_eq!(silent, "");
        said
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"), 0)).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn the_summary_gives_the_sizes_and_the_largest_at_the_peak() {
    let summary = Desk::new(SMALL).run("plan in.csv", 0).split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "4 buffers, optimal",
        "without reuse 1,000",
        "arena 800",
        "lower bound 800",
        "gap 0 0%",
        "live at time 1, the peak 800 800 B \"hidden\" 500 500 B \"input\" 300",
    ] {
        assert!(summary.contains(expected), "{summary}");
    }
}

#[test]
fn a_blank_line_or_crlf_gives_the_same_plan() {
    let plans = [SMALL.into(), SMALL.replace('\n', "\r\n"), SMALL.replace("300\n", "300\n\n")].map(|text| {
        let desk = Desk::new(&text);
        desk.run("plan in.csv -o plan.csv", 0);
        desk.read("plan.csv")
    });
    assert_eq!(plans[0].lines().count(), 5);
    assert!(
        plans[0].starts_with("id,lower,upper,size,offset\n") && plans.iter().all(|plan| *plan == plans[0])
    );
}

#[test]
fn written_plans_verify_at_their_size_and_no_less() {
    let nested = "id,lower,upper,size,gaps,parent,parent_offset,overlaps\n\
                  a,0,2,100,,,,\nb,1,3,100,,,,a@10\nc,2,5,40,,b,60,\nd,3,9,30,4-6,,,\n";
    let trace = "op,id,size\nalloc,a,100\nalloc,b,50\nfree,a,\nalloc,c,70\n";
    for (desk, flags, bytes) in [
        (Desk::new(SMALL), "", 800),
        (Desk::new(SMALL), " --align 64", 812),
        (Desk::new("id,lower,upper,size\n"), "", 0),
        (Desk::new(nested), "", 130),
        (Desk::new(trace), "", 150),
        (Desk::with_problem("tiling_100"), "", 1 << 20),
        (Desk::with_problem("tiling_300"), "", 1 << 20),
        (Desk::with_problem("random_1000"), "", 32_722_432),
    ] {
        let report =
            desk.json(&format!("plan in.csv -o plan.csv --picture p.svg --steps 10000000000{flags}"));
        assert_eq!([&report["arena_bytes"], &report["lower_bound"]], [bytes; 2], "{report}");
        assert_eq!(report["optimal"], true);
        assert!(desk.run(&format!("verify plan.csv --capacity {bytes}"), 0).contains("valid"));
        if bytes > 0 {
            assert!(
                desk.run(&format!("verify plan.csv --capacity {}", bytes - 1), 1)
                    .contains("above the capacity")
            );
        }
    }
}

#[test]
fn verify_names_the_two_that_collide() {
    let desk = Desk::new("id,lower,upper,size,offset\na,0,4,8,0\nb,0,4,8,16\nc,3,5,8,4\n");
    let expected = "in.csv, line 2: buffers \"a\" and \"c\" collide at time 3, offset 4 (see also line 4)";
    assert!(desk.run("verify in.csv", 1).contains(expected));
    assert!(desk.run("plan in.csv", 2).contains("pinned"));
    let misaligned = Desk::new("id,lower,upper,size,alignment,offset\na,0,4,8,4,2\n");
    assert!(misaligned.run("verify in.csv", 1).contains("alignment"));
    assert!(Desk::new("id,lower,upper,size,offset\na,0,4,8,\n").run("verify in.csv", 2).contains("line 2"));
    assert!(Desk::new(SMALL).run("verify in.csv", 2).contains("offset"));
}

#[test]
fn impossible_and_not_found_differ_and_leave_the_old_file() {
    let desk = Desk::with_problem("tiling_1000");
    let old = "id,lower,upper,size,offset\nold,0,1,1,0\n";
    fs::write(desk.0.path().join("plan.csv"), old).unwrap();
    assert!(desk.run("plan in.csv -o plan.csv --capacity 1023KiB", 1).contains("impossible"));
    assert!(
        desk.run("plan in.csv -o plan.csv --capacity 1MiB --steps 1000", 1).contains("not found in time")
    );
    assert!(desk.run("plan in.csv -o missing/plan.csv --capacity 2MiB", 2).contains("cannot write"));
    // These searches would end with status 1.
    for output in ["-o missing/plan.csv", "-o .", "-o new/", "--picture in.csv/plan.svg"] {
        assert!(desk.run(&format!("plan in.csv {output} --capacity 1"), 2).contains("cannot write"));
    }
    assert_eq!((desk.read("plan.csv").as_str(), fs::read_dir(&desk.0).unwrap().count()), (old, 2));
}

#[test]
fn steps_give_the_same_file_each_time() {
    let desk = Desk::with_problem("tiling_1000");
    let report = desk.json("plan in.csv -o a.csv --steps 20000000");
    desk.run("plan in.csv -o b.csv --steps 20000000 --threads 3", 0);
    assert!(report["optimal"] == false && desk.read("a.csv") == desk.read("b.csv"));
}

#[test]
fn absurd_settings_are_usage_errors() {
    for flags in [
        "--time-limit -1",
        "--time-limit nan",
        "--time-limit 1e99",
        "--align 0",
        "--threads 0",
        "--capacity x",
    ] {
        let flag = flags.split(' ').next().unwrap();
        assert!(Desk::new(SMALL).run(&format!("plan in.csv {flags}"), 2).contains(flag));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn ctrl_c_keeps_the_best_plan() {
    // No proof can use a buffer with gaps, so the bound stays out of reach and this search never ends.
    let desk = Desk::new("id,lower,upper,size,alignment,gaps\na,0,3,1,3,1-2\nb,0,3,1,5,1-2\nc,0,3,1,7,1-2\n");
    let command = &mut desk.command("plan in.csv -o plan.csv --time-limit 600");
    let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    let catches_interrupts = || {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & 2 != 0 || status.contains("zombie")
    };
    while !catches_interrupts() {
        std::thread::yield_now();
    }
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(child.try_wait().unwrap().is_none());
    let interrupted = std::time::Instant::now();
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    assert!(child.wait().unwrap().success() && interrupted.elapsed().as_secs() < 500);
    desk.run("verify plan.csv", 0);
}

fn titles(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    assert!(!document.descendants().any(|node| node.has_tag_name("script")));
    document
        .descendants()
        .filter(|node| node.has_tag_name("title"))
        .map(|node| node.text().unwrap().into())
        .collect()
}

#[test]
fn ids_stay_text_in_the_picture() {
    let (lowest, highest) = (i64::MIN, i64::MAX);
    let desk = Desk::new(&format!(
        "id,lower,upper,size\n</title><script>x&y</script>,{lowest},{highest},8\n\u{1}]]>,0,1,8\n"
    ));
    desk.run("plan in.csv --picture p.svg", 0);
    let titles = titles(&desk.read("p.svg"));
    for id in ["</title><script>x&y</script>\n8 bytes", "\u{fffd}]]>\n"] {
        assert!(titles.iter().any(|title| title.starts_with(id)), "{titles:?}");
    }
}

#[test]
fn a_picture_of_100_000_buffers_stays_small_and_names_them() {
    let rows = (0..100_000).map(|at| format!("<{at}>,{at},{},{}\n", at + 1 + at % 13, 1 + at % 997));
    let desk =
        Desk::new(&format!("id,lower,upper,size\nweights,0,100000,4000\n{}", rows.collect::<String>()));
    desk.run("plan in.csv --picture p.svg --steps 0", 0);
    let svg = desk.read("p.svg");
    let titles = titles(&svg);
    assert!(svg.len() < 2 << 20 && titles.len() < 10_000);
    assert!(titles.iter().any(|title| title.starts_with("weights\n")));
    assert!(titles.iter().any(|title| title.contains("here: <")));
}

#[test]
fn the_manuals_example_needs_what_it_says() {
    let manual = include_str!("../../../docs/problems.md");
    let example = manual.split("```").nth(1).unwrap().trim_start_matches("csv");
    assert_eq!(Desk::new(example).json("plan in.csv")["arena_bytes"], 1064);
    assert!(manual.contains("This needs 1,064 bytes"));
}
