//! A pool as the allocator of other crates' collections.

use std::alloc::Layout;

use tenure::allocator_api2::alloc::Allocator;
use tenure::allocator_api2::boxed::Box;
use tenure::allocator_api2::vec::Vec;
use tenure::backend::Simulated;
use tenure::{Pool, PoolBuilder};

use crate::support::{GIB, MIB, host_pool};

#[test]
fn collections_live_in_a_pool_and_keep_it_alive() {
    #[repr(align(8192))]
    struct Page(u8);

    let pool = host_pool();
    let (mut numbers, mut table) = (Vec::new_in(pool.clone()), hashbrown::HashMap::new_in(&pool));
    for number in 0..300_000u32 {
        numbers.push(number);
        table.insert(number % 1000, number);
    }
    let page = Box::new_in(Page(5), &pool);
    assert!((&raw const *page).addr().is_multiple_of(8192) && page.0 == 5 && table[&999] == 299_999);
    assert_eq!(pool.stats().live_blocks, 3);
    drop((page, table));
    numbers.truncate(10);
    numbers.shrink_to_fit();
    assert_eq!(pool.stats().live_bytes, 40);
    drop(pool);
    assert!(numbers.into_iter().eq(0..10));
}

#[test]
fn a_refused_growth_leaves_the_values() {
    let pool = PoolBuilder::default().limit(8 * MIB).build().unwrap();
    let mut bytes = Vec::new_in(&pool);
    bytes.resize(MIB, 7u8);
    assert!(bytes.try_reserve(8 * MIB).is_err() && bytes.iter().all(|&byte| byte == 7));
    let device = Pool::builder(Simulated::new(GIB)).build().unwrap();
    assert!(Vec::<u8, _>::new_in(&device).try_reserve(1).is_err());
}

#[test]
fn zeroed_growth_is_zero_in_place_or_not() {
    let pool = host_pool();
    let layouts = [10, 60, 5000, 6000, 3 * MIB].map(|size| Layout::from_size_align(size, 1).unwrap());
    layouts.iter().for_each(|layout| drop(pool.copy_of(&vec![9u8; layout.size()])));
    let mut block = pool.allocate_zeroed(layouts[0]).unwrap();
    for pair in layouts.windows(2) {
        unsafe {
            block.as_mut().fill(1);
            block = pool.grow_zeroed(block.cast(), pair[0], pair[1]).unwrap();
            let (old, added) = block.as_ref().split_at(pair[0].size());
            assert!(old.iter().all(|&byte| byte == 1) && added.iter().all(|&byte| byte == 0));
        }
    }
}

#[test]
fn empty_blocks_take_nothing() {
    let pool = host_pool();
    let mut numbers = Vec::new_in(&pool);
    for _ in 0..2 {
        numbers.push(1u64);
        numbers.clear();
        numbers.shrink_to_fit();
    }
    drop(Box::new_in((), &pool));
    assert_eq!((pool.stats().live_blocks, pool.stats().invalid_frees), (0, 0));
}
