//! Trains a network with one hidden layer for many steps in one launch, with its state in registers.
//!
//! Elsewhere each step moves the optimizer's 26 bytes a parameter through memory. Here a *cluster* of cubes owns
//! one model, and reads and writes them once a launch. Each cube owns 16 hidden neurons:
//!
//! ```text
//!                  ┌────────────── first layer's weights ──────────────┐   ┌─ classifier ─┐
//!                    pixels 0…111   112…223       …        672…783           16 classes
//!     cube 0        │  plane 0   │  plane 1  │    …    │   plane 6   │       │ plane 7 │    neurons 0…15
//!     cube 1        │  plane 0   │  plane 1  │    …    │   plane 6   │       │ plane 7 │    neurons 16…31
//!       …
//! ```
//!
//! A batch goes through in *chunks* of 64 samples, and each chunk in three phases:
//!
//! | phase | planes 0 to 6 | plane 7 | then |
//! | --- | --- | --- | --- |
//! | forward (`first_layer.rs`) | their pixels' part of the neurons' sums | looks up the next chunk's rows (`chunks.rs`) | the cube's barrier |
//! | head (`head.rs`) | 8 samples each: the cube's part of the logits; after the cluster's barrier, the softmax and the deltas | the same, and it fetches the next chunk for all cubes | the cube's barrier |
//! | update (`state.rs`) | their weights' gradients, and the optimizer | the same for the classifier and the biases (`classifier.rs`) | |
//!
//! Only partial logits cross between cubes. The result of `mma` is laid out as its left operand is, so a gradient
//! meets its weights in the same lane, and the new weights are the next product's operand where they are.

mod chunks;
mod classifier;
mod first_layer;
mod fragments;
mod head;
mod kernel;
mod memory;
mod shape;
mod state;

pub use kernel::Steps;
pub use shape::OnChip;
