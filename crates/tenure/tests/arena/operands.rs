use tenure::backend::Simulated;
use tenure::plan::{Lifetimes, Role};
use tenure::{Arena, Error, Pool};

use crate::counting::allocations;
use crate::{host, together};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: tenure::Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn every_length_up_to_the_planned_one_fits_and_no_more() {
    let (pool, (lifetimes, [input, output])) = (host(), together([512 * 4, 512 * 4]));
    let mut arena = Arena::new(&pool, &lifetimes.plan().unwrap()).unwrap();
    for length in 1..=512 {
        let [input, output] = [input, output].map(|tensor| tensor.resized(4 * length));
        let (sum, calls) = allocations(|| {
            arena.write(input).unwrap().fill(1u32);
            let ([x], [y]) = arena.operands::<u32, 1, 1>([input], [output]).unwrap();
            y.copy_from_slice(x);
            arena.read::<u32>(output).unwrap().iter().sum::<u32>()
        });
        assert_eq!((u64::from(sum), calls), (length, 0));
    }
    assert_refused(arena.write::<u32>(input.resized(513 * 4)), "planned for 2048 bytes, not 2052");
    assert_refused(arena.address(input.resized(u64::MAX)), "planned for 2048 bytes");
    assert_eq!(pool.stats().allocations, 1);
}

#[test]
fn an_output_shares_bytes_with_no_other_operand() {
    let mut lifetimes = Lifetimes::new();
    let whole = lifetimes.start(64);
    let [low, high, empty] =
        [(0, 32), (32, 32), (8, 0)].map(|(at, bytes)| lifetimes.start_inside(whole, at, bytes).unwrap());
    [whole, low, high, empty].into_iter().for_each(|tensor| lifetimes.finish(tensor).unwrap());
    let later = lifetimes.start(64);
    lifetimes.finish(later).unwrap();
    lifetimes.set_name(later, "later").unwrap();

    for layout in [lifetimes.plan().unwrap(), lifetimes.plan_blobs().unwrap()] {
        let mut arena = Arena::new(&host(), &layout).unwrap();
        assert_eq!(arena.size(), 64);
        let ([], [a, b, _]) = arena.operands::<u8, 0, 3>([], [low, high, empty]).unwrap();
        (a[31], b[0]) = (1, 2);
        let ([all, again], []) = arena.operands::<u8, 2, 0>([whole, whole], []).unwrap();
        assert_eq!((&all[30..34], all), (&[0, 1, 2, 0][..], again));
        assert_refused(arena.operands::<u8, 1, 1>([whole], [high]), "share bytes");
        assert_refused(arena.operands::<u8, 0, 2>([], [low, low]), "share bytes");
        let mut operation = arena.operation();
        operation.output::<f32>(low).unwrap();
        assert_refused(operation.input::<u8>(later), "\"#1\" and \"later\" share bytes");
    }
}

#[test]
fn types_must_fit_and_be_aligned() {
    let mut lifetimes = Lifetimes::new();
    let parent = lifetimes.start(10);
    let odd = lifetimes.start_inside(parent, 1, 8).unwrap();
    let page = lifetimes.start_as(Role::Scratch, 1);
    lifetimes.set_alignment(page, 1 << 16).unwrap();
    [parent, odd, page].into_iter().for_each(|tensor| lifetimes.finish(tensor).unwrap());
    let arena = Arena::new(&host(), &lifetimes.plan().unwrap()).unwrap();
    assert_eq!(arena.read::<u16>(parent).unwrap(), [0; 5]);
    assert_refused(arena.read::<f32>(parent), "values of f32");
    assert_refused(arena.read::<f32>(odd), "values of f32");
    assert_refused(arena.read::<()>(odd), "values of ()");
    assert!(arena.address(page).unwrap().addr().get().is_multiple_of(1 << 16));
}

#[test]
fn a_tensor_from_elsewhere_is_refused() {
    let (mut lifetimes, [activation]) = together([8]);
    let weights = lifetimes.start_as(Role::Constant, 8);
    let layout = lifetimes.plan().unwrap();
    let [run, constants] = [Arena::new, Arena::for_constants].map(|make| make(&host(), &layout).unwrap());
    assert!(run.read::<u8>(activation).is_ok() && constants.read::<u8>(weights).is_ok());
    assert_refused(run.read::<u8>(weights), "constants have one of their own");
    assert_refused(constants.read::<u8>(activation), "is not in this arena");
    assert_refused(run.read::<u8>(together([8]).1[0]), "does not serve");
    assert_refused(run.read::<u8>(lifetimes.start(8)), "does not serve");
}

#[test]
fn a_device_gives_addresses_but_no_slices() {
    let pool = Pool::builder(Simulated::new(64 << 20)).build().unwrap();
    let (lifetimes, [a, b]) = together([1024, 1024]);
    let mut arena = Arena::new(&pool, &lifetimes.plan().unwrap()).unwrap();
    let [first, second] = [a, b].map(|tensor| arena.address(tensor).unwrap().addr().get());
    assert_eq!(first.abs_diff(second), 1024);
    assert!(matches!(arena.read::<u8>(a), Err(Error::NotOnHost(_))));
    assert!(matches!(arena.write::<u8>(a), Err(Error::NotOnHost(_))));
}
