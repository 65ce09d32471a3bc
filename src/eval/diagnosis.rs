//! Looks for the cause of a poor score in how the data is stored.

use crate::Result;
use crate::data::Dataset;
use crate::network::Model;
use crate::scoring::{Evaluation, shows_skill};

const PROBED: usize = 500;

/// A warning if the model does poorly on a set, and well once its rows and columns are swapped.
pub fn transposition(model: &Model, set: &Dataset, accuracy: f64) -> Result<Option<String>> {
    if shows_skill(accuracy, set) || set.size[0] != set.size[1] {
        return Ok(None);
    }
    let probe = set.scattered(PROBED).transposed();
    let turned = Evaluation::on_cpu(model, &probe)?.accuracy;
    Ok((shows_skill(turned, &probe) && turned > accuracy + 0.2).then(|| {
        format!(
            "these images seem to be transposed, as MATLAB and EMNIST store them: with rows and columns swapped, {:.0}% are right",
            turned * 100.0
        )
    }))
}
