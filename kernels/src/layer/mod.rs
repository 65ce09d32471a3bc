//! The kernels of a training step: the tiled matmul with an epilogue for each product of a layer.
//!
//! Weights are [out, in]. A layer's *delta* is the gradient of the loss by its sums before the
//! activation. A step launches [`Forward`] for each hidden layer, [`Head`], [`Backward`] down to the
//! first hidden layer, and last [`Gradients`] once for all layers: it may change the weights, so it
//! must come after everything that reads them.
//!
//! Each launch serves a whole [`Group`] of models: its matrices are stacks, and a tile knows its model.

mod backward;
mod forward;
mod gradients;
mod head;
mod initialise;
mod jobs;
mod places;

pub use backward::{Backward, Slopes};
pub(crate) use backward::{Chain, ChainLaunch};
pub use forward::{Dropout, Forward};
pub use gradients::{Gradients, Sink};
pub use head::{Head, HeadTiling};
pub use initialise::initialise;
pub use places::{Group, LayerPlaces};
