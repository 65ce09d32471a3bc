//! The modules of a state dict, each made from its named tensors.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch_norm::BatchNorm;
use super::linear::Linear;
use crate::network::NamedTensor;
use crate::{Error, Result};

const KNOWN_LAYERS: &str = "Only chains of Conv2d, Linear and batch norm layers can be read.";
pub const TRANSPOSE: &str =
    "Save each weight transposed, as `N.weight` of [outputs, inputs] beside `N.bias`.";

/// A module of the state dict.
pub struct Part {
    pub name: String,
    /// Channels, if it works on feature maps.
    pub inputs: usize,
    pub outputs: usize,
    pub kind: Kind,
}

pub enum Kind {
    Conv { filters: Arc<Linear>, kernel: usize },
    Linear(Arc<Linear>),
    Norm(Arc<BatchNorm>),
}

/// Whether a tensor has no part in the forward pass.
pub fn is_bookkeeping(name: &str) -> bool {
    // A model that holds its loss, as Lightning's often do, stores the loss's class weights.
    let is_loss = |module: &str| module.contains("loss") || module.contains("criterion");
    name.ends_with("num_batches_tracked") || name.to_lowercase().rsplit('.').nth(1).is_some_and(is_loss)
}

/// Each module's tensors, by the last part of their names.
pub type Modules = BTreeMap<String, BTreeMap<String, NamedTensor>>;

pub fn modules(tensors: Vec<NamedTensor>) -> Modules {
    let mut modules = Modules::new();
    for tensor in tensors {
        // A bare `nn.Linear` has only `weight` and `bias`.
        let (module, own) = tensor.name.rsplit_once('.').unwrap_or((".", &tensor.name));
        modules.entry(module.into()).or_default().insert(own.into(), tensor);
    }
    modules
}

impl Part {
    /// Errors continue a sentence that the file's name begins.
    pub fn of((name, mut tensors): (String, BTreeMap<String, NamedTensor>)) -> Result<Self> {
        let [weight, bias, means, variances] =
            ["weight", "bias", "running_mean", "running_var"].map(|own| tensors.remove(own));
        if let Some(NamedTensor { name, .. }) = tensors.values().find(|tensor| tensor.name.contains("kernel"))
        {
            return Err(Error::new(format!(
                "holds `{name}`, a weight of [inputs, outputs] as Keras and Flax have them"
            ))
            .fix(TRANSPOSE));
        }
        if let Some(NamedTensor { name, .. }) = tensors.values().next() {
            return Err(Error::new(format!("holds `{name}`, which is not a layer's weight or bias"))
                .fix(KNOWN_LAYERS));
        }
        let shape = weight.as_ref().or(means.as_ref()).map_or(Vec::new(), |tensor| tensor.shape.clone());
        let misfit = || {
            Error::new(format!("has tensors in `{name}` whose shapes do not fit each other"))
                .fix(KNOWN_LAYERS)
        };
        let vector = |tensor: Option<NamedTensor>, length: usize, absent: f32| match tensor {
            Some(tensor) => (tensor.shape == [length]).then_some(tensor.values).ok_or_else(misfit),
            None => Ok(vec![absent; length]),
        };
        let (inputs, outputs, kind) = match (&shape[..], weight, means.zip(variances)) {
            (&[outputs @ (1..), inputs @ (1..)], Some(weight), None) => {
                if inputs != outputs && bias.as_ref().is_some_and(|bias| bias.shape == [inputs]) {
                    return Err(Error::new(format!(
                        "has `{}` as [inputs, outputs], where PyTorch has [outputs, inputs]",
                        weight.name
                    ))
                    .fix(TRANSPOSE));
                }
                (
                    inputs,
                    outputs,
                    Kind::Linear(Linear { weight: weight.values, bias: vector(bias, outputs, 0.0)? }.into()),
                )
            }
            (&[outputs @ (1..), inputs @ (1..), kernel @ (1..), width], Some(weight), None)
                if kernel == width =>
            {
                let filters = Linear { weight: weight.values, bias: vector(bias, outputs, 0.0)? }.into();
                (inputs, outputs, Kind::Conv { filters, kernel })
            }
            (&[width @ (1..)], weight, Some((means, variances))) => {
                let norm = BatchNorm {
                    weight: vector(weight, width, 1.0)?,
                    bias: vector(bias, width, 0.0)?,
                    means: vector(Some(means), width, 0.0)?,
                    variances: vector(Some(variances), width, 1.0)?,
                };
                (width, width, Kind::Norm(norm.into()))
            }
            (shape, ..) => {
                let guess = match shape.len() {
                    1 => ", such as a LayerNorm's or a loss's",
                    3.. => ", a convolution's that is not square or not two-dimensional",
                    _ => "",
                };
                return Err(
                    Error::new(format!("has a weight of {shape:?} in `{name}`{guess}")).fix(KNOWN_LAYERS)
                );
            }
        };
        Ok(Self { name, inputs, outputs, kind })
    }

    pub fn is_norm(&self) -> bool {
        matches!(self.kind, Kind::Norm(_))
    }

    pub fn is_convolution(&self) -> bool {
        matches!(self.kind, Kind::Conv { .. })
    }

    /// If both are numbered within one container, such as a `nn.Sequential`: how far `next` is behind this.
    pub fn distance_to(&self, next: &Self) -> Option<u32> {
        let place = |name: &str| {
            let (parent, index) = name.rsplit_once('.').unwrap_or(("", name));
            Some((parent.to_string(), index.parse::<u32>().ok()?))
        };
        let ((parent, index), (next_parent, next_index)) = (place(&self.name)?, place(&next.name)?);
        next_index.checked_sub(index).filter(|_| parent == next_parent)
    }
}
