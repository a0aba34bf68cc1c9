//! The devices that the process has opened. Each keeps its primary context, which frameworks share.

use std::io;
use std::sync::Mutex;

use once_cell::race::OnceRef;

use super::api::*;
use super::driver::{Context, Driver, lock, query};
use super::pages::Pages;
use crate::{Error, Result};

pub(super) const MAX_DEVICES: usize = 64;
static DEVICES: [OnceRef<'static, Device>; MAX_DEVICES] = [const { OnceRef::new() }; MAX_DEVICES];

pub(super) struct Device {
    pub number: u32,
    pub handle: CUdevice,
    pub context: Context,
    pub total_bytes: usize,
    /// `None` if it has no virtual memory.
    pub pages: Option<Pages>,
}

impl Device {
    pub fn open(number: u32) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        let driver = Driver::get()?;
        let count = driver.device_count.min(MAX_DEVICES as u32);
        let slot = DEVICES[..count as usize].get(number as usize).ok_or(Error::NoDevice { number, count })?;
        if let Some(device) = slot.get() {
            return Ok(device);
        }
        let _one_at_a_time = lock(&OPENING);
        slot.get_or_try_init(|| {
            let device: &Self = Box::leak(Box::new(Self::new(driver, number).map_err(Error::Backend)?));
            for other in Self::opened() {
                // A peer that is refused now gets its error when it needs the memory.
                let _ = (other.admit(device, false), device.admit(other, false));
            }
            Ok(device)
        })
    }

    pub fn opened() -> impl Iterator<Item = &'static Self> {
        DEVICES.iter().filter_map(OnceRef::get)
    }

    fn new(driver: &'static Driver, number: u32) -> io::Result<Self> {
        // SAFETY: the device exists, and its context is never released.
        unsafe {
            let handle = query!(driver, cuDeviceGet(number as i32))?;
            let context = Context::new(driver, query!(driver, cuDevicePrimaryCtxRetain(handle))?);
            let attribute = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
            let is_paged = query!(driver, cuDeviceGetAttribute(attribute, handle))? != 0;
            Ok(Self {
                number,
                handle,
                context,
                total_bytes: query!(driver, cuDeviceTotalMem_v2(handle))?,
                pages: is_paged.then(|| Pages::new(context, handle)).transpose()?,
            })
        }
    }

    /// Lets another device's kernels reach this one's pages, where the hardware can. Enabling peer
    /// access between contexts, as frameworks do, does not cover mapped pages. False where it cannot.
    pub fn admit(&self, peer: &Self, needs: bool) -> io::Result<bool> {
        let driver = self.context.driver()?;
        // SAFETY: both devices exist.
        if unsafe { query!(driver, cuDeviceCanAccessPeer(peer.handle, self.handle)) }? == 0 {
            return Ok(false);
        }
        let refused = |error: io::Error| {
            let (own, peer) = (self.number, peer.number);
            io::Error::new(error.kind(), format!("device {peer} is refused access to device {own}: {error}"))
        };
        self.pages
            .iter()
            .try_for_each(|pages| pages.admit(peer.handle, needs))
            .map_err(refused)
            .map(|()| true)
    }
}
