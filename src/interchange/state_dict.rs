//! From a state dict's named tensors to a model.

use std::collections::BTreeMap;
use std::path::Path;

use super::batch_norm::BatchNorm;
use super::order::{self, Order};
use crate::config::{Activation, ImportFlags};
use crate::data::{Normalisation, Notes, numbers_in, shape_of};
use crate::network::{Model, NamedTensor, Network, Tensors};
use crate::text::list;
use crate::{Error, Result, limits};

/// In `--layers`, this stands for the activation, to say on which side of it a norm lies.
const ACTIVATION: &str = "act";
const ONLY_MLPS: &str = "Only MLPs of Linear and BatchNorm1d layers can be read.";
const TRANSPOSE: &str = "Save each weight transposed, as `N.weight` of [outputs, inputs] beside `N.bias`.";

/// A module of the state dict.
pub struct Part {
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    pub kind: Kind,
}

pub enum Kind {
    Linear(Linear),
    Norm(BatchNorm),
}

#[derive(Clone)]
pub struct Linear {
    /// [outputs, inputs].
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Whether a tensor has no part in the forward pass.
pub fn is_bookkeeping(name: &str) -> bool {
    name.ends_with("num_batches_tracked")
}

/// The model, and notes on how it was read.
pub fn model(path: &Path, tensors: Vec<NamedTensor>, flags: &ImportFlags) -> Result<(Model, Notes)> {
    let in_file = |error: Error| Error { cause: format!("{} {}", path.display(), error.cause), ..error };
    let named: Option<Vec<&str>> =
        flags.layers.as_ref().map(|layers| layers.split(',').map(str::trim).collect());
    let (activation, mut notes) = (flags.activation.unwrap_or_default(), Notes::default());
    let mut modules = modules(tensors);
    let parts = match &named {
        Some(names) => named_parts(&mut modules, names),
        None => ordered_parts(std::mem::take(&mut modules)),
    }
    .map_err(in_file)?;
    if !modules.is_empty() {
        notes.warn(format!(
            "--layers leaves out these of {}: {}",
            path.display(),
            list(&modules.into_keys().collect::<Vec<_>>())
        ));
    }
    let (layers, order) =
        folded(&parts, activation, named.as_deref().unwrap_or_default()).map_err(in_file)?;
    let weights = Tensors::of_layers(
        layers
            .into_iter()
            .map(|Linear { weight, bias }| (vec![bias.len(), weight.len() / bias.len()], weight, bias)),
    );
    let network = parts
        .first()
        .and_then(|first| Network::of_tensors(&weights, &[], shape_of(first.inputs), activation));
    let network = network.ok_or_else(|| Error::file(path, "holds no Linear layer").fix(ONLY_MLPS))?;
    let (mean, std) = (flags.input_mean.unwrap_or(0.0) as f32, flags.input_std.unwrap_or(1.0) as f32);
    let model = Model::new(network, weights, Normalisation { mean, std });
    model.check().map_err(|problem| Error::file(path, problem))?;
    notes.tell(format!(
        "{} is a bare state dict, read with --layers {} --activation {activation} --input-mean {mean} --input-std {std}",
        path.display(),
        order.join(",")
    ));
    Ok((model, notes))
}

/// Each module's tensors, by the last part of their names.
type Modules = BTreeMap<String, BTreeMap<String, NamedTensor>>;

fn modules(tensors: Vec<NamedTensor>) -> Modules {
    let mut modules = Modules::new();
    for tensor in tensors {
        // A bare `nn.Linear` has only `weight` and `bias`.
        let (module, own) = tensor.name.rsplit_once('.').unwrap_or((".", &tensor.name));
        modules.entry(module.into()).or_default().insert(own.into(), tensor);
    }
    modules
}

impl Part {
    /// Errors continue the file's name, here and below.
    fn of((name, mut tensors): (String, BTreeMap<String, NamedTensor>)) -> Result<Self> {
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
            return Err(
                Error::new(format!("holds `{name}`, which is no layer's weight or bias")).fix(ONLY_MLPS)
            );
        }
        let shape = weight.as_ref().or(means.as_ref()).map_or(Vec::new(), |tensor| tensor.shape.clone());
        let misfit = || {
            Error::new(format!("has tensors in `{name}` whose shapes do not fit each other")).fix(ONLY_MLPS)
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
                    Kind::Linear(Linear { weight: weight.values, bias: vector(bias, outputs, 0.0)? }),
                )
            }
            (&[width @ (1..)], weight, Some((means, variances))) => {
                let norm = BatchNorm {
                    weight: vector(weight, width, 1.0)?,
                    bias: vector(bias, width, 0.0)?,
                    means: vector(Some(means), width, 0.0)?,
                    variances: vector(Some(variances), width, 1.0)?,
                };
                (width, width, Kind::Norm(norm))
            }
            (shape, ..) => {
                let guess = match shape.len() {
                    1 => ", such as a LayerNorm's",
                    3.. => ", a convolution's",
                    _ => "",
                };
                return Err(
                    Error::new(format!("has a weight of {shape:?} in `{name}`{guess}")).fix(ONLY_MLPS)
                );
            }
        };
        Ok(Self { name, inputs, outputs, kind })
    }

    /// Whether both are in one `nn.Sequential`, with nothing between them.
    fn is_just_before(&self, other: &Self) -> bool {
        let place = |name: &str| {
            let (parent, index) = name.rsplit_once('.').unwrap_or(("", name));
            Some((parent.to_string(), index.parse::<u32>().ok()?))
        };
        place(&self.name)
            .is_some_and(|(parent, index)| place(&other.name) == Some((parent, index.wrapping_add(1))))
    }
}

fn named_parts(modules: &mut Modules, names: &[&str]) -> Result<Vec<Part>> {
    let known: Vec<String> = modules.keys().cloned().collect();
    let part = |name: &&str| {
        let missing = || {
            Error::usage(format!("has no layer `{name}`, or --layers names it twice"))
                .fix(format!("It has {}.", list(&known)))
        };
        Part::of(modules.remove_entry(*name).ok_or_else(missing)?)
    };
    let is_layer = |name: &&&str| **name != ACTIVATION || known.iter().any(|known| known == ACTIVATION);
    let parts: Vec<Part> = names.iter().filter(is_layer).map(part).collect::<Result<_>>()?;
    match parts.windows(2).find(|pair| !order::feeds(&pair[0], &pair[1])) {
        Some([below, above]) => Err(Error::usage(format!(
            "cannot have `{}`, which takes {} inputs, after `{}`, which gives {}",
            above.name, above.inputs, below.name, below.outputs
        ))
        .fix("Give --layers in the order of the forward pass.")),
        _ => Ok(parts),
    }
}

fn ordered_parts(modules: Modules) -> Result<Vec<Part>> {
    if modules.len() > 2 * (limits::HIDDEN_LAYERS + 1) {
        return Err(Error::new(format!(
            "has more than the limit of {} hidden layers",
            limits::HIDDEN_LAYERS
        )));
    }
    let mut parts: Vec<Part> = modules.into_iter().map(Part::of).collect::<Result<_>>()?;
    parts.sort_by_cached_key(|part| numbers_in(&part.name));
    let shapes = list(
        &parts
            .iter()
            .map(|part| format!("{} ({}→{})", part.name, part.inputs, part.outputs))
            .collect::<Vec<_>>(),
    );
    match order::find(&parts) {
        Order::Certain(order) => {
            let mut parts: Vec<_> = parts.into_iter().map(Some).collect();
            Ok(order.into_iter().filter_map(|at| parts[at].take()).collect())
        }
        Order::Open => {
            Err(Error::usage(format!("has layers that fit together in more than one order: {shapes}"))
                .fix("Name them with --layers a,b,c, in the order in which its `forward` uses them."))
        }
        Order::Impossible => Err(Error::usage(format!("has layers that do not form one chain: {shapes}"))
            .fix(format!(
                "Name those of one MLP with --layers. If the weights are [inputs, outputs]: {TRANSPOSE}"
            ))),
    }
}

/// The linear layers with the norms folded in, and the `--layers` that says so.
fn folded<'a>(
    parts: &'a [Part],
    activation: Activation,
    named: &[&str],
) -> Result<(Vec<Linear>, Vec<&'a str>)> {
    let (mut layers, mut order, mut pending): (Vec<Linear>, Vec<&str>, Option<&BatchNorm>) =
        Default::default();
    for (at, part) in parts.iter().enumerate() {
        let name = part.name.as_str();
        let norm = match &part.kind {
            Kind::Norm(norm) => norm,
            Kind::Linear(linear) => {
                let mut linear = linear.clone();
                pending.take().iter().for_each(|norm| norm.fold_into_inputs(&mut linear));
                layers.push(linear);
                order.push(name);
                continue;
            }
        };
        let is_named = |pair: [&str; 2]| named.windows(2).any(|named| named == pair);
        let (below, above) = (at.checked_sub(1).map(|below| &parts[below]), parts.get(at + 1));
        let (comes_first, words): (bool, &[&str]) = match (below, above) {
            (None, _) => (false, &[name]),
            (_, None) => (true, &[name]),
            _ if is_named([ACTIVATION, name]) => (false, &[ACTIVATION, name]),
            (Some(below), _)
                if is_named([name, ACTIVATION])
                    || below.is_just_before(part)
                    || !norm.may_follow(activation) =>
            {
                (true, &[name, ACTIVATION])
            }
            (_, Some(above)) if part.is_just_before(above) => (false, &[ACTIVATION, name]),
            _ => {
                let names: Vec<&str> = parts.iter().map(|part| part.name.as_str()).collect();
                let with_activation =
                    |place: usize| [&names[..place], &[ACTIVATION], &names[place..]].concat().join(",");
                return Err(Error::usage(format!(
                    "does not say whether `{name}` comes before the activation or after it"
                ))
                .fix(format!(
                    "Put `{ACTIVATION}` beside each norm in --layers: {} for after, {} for before.",
                    with_activation(at),
                    with_activation(at + 1)
                )));
            }
        };
        order.extend(words);
        match layers.last_mut().filter(|_| comes_first) {
            Some(layer) => norm.fold_into_outputs(layer),
            None => pending = Some(norm),
        }
    }
    Ok((layers, order))
}
