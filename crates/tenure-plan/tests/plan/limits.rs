//! How a search ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenure_plan::{Buffer, ErrorKind, Planner};

use crate::oracle::Oracle;
use crate::samples::{self, problem_of};

#[test]
fn a_short_limit_still_gives_a_plan_that_keeps_its_pins() {
    let pin = |(index, buffer): (u64, Buffer)| {
        if index % 20 == 0 { buffer.with_pin(index * 300 + 1) } else { buffer }
    };
    let problem = problem_of((0..).zip(samples::scattered(5, 200)).map(pin));
    assert_eq!(problem.buffers().iter().filter_map(Buffer::pin).count(), 10);
    for limit in [Duration::ZERO, Duration::from_millis(100)] {
        let plan = Planner::new().time_limit(limit).plan(&problem).unwrap();
        assert!(Oracle::new(&problem).accepts(plan.offsets()));
    }
}

#[test]
fn no_time_at_all_still_gives_a_plan_that_reuses_memory() {
    let aligned = |(index, buffer): (u64, Buffer)| buffer.with_alignment(1 + index % 7);
    let problem = problem_of((0..).zip(samples::scattered(2, 30_000)).map(aligned));
    let plan = Planner::new().time_limit(Duration::ZERO).plan(&problem).unwrap();
    assert!(plan.arena_bytes() < 3 * plan.lower_bound());
}

#[test]
fn not_found_is_distinct_from_impossible() {
    let problem = samples::endless();
    let peak = problem.usage().unwrap().peak_bytes;
    let attempt = |capacity| Planner::new().steps(100_000).capacity(capacity).plan(&problem).unwrap_err();
    let error = attempt(peak - 1);
    assert!(
        matches!(error.kind(), ErrorKind::Impossible { lower_bound, .. } if lower_bound == peak),
        "{error}"
    );
    let error = attempt(peak);
    assert!(matches!(error.kind(), ErrorKind::NotFound { best_bytes, .. } if best_bytes > peak), "{error}");
}

#[test]
fn a_budget_in_steps_always_gives_the_same_plan() {
    let problem = samples::endless();
    let plan = |threads, steps| Planner::new().threads(threads).steps(steps).plan(&problem).unwrap();
    let first = plan(1, 30_000_000);
    assert!(!first.is_optimal() && first.arena_bytes() < plan(1, 0).arena_bytes());
    assert_eq!(first, plan(1, 30_000_000));
    assert_eq!(first, plan(8, 30_000_000));
}

#[test]
fn the_stop_flag_keeps_the_best_plan_reported() {
    let (stop, reports) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (flag, log) = (stop.clone(), reports.clone());
    let planner =
        Planner::new().time_limit(Duration::MAX).threads(4).stop_flag(stop).on_progress(move |progress| {
            let mut log = log.lock().unwrap();
            log.push(progress);
            flag.store(log.len() >= 3, Relaxed);
        });
    let plan = planner.plan(&samples::endless()).unwrap();
    let reports = reports.lock().unwrap();
    assert!(reports.is_sorted_by(|a, b| a.arena_bytes >= b.arena_bytes && a.lower_bound <= b.lower_bound));
    assert_eq!(
        reports.last().map(|last| (last.arena_bytes, last.lower_bound)),
        Some((plan.arena_bytes(), plan.lower_bound()))
    );
}

#[test]
fn hints_that_agree_are_kept_however_short_the_budget() {
    let link = |at: i64| Buffer::new(at.to_string(), at..at + 2, 1024).with_hint((at as u64 + 1) % 2 * 1024);
    let plan = |buffers: Vec<_>| Planner::new().steps(0).plan(&problem_of(buffers)).unwrap();
    let mut chain: Vec<_> = (0..10_000).map(link).collect();
    assert_eq!(plan(chain.clone()).offsets(), [1024, 0].repeat(5000));
    chain.push(Buffer::new("new", 9000..9001, 8));
    assert_eq!(plan(chain.clone()).offsets(), [[1024, 0].repeat(5000), vec![2048]].concat());
    chain[9500] = link(9500).with_hint(512);
    assert_ne!(plan(chain).offsets()[9500], 512, "a hint that collides is not trusted");
}
