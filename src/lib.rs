//! A fast trainer of multilayer perceptrons for MNIST and data like it, on Burn and its own
//! CubeCL kernels for CUDA and wgpu.
//!
//! ```no_run
#![doc = include_str!("../examples/library.rs")]
//! ```
//!
//! [`Trainer`] trains on arrays in memory, with a callback. [`Model::to_burn`] and
//! [`Model::from_linears`] pass a network to and from a Burn program.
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
mod interchange;
mod limits;
mod network;
pub mod ops;
mod pictures;
mod report;
mod runs;
mod scoring;
mod studio;
mod sweep;
mod text;
mod train;

pub use api::{Epoch, Predictor, Samples, Trained, Trainer, train};
pub use config::{
    Activation, Augment, Backend, Config, ConvLayer, Engine, LabelCase, Norm, Optimizer, Precision, Prepare,
    Preset, Schedule, WeightInit,
};
pub use data::Normalisation;
pub use error::{Error, Result};
pub use eval::transcript::TextRow;
pub use network::{BurnModel, Model, NamedTensor};
pub use scoring::predict::Prediction;

/// For this package's own binary, tests and examples. Nothing here is promised to stay.
#[doc(hidden)]
pub mod internal {
    pub use crate::bench::agreement;
    pub use crate::bench::matmul::kernels::Matmul;
    pub use crate::checkpoint::state::load as load_state;
    pub use crate::cli::{bench_matmul, main};
    pub use crate::data::{Data, Dataset};
    pub use crate::device::{Device, Mode, Runtime, corrected_cuda_path};
    pub use crate::engine::{Accumulation, Plan, Resident, Sets, Start, State, host_input, predictor, start};
    pub mod pictures {
        pub use crate::pictures::{
            Alphabet, Ink, MNIST_FILL, Patch, Preparation, Strokes, file, finder, scene,
        };
    }
    pub mod units {
        pub use crate::bench::matmul::{Problem, kernels::band_rows};
        pub use crate::cli::progress::time_left;
        pub use crate::device::install_advice;
        pub use crate::document::chart::{Chart, Lines, Series, svg};
        pub use crate::engine::{Tally, f16_gradient_scale};
        pub use crate::report::training::overfitting;
        pub use crate::sweep::groups::group_size;
        pub use crate::text::quoted_for;
    }
    pub use crate::scoring::explain::Explainer;
    pub use crate::{
        checkpoint::History,
        train::{Ending, fit_group},
    };
}
