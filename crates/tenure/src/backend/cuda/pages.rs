//! A device's virtual memory. The driver can unmap only whole allocations, so each page is one of its own
//! unless the pool asks for larger pieces.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::Mutex;

use super::addresses::{address, pointer};
use super::api::*;
use super::driver::{Context, Driver, call, lock, query};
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
    mapped: BTreeMap<CUdeviceptr, Mapping>,
    /// The devices that reach every page. The first `needed` must: the device itself, and the peers that
    /// have asked.
    access: Vec<CUmemAccessDesc>,
    needed: usize,
}

#[derive(Clone, Copy)]
struct Mapping {
    memory: CUmemGenericAllocationHandle,
    bytes: usize,
}

fn access(id: CUdevice) -> CUmemAccessDesc {
    let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id };
    CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE }
}

impl Pages {
    pub fn new(context: Context, device: CUdevice) -> io::Result<Self> {
        let driver = context.enter()?;
        // Without it, a network card cannot reach the memory, and NCCL copies through other buffers.
        let attribute = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        // SAFETY: the call only writes its result.
        let has_rdma = unsafe { query!(driver, cuDeviceGetAttribute(attribute, device)) }? != 0;
        let properties = CUmemAllocationProp {
            r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: 0,
            location: access(device).location,
            win32HandleMetaData: 0,
            allocFlags: AllocFlags { gpuDirectRDMACapable: has_rdma.into(), ..AllocFlags::default() },
        };
        // SAFETY: the call only reads the properties.
        let granularity: usize = unsafe {
            query!(driver, cuMemGetAllocationGranularity(&properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))
        }?;
        let table = Mutex::new(Table { mapped: BTreeMap::new(), access: vec![access(device)], needed: 1 });
        Ok(Self { context, properties, page: granularity.max(LEAST_PAGE), table })
    }

    /// Lets a peer reach every page. If it `needs` to, no later page is mapped without it. Else it is left
    /// out once the driver refuses it one, until it is admitted again.
    pub fn admit(&self, peer: CUdevice, needs: bool) -> io::Result<()> {
        let driver = self.context.enter()?;
        let table = &mut *lock(&self.table);
        let place = table.access.iter().position(|it| it.location.id == peer).unwrap_or(table.access.len());
        if place == table.access.len() {
            for (&at, mapping) in &table.mapped {
                // SAFETY: the range is mapped.
                unsafe { call!(driver, cuMemSetAccess(at, mapping.bytes, &access(peer), 1)) }?;
            }
            table.access.push(access(peer));
        }
        if needs && place >= table.needed {
            table.access.swap(place, table.needed);
            table.needed += 1;
        }
        Ok(())
    }

    fn each(&self, at: NonNull<u8>, bytes: usize) -> impl Iterator<Item = CUdeviceptr> + Clone {
        (address(at)..address(at) + bytes as u64).step_by(self.page)
    }

    /// # Safety
    /// The range is reserved and unmapped.
    unsafe fn create(&self, driver: &Driver, at: CUdeviceptr, bytes: usize) -> io::Result<Mapping> {
        // SAFETY: as the caller says.
        unsafe {
            let memory = query!(driver, cuMemCreate(bytes, &self.properties, 0))?;
            let mapped = call!(driver, cuMemMap(at, bytes, 0, memory, 0));
            mapped
                .map(|()| Mapping { memory, bytes })
                .inspect_err(|_| drop(call!(driver, cuMemRelease(memory))))
        }
    }
}

impl Table {
    /// Frees the mappings that start in a range. One that cannot be unmapped stays in the table. True if
    /// none is left.
    ///
    /// # Safety
    /// Nothing uses them.
    unsafe fn destroy(&mut self, driver: &Driver, at: NonNull<u8>, bytes: usize) -> bool {
        let range = address(at)..address(at) + bytes as u64;
        // SAFETY: each is a whole mapping, and idle.
        let unmap =
            |&at: &CUdeviceptr, it: &mut Mapping| unsafe { call!(driver, cuMemUnmap(at, it.bytes)) }.is_ok();
        for (_, mapping) in self.mapped.extract_if(range.clone(), unmap) {
            // SAFETY: the handle is ours, and is forgotten.
            let _ = unsafe { call!(driver, cuMemRelease(mapping.memory)) };
        }
        self.mapped.range(range).next().is_none()
    }

    /// # Safety
    /// The range is mapped.
    unsafe fn allow_access(&mut self, driver: &Driver, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: as the caller says.
        let allow = |devices: &[CUmemAccessDesc]| unsafe {
            call!(driver, cuMemSetAccess(address(at), bytes, devices.as_ptr(), devices.len()))
        };
        let outcome = allow(&self.access);
        if outcome.is_ok() || self.needed == self.access.len() {
            return outcome;
        }
        // A device has only so many peers. The pages are of use without those that have not asked.
        allow(&self.access[..self.needed])?;
        self.access.extract_if(self.needed.., |peer| allow(&[*peer]).is_err()).for_each(drop);
        Ok(())
    }
}

// SAFETY: reservations are the driver's, and each committed page has memory of its own.
unsafe impl Paging for Pages {
    fn geometry(&self) -> Geometry {
        Geometry::new(self.page).with_reservation(RESERVATION).with_costly_mappings()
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
            if table.destroy(&driver, at, bytes) {
                let _ = call!(driver, cuMemAddressFree(address(at), bytes));
            }
        }
    }

    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same, and a single page has no parts.
        unsafe { self.commit_pieces(at, bytes, self.page) }
    }

    unsafe fn commit_pieces(&self, at: NonNull<u8>, bytes: usize, size: usize) -> io::Result<()> {
        let driver = self.context.enter()?;
        let mut table = lock(&self.table);
        // SAFETY: the range is reserved, and nothing uses it.
        unsafe {
            // Finding out piece by piece would take every other program's memory for a moment.
            if bytes > size && bytes > query!(driver, cuMemGetInfo_v2(&mut 0))? {
                return Err(io::Error::new(
                    io::ErrorKind::OutOfMemory,
                    "the device has too little free memory",
                ));
            }
            let created = (0..bytes).step_by(size).try_for_each(|offset| {
                let start = address(at) + offset as u64;
                table.mapped.insert(start, self.create(&driver, start, size.min(bytes - offset))?);
                Ok(())
            });
            let committed = created.and_then(|()| table.allow_access(&driver, at, bytes));
            if committed.is_err() {
                table.destroy(&driver, at, bytes);
            }
            committed
        }
    }

    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the pages are idle. Unmapping fails only on a broken device, which nothing can use.
        unsafe { lock(&self.table).destroy(&driver, at, bytes) };
        Ok(())
    }

    /// Each page is mapped at its new address before it leaves the old, so a refusal loses nothing.
    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize {
        let Ok(driver) = self.context.enter() else { return 0 };
        let mut table = lock(&self.table);
        let pairs = self.each(from, bytes).zip(self.each(to, bytes));
        // SAFETY: the old pages are mapped and idle, and the new addresses are reserved.
        unsafe {
            let map = |&(old, new): &(CUdeviceptr, CUdeviceptr)| {
                let page = table.mapped.get(&old).filter(|it| it.bytes == self.page);
                page.is_some_and(|it| call!(driver, cuMemMap(new, self.page, 0, it.memory, 0)).is_ok())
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
