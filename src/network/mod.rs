//! A network: its one description, its tensors on the host, and the same as a Burn module.
//!
//! Whatever handles a network walks its [`Layer`]s and matches on them without a wildcard, so a
//! new kind of layer does not compile until all of them handle it.

mod description;
mod forward;
mod layer;
mod logits;
mod model;
mod module;
mod provenance;
mod tensors;

pub use description::Network;
pub use forward::{Inference, Matrices, Pass, transposed};
pub use layer::{Kind, Layer, Shape, TENSOR_NAMES};
pub use logits::{argmax, log_softmax};
pub use model::Model;
pub use module::BurnModel;
pub use provenance::Provenance;
pub use tensors::{NamedTensor, Tensors};
