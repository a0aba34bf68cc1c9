//! Seeded programs on several streams, which run in a random order.

use fastrand::Rng;
use tenure::{Buffer, Error, Pool, PoolBuilder, Request, Stream};
use tenure_stand_in::on_hardware;

use super::driver::{call, finish, finish_all, make_current, stall};
use super::support::{Read, builders, cuda, on_any_driver, streams, write};
use crate::support::{MIB, random_size};

fn advance(random: &mut Rng, stream: &Stream) {
    if !on_hardware() {
        call("stand_in_run", [stream.handle().addr(), random.usize(..20)]);
    } else if random.u8(..20) == 0 {
        stall(stream);
    }
}

/// Work that tenure knows of only through allocations and marks.
fn run_kernels(pool: &Pool, seed: u64) {
    let (mut random, mut streams) = (Rng::with_seed(seed), streams::<3>());
    let mut blocks: Vec<Option<(Buffer, Stream, u8)>> = (0..10).map(|_| None).collect();
    let mut reads = Vec::new();
    for _ in 0..400 {
        let (index, block) = (random.usize(..3), &mut blocks[random.usize(..10)]);
        let stream = streams[index].clone();
        match (random.u8(..40), &block) {
            (0, _) => pool.trim(),
            (1, _) => streams[index] = cuda().stream().unwrap(),
            (..8, _) => advance(&mut random, &stream),
            (..14, Some((buffer, home, value))) => {
                finish(home);
                buffer.mark_used_by(&stream);
                reads.push(Read::queue(&stream, buffer, *value));
            }
            (_, Some((buffer, home, value))) => {
                reads.push(Read::queue(home, buffer, *value));
                *block = None;
            }
            (choice, None) => {
                let size =
                    if random.bool() { random_size(&mut random, 4 * MIB) } else { random.usize(1..5 * MIB) };
                let (request, value) = (Request::new(size).zeroed(choice < 12), random.u8(1..));
                let buffer = match choice % 8 {
                    0 => pool.allocate(request).inspect(|buffer| buffer.mark_used_by(&stream)),
                    _ => pool.allocate_on(request, &stream),
                };
                match buffer {
                    Ok(buffer) if choice < 12 => *block = Some((buffer, stream, 0)),
                    Ok(buffer) => {
                        write(&stream, &buffer, value);
                        *block = Some((buffer, stream, value));
                    }
                    Err(Error::OutOfMemory(report)) => assert!(report.live_bytes > 0),
                    Err(error) => panic!("{error}"),
                }
            }
        }
    }
    drop(blocks);
    pool.trim();
    finish_all();
    reads.into_iter().for_each(Read::check);
}

#[test]
fn kernels_never_see_a_wrong_byte() {
    on_any_driver(|| {
        make_current(0);
        let variants = |it: PoolBuilder| [it.clone().limit(16 * MIB), it.clone().cache_limit(6 * MIB), it];
        for (seed, builder) in builders().into_iter().flat_map(variants).enumerate() {
            let pool = builder.build().unwrap();
            (0..3).for_each(|round| run_kernels(&pool, 10 * seed as u64 + round));
            assert_eq!((pool.stats().live_bytes, pool.stats().reserved_bytes), (0, 0));
        }
    });
}

#[test]
fn threads_share_a_tight_pool_while_it_decays() {
    on_any_driver(|| {
        let pool = Pool::builder(cuda()).limit(48 * MIB).decay(Some(std::time::Duration::from_millis(10)));
        let pool = &pool.build().unwrap();
        let run = |seed| (make_current(0), run_kernels(pool, seed));
        std::thread::scope(|scope| (100..103).for_each(|seed| drop(scope.spawn(move || run(seed)))));
        assert_eq!(pool.stats().live_bytes, 0);
    });
}

/// Safe code alone, which never waits or marks.
#[test]
fn transfers_never_see_a_wrong_byte() {
    const COUNT: usize = 30_000;
    on_any_driver(|| {
        let pools: Vec<_> = builders()
            .into_iter()
            .chain([PoolBuilder::default()])
            .map(|it| it.limit(2 * MIB).build().unwrap())
            .collect();
        let (mut random, streams) = (Rng::with_seed(7), streams::<3>());
        let mut buffers: Vec<(Buffer, u32)> = Vec::new();
        for value in 1..3000 {
            let (stream, pool) = (&streams[random.usize(..3)], &pools[random.usize(..4)]);
            random.shuffle(&mut buffers);
            match (random.u8(..10), &mut buffers[..]) {
                (0, _) => advance(&mut random, stream),
                (1..4, [(to, now), (from, new), ..]) => (stream.copy(to, &*from).unwrap(), *now = *new).1,
                (4, [(to, now), (from, new), ..]) => (to.copy_from(&*from).unwrap(), *now = *new).1,
                (5, [(buffer, now), ..]) => {
                    stream.fill(buffer, value).or_else(|_| buffer.set_all(value)).unwrap();
                    *now = value;
                }
                (6, [(buffer, now), ..]) => {
                    let mut values = vec![0u32; COUNT];
                    buffer.download(&mut values).unwrap();
                    assert!(values.iter().all(|value| value == now), "a wrong byte");
                }
                _ => {
                    buffers.truncate(7);
                    buffers.push((
                        pool.allocate_on(Request::array::<u32>(COUNT).zeroed(true), stream).unwrap(),
                        0,
                    ));
                }
            }
        }
    });
}
