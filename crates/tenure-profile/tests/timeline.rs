//! A thinned timeline against the full list of states, and its changes against their encoding.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tenure_profile::{Change, Frame, Place, Process, Record, file};

proptest! {
    #![proptest_config(Config { cases: 6, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn every_moment_that_is_kept_is_exact_and_the_peak_is_one(
        steps in prop::collection::vec((0..40u32, -900..1000i64, prop_oneof![30 => 1..50u64, 1 => 1..90_000u64]), 30_000),
    ) {
        let mut process = Process::default();
        let frame = process.stacks.add_frame(Frame::python("f", "f.py", 1)).unwrap();
        (0..40).for_each(|caller| _ = process.stacks.add_stack(caller, frame).unwrap());
        let (mut state, mut states, mut time) = ([0u64; 40], HashMap::new(), 0);
        for (stack, bytes, delay) in steps {
            let bytes = bytes.max(-(state[stack as usize] as i64));
            state[stack as usize] = state[stack as usize].strict_add_signed(bytes);
            time += delay;
            states.insert(time, state);
            process.apply(&Record::Change(delay, Change { place: Place::Host, stack, bytes, blocks: 0 })).unwrap();
        }
        let mut bytes = Vec::new();
        file::write_header(&mut bytes).unwrap();
        file::write_records(&mut bytes, process.records()).unwrap();
        let copy = file::read(&bytes[..]).unwrap().processes.remove(0);

        for account in [&process, &copy].map(|process| &process.accounts[0]) {
            let (timeline, sites) = (account.timeline(), account.sites());
            prop_assert!((1000..=8200).contains(&timeline.moments().len()));
            let peak = timeline.peak().unwrap();
            prop_assert_eq!(Some(timeline.moments()[peak].bytes), states.values().map(|it| it.iter().sum()).max());
            for index in (0..timeline.moments().len()).rev().step_by(97).chain([peak]) {
                let expected = states[&timeline.moments()[index].time];
                let expected: Vec<_> = sites.iter().map(|site| expected[site.stack as usize]).collect();
                prop_assert_eq!(timeline.state(index, sites.len()), expected);
            }
            prop_assert_eq!(timeline.live_bytes(), state.iter().sum::<u64>());
        }
    }
}

#[test]
fn the_quick_encoding_of_a_change_is_the_usual_one() {
    for place in [Place::Host, Place::Process, Place::Device(0), Place::Device(200)] {
        for (shift, blocks) in (0..64).flat_map(|shift| [-1, 0, 1].map(|blocks| (shift, blocks))) {
            let bytes = if blocks < 0 { i64::MIN >> shift } else { i64::MAX >> shift };
            let (delay, change) =
                (u64::MAX >> shift, Change { place, stack: u32::MAX >> (shift / 2), bytes, blocks });
            assert_eq!(
                Some(file::encode_change(delay, change, &mut [0; file::CHANGE_BYTES])),
                file::encode(&Record::Change(delay, change)).as_deref()
            );
        }
    }
}
