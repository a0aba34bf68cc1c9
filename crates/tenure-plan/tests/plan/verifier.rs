use tenure_plan::{Buffer, ErrorKind, Planner};

use crate::oracle::Oracle;
use crate::samples::{self, Dice, Features, problem_of};

#[test]
fn agrees_with_the_oracle_on_plans_with_one_buffer_moved() {
    let mut verdicts = [0; 2];
    for seed in 0..3000 {
        let gaps = seed % 2 == 0;
        let features =
            Features { alignments: seed % 3 == 0, pins: true, children: !gaps, overlaps: true, gaps };
        let problem = samples::tiny(seed, features);
        let Ok(plan) = Planner::new().steps(0).plan(&problem) else { continue };
        let (oracle, mut dice) = (Oracle::new(&problem), Dice::new(seed));
        for _ in 0..8 {
            let mut offsets = plan.offsets().to_vec();
            offsets[dice.below(problem.buffers().len() as u64) as usize] = dice.below(plan.arena_bytes() + 2);
            let valid = oracle.accepts(&offsets);
            assert_eq!(problem.verify(offsets).is_ok(), valid, "seed {seed}");
            verdicts[usize::from(valid)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 3000), "{verdicts:?}");
}

#[test]
fn names_the_two_that_collide() {
    let problem =
        problem_of([Buffer::new("a", 0..4, 8), Buffer::new("b", 0..9, 8), Buffer::new("c", 3..5, 8)]);
    let error = problem.verify(vec![0, 16, 7]).unwrap_err();
    assert_eq!((error.kind(), error.buffers()), (ErrorKind::InvalidPlan, &[0, 2][..]));
    assert_eq!(error.to_string(), r#"buffers "a" and "c" collide at time 3, offset 7"#);
    assert_eq!(problem.verify(vec![0, 16, 8]).unwrap().arena_bytes(), 24);
}

#[test]
fn a_small_partner_does_not_hide_the_buffer_around_it() {
    let mut problem = problem_of(
        [("wide", 100), ("small", 10), ("intruder", 10)].map(|(id, size)| Buffer::new(id, 0..1, size)),
    );
    problem.permit_overlap(0, 1, 20).unwrap();
    assert_eq!(problem.verify(vec![0, 20, 50]).unwrap_err().buffers(), [0, 2]);
    assert_eq!(problem.verify(vec![0, 19, 100]).unwrap_err().buffers(), [0, 1]);
    assert!(problem.verify(vec![0, 20, 100]).is_ok());
}

#[test]
fn refuses_offsets_that_overflow_or_are_missing() {
    let problem = problem_of([Buffer::new("a", 0..4, 8)]);
    for offsets in [vec![u64::MAX - 3], vec![], vec![0, 0]] {
        assert_eq!(problem.verify(offsets).unwrap_err().kind(), ErrorKind::InvalidPlan);
    }
}

#[test]
fn usage_finds_the_peak() {
    let mut problem = problem_of([
        Buffer::new("parent", 0..2, 50),
        Buffer::new("child", 1..6, 10),
        Buffer::new("early", 0..3, 20),
        Buffer::new("late", 5..9, 70),
    ]);
    problem.nest(1, 0, 0).unwrap();
    let usage = problem.usage().unwrap();
    assert_eq!(
        (usage.total_bytes, usage.peak_bytes, usage.peak_time, usage.at_peak),
        (140, 120, 5, vec![3, 0])
    );
}
