//! A fast trainer of multilayer perceptrons for MNIST and data like it, on Burn and its own
//! CubeCL kernels for CUDA and wgpu.
//!
//! ```no_run
#![doc = include_str!("../examples/library.rs")]
//! ```
//!
//! [`ops`] offers the kernels as Burn operations, for models of your own.

mod api;
mod bench;
mod checkpoint;
mod cli;
mod config;
mod data;
mod device;
mod document;
mod engine;
mod error;
mod eval;
mod files;
mod formats;
mod limits;
mod network;
pub mod ops;
mod pictures;
mod report;
mod scoring;
mod sweep;
mod text;
mod train;

pub use api::train;
pub use config::{
    Activation, Augment, Backend, Config, Engine, Optimizer, Precision, Prepare, Preset, Schedule,
};
pub use error::{Error, Result};
pub use network::Model;
pub use scoring::predict::Prediction;

/// For this package's own binary and tests. Nothing here is promised to stay.
#[doc(hidden)]
pub mod internal {
    pub use crate::bench::agreement;
    pub use crate::checkpoint::{Assumptions, load as load_checkpoint, state::load as load_state};
    pub use crate::cli::main;
    pub use crate::data::{Data, Dataset};
    pub use crate::device::{Device, Mode, Runtime, corrected_cuda_path};
    pub use crate::engine::{Accumulation, Plan, Sets, State, host_input, logits, start};
    pub use crate::network::Weights;
    pub use crate::pictures::{MNIST_FILL, Preparation, file as picture};
}
