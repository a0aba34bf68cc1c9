//! Finds what the dynamic linker has loaded, and redirects the calls that libraries make through its tables.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};

use libc::{Elf64_Sym, dl_phdr_info};

pub use super::elf::Slot;
use super::elf::{Library, each_library, overwrite};

/// The preloaded library's function that lets another runtime take over, so that the process has one.
pub const HAND_OVER: &CStr = c"tenure_hand_over_1";
/// Its function that takes that runtime's [handlers for `fork`](crate::fork::install_by).
pub const AT_FORK: &CStr = c"tenure_at_fork_1";

/// A symbol of a library that is already loaded. The library then stays loaded.
pub fn lookup(library: &CStr, symbol: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: both are C strings, and nothing is loaded, so no code runs.
    unsafe {
        let library = NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD))?;
        NonNull::new(libc::dlsym(library.as_ptr(), symbol.as_ptr()))
    }
}

/// What the name means to a loaded library: the first definition that the linker would bind it to.
///
/// # Safety
/// `T` is a pointer of the symbol's type, or a `usize`.
pub unsafe fn import<T>(library: &CStr, symbol: &CStr) -> Result<T, String> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    // SAFETY: the caller vouches for the type.
    unsafe {
        let found = global(symbol)
            .or_else(|| lookup(library, symbol))
            .ok_or(format!("{library:?} lacks {symbol:?}"))?;
        Ok(std::mem::transmute_copy(&found))
    }
}

/// The size of the exported object at an address, or 0 if that is unknown.
#[cfg(target_env = "gnu")]
pub fn size_of_symbol(address: usize) -> usize {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut info, mut symbol) = (std::mem::MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: the linker leaves null, or gives an entry of a loaded library's table.
    unsafe {
        libc::dladdr1(ptr::without_provenance(address), info.as_mut_ptr(), &mut symbol, RTLD_DL_SYMENT);
        symbol.cast::<Elf64_Sym>().as_ref().map_or(0, |symbol| symbol.st_size as usize)
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn size_of_symbol(_: usize) -> usize {
    0
}

/// The slots for each symbol, in the loaded libraries that are, or that depend on, `provider`.
pub fn slots<const N: usize>(provider: &CStr, symbols: [&CStr; N]) -> [Vec<Slot>; N] {
    slots_where(symbols, |library| library.names().any(|name| name == provider))
}

fn slots_where<const N: usize>(
    symbols: [&CStr; N],
    is_chosen: impl Fn(&Library<'_>) -> bool,
) -> [Vec<Slot>; N] {
    let mut found = [const { Vec::new() }; N];
    each_library(&mut |library| {
        for (name, symbol, relocation) in
            is_chosen(library).then(|| library.relocations()).into_iter().flatten()
        {
            if let Some(index) = symbols.iter().position(|&wanted| wanted == name) {
                found[index].push(library.slot(symbol, relocation));
            }
        }
    });
    found
}

/// A library, or the program itself, that was loaded when it was listed.
#[derive(Clone, Debug)]
pub struct Module {
    /// Empty for the program.
    pub path: CString,
    /// What its own addresses are counted from.
    pub base: usize,
    pub addresses: Range<usize>,
}

/// Each loaded module, in the order in which the linker searches them.
pub fn modules() -> Vec<Module> {
    let mut all = Vec::new();
    each_library(&mut |library| {
        all.push(Module { path: library.path.into(), base: library.base, addresses: library.addresses() });
    });
    all
}

/// A number that changes when a module is loaded or unloaded.
pub fn generation() -> u64 {
    unsafe extern "C" fn first(info: *mut dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the linker describes a loaded library, and passes on the number that it was given.
        unsafe { *count.cast() = (*info).dlpi_adds + (*info).dlpi_subs };
        1
    }
    let mut count = 0u64;
    // SAFETY: the number outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(first), ptr::from_mut(&mut count).cast()) };
    count
}

impl Module {
    /// Waits until the linker has finished with it, and keeps it loaded. `None` if it is gone.
    pub fn hold(&self) -> Option<Held<'_>> {
        let path = if self.path.is_empty() { ptr::null() } else { self.path.as_ptr() };
        // SAFETY: nothing is loaded, so no code runs.
        let handle = NonNull::new(unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
        Some(Held { module: self, handle })
    }
}

pub struct Held<'a> {
    module: &'a Module,
    handle: NonNull<c_void>,
}

impl Held<'_> {
    /// Its slots for each symbol.
    pub fn slots<const N: usize>(&self, symbols: [&CStr; N]) -> [Vec<Slot>; N] {
        slots_where(symbols, |library| library.base == self.module.base && library.path == &*self.module.path)
    }

    /// Its own function of this name. A program's stub for another module's is none.
    pub fn function(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        let found = unsafe { find(self.handle.as_ptr(), name) }?;
        let is_own = self.module.addresses.contains(&found.addr().get());
        (is_own && !self.slots([name])[0].iter().any(|slot| slot.is_import)).then_some(found)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { libc::dlclose(self.handle.as_ptr()) };
    }
}

/// Takes this library's code and constants out of RSS. What is used again comes back from its file.
pub fn evict_own_code() {
    each_library(&mut |library| {
        if library.addresses().contains(&(evict_own_code as *const ()).addr()) {
            for pages in library.read_only_pages() {
                // SAFETY: nothing has written to these pages, so the file has the same bytes.
                unsafe {
                    libc::madvise(ptr::without_provenance_mut(pages.start), pages.len(), libc::MADV_DONTNEED)
                };
            }
        }
    });
}

/// The [`Module::base`] of the dynamic linker itself.
pub fn linker_base() -> usize {
    // SAFETY: the call only reads a value.
    unsafe { libc::getauxval(libc::AT_BASE) as usize }
}

/// What a name means to the whole process.
pub fn global(symbol: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the handle is always valid.
    unsafe { find(libc::RTLD_DEFAULT, symbol) }
}

/// A failure leaves no error for the program to find.
///
/// # Safety
/// The handle is open.
unsafe fn find(handle: *mut c_void, symbol: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the caller's promise, and the name is a C string.
    unsafe {
        let found = NonNull::new(libc::dlsym(handle, symbol.as_ptr()));
        found.is_none().then(|| libc::dlerror());
        found
    }
}

/// Whether two addresses lie in one module. It allocates nothing.
pub fn share_a_module(first: *const c_void, second: *const c_void) -> bool {
    let base = |address| {
        // SAFETY: zeroed facts are valid, and the call only writes to them.
        unsafe {
            let mut facts: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut facts) != 0).then_some(facts.dli_fbase)
        }
    };
    base(first).is_some_and(|first| base(second) == Some(first))
}

/// Changes what a library's own table says of its functions, so that a look-up in that very library finds others. Calls
/// that are bound already stay as they are. Each change is a name, the library's function, and the other.
///
/// # Safety
/// Each can stand in for the one that it replaces. No other thread is looking symbols up.
pub unsafe fn rename(changes: &[(&CStr, *const (), *const ())]) {
    each_library(&mut |library| {
        let changes = changes.iter().filter(|change| library.addresses().contains(&change.1.addr()));
        for &(name, theirs, ours) in changes {
            let is_it = |symbol: &&Elf64_Sym| {
                symbol.st_value == (theirs.addr() - library.base) as u64
                    && library.string(symbol.st_name as usize) == Some(name)
            };
            for place in library
                .symbols()
                .iter()
                .filter(is_it)
                .map(|it| (&raw const it.st_value).addr())
                .collect::<Vec<_>>()
            {
                // SAFETY: it is a word of the library's. The linker adds the library's base to it.
                let _ = unsafe {
                    overwrite(place, ours.addr().wrapping_sub(library.base), library.access(place))
                };
            }
        }
    });
}
