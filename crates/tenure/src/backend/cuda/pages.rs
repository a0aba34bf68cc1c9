//! A device's virtual memory. Each page is an allocation of its own, because the driver can unmap
//! only whole ones.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ptr::NonNull;
use std::sync::Mutex;

use super::api::*;
use super::device::lock;
use super::driver::{Context, Driver, call, query};
use super::{address, pointer};
use crate::backend::{Geometry, Paging};

/// Smaller pages would only mean more calls.
const LEAST_PAGE: usize = 2 << 20;
/// Addresses cost nothing, and a block cannot span two reservations.
const RESERVATION: usize = 256 << 30;

pub(super) struct Pages {
    context: Context,
    properties: CUmemAllocationProp,
    page: usize,
    table: Mutex<Table>,
}

struct Table {
    /// A page that could not be unmapped stays here, and serves its address again.
    mapped: BTreeMap<CUdeviceptr, CUmemGenericAllocationHandle>,
    /// The device itself, then its peers.
    access: Vec<CUmemAccessDesc>,
}

fn access(id: CUdevice) -> CUmemAccessDesc {
    let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id };
    CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE }
}

impl Pages {
    pub fn new(context: Context, device: CUdevice) -> io::Result<Self> {
        let properties = CUmemAllocationProp {
            r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: 0,
            location: access(device).location,
            win32HandleMetaData: 0,
            allocFlags: 0,
        };
        let driver = context.enter()?;
        // SAFETY: the call only reads the properties.
        let granularity: usize = unsafe {
            query!(driver, cuMemGetAllocationGranularity(&properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))
        }?;
        let table = Mutex::new(Table { mapped: BTreeMap::new(), access: vec![access(device)] });
        Ok(Self { context, properties, page: granularity.max(LEAST_PAGE), table })
    }

    /// Lets a peer reach every page, now and later. A peer that the driver refuses is left out.
    pub fn admit(&self, peer: CUdevice) {
        let Ok(driver) = self.context.enter() else { return };
        let mut table = lock(&self.table);
        // SAFETY: the pages are mapped.
        let admit = |&page| unsafe { call!(driver, cuMemSetAccess(page, self.page, &access(peer), 1)) };
        if table.mapped.keys().try_for_each(admit).is_ok() {
            table.access.push(access(peer));
        }
    }

    fn each(&self, at: NonNull<u8>, bytes: usize) -> impl Iterator<Item = CUdeviceptr> + Clone {
        (address(at)..address(at) + bytes as u64).step_by(self.page)
    }

    /// # Safety
    /// The page is reserved and unmapped.
    unsafe fn create(&self, driver: &Driver, page: CUdeviceptr) -> io::Result<CUmemGenericAllocationHandle> {
        // SAFETY: as the caller says.
        unsafe {
            let memory = query!(driver, cuMemCreate(self.page, &self.properties, 0))?;
            let mapped = call!(driver, cuMemMap(page, self.page, 0, memory, 0));
            mapped.map(|()| memory).inspect_err(|_| drop(call!(driver, cuMemRelease(memory))))
        }
    }

    /// Frees whichever pages of a range are mapped.
    ///
    /// # Safety
    /// Nothing uses them.
    unsafe fn destroy(&self, driver: &Driver, table: &mut Table, at: NonNull<u8>, bytes: usize) {
        // SAFETY: each is a whole mapping, and idle.
        let unmap =
            |&page: &CUdeviceptr, _: &mut _| unsafe { call!(driver, cuMemUnmap(page, self.page)) }.is_ok();
        for (_, memory) in table.mapped.extract_if(address(at)..address(at) + bytes as u64, unmap) {
            // SAFETY: the handle is ours, and is forgotten.
            let _ = unsafe { call!(driver, cuMemRelease(memory)) };
        }
    }
}

impl Table {
    /// # Safety
    /// The range is mapped.
    unsafe fn allow_access(&self, driver: &Driver, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: as the caller says.
        let allow =
            |count| unsafe { call!(driver, cuMemSetAccess(address(at), bytes, self.access.as_ptr(), count)) };
        // A device has only so many peers, and the pages are of use without them.
        allow(self.access.len()).or_else(|error| if self.access.len() > 1 { allow(1) } else { Err(error) })
    }
}

// SAFETY: reservations are the driver's, and each committed page has memory of its own.
unsafe impl Paging for Pages {
    fn geometry(&self) -> Geometry {
        Geometry::new(self.page).with_reservation(RESERVATION)
    }

    fn reserve(&self, bytes: usize) -> io::Result<NonNull<u8>> {
        let driver = self.context.enter()?;
        // SAFETY: the driver picks unused addresses.
        unsafe { query!(driver, cuMemAddressReserve(bytes, self.page, 0, 0)) }.and_then(pointer)
    }

    unsafe fn unreserve(&self, at: NonNull<u8>, bytes: usize) {
        let Ok(driver) = self.context.enter() else { return };
        let mut table = lock(&self.table);
        // SAFETY: the caller gives up the reservation, which is freed only if nothing is mapped in it.
        unsafe {
            self.destroy(&driver, &mut table, at, bytes);
            if table.mapped.range(address(at)..address(at) + bytes as u64).next().is_none() {
                let _ = call!(driver, cuMemAddressFree(address(at), bytes));
            }
        }
    }

    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let driver = self.context.enter()?;
        let mut table = lock(&self.table);
        // SAFETY: the range is reserved, and nothing uses it.
        unsafe {
            // Finding out page by page would take every other program's memory for a moment.
            if bytes > self.page && bytes > query!(driver, cuMemGetInfo_v2(&mut 0))? {
                return Err(io::Error::new(
                    io::ErrorKind::OutOfMemory,
                    "the device has too little free memory",
                ));
            }
            let created = self.each(at, bytes).try_for_each(|page| {
                if let Entry::Vacant(entry) = table.mapped.entry(page) {
                    entry.insert(self.create(&driver, page)?);
                }
                Ok(())
            });
            let committed = created.and_then(|()| table.allow_access(&driver, at, bytes));
            committed.inspect_err(|_| self.destroy(&driver, &mut table, at, bytes))
        }
    }

    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the pages are idle.
        self.context.enter().map(|driver| unsafe { self.destroy(&driver, &mut lock(&self.table), at, bytes) })
    }

    /// Each page is mapped at its new address before it leaves the old, so a refusal loses nothing.
    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize {
        let Ok(driver) = self.context.enter() else { return 0 };
        let mut table = lock(&self.table);
        let pairs = self.each(from, bytes).zip(self.each(to, bytes));
        // SAFETY: the old pages are mapped and idle, and the new addresses are reserved.
        unsafe {
            let map = |&(old, new): &(CUdeviceptr, CUdeviceptr)| {
                let memory = table.mapped.get(&old).filter(|_| !table.mapped.contains_key(&new));
                memory.is_some_and(|&memory| call!(driver, cuMemMap(new, self.page, 0, memory, 0)).is_ok())
            };
            let mapped = pairs.clone().take_while(map).count();
            let mut is_moving = mapped > 0 && table.allow_access(&driver, to, mapped * self.page).is_ok();
            let mut moved = 0;
            for (old, new) in pairs.take(mapped) {
                is_moving = is_moving && call!(driver, cuMemUnmap(old, self.page)).is_ok();
                if !is_moving {
                    let _ = call!(driver, cuMemUnmap(new, self.page));
                } else if let Some(memory) = table.mapped.remove(&old) {
                    table.mapped.insert(new, memory);
                    moved += self.page;
                }
            }
            moved
        }
    }
}
