//! The manager, and settings.

use std::time::Duration;

use tenure::backend::Simulated;
use tenure::{ByteSize, Error, Manager, Place, Pool, PoolBuilder};

use crate::support::{MIB, in_own_process};

#[test]
fn each_place_has_one_pool_that_can_be_configured_until_it_is_used() {
    let manager = Manager::new();
    #[cfg(not(feature = "cuda"))]
    assert!(matches!(manager.pool(Place::Device(1)), Err(Error::NoBackend(_))));
    assert!(matches!(manager.pool(Place::Device(u32::MAX)), Err(Error::NoBackend(_))));
    manager.configure(Pool::builder(Simulated::new(usize::MAX).with_number(1)).limit(8 * MIB)).unwrap();
    assert_eq!(manager.pool(Place::Device(1)).unwrap().limit(), Some(8 * MIB));
    let _buffer = manager.pool(Place::Host).unwrap().allocate(5).unwrap();
    assert!(matches!(manager.configure(PoolBuilder::default()), Err(Error::AlreadyConfigured(Place::Host))));
    assert_eq!(manager.pool(Place::Host).unwrap().stats().live_bytes, 5);
}

#[test]
fn the_environment_configures_the_default_pool() {
    in_own_process(&[("TENURE_LIMIT", "512 MiB"), ("TENURE_CACHE_LIMIT", "0"), ("TENURE_HOME", "/")], || {
        let pool = Manager::global().pool(Place::Host).unwrap();
        drop(pool.allocate(1).unwrap());
        assert_eq!((pool.limit(), pool.stats().reserved_bytes), (Some(512 * MIB), 0));
    });
}

#[test]
fn other_programs_variables_are_left_alone() {
    let foreign = ["TEXTURE_CACHE_LIMIT", "SECURE_LIMIT", "VENTURE_DECAY", "TENURE", "TENURE_", "TENURE_É"];
    let with_our_prefix = ["TENURE_PORT", "TENURE_INSTALL_DIR", "TENURE_REPORT", "TENURE_CUDA"];
    let environment: Vec<_> = foreign.into_iter().chain(with_our_prefix).map(|name| (name, "1")).collect();
    in_own_process(&environment, || assert_eq!(Manager::global().pool(Place::Host).unwrap().limit(), None));
}

#[test]
fn a_misspelt_or_absurd_setting_is_named() {
    let cases = [
        ("TENURE_LIMIT", "512MiBs", "such as 512MiB"),
        ("TENURE_LIMIT", "512", "unit missing"),
        ("TENURE_LIMIT", "-1", "such as 512MiB"),
        ("TENURE_CACHE_LIMIT", "99999999999TiB", "too large"),
        ("TENURE_DECAY", "soon", "seconds, or off"),
        ("TENURE_DECAY", "0", "at least 10 ms"),
        ("TENURE_LIMT", "1GiB", "did you mean TENURE_LIMIT"),
        ("TENURE_MEMORY_LIMIT", "1GiB", "did you mean TENURE_LIMIT"),
        ("TENURE_MAX_CACHE_LIMIT", "1GiB", "did you mean TENURE_CACHE_LIMIT"),
        ("TENURE_REPROT", "1", "did you mean TENURE_REPORT"),
        ("TENURE_trace", "t.csv", "did you mean TENURE_TRACE"),
        ("TENURE_INSTALLED", "1", "did you mean TENURE_INSTALL"),
        ("TENURE_KUDA", "1", "did you mean TENURE_CUDA"),
    ];
    for (name, value, reason) in cases {
        in_own_process(&[(name, value)], || {
            let message = Manager::global().pool(Place::Host).unwrap_err().to_string();
            assert!([name, value, reason].iter().all(|part| message.contains(part)), "{message}");
        });
    }
    let message = |builder: PoolBuilder| builder.build().unwrap_err().to_string();
    assert!(message(PoolBuilder::default().limit(0)).contains("limit"));
    assert!(message(PoolBuilder::default().decay(Some(Duration::ZERO))).contains("decay"));
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let cases = [
        ("0", 0),
        ("1_000", 1000),
        ("7 b", 7),
        ("2k", 2048),
        ("2kB", 2000),
        ("1.5Mi", 3 << 19),
        (" 24GB ", 24_000_000_000),
    ];
    for (text, bytes) in cases {
        assert_eq!(text.parse::<ByteSize>().unwrap(), ByteSize(bytes));
    }
    for text in ["", "MiB", "1.5", "1,5G", "1.2.3G", "1e9", "5é", "18446744073709551616"] {
        assert!(text.parse::<ByteSize>().is_err(), "{text}");
    }
}
