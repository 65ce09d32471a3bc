//! ONNX files: ours out, and plain MLPs and CNNs in.

mod constants;
mod operators;
mod proto;
mod read;
mod write;

pub use read::{Read, begins, read};
pub use write::{is_export, write};
