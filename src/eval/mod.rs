//! What `eval` and `predict` do: the samples that they give a model, and what they make of its answers.

pub mod diagnosis;
pub mod document;
pub mod input;
pub mod mistakes;
mod paired;
pub mod robustness;
pub mod scores;
pub mod test_set;
pub mod transcript;

use crate::config::Prepare;
use crate::network::Model;

/// Says how pictures are prepared for a model, and who decided that.
fn describe_preparation(model: &Model, wanted: Prepare) -> String {
    let reason = match (wanted, model.preparation) {
        (Prepare::Auto, Some(_)) => "as the checkpoint says",
        (Prepare::Auto, None) => "as the model's mean brightness suggests, since the checkpoint does not say",
        _ => "as asked",
    };
    format!("pictures are {}, {reason}", model.preparation(wanted).describe(model.image_size()))
}
