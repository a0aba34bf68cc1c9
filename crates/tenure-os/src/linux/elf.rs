//! The tables of a loaded 64-bit ELF library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use super::process::page_size;

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
/// How many relocations at the start name no symbol. They are most, and are not read.
const DT_RELACOUNT: u64 = 0x6fff_fff9;

#[repr(C)]
pub(super) struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// Where a library keeps the address of a function that it calls.
pub struct Slot {
    address: usize,
    access: c_int,
    /// Whether the library lacks a function of that name itself.
    pub is_import: bool,
    pub library: String,
}

impl Slot {
    /// What it points to now. Before the first call, that may be a stub in the library itself.
    ///
    /// # Safety
    /// The library is still loaded.
    pub unsafe fn target(&self) -> usize {
        // SAFETY: the slot is an aligned word of the library's.
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(self.address)) }
            .load(Ordering::SeqCst)
    }

    /// # Safety
    /// The library is still loaded, and `function` can stand in for the one that it calls.
    pub unsafe fn redirect(&self, function: *const ()) -> io::Result<()> {
        // SAFETY: the slot is an aligned word of the library's.
        unsafe { overwrite(self.address, function.expose_provenance(), self.access) }
    }
}

/// # Safety
/// It is an aligned word, whose page has this access.
pub(super) unsafe fn overwrite(address: usize, value: usize, access: c_int) -> io::Result<()> {
    let (page, is_writable) = (
        ptr::with_exposed_provenance_mut(address / page_size() * page_size()),
        access & libc::PROT_WRITE != 0,
    );
    // SAFETY: the caller's promise. The page loses no access meanwhile.
    unsafe {
        if !is_writable && libc::mprotect(page, page_size(), access | libc::PROT_WRITE) != 0 {
            return Err(io::Error::last_os_error());
        }
        AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)).store(value, Ordering::SeqCst);
        if !is_writable {
            libc::mprotect(page, page_size(), access);
        }
    }
    Ok(())
}

pub(super) fn each_library(mut visit: &mut dyn FnMut(&Library<'_>)) {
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
pub(super) struct Library<'a> {
    pub(super) base: usize,
    pub(super) path: &'a CStr,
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

    pub(super) fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: the library's own tables gave this offset into its strings.
        self.table::<c_char>(DT_STRTAB).map(|strings| unsafe { CStr::from_ptr(strings.add(offset)) })
    }

    /// Its own name, and those of the libraries that it needs.
    pub(super) fn names(&self) -> impl Iterator<Item = &'a CStr> {
        const DT_NEEDED: u64 = 1;
        const DT_SONAME: u64 = 14;
        let entries = self.dynamic.iter().filter(|[tag, _]| [DT_NEEDED, DT_SONAME].contains(tag));
        entries.filter_map(|[_, offset]| self.string(*offset as usize))
    }

    /// The relocations that name a symbol, with its name.
    pub(super) fn relocations(&self) -> impl Iterator<Item = (&'a CStr, &'a Elf64_Sym, &'a Relocation)> {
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
                Some((self.string(symbol.st_name as usize)?, symbol, relocation))
            },
        )
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let segments = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = segments.clone().map(|header| header.p_vaddr).min().unwrap_or(0);
        let end = segments.map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        self.base.wrapping_add(start as usize)..self.base.wrapping_add(end as usize)
    }

    /// The whole pages of each segment that cannot be written.
    pub(super) fn read_only_pages(&self) -> impl Iterator<Item = Range<usize>> {
        let segments =
            self.headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0);
        segments.map(|it| {
            let start = self.base.wrapping_add(it.p_vaddr as usize);
            start.next_multiple_of(page_size())..(start + it.p_filesz as usize) / page_size() * page_size()
        })
    }

    /// Linkers put the table of strings right after the symbols, whose number is written nowhere.
    pub(super) fn symbols(&self) -> &'a [Elf64_Sym] {
        let Some((symbols, strings)) = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<u8>(DT_STRTAB))
        else {
            return &[];
        };
        // SAFETY: all between two tables of one segment is mapped, and any bytes are a valid symbol.
        unsafe {
            std::slice::from_raw_parts(
                symbols,
                strings.addr().saturating_sub(symbols.addr()) / size_of::<Elf64_Sym>(),
            )
        }
    }

    /// How the page at one of its addresses is protected.
    pub(super) fn access(&self, address: usize) -> c_int {
        let (offset, page) = (address.wrapping_sub(self.base) as u64, page_size() as u64);
        // The linker protects only the whole pages of this segment.
        let protects = |it: &Elf64_Phdr| {
            it.p_type == libc::PT_GNU_RELRO
                && (it.p_vaddr..(it.p_vaddr + it.p_memsz) / page * page).contains(&offset)
        };
        let holds = |it: &&Elf64_Phdr| {
            it.p_type == libc::PT_LOAD && (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&offset)
        };
        let flags = self
            .headers
            .iter()
            .find(holds)
            .filter(|_| !self.headers.iter().any(protects))
            .map_or(0, |it| it.p_flags);
        let granted = |(flag, access)| if flags & flag != 0 { access } else { 0 };
        libc::PROT_READ | granted((libc::PF_W, libc::PROT_WRITE)) | granted((libc::PF_X, libc::PROT_EXEC))
    }

    pub(super) fn slot(&self, symbol: &Elf64_Sym, relocation: &Relocation) -> Slot {
        let (address, library) = (self.base + relocation.offset, self.path.to_string_lossy().into_owned());
        Slot { address, access: self.access(address), is_import: symbol.st_shndx == 0, library }
    }
}
