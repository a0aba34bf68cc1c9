//! Loading the driver, and calling it in a context.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libloading::Library;
use once_cell::race::OnceBox;

use super::api::*;
use crate::{Error, Result};
use tenure_os::fork::Process;

const LIBRARY: &str = "libcuda.so.1";
/// CUDA 12.0 brought `cuStreamGetId`.
const LEAST_VERSION: u32 = 12_000;

/// Calls a function of the driver. The error names it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.api.$name)($($argument),*))
    };
}
pub(super) use call;

/// The same, for a function whose first parameter is its result.
macro_rules! query {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::backend::cuda::driver::call!($driver, $name(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}
pub(super) use query;

pub(super) struct Driver {
    pub library: ManuallyDrop<Library>,
    pub api: Api,
    pub device_count: u32,
    process: Process,
}

impl Driver {
    /// Loads and initialises the driver, once it is there. It is never unloaded.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceBox<Driver> = OnceBox::new();
        let driver = DRIVER.get_or_try_init(|| Self::load().map(Box::new))?;
        driver.process.check().map(|()| driver).map_err(Error::Backend)
    }

    fn load() -> Result<Self> {
        // SAFETY: the library is NVIDIA's, so its functions are those of `cuda.h`.
        unsafe {
            let library = ManuallyDrop::new(Library::new(LIBRARY).map_err(unusable)?);
            check_version(&library)?;
            let api = Api::load(&library).map_err(unusable)?;
            let driver = Self { library, api, device_count: 0, process: Process::current() };
            let count = match (driver.api.cuInit)(0) {
                CUDA_ERROR_STUB_LIBRARY => return Err(stub()),
                CUDA_ERROR_NO_DEVICE => Ok(0),
                status => driver.check("cuInit", status).and_then(|()| query!(driver, cuDeviceGetCount())),
            };
            let count = count.map_err(|error| Error::NoDriver(error.to_string()))?;
            Ok(Self { device_count: count as u32, ..driver })
        }
    }

    #[inline]
    pub fn check(&self, function: &str, status: CUresult) -> io::Result<()> {
        if status == CUDA_SUCCESS { Ok(()) } else { Err(self.error(function, status)) }
    }

    #[cold]
    fn error(&self, function: &str, status: CUresult) -> io::Error {
        let mut name = std::ptr::null();
        // SAFETY: the driver gives a static string, or leaves null.
        let name = unsafe {
            (self.api.cuGetErrorName)(status, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }.to_string_lossy()
        };
        let kind = if status == CUDA_ERROR_OUT_OF_MEMORY {
            io::ErrorKind::OutOfMemory
        } else {
            io::ErrorKind::Other
        };
        io::Error::new(kind, format!("{function} gave {name} ({status})"))
    }
}

/// The system's own words are the error's source.
fn unusable(error: libloading::Error) -> Error {
    Error::NoDriver(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
}

fn stub() -> Error {
    Error::NoDriver(format!("{LIBRARY:?} is the toolkit's stub, which is only for linking"))
}

/// This comes first, because an old driver lacks some functions.
///
/// # Safety
/// The library is the driver.
unsafe fn check_version(library: &Library) -> Result<()> {
    type GetVersion = unsafe extern "C" fn(*mut c_int) -> CUresult;
    let mut version = 0;
    // SAFETY: that is its signature.
    let status = unsafe { library.get::<GetVersion>("cuDriverGetVersion").ok().map(|get| get(&mut version)) };
    match (status, version as u32) {
        (Some(CUDA_ERROR_STUB_LIBRARY), _) => Err(stub()),
        (Some(CUDA_SUCCESS), version @ ..LEAST_VERSION) => {
            Err(Error::OldDriver { version, needed: LEAST_VERSION })
        }
        _ => Ok(()),
    }
}

/// Callers check for a forked child first, which may have inherited the lock held.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A context that outlives every call through this.
#[derive(Clone, Copy)]
pub(super) struct Context {
    driver: &'static Driver,
    pub handle: CUcontext,
}

impl Context {
    /// # Safety
    /// The context is valid whenever this is entered.
    pub unsafe fn new(driver: &'static Driver, handle: CUcontext) -> Self {
        Self { driver, handle }
    }

    /// The driver, for calls that need no current context. An error in a forked child.
    pub fn driver(&self) -> io::Result<&'static Driver> {
        self.driver.process.check().map(|()| self.driver)
    }

    /// Makes it current for a while. An error in a forked child.
    pub fn enter(&self) -> io::Result<Entered> {
        let driver = self.driver()?;
        // Another thread's graph capture would otherwise bar our calls, which are no part of it.
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is valid.
        unsafe {
            call!(driver, cuCtxPushCurrent_v2(self.handle))?;
            let mode = call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode)).ok().map(|()| mode);
            Ok(Entered { driver, mode })
        }
    }
}

/// The driver, with a context current. Dropping it puts back the caller's.
pub(super) struct Entered {
    driver: &'static Driver,
    mode: Option<CUstreamCaptureMode>,
}

impl Deref for Entered {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: these undo `Context::enter`.
        unsafe {
            self.mode.map(|mut mode| (self.api.cuThreadExchangeStreamCaptureMode)(&mut mode));
            (self.api.cuCtxPopCurrent_v2)(&mut 0);
        }
    }
}
