//! The samples that `eval` and `predict` give a model, read as its training data was.

pub mod diagnosis;
pub mod input;
pub mod mistakes;
pub mod test_set;
pub mod transcript;

use crate::config::Prepare;
use crate::network::Model;

/// Says how pictures are prepared for a model, and who decided that.
fn describe_preparation(model: &Model, wanted: Prepare) -> String {
    let reason = match (wanted, model.preparation) {
        (Prepare::Auto, Some(_)) => "as the checkpoint says",
        (Prepare::Auto, None) => "going by the model's mean brightness, since the checkpoint does not say",
        _ => "as asked",
    };
    format!("pictures are {}, {reason}", model.preparation(wanted).describe(model.image_size()))
}
