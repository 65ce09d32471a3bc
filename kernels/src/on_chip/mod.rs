//! Trains a network with one or two hidden layers for many steps in one launch, with its state on the chip.
//!
//! Elsewhere each step moves the optimizer's 26 bytes a parameter through memory. Here a *cluster* of cubes owns
//! one model, and reads and writes them once a launch. Each cube owns some of the first hidden layer's neurons, with
//! the weights that lead to them and from them. For 784-128-10:
//!
//! ```text
//!                  ┌────────────── first layer's weights ──────────────┐   ┌─ second layer's ─┐
//!                    pixels 0…111   112…223       …        672…783            all its outputs
//!     cube 0        │  plane 0   │  plane 1  │    …    │   plane 6   │      │     plane 7     │    neurons 0…15
//!     cube 1        │  plane 0   │  plane 1  │    …    │   plane 6   │      │     plane 7     │    neurons 16…31
//!       …
//! ```
//!
//! Each cube owns 8 neurons of the second hidden layer, if there is one. The biases and the weights after that layer
//! are small tensors, and each belongs to one of the planes.
//! `shape.rs` has the sizes, and `network.rs` chooses them.
//!
//! A batch goes through in *chunks* of 64 samples. Each chunk takes one *turn* of the loop in `kernel.rs`:
//!
//! | phase | planes 0 to 6 | plane 7 | then |
//! | --- | --- | --- | --- |
//! | forward | their pixels' part of the neurons' sums (`first_layer.rs`) | reads labels and rates (`briefing.rs`) | the cube's barrier |
//! | head (`head.rs`) | 8 samples each, through the other layers and back to the deltas | the same | the cube's barrier |
//! | update (`gradients.rs`) | their weights' gradients, and the optimizer | the same | the cluster's barrier |
//!
//! Only the head talks to other cubes (`exchange.rs`). They exchange partial logits, and with a second hidden layer also
//! its partial sums and its deltas. A gradient comes out of `mma` in the lane that holds its weight, so no weight and no
//! moment ever leaves its cube.

mod briefing;
mod chunks;
mod exchange;
mod first_layer;
mod fragments;
mod gradients;
mod head;
mod hidden;
mod kernel;
mod loss;
mod memory;
mod network;
mod optimizer;
mod parameters;
mod shape;
mod state;

pub use kernel::Steps;
pub use network::{Network, OnChip};
