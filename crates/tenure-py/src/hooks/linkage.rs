//! Finds and redirects the calls that loaded libraries make through the dynamic linker's tables.
//! For 64-bit ELF.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use crate::system;

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
/// How many relocations at the start name no symbol. They are most, and are not read.
const DT_RELACOUNT: u64 = 0x6fff_fff9;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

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
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let global = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()));
        let found =
            global.or_else(|| lookup(library, symbol)).ok_or(format!("{library:?} lacks {symbol:?}"))?;
        Ok(std::mem::transmute_copy(&found))
    }
}

/// The size of the exported object at an address, or 0 if that is unknown.
#[cfg(target_env = "gnu")]
pub fn size_of_symbol(address: *const c_void) -> usize {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut info, mut symbol) = (std::mem::MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: the linker leaves null, or gives an entry of a loaded library's table.
    unsafe {
        libc::dladdr1(address, info.as_mut_ptr(), &mut symbol, RTLD_DL_SYMENT);
        symbol.cast::<Elf64_Sym>().as_ref().map_or(0, |symbol| symbol.st_size as usize)
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn size_of_symbol(_: *const c_void) -> usize {
    0
}

/// Where a library keeps the address of a function that it calls.
pub struct Slot {
    address: usize,
    read_only: bool,
    pub library: String,
}

impl Slot {
    /// # Safety
    /// The library is still loaded, and `function` can stand in for the one that it calls.
    pub unsafe fn redirect(&self, function: *const ()) -> io::Result<()> {
        // SAFETY: the slot is an aligned word of the library's, writable once its page is.
        unsafe {
            let page_size = system::page_size();
            let page = ptr::with_exposed_provenance_mut(self.address / page_size * page_size);
            if self.read_only && libc::mprotect(page, page_size, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return Err(io::Error::last_os_error());
            }
            AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(self.address))
                .store(function.expose_provenance(), Ordering::SeqCst);
            if self.read_only {
                libc::mprotect(page, page_size, libc::PROT_READ);
            }
        }
        Ok(())
    }
}

/// The slots for each symbol, in the loaded libraries that are, or that depend on, `provider`.
pub fn slots<const N: usize>(provider: &CStr, symbols: [&CStr; N]) -> [Vec<Slot>; N] {
    let mut found = [const { Vec::new() }; N];
    each_library(&mut |library| {
        if library.names().any(|name| name == provider) {
            for (name, relocation) in library.relocations() {
                if let Some(index) = symbols.iter().position(|&symbol| symbol == name) {
                    found[index].push(library.slot(relocation));
                }
            }
        }
    });
    found
}

fn each_library(mut visit: &mut dyn FnMut(&Library<'_>)) {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the linker describes a loaded library, and passes on the closure that it was given.
        unsafe {
            if let Some(library) = Library::new(&*info) {
                (*visit.cast::<&mut dyn FnMut(&Library<'_>)>())(&library);
            }
        }
        0
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), ptr::from_mut(&mut visit).cast()) };
}

/// A library while the linker's lock keeps it loaded. The linker has already relied on its tables.
struct Library<'a> {
    base: usize,
    path: &'a CStr,
    headers: &'a [Elf64_Phdr],
    /// Tags and their values.
    dynamic: &'a [[u64; 2]],
}

impl<'a> Library<'a> {
    /// # Safety
    /// `info` is the linker's.
    unsafe fn new(info: &'a dl_phdr_info) -> Option<Self> {
        // SAFETY: the linker's description points to these.
        unsafe {
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let header = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
            let start = ptr::with_exposed_provenance((info.dlpi_addr + header.p_vaddr) as usize);
            let dynamic: &[[u64; 2]] = std::slice::from_raw_parts(start, header.p_memsz as usize / 16);
            let dynamic = dynamic.split(|[tag, _]| *tag == 0).next()?;
            Some(Self {
                base: info.dlpi_addr as usize,
                path: CStr::from_ptr(info.dlpi_name),
                headers,
                dynamic,
            })
        }
    }

    fn value(&self, wanted: u64) -> Option<usize> {
        self.dynamic.iter().find(|[tag, _]| *tag == wanted).map(|[_, value]| *value as usize)
    }

    /// Some linkers have added the base to these addresses, and some have not.
    fn table<T>(&self, tag: u64) -> Option<*const T> {
        self.value(tag)
            .map(|at| ptr::with_exposed_provenance(if at < self.base { at + self.base } else { at }))
    }

    fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: the library's own tables gave this offset into its strings.
        self.table::<c_char>(DT_STRTAB).map(|strings| unsafe { CStr::from_ptr(strings.add(offset)) })
    }

    /// Its own name, and those of the libraries that it needs.
    fn names(&self) -> impl Iterator<Item = &'a CStr> {
        const DT_NEEDED: u64 = 1;
        const DT_SONAME: u64 = 14;
        let entries = self.dynamic.iter().filter(|[tag, _]| [DT_NEEDED, DT_SONAME].contains(tag));
        entries.filter_map(|[_, offset]| self.string(*offset as usize))
    }

    /// The relocations that name a symbol, with its name.
    fn relocations(&self) -> impl Iterator<Item = (&'a CStr, &'a Relocation)> {
        let list = |table, bytes, skipped| -> Option<&'a [Relocation]> {
            // SAFETY: the library's own tables gave this place and size.
            unsafe {
                std::slice::from_raw_parts(self.table(table)?, self.value(bytes)? / size_of::<Relocation>())
            }
            .get(skipped..)
        };
        let lists = [
            list(DT_JMPREL, DT_PLTRELSZ, 0),
            list(DT_RELA, DT_RELASZ, self.value(DT_RELACOUNT).unwrap_or(0)),
        ];
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB);
        lists.into_iter().flatten().flatten().filter(|relocation| relocation.addend == 0).filter_map(
            move |relocation| {
                // SAFETY: a relocation's upper half is an index into the symbols.
                let symbol = unsafe { &*symbols?.add((relocation.info >> 32) as usize) };
                Some((self.string(symbol.st_name as usize)?, relocation))
            },
        )
    }

    fn slot(&self, relocation: &Relocation) -> Slot {
        let page_size = system::page_size() as u64;
        // The linker protects only the whole pages of this segment.
        let protects = |header: &Elf64_Phdr| {
            let protected = header.p_vaddr..(header.p_vaddr + header.p_memsz) / page_size * page_size;
            header.p_type == libc::PT_GNU_RELRO && protected.contains(&(relocation.offset as u64))
        };
        let library = self.path.to_string_lossy().into_owned();
        Slot { address: self.base + relocation.offset, read_only: self.headers.iter().any(protects), library }
    }
}
