//! PyTorch state dicts of Linear layers, which say nothing of activation or normalisation.

use super::tensors::TensorFile;
use crate::Result;
use crate::config::Activation;
use crate::data::{Normalisation, numbers_in, shape_of};
use crate::network::Model;

/// What a state dict does not tell. Our own checkpoints do, and ignore these.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "PyTorch state dicts", allow_negative_numbers = true)]
pub struct Assumptions {
    /// The nonlinearity between its layers [default: relu]
    #[arg(long)]
    pub activation: Option<Activation>,
    /// Its input is (pixel / 255 - mean) / std [default: 0]
    #[arg(long, value_name = "X")]
    pub input_mean: Option<f32>,
    /// See --input-mean [default: 1]
    #[arg(long, value_name = "X")]
    pub input_std: Option<f32>,
}

pub fn model(file: &TensorFile, assumptions: &Assumptions) -> Result<Model> {
    let all = file.names();
    let mut names: Vec<String> =
        all.iter().filter_map(|name| name.strip_suffix(".weight")).map(String::from).collect();
    let is_linear = |name: &String| {
        name.rsplit_once('.').is_some_and(|(layer, part)| {
            ["weight", "bias"].contains(&part) && names.iter().any(|known| known == layer)
        })
    };
    if let Some(other) = all.iter().find(|name| !is_linear(name)) {
        return Err(file.damaged(format!("it holds `{other}`, and only Linear layers are supported")));
    }
    // The file does not keep the order of the layers. Numbers in the names usually tell it.
    names.sort_by_cached_key(|name| (numbers_in(name).is_empty(), numbers_in(name), name.clone()));
    let weights = file.layers(&chained(file, &names).unwrap_or(names))?;
    let widths = weights.widths();
    let (Some(&inputs), Some(&classes)) = (widths.first(), widths.last()) else {
        return Err(file.damaged("it holds no tensors"));
    };
    Ok(Model {
        weights,
        activation: assumptions.activation.unwrap_or_default(),
        normalisation: Normalisation {
            mean: assumptions.input_mean.unwrap_or(0.0),
            std: assumptions.input_std.unwrap_or(1.0),
        },
        image_size: shape_of(inputs),
        classes: (0..classes).map(|class| class.to_string()).collect(),
        class_numbers: None,
        preparation: None,
    })
}

/// The order in which each layer feeds the next, taking the earliest name where several would.
/// That mends names such as `input`, `hidden` and `output`.
fn chained(file: &TensorFile, names: &[String]) -> Option<Vec<String>> {
    let side = |name: &String, axis: usize| file.shape(&format!("{name}.weight")).get(axis).copied();
    (0..names.len().min(crate::limits::HIDDEN_LAYERS)).find_map(|first| {
        let mut left = names.to_vec();
        let mut order = vec![left.remove(first)];
        while !left.is_empty() {
            let next = left
                .iter()
                .position(|name| side(name, 1) == order.last().and_then(|below| side(below, 0)))?;
            order.push(left.remove(next));
        }
        Some(order)
    })
}
