//! The CubeCL kernels of `mnist-gpu`, each beside a safe launcher.
//!
//! Every kernel runs on CUDA and on wgpu, and asks [`Capabilities`] what the device can do.
//! Matrices are padded with zeros to multiples of [`PAD`], which keeps bounds checks out of the
//! inner loops; the launchers check every size before anything runs.
//!
//! Start at [`ladder`], which goes from the naive matmul to `wgmma` in files that can be read alone.
//!
//! This crate is the inside of `mnist-gpu`, which pins its exact version. It is made to be read,
//! but its interface is not stable.

pub mod activation;
pub mod atomic;
pub mod batch;
mod buffer;
mod capabilities;
pub mod conv;
pub mod copy;
mod dependent_launch;
mod direct_copy;
pub mod disabled;
mod error;
mod gpu;
mod health;
pub mod ladder;
pub mod layer;
pub mod matmul;
mod narrow;
pub mod on_chip;
pub mod optimizer;
mod ptx;
pub mod random;
pub mod reduce;
pub mod reference;
mod runtime;
mod self_check;
pub mod softmax;
pub mod step;
mod tensor_map;
mod tolerance;

pub use buffer::{Buffer, Element, Matrix, PAD, padded};
pub use capabilities::{Capabilities, PlaneSize, TensorCores, cuda_architecture, has_copy_engine};
pub use error::{KernelError, Result};
pub use gpu::Gpu;
pub use health::Health;
pub use runtime::{Cache, Language, Recorder, Recording, Replay, Source, set_cache};
pub use self_check::Feature;
pub use tolerance::relative_error;

/// Four neighbouring numbers of a row: the unit in which results are finished and stored.
type Quad<E> = cubecl::prelude::Vector<E, cubecl::prelude::Const<4>>;
