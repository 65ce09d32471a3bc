//! Another framework's model as a list of modules, and the network of ours that computes the same.

use std::sync::Arc;

use super::batch_norm::BatchNorm;
use super::linear::Linear;
use super::pool::Pool;
use crate::config::Activation;
use crate::data::Normalisation;
use crate::network::{Kind, Model, Network, Tensors};

#[derive(Clone)]
pub enum Module {
    /// `filters` has a row for each filter.
    Conv {
        filters: Arc<Linear>,
        kernel: usize,
        padding: usize,
        stride: usize,
    },
    Linear(Arc<Linear>),
    Norm(Arc<BatchNorm>),
    /// The model's one kind of activation.
    Activation,
    Pool(Pool),
    /// It multiplies the input by the first number, which is positive, and adds the second.
    Rescale(f32, f32),
    /// No engine runs this and the rest. They are tried so that a model that has one is not taken for another.
    Resize([usize; 2]),
    SecondActivation(Activation),
    /// It adds its input to the output of these modules.
    Residual(Vec<Module>),
    /// A convolution with a dilation of 2 that keeps the size of its input.
    Dilated {
        filters: Arc<Linear>,
        kernel: usize,
    },
}

impl Module {
    fn obstacle(&self) -> Option<String> {
        match self {
            Self::Conv { stride: stride @ 2.., .. } => {
                Some(format!("convolutions with a stride of {stride}"))
            }
            Self::Pool(pool) => pool.obstacle(),
            Self::SecondActivation(_) => Some("two kinds of activation".into()),
            Self::Dilated { .. } => Some("a dilated convolution".into()),
            Self::Residual(_) => Some("a skip connection".into()),
            Self::Resize([height, width]) => Some(format!("images that are resized to {height}×{width}")),
            _ => None,
        }
    }
}

/// The first thing that these modules do and no engine can, if any.
pub fn obstacle(modules: &[Module]) -> Option<String> {
    modules.iter().find_map(Module::obstacle)
}

/// A layer while it is put together.
struct Draft {
    kind: Kind,
    is_activated: bool,
    weights: Option<Linear>,
    norm: Option<Arc<BatchNorm>>,
}

impl Draft {
    fn of(kind: Kind, weights: Option<Linear>) -> Self {
        Self { kind, is_activated: false, weights, norm: None }
    }

    fn convolution(filters: Linear, kernel: usize, padding: usize) -> Self {
        Self::of(Kind::Conv { filters: filters.bias.len(), kernel, padding, bias: true }, Some(filters))
    }

    fn dense(layer: Linear) -> Self {
        Self::of(Kind::Dense { outputs: layer.bias.len(), bias: true }, Some(layer))
    }

    fn values(self) -> Vec<Vec<f32>> {
        let of_norm =
            self.norm.iter().flat_map(|norm| [&norm.weight, &norm.bias, &norm.means, &norm.variances]);
        self.weights
            .into_iter()
            .flat_map(|layer| [layer.weight, layer.bias])
            .chain(of_norm.cloned())
            .collect()
    }
}

/// Folds each norm into a neighbouring layer where that computes the same, and multiplies out dense layers
/// with no activation between them. The error continues a sentence that the file's name begins.
pub fn assemble(
    modules: &[Module],
    image_size: [usize; 2],
    activation: Activation,
    mut normalisation: Normalisation,
) -> Result<Model, String> {
    if let Some(obstacle) = obstacle(modules) {
        return Err(format!("seems to use {obstacle}, which cannot be run here"));
    }
    let mut drafts: Vec<Draft> = Vec::new();
    for module in modules {
        let open = drafts.last_mut().filter(|last| !last.is_activated);
        match (module, open) {
            (&Module::Rescale(scale, shift), _) => {
                let std = normalisation.std / scale;
                normalisation = Normalisation { mean: normalisation.mean - shift * std, std };
            }
            (Module::Conv { filters, kernel, padding, .. }, _) => {
                drafts.push(Draft::convolution((**filters).clone(), *kernel, *padding))
            }
            (Module::Linear(next), Some(open @ Draft { kind: Kind::Dense { .. }, .. })) => {
                *open = Draft::dense(
                    open.weights.as_ref().map_or_else(|| (**next).clone(), |below| below.then(next)),
                );
            }
            (Module::Linear(layer), _) => {
                let mut layer = (**layer).clone();
                while let Some(Draft { norm: Some(norm), .. }) =
                    drafts.pop_if(|last| last.norm.is_some() && !last.is_activated)
                {
                    norm.fold_into_inputs(&mut layer);
                }
                drafts.push(Draft::dense(layer));
            }
            (Module::Norm(norm), Some(Draft { weights: Some(layer), .. })) => norm.fold_into_outputs(layer),
            (Module::Norm(norm), _) => {
                drafts.push(Draft { norm: Some(norm.clone()), ..Draft::of(Kind::BatchNorm, None) })
            }
            (Module::Pool(pool), _) => {
                drafts.push(Draft::of(if pool.is_average { Kind::AvgPool } else { Kind::MaxPool }, None))
            }
            (Module::Activation, _) => activate(&mut drafts, activation),
            (
                Module::Resize(_)
                | Module::SecondActivation(_)
                | Module::Residual(_)
                | Module::Dilated { .. },
                _,
            ) => {}
        }
    }
    if !drafts.iter().any(|draft| matches!(draft.kind, Kind::Dense { .. })) {
        return Err("holds no Linear layer".into());
    }
    let kinds = drafts.iter().map(|draft| (draft.kind, draft.is_activated.then_some(activation)));
    let network = Network::chain(image_size, kinds)
        .ok_or("has its layers in an order or of a size that cannot be run here")?;
    let weights = Tensors::new(&network, drafts.into_iter().flat_map(Draft::values));
    if weights.0.iter().any(|tensor| tensor.values.len() != tensor.shape.iter().product::<usize>()) {
        return Err("has layers whose sizes do not fit each other".into());
    }
    let model = Model::new(network, weights, normalisation);
    model.check().map(|()| model)
}

/// Adds the activation to the last layer that can carry it.
fn activate(drafts: &mut Vec<Draft>, activation: Activation) {
    // A function that never falls gives the same before a maximum as after it.
    let is_passed = |draft: &Draft| draft.kind == Kind::MaxPool && activation != Activation::Gelu;
    match drafts.iter_mut().rev().find(|draft| !is_passed(draft)) {
        Some(draft) if !draft.is_activated && (draft.weights.is_some() || draft.norm.is_some()) => {
            draft.is_activated = true
        }
        Some(draft) if draft.is_activated && activation == Activation::Relu => {}
        _ => {
            let channels = drafts
                .iter()
                .rev()
                .find_map(|draft| draft.weights.as_ref())
                .map_or(1, |layer| layer.bias.len());
            drafts.push(Draft { is_activated: true, ..Draft::convolution(Linear::identity(channels), 1, 0) });
        }
    }
}
