//! The door for any dynamically linked program: the library that `tenure run` and `python -m tenure` preload.
//!
//! At first it passes every call on, so a small program gets no pool, thread or file. The runtime starts once the process
//! has grown. In Python, the wheel's runtime takes over before that.
#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![allow(unsafe_code)]

mod exports;
mod forks;
mod native;
mod routing;
mod session;

#[global_allocator]
static ALLOCATOR: tenure_os::malloc::Direct = tenure_os::malloc::Direct;
