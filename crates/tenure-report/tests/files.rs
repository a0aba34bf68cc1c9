//! Files as they were written, cut short, and damaged. `PROPTEST_CASES` makes the fuzzing longer.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tenure_profile::file;
use tenure_report::{Replayable, Report};

/// `data/write.py` made these. The profiles are of version 1, which every later tenure must read.
const FINISHED: &[u8] = include_bytes!("data/finished.profile");
const KILLED: &[u8] = include_bytes!("data/killed.profile");
const SNAPSHOT: &[u8] = include_bytes!("data/snapshot.pickle");

fn with_file<R>(bytes: &[u8], read: impl FnOnce(&Path) -> R) -> R {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path())
}

/// Also makes the text and the page, which must not panic.
fn report(bytes: &[u8]) -> Result<Value, String> {
    let report = with_file(bytes, Report::open).map_err(|error| error.cause)?;
    assert!(!report.text().contains(|it: char| it.is_control() && it != '\n'));
    assert_eq!(report.html().matches("</script").count(), 2);
    Ok(serde_json::from_str(&report.json()).unwrap())
}

#[test]
fn stored_files_are_read() {
    for (bytes, complete) in [(FINISHED, true), (KILLED, false)] {
        let found = report(bytes).unwrap();
        let leak = &found["leaks"][0];
        assert_eq!((&found["complete"], &found["peak_live_bytes"]), (&json!(complete), &json!(1_250_000)));
        assert_eq!(
            (&leak["file"], &leak["line"], &leak["bytes"]),
            (&json!("<string>"), &json!(6), &json!(1_200_000))
        );
    }
    assert_eq!(report(SNAPSHOT).unwrap()["peak_live_bytes"], 45_000);
}

#[test]
fn a_profile_that_is_cut_anywhere_opens_as_incomplete() {
    for length in file::MAGIC.len()..FINISHED.len() {
        let found = report(&FINISHED[..length]).unwrap();
        assert_eq!(found["complete"], false, "{length}");
    }
}

#[test]
fn a_wrong_newer_or_oversized_file_is_refused_with_its_cause() {
    let newer = [file::MAGIC, &3u32.to_le_bytes(), b"anything"].concat();
    let damaged = [&FINISHED[..20], b"\x7f"].concat();
    for (bytes, cause) in [
        (&b""[..], "not a profile"),
        (b"PK\x03\x04\0", "not a profile"),
        (&newer, "version 3"),
        (&damaged, "byte 20"),
    ] {
        let error = report(bytes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    for start in [FINISHED, SNAPSHOT, b"op,id,size\n"] {
        let error = with_file(start, |path| {
            std::fs::File::options().write(true).open(path).unwrap().set_len(3 << 30).unwrap();
            Report::open(path).unwrap_err()
        });
        assert!(error.cause.contains("may have at most"), "{error}");
    }
}

#[test]
fn a_trace_that_is_torn_anywhere_opens_without_its_last_row() {
    let start = "op,id,size,align,zeroed\nalloc,1,500,1,0\nalloc,12,7000,1,0\n";
    for row in ["alloc,13,90000,1,", "free,12,,,", "step,,,,"] {
        for length in 1..row.len() {
            let found = report(format!("{start}{}", &row[..length]).as_bytes()).unwrap();
            assert_eq!((&found["complete"], &found["peak_live_bytes"]), (&json!(false), &json!(7500)));
            assert!(found["warnings"][0].as_str().unwrap().contains("line 4 was cut short"));
        }
        assert_eq!(report(format!("{start}{row}").as_bytes()).unwrap()["complete"], true);
    }
    assert_eq!(report(b"op,id,size\nalloc,1,5\nalloc,2,").unwrap()["complete"], false);
    assert!(report(b"op,id,size\nalloc,2,\n").is_err());
}

#[test]
fn a_traces_leak_is_named_by_its_size() {
    let step = |id| format!("alloc,t{id},9000000\nalloc,{id},100000\nfree,t{id},\nstep,,\n");
    let found = report(format!("op,id,size\n{}", (0..20).map(step).collect::<String>()).as_bytes()).unwrap();
    assert_eq!((&found["peak_live_bytes"], &found["peak"][0]["file"]), (&json!(11_000_000), &Value::Null));
    assert_eq!(found["leaks"][0]["bytes_per_step"], 100_000);
    assert_eq!(found["leaks"][0]["parts"][0]["inside"], "blocks of 64.0 KiB to 128.0 KiB");
}

/// A byte, or a run that makes a huge number in either format.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    let huge = (1..10usize, 0..128u8).prop_map(|(length, last)| [vec![0xff; length], vec![last]].concat());
    prop_oneof![prop::collection::vec(any::<u8>(), 0..3), (0..16u8).prop_map(|it| vec![it]), huge]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_is_an_error_or_a_report_that_adds_up(
        edits in prop::collection::vec((any::<Index>(), 0..3usize, junk()), 1..4),
    ) {
        for original in [FINISHED, KILLED, SNAPSHOT] {
            let mut bytes = original.to_vec();
            for (place, removed, added) in &edits {
                let start = place.index(bytes.len());
                bytes.splice(start..bytes.len().min(start + removed), added.iter().copied());
            }
            let _ = with_file(&bytes, Replayable::open);
            if let Ok(found) = report(&bytes) {
                let lines = found["peak"].as_array().unwrap().iter().map(|line| line["bytes"].as_u64().unwrap());
                prop_assert_eq!(&found["peak_live_bytes"], lines.sum::<u64>());
            }
        }
    }
}
