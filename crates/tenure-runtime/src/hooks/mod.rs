//! What the frameworks call instead of their own allocators. These run on any thread, and until the process ends.
#![allow(unsafe_code)]

pub mod framework;
pub mod onnxruntime;
pub mod throw;
pub mod torch;
pub mod torch_autograd;
pub mod torch_cuda;
mod torch_error;
pub mod torch_storage;
