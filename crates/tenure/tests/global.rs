//! A whole program on the global allocator.

use tenure::{GlobalPool, Registry};
use tenure_formats::trace::Trace;

#[global_allocator]
static ALLOCATOR: GlobalPool = GlobalPool::new();

fn is_pooled<T>(values: &[T]) -> bool {
    ALLOCATOR.pool().unwrap().owns(values.as_ptr().cast())
}

#[test]
fn a_vector_crosses_between_the_system_and_the_pool() {
    let mut values = vec![0u32];
    assert!(!is_pooled(&values));
    (1..1 << 20).for_each(|value| values.push(value));
    assert!(is_pooled(&values) && values.iter().copied().eq(0..1 << 20));
    values.truncate(10);
    values.shrink_to_fit();
    assert!(!is_pooled(&values) && values.iter().copied().eq(0..10));
}

#[test]
fn zeros_alignment_and_failure_are_as_usual() {
    #[derive(Clone)]
    #[repr(align(4194304))]
    struct BeyondThePool(#[expect(dead_code)] u8);
    drop(std::hint::black_box(vec![0xffu8; 5 << 20]));
    assert!(vec![0u8; 5 << 20].iter().all(|&byte| byte == 0));
    let aligned = Vec::<BeyondThePool>::with_capacity(1);
    assert!(aligned.as_ptr().is_aligned());
    assert!(std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(1 << 60).is_err());
}

#[test]
fn the_pool_can_serve_its_own_recorder_and_registry() {
    let (pool, file) = (ALLOCATOR.pool().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (recording, registry) = (pool.record(file.reopen().unwrap()).unwrap(), Registry::new(pool));
    let fill = || (0..5000).for_each(|_| _ = registry.allocate(100).unwrap());
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(fill))));
    recording.finish().unwrap();
    assert!(Trace::open(file.path()).unwrap().blocks.len() >= 15_000);
}
