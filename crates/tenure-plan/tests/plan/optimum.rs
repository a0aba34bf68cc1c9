//! The planner's answers against known optima.

use tenure_plan::{Buffer, ErrorKind, Gap, Planner, Problem};

use crate::oracle::Oracle;
use crate::samples::{self, Features, problem_of};

const CONSTRAINED: Features =
    Features { alignments: true, pins: true, children: true, overlaps: false, gaps: false };

/// Plans many tiny problems, and returns the share that were proved optimal. Every plan must be
/// valid, and every bound true.
fn share_proved(features: Features, seeds: u64, steps: u64) -> f64 {
    let (mut planned, mut proved) = (0, 0);
    for seed in 0..seeds {
        let problem = samples::tiny(seed, features);
        let oracle = Oracle::new(&problem);
        let plan = match Planner::new().steps(steps).plan(&problem) {
            Ok(plan) => plan,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::BadInput, "seed {seed}: {error}");
                assert!(!oracle.fits(120), "seed {seed}: {error}");
                continue;
            }
        };
        assert!(oracle.accepts(plan.offsets()), "seed {seed}");
        let ends =
            problem.buffers().iter().zip(plan.offsets()).map(|(buffer, offset)| offset + buffer.size());
        assert_eq!(ends.max(), Some(plan.arena_bytes()), "seed {seed}");
        assert!(plan.lower_bound().checked_sub(1).is_none_or(|less| !oracle.fits(less)), "seed {seed}");
        planned += 1;
        proved += u32::from(plan.is_optimal());
    }
    assert!(planned > seeds as u32 / 2);
    f64::from(proved) / f64::from(planned)
}

#[test]
fn plain_problems_equal_brute_force() {
    assert_eq!(share_proved(Features::default(), 1000, 1 << 28), 1.0);
}

#[test]
fn alignments_pins_and_sub_buffers_equal_brute_force() {
    assert_eq!(share_proved(Features { alignments: true, ..Features::default() }, 2000, 1 << 28), 1.0);
    assert_eq!(share_proved(CONSTRAINED, 4000, 1 << 28), 1.0);
}

#[test]
fn permitted_overlaps_keep_the_bound_true() {
    // Only a circle of overlaps at distance 0 can go unproved.
    assert!(share_proved(Features { overlaps: true, ..Features::default() }, 2000, 1 << 21) > 0.99);
    assert!(share_proved(Features { overlaps: true, ..CONSTRAINED }, 2000, 1 << 21) > 0.99);
}

#[test]
fn gaps_keep_the_bound_true() {
    assert!(share_proved(Features { gaps: true, ..Features::default() }, 1000, 1 << 17) > 0.8);
    let all = Features { gaps: true, overlaps: true, children: false, ..CONSTRAINED };
    assert!(share_proved(all, 1000, 1 << 17) > 0.4);
}

#[test]
fn a_capacity_is_met_or_proved_impossible() {
    for seed in 0..500 {
        let problem = samples::tiny(seed, CONSTRAINED);
        let Ok(best) = Planner::new().plan(&problem).map(|plan| plan.arena_bytes()) else { continue };
        for capacity in best.saturating_sub(2)..best + 2 {
            match Planner::new().capacity(capacity).plan(&problem) {
                Ok(plan) => {
                    assert!(plan.arena_bytes() <= capacity && plan.lower_bound() <= best, "seed {seed}")
                }
                Err(error) => assert!(
                    matches!(error.kind(), ErrorKind::Impossible { lower_bound, .. } if capacity < lower_bound && lower_bound <= best),
                    "seed {seed}: {error}"
                ),
            }
        }
    }
}

#[test]
fn full_strips_are_rebuilt_with_no_byte_to_spare() {
    for seed in 0..200 {
        let bricks = samples::brickwork(seed, 8 + seed as usize % 24, 1000);
        // Rules that the known plan keeps cannot make the optimum worse.
        let with_rules = |(index, (brick, offset)): (usize, (Buffer, u64))| match (seed % 2, index % 9) {
            (1, 0) => brick.with_pin(offset),
            (1, _) => brick.with_alignment(1 << offset.trailing_zeros().min(3)),
            _ => brick,
        };
        let problem = problem_of(bricks.into_iter().enumerate().map(with_rules));
        let plan = Planner::new().steps(1 << 31).plan(&problem).unwrap();
        assert_eq!((plan.arena_bytes(), plan.lower_bound()), (1000, 1000), "seed {seed}");
        assert!(Oracle::new(&problem).accepts(plan.offsets()));
    }
}

#[test]
fn long_problems_reach_their_peak_load() {
    for count in [8000, 120_000] {
        let problem = problem_of(samples::scattered(1, count));
        let plan = Planner::new().steps(1 << 32).plan(&problem).unwrap();
        assert_eq!(plan.arena_bytes(), problem.usage().unwrap().peak_bytes);
    }
}

#[test]
fn a_gap_is_lent_to_another_buffer() {
    let problem = problem_of([
        Buffer::new("owner", 0..9, 100).with_gap(Gap::using(6..8, 0..30)).with_gap(Gap::new(2..4)),
        Buffer::new("whole", 2..4, 100),
        Buffer::new("part", 6..8, 70),
    ]);
    assert_eq!(Planner::new().plan(&problem).unwrap().offsets(), [0, 0, 30]);
}

#[test]
fn each_layer_of_a_chain_overlaps_its_input() {
    let mut problem = Problem::new();
    for layer in 0..4 {
        let output = problem.add(Buffer::new(format!("layer {layer}"), layer..layer + 2, 1000)).unwrap();
        if output > 0 {
            problem.permit_overlap(output, output - 1, 100).unwrap();
        }
    }
    let plan = Planner::new().plan(&problem).unwrap();
    assert_eq!(plan.offsets(), [300, 200, 100, 0]);
    assert!(plan.is_optimal());
}

#[test]
fn hints_that_form_a_plan_are_taken_with_no_search() {
    let bricks = samples::brickwork(3, 60, 5000);
    let quick = |hinted: bool| {
        let buffers = bricks
            .iter()
            .cloned()
            .map(|(brick, offset)| if hinted { brick.with_hint(offset) } else { brick });
        Planner::new().steps(0).plan(&problem_of(buffers)).unwrap().arena_bytes()
    };
    assert_eq!(quick(true), 5000);
    assert!(quick(false) > 5000);
}

#[test]
fn nothing_and_empty_buffers_need_no_arena() {
    for problem in [Problem::new(), problem_of([Buffer::new("a", 0..1, 0), Buffer::new("b", 0..1, 0)])] {
        let plan = Planner::new().capacity(0).plan(&problem).unwrap();
        assert_eq!(plan.arena_bytes(), 0);
        assert!(plan.is_optimal());
    }
}

#[test]
fn nesting_of_any_depth_and_extreme_times_are_fine() {
    let depth = 100_000;
    let mut problem =
        problem_of((0..depth).map(|level| Buffer::new(level.to_string(), i64::MIN..i64::MAX, level + 1)));
    (1..depth as usize).for_each(|level| problem.nest(level - 1, level, 1).unwrap());
    let plan = Planner::new().plan(&problem).unwrap();
    assert_eq!((plan.arena_bytes(), plan.offsets()[0]), (depth, depth - 1));
}
