//! Copies and fills, and the streams that the application makes.

use std::ptr;

use tenure::backend::{Cuda, Pinned, Simulated};
use tenure::{Buffer, Error, Manager, Place, Pod, Pool, SharedBuffer};

use super::driver::*;
use super::support::*;
use crate::support::{MIB, host_pool};

fn pool(place: Place) -> &'static Pool {
    Manager::global().pool(place).unwrap()
}

fn contents<T: Pod>(buffer: &Buffer) -> Vec<T> {
    let mut values = vec![T::zeroed(); buffer.size() / size_of::<T>()];
    buffer.download(&mut values).unwrap();
    values
}

fn copies_work_between(places: &[Place]) {
    let values: Vec<u32> = (0..700_000).collect();
    for (&from, &to) in places.iter().flat_map(|from| places.iter().map(move |to| (from, to))) {
        let device =
            [to, from].into_iter().find_map(|it| if let Place::Device(it) = it { Some(it) } else { None });
        let stream = Cuda::new(device.unwrap_or(0)).unwrap().stream().unwrap();
        let source = pool(from).copy_of(&values).unwrap().into_shared().slice(4..).unwrap();
        let [mut now, mut later] = [(); 2].map(|()| pool(to).allocate(source.size()).unwrap());
        now.copy_from(&source).unwrap();
        stream.copy(&mut later, &source).unwrap();
        drop((source, stream));
        assert!([now, later].iter().all(|copy| contents::<u32>(copy) == values[1..]), "{from} to {to}");
    }
}

#[test]
fn copies_work_between_all_places() {
    on_any_driver(|| copies_work_between(&[Place::Host, Place::Pinned, Place::Device(0)]));
}

#[test]
fn copies_work_between_devices_and_peers_reach_each_other() {
    on_stand_in(&[], || {
        let early = pool(Place::Device(0)).copy_of(&[5u8; 100]).unwrap();
        copies_work_between(&[0, 1, 2].map(Place::Device));
        assert!(pool(Place::Device(2)).backend().paging().is_none());
        let (late, peer) =
            (pool(Place::Device(0)).zeroed::<u8>(64 * MIB).unwrap(), Cuda::new(1).unwrap().stream().unwrap());
        assert_holds(&peer, &early, 5);
        assert_holds(&peer, &late, 0);
    });
}

#[test]
fn values_of_any_width_fill_a_buffer() {
    fn check<T: Pod + PartialEq>(value: T) {
        let [stream] = streams();
        for (place, count) in
            [Place::Device(0), Place::Pinned].map(|it| [0, 1, 1000, 1001].map(|count| (it, count))).concat()
        {
            let [mut now, mut later] =
                [(); 2].map(|()| pool(place).allocate(count * size_of::<T>()).unwrap());
            now.set_all(value).and(stream.fill(&mut later, value)).unwrap();
            assert!(contents::<T>(&now) == vec![value; count] && contents::<T>(&later) == vec![value; count]);
        }
    }
    on_any_driver(|| {
        check(7u8);
        check(0x0102u16);
        check(1.5f32);
        check(-1i64);
        check(0.1f64);
        check([1u8, 2, 3]);
    });
}

#[test]
fn safe_code_cannot_see_change_or_free_host_memory_under_a_copy() {
    on_any_driver(|| {
        let [stream] = streams();
        for place in [Place::Pinned, Place::Host] {
            let mut on_device = pool(Place::Device(0)).allocate_on(MIB, &stream).unwrap();
            let mut on_host = pool(place).zeroed::<u8>(MIB).unwrap();
            stall(&stream);
            stream.fill(&mut on_device, 1u8).and(stream.copy(&mut on_host, &on_device)).unwrap();
            assert_eq!(on_host.as_slice::<u8>().unwrap(), [1; MIB]);

            on_host.fill(2u8).unwrap();
            stall(&stream);
            stream.copy(&mut on_device, &on_host).unwrap();
            on_host.as_mut_slice::<u8>().unwrap().fill(3);
            assert_eq!(contents::<u8>(&on_device), [2; MIB]);

            stall(&stream);
            stream.copy(&mut on_device, &on_host).unwrap();
            drop(on_host);
            pool(place).allocate(MIB).unwrap().fill(4u8).unwrap();
            assert_eq!(contents::<u8>(&on_device), [3; MIB]);

            stream.copy(&mut on_device, &SharedBuffer::adopt(vec![5u8; MIB])).unwrap();
            let _reuse = vec![6u8; MIB];
            assert_eq!(contents::<u8>(&on_device), [5; MIB]);
        }
    });
}

#[test]
fn transfers_that_make_no_sense_are_refused() {
    on_stand_in(&[], || {
        let refusal = |result: tenure::Result<()>| result.unwrap_err().to_string();
        let ([stream], simulated) = (streams(), Simulated::new(4 * MIB));
        let [mut here, mut there] = [0, 1].map(|number| pool(Place::Device(number)).allocate(10).unwrap());
        let mut nowhere = Pool::builder(simulated.clone()).build().unwrap().allocate(10).unwrap();
        let mut unwritten = host_pool().allocate(10).unwrap();
        assert!(matches!(here.as_slice::<u8>(), Err(Error::NotOnHost(_))));
        assert!(matches!(stream.copy(&mut here, &unwritten), Err(Error::Uninitialised)));
        assert!(matches!(here.copy_from(&unwritten), Err(Error::Uninitialised)));
        assert!(matches!(nowhere.upload(&[0u8; 10]), Err(Error::NotOnHost(_))));
        assert!(refusal(here.upload(&[0u8; 11])).contains("11 bytes cannot be copied"));
        assert!(refusal(here.set_all(0u32)).contains("not whole values of u32"));
        assert!(refusal(stream.fill(&mut unwritten, 0u8)).contains("not pinned"));
        assert!(refusal(stream.fill(&mut there, 0u8)).contains("memory of device 1"));
        assert!(
            refusal(pool(Place::Device(1)).allocate_on(1, &stream).map(drop)).contains("stream of device 0")
        );
        assert!(refusal(stream.copy(&mut nowhere, &here)).contains("simulated"));
        assert!(
            refusal(simulated.stream().fill(&mut pool(Place::Pinned).allocate(1).unwrap(), 0u8))
                .contains("simulated")
        );
        assert!(refusal(host_pool().allocate_raw_on(1, &stream).map(drop)).contains("only as buffers"));
        assert!(
            refusal(pool(Place::Device(0)).mark_raw_used_by(ptr::null(), &stream)).contains("live block")
        );
        assert!(
            refusal(unsafe { cuda().wrap_stream(ptr::without_provenance_mut(2)) }.map(drop))
                .contains("per-thread")
        );
        assert!(
            refusal(unsafe { Cuda::new(1).unwrap().wrap_stream(stream.handle()) }.map(drop))
                .contains("one of device 0")
        );
        assert!(!pool(Place::Device(0)).allocate_on(MIB, &stream).unwrap().resize_in_place(MIB / 2));
    });
}

#[test]
fn a_stream_and_context_of_the_application_may_go_before_the_buffers() {
    on_any_driver(|| {
        let pinned = Pool::builder(Pinned::new().unwrap()).build().unwrap();
        let context = get("cuCtxCreate_v4", [0, 0, 0]);
        let handle = get("cuStreamCreate", [0]);
        let stream = unsafe { cuda().wrap_stream(ptr::with_exposed_provenance_mut(handle)) }.unwrap();
        let [mut on_device, mut on_host] =
            [pool(Place::Device(0)), &pinned].map(|it| it.allocate_on(MIB, &stream).unwrap());
        stream.fill(&mut on_device, 3u8).and(stream.copy(&mut on_host, &on_device)).unwrap();
        drop(stream);
        assert_eq!(current_context(), context);
        succeed("cuStreamDestroy_v2", [handle]);
        succeed("cuCtxDestroy_v2", [context]);
        assert_eq!(on_host.as_slice::<u8>().unwrap(), [3; MIB]);
        drop(on_device);
        pool(Place::Device(0)).trim();
        assert_eq!(pool(Place::Device(0)).stats().reserved_bytes, 0);
    });
}
