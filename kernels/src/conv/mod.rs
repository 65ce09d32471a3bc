//! Convolutions as products of the one matmul body, with bias, activation and pooling in the epilogue.
//!
//! A pixel's *patch* is its k×k neighbours, the *taps*, with all their channels. With a patch in each row
//! of a matrix, a convolution is a product:
//!
//! ```text
//!               tap 0 │ tap 1 │ … │ tap 8         filters          filters
//!     pixel 0  [ chan.│ chan. │   │ chan. ]     [ tap 0 ]        [ pixel 0 ]
//!     pixel 1  [      │       │   │       ]  ·  [   …   ]   =    [ pixel 1 ]
//!        …                                      [ tap 8 ]        [    …    ]
//!                       patches                  weights            sums
//! ```
//!
//! That matrix would hold each number nine times, so it is never made: the tile loader is told where each
//! of its vectors lies in the images. This is called an *implicit GEMM*.
//!
//! Read `map.rs`, `patches.rs` and `forward.rs` first. The layer that reads the images has one channel, too
//! few for a vector, and has direct kernels in `first_layer.rs`.
//! `norm/`, `pool.rs` and `average.rs` have the other layers that work on feature maps.

mod accumulated;
mod activate;
mod average;
mod backward;
mod batch;
mod features;
mod first_layer;
mod forward;
mod gradients;
mod map;
mod norm;
mod patches;
mod pool;
mod shape;

pub use accumulated::Accumulated;
pub use average::AveragePool;
pub use batch::Batch;
pub use features::Features;
pub use map::Map;
pub use norm::{BatchNorm, NormBuffers};
pub use pool::Pool;
pub use shape::{Convolution, LARGEST_KERNEL};
