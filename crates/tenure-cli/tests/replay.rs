//! `tenure replay`, as a user runs it.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

const SMALL: &str = "op,id,size,align,zeroed\nalloc,w,3000000,,1\nalloc,e,0\nstep,,\nstep,,\nstep,,\nalloc,x,5000000,4096\nfree,x,\n";

fn replay(folder: &Path, name: &str, trace: &str, flags: &[&str]) -> Output {
    std::fs::write(folder.join(name), trace).unwrap();
    Command::new(env!("CARGO_BIN_EXE_tenure"))
        .current_dir(folder)
        .args(["replay", name])
        .args(flags)
        .output()
        .unwrap()
}

fn run(trace: &str, flags: &[&str]) -> (i32, String, String) {
    let output = replay(tempfile::tempdir().unwrap().path(), "t.csv", trace, flags);
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn json(trace: &str, flags: &[&str]) -> Value {
    let (status, stdout, stderr) = run(trace, &[flags, &["--json"]].concat());
    assert_eq!((status, stderr.as_str()), (0, ""));
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn the_table_has_tenure_beside_the_system() {
    let (status, table, _) = run(SMALL, &[]);
    assert_eq!(status, 0);
    for expected in
        ["3 allocations, 3 steps, 7.63 MiB live", "tenure", "system", "peak reserved", "in warm steps"]
    {
        assert!(table.contains(expected), "{table}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn real_back_ends_touch_real_memory() {
    for backend in ["host", "heap"] {
        let report = json(SMALL, &["--backend", backend]);
        assert_eq!((&report["peak_live_bytes"], &report["backend"]), (&8_000_000.into(), &backend.into()));
        assert!((8_000_000..12_000_000).contains(&report["peak_reserved_bytes"].as_u64().unwrap()));
        for (run, allocator) in report["runs"].as_array().unwrap().iter().zip(["tenure", "system"]) {
            assert_eq!(run["allocator"], allocator);
            assert!((7_000_000..16_000_000).contains(&run["peak_rss_bytes"].as_u64().unwrap()), "{run}");
            if let Some(physical) = run["peak_physical_bytes"].as_u64() {
                assert!((run["peak_rss_bytes"].as_u64().unwrap()..16_000_000).contains(&physical), "{run}");
            }
            let faults = |cost: &Value| cost["page_faults"].as_u64().unwrap();
            assert!((1..faults(run)).contains(&faults(&run["first_step"])), "{run}");
            assert!(run["warm"]["page_faults"].as_u64().unwrap() > 0, "{run}");
        }
    }
}

#[test]
fn a_simulated_device_needs_no_memory() {
    let report = json("op,id,size\nalloc,0,1099511627776\n", &["--backend", "simulated"]);
    assert_eq!(report["peak_reserved_bytes"], 1u64 << 40);
    assert_eq!(report["runs"].as_array().unwrap().len(), 1);
    assert_eq!(json("op,id,size\n", &[])["peak_reserved_bytes"], 0);
}

#[test]
fn a_trace_that_does_not_fit_is_a_negative_answer() {
    assert_eq!(run(SMALL, &["--limit", "8MiB"]).0, 0);
    let (status, stdout, stderr) = run(SMALL, &["--limit", "7MiB"]);
    assert_eq!((status, stdout.as_str()), (1, ""));
    assert!(
        stderr.contains("t.csv, line 7: the block \"x\" does not fit") && stderr.contains("7.00 MiB"),
        "{stderr}"
    );
    assert_eq!(run("op,id,size\nalloc,0,1000000000000000000\n", &[]).0, 1);
}

#[test]
fn bad_input_names_its_cause() {
    let cases: [(&str, &[&str], &str); 5] = [
        ("op,id,size\nfree,7,\n", &[], "t.csv, line 2: the id \"7\" is unknown"),
        (SMALL, &["--limit", "lots"], "such as 512MiB"),
        (SMALL, &["--limit", "5"], "unit missing"),
        (SMALL, &["--backend", "tape"], "simulated"),
        (SMALL, &["--picture", "missing/p.svg"], "cannot write missing/p.svg"),
    ];
    for (trace, flags, cause) in cases {
        let (status, stdout, stderr) = run(trace, flags);
        assert!(status == 2 && stdout.is_empty() && stderr.contains(cause), "{flags:?}: {stderr}");
    }
}

#[test]
#[cfg(unix)]
fn the_picture_keeps_the_traces_name_as_text() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "<script>&\"\u{1}.csv");
    assert!(
        replay(folder.path(), name, SMALL, &["--backend", "simulated", "--picture", "p.svg"])
            .status
            .success()
    );
    let text = std::fs::read_to_string(folder.path().join("p.svg")).unwrap();
    let picture = roxmltree::Document::parse(&text).unwrap();
    assert!(picture.descendants().any(|node| node.text() == Some("<script>&\"\u{fffd}.csv")));
    assert!(picture.descendants().any(|node| node.text() == Some("reserved, peak 8.00 MiB")));
}

#[cfg(target_os = "linux")]
fn replay_on_stand_in(settings: &[(&str, &str)], flags: &[&str]) -> Output {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let rows = "op,id,size,stream\nalloc,w,3000000,\nalloc,x,5000000,a\nfree,x,,\nalloc,y,5000000,b\n";
    std::fs::write(&trace, rows).unwrap();
    Command::new(env!("CARGO_BIN_EXE_tenure"))
        .env("LD_LIBRARY_PATH", tenure_stand_in::folder(env!("CARGO_TARGET_TMPDIR")))
        .envs(settings.iter().copied())
        .arg("replay")
        .arg(trace.path())
        .args(flags)
        .output()
        .unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn devices_are_compared_with_the_drivers_allocators() {
    let runs = |backend| {
        let output = replay_on_stand_in(&[], &["--json", "--backend", backend]);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"].as_array().unwrap().clone()
    };
    let names = |runs: &[Value]| runs.iter().map(|run| run["allocator"].clone()).collect::<Vec<_>>();
    let (cuda, simulated) = (runs("cuda"), runs("simulated"));
    assert_eq!(names(&cuda), ["tenure", "cuMemAlloc", "cuMemAllocAsync"]);
    assert_eq!(names(&runs("pinned")), ["tenure", "cuMemHostAlloc"]);
    assert_eq!(cuda[2]["peak_reserved_bytes"], 8_000_000);
    for figure in ["peak_reserved_bytes", "backend_calls"] {
        assert_eq!(cuda[0][figure], simulated[0][figure]);
    }
    let table = replay_on_stand_in(&[], &["--backend", "cuda"]).stdout;
    assert!(String::from_utf8(table).unwrap().contains("waits for a stream"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_device_is_bad_input_and_a_full_one_a_negative_answer() {
    let cases = [
        (("STAND_IN_DEVICES", "0"), "0", 2, "no CUDA device"),
        (("STAND_IN_DEVICES", "2"), "2", 2, "has the number 2"),
        (("STAND_IN_VERSION", "11000"), "0", 2, "too old"),
        (("STAND_IN_INIT", "34"), "0", 2, "stub"),
        (("STAND_IN_BYTES", "6291456"), "0", 1, "line 3: the block \"x\" does not fit"),
    ];
    for (setting, device, status, cause) in cases {
        let output = replay_on_stand_in(&[setting], &["--backend", "cuda", "--device", device]);
        assert!(
            output.status.code() == Some(status) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}
