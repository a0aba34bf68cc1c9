//! Reads memory that another thread may free at any time. The kernel does it, so a bad address is only an error.

use std::ptr;

/// Fills a buffer from an address.
pub fn bytes(address: usize, buffer: &mut [u8]) -> Option<()> {
    let source = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len: buffer.len() };
    (gather(&[source], buffer) == source.iov_len).then_some(())
}

pub fn word(address: usize) -> Option<usize> {
    let mut buffer = [0; size_of::<usize>()];
    bytes(address, &mut buffer).map(|()| usize::from_ne_bytes(buffer))
}

/// The word at an offset from each address, or 0 where there is none.
pub fn words_at(addresses: &[usize], offset: usize) -> Vec<usize> {
    const WORD: usize = size_of::<usize>();
    let word_at = |address: &usize| libc::iovec {
        iov_base: ptr::without_provenance_mut(address.wrapping_add(offset)),
        iov_len: WORD,
    };
    let sources: Vec<_> = addresses.iter().map(word_at).collect();
    let (mut words, mut next) = (vec![[0; WORD]; addresses.len()], 0);
    while next < words.len() {
        let end = words.len().min(next + libc::UIO_MAXIOV as usize);
        let read = gather(&sources[next..end], words[next..end].as_flattened_mut());
        // It stops at one that it cannot read.
        next = end.min(next + read / WORD + 1);
    }
    words.into_iter().map(usize::from_ne_bytes).collect()
}

/// Returns how many bytes were read.
fn gather(sources: &[libc::iovec], buffer: &mut [u8]) -> usize {
    let target = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel checks the sources, and writes only to the buffer.
    let read = unsafe {
        libc::process_vm_readv(libc::getpid(), &target, 1, sources.as_ptr(), sources.len() as _, 0)
    };
    read.max(0) as usize
}
