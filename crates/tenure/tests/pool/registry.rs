//! Buffers by address.

use std::sync::Arc;

use tenure::{Buffer, Error, Registry, SharedBuffer};

use crate::support::host_pool;

#[test]
fn freeing_drops_only_the_registrys_share() {
    let pool = host_pool();
    let registry = Registry::new(&pool);
    let address = registry.allocate(100).unwrap().as_ptr();
    let share = registry.get(address).unwrap();
    assert_eq!((registry.size_of(address).unwrap(), share.address().as_ptr()), (100, address));
    assert!(matches!(share.as_slice::<u8>(), Err(Error::Uninitialised)));
    registry.free(address).unwrap();
    assert_eq!((registry.len(), pool.stats().live_bytes), (0, 100));
    drop(share);
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn bad_addresses_change_nothing() {
    let pool = host_pool();
    let registry = Registry::new(&pool);
    let (address, freed) = (registry.allocate(100).unwrap().as_ptr(), registry.allocate(1).unwrap().as_ptr());
    registry.free(freed).unwrap();
    for bad in [std::ptr::null(), address.wrapping_add(1), freed, &7u8] {
        assert!(matches!(registry.free(bad), Err(Error::UnknownAddress(_))));
        assert!(registry.get(bad).is_err() && registry.size_of(bad).is_err());
    }
    let again = registry.get(address).unwrap().slice(..5).unwrap();
    assert!(matches!(registry.adopt(&again), Err(Error::AlreadyRegistered(_))));
    assert_eq!((registry.len(), registry.size_of(address).unwrap()), (1, 100));
}

#[test]
fn clearing_leaves_other_holders_valid() {
    let pool = host_pool();
    let registry = Registry::new(&pool);
    let adopted = Buffer::adopt(vec![1u8, 2]).into_shared();
    assert_eq!(registry.adopt(&adopted).unwrap(), adopted.address());
    registry.allocate(0).unwrap();
    registry.clear();
    assert!(registry.is_empty() && pool.stats().live_blocks == 0);
    assert_eq!(adopted.into_unique().unwrap().as_slice::<u8>().unwrap(), [1, 2]);
}

#[test]
fn an_owner_may_use_the_registry_as_it_drops() {
    struct Owner(Arc<Registry>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            b"bytes"
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.allocate(1).unwrap();
        }
    }
    let registry = Arc::new(Registry::new(&host_pool()));
    let adopt = || registry.adopt(&SharedBuffer::adopt(Owner(registry.clone()))).unwrap();
    registry.free(adopt().as_ptr()).unwrap();
    adopt();
    registry.clear();
    assert_eq!(registry.len(), 1);
}
