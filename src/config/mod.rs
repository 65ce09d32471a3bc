//! The settings of a run: presets, their checks, and their form as TOML.

mod choices;
mod layers;
mod numbers;
mod overrides;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use choices::{
    Activation, Arithmetic, Augment, Backend, Engine, LabelCase, Norm, Optimizer, Precision, Prepare, Preset,
    Schedule, WeightInit,
};
pub use layers::{ConvLayer, ConvLayers, Filters, Widths};
pub use numbers::number;
pub use overrides::{DataFlags, DeviceFlags, IMPORT_HEADING, ImportFlags, InitFlags, Overrides};

use crate::{Error, Result, limits};

/// Everything that decides a run. Each field is the `train` flag of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Config {
    /// Convolutions and pools before the hidden layers; none makes an MLP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conv: Vec<ConvLayer>,
    /// The side of the filters of each convolution that states none: 1, 3, 5 or 7.
    #[serde(default = "usual_kernel", skip_serializing_if = "is_usual_kernel")]
    pub kernel: usize,
    /// The widths of the hidden layers; none makes a linear classifier.
    pub hidden: Vec<usize>,
    /// The nonlinearity after each hidden layer.
    pub activation: Activation,
    /// What comes between each hidden layer or convolution and its activation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub norm: Norm,
    /// How the first weights are drawn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight_init: WeightInit,
    /// Passes over the training set.
    pub epochs: usize,
    /// Samples in a micro-batch.
    pub batch_size: usize,
    /// Micro-batches in one update.
    pub accumulate: usize,
    /// The peak learning rate.
    pub lr: f64,
    /// How gradients change the weights.
    pub optimizer: Optimizer,
    /// SGD's momentum; 0 is plain gradient descent.
    pub momentum: f64,
    /// How the learning rate changes.
    pub schedule: Schedule,
    /// Decoupled for AdamW; added to the gradient for SGD.
    pub weight_decay: f64,
    /// The share of each target that is spread over all classes.
    pub label_smoothing: f64,
    /// The share of hidden neurons dropped in each sample.
    pub dropout: f64,
    /// Weigh each sample by the rarity of its class, so that all classes count alike.
    pub balance: bool,
    /// How images are distorted.
    pub augment: Augment,
    /// Multiplies the size of the distortions.
    pub augment_strength: f64,
    /// Decides the initial weights, the order, the distortions and dropout.
    pub seed: u32,
    /// Sum gradients in a fixed order, so that a run repeats bit for bit.
    pub deterministic: bool,
    /// Samples held out for validation; `None` is 5,000, or a tenth of a smaller set, or none if that
    /// would be fewer than 30.
    pub validation: Option<usize>,
    /// Stop after so many epochs without a better validation accuracy.
    pub patience: Option<usize>,
    /// Train on only the first so many samples.
    pub limit: Option<usize>,
    /// Leave the confidence as training made it, and fit no temperature.
    pub no_calibrate: bool,
    /// Seconds between checkpoints.
    pub checkpoint_every: f64,
    /// A model to start from. Its network and normalisation are taken, whatever `hidden` says.
    pub init: Option<PathBuf>,
    /// How many samples of that model's own training data are mixed in. `None` chooses by the data.
    pub replay: Option<usize>,
    /// The original training data of that model, if its run does not lead to it.
    pub replay_data: Option<PathBuf>,
    /// If that is a PyTorch state dict: the order of its layers, separated by commas.
    pub layers: Option<String>,
    /// If that is a PyTorch state dict: its input is (pixel / 255 - mean) / std.
    pub input_mean: Option<f64>,
    /// See `input_mean`.
    pub input_std: Option<f64>,
    /// The data set; `None` is the built-in MNIST.
    pub data: Option<PathBuf>,
    /// The test set, if `data` holds none or another is wanted.
    pub test_data: Option<PathBuf>,
    /// Which of several data sets in one folder, such as EMNIST's `letters`.
    pub split: Option<String>,
    /// The name of a table's label column, or `first` or `last`.
    pub label_column: Option<String>,
    /// What to do with labels that differ only in case.
    pub label_case: LabelCase,
    /// How pictures become samples. `None` only scales them, and keeps no record in the model.
    pub prepare: Option<Prepare>,
    /// Names for numbered classes, separated by commas, or `fashion`.
    pub class_names: Option<String>,
    /// Where the work runs.
    pub backend: Backend,
    /// Which device of that backend.
    pub device: Option<usize>,
    /// What runs a step; `None` is `Fused`.
    pub engine: Option<Engine>,
    /// The type of the matrix products' operands.
    pub precision: Precision,
}

fn usual_kernel() -> usize {
    3
}

/// An MLP's settings are stored without a word on convolutions, as format 1 has them.
fn is_usual_kernel(kernel: &usize) -> bool {
    *kernel == usual_kernel()
}

fn is_default<T: Default + PartialEq>(setting: &T) -> bool {
    *setting == T::default()
}

impl Default for Config {
    fn default() -> Self {
        Self {
            conv: Vec::new(),
            kernel: usual_kernel(),
            hidden: vec![1024, 512],
            activation: Activation::Relu,
            norm: Norm::None,
            weight_init: WeightInit::Uniform,
            epochs: 10,
            batch_size: 512,
            accumulate: 1,
            lr: 4e-3,
            optimizer: Optimizer::AdamW,
            momentum: 0.9,
            schedule: Schedule::Linear,
            weight_decay: 0.01,
            label_smoothing: 0.1,
            dropout: 0.0,
            balance: false,
            augment: Augment::Affine,
            augment_strength: 1.0,
            seed: 0,
            deterministic: false,
            validation: None,
            patience: None,
            limit: None,
            no_calibrate: false,
            checkpoint_every: 30.0,
            init: None,
            replay: None,
            replay_data: None,
            layers: None,
            input_mean: None,
            input_std: None,
            data: None,
            test_data: None,
            split: None,
            label_column: None,
            label_case: LabelCase::Auto,
            prepare: Some(Prepare::Auto),
            class_names: None,
            backend: Backend::Auto,
            device: None,
            engine: None,
            precision: Precision::Auto,
        }
    }
}

impl Config {
    /// The settings of a preset.
    pub fn preset(preset: Preset) -> Self {
        use ConvLayer::{AvgPool, Filters, Pool};
        let five = |filters, padding| ConvLayer::Conv { filters, kernel: Some(5), padding: Some(padding) };
        let default = Self::default();
        match preset {
            Preset::Default => default,
            Preset::Quick => {
                Self { hidden: vec![128], epochs: 2, batch_size: 128, augment: Augment::None, ..default }
            }
            Preset::Record => Self {
                hidden: vec![2048, 1024, 512],
                activation: Activation::Gelu,
                epochs: 1800,
                batch_size: 1024,
                lr: 1.5e-3,
                weight_decay: 0.2,
                augment_strength: 1.1,
                augment: Augment::Elastic,
                validation: Some(0),
                ..default
            },
            Preset::Lenet => Self {
                conv: vec![five(6, 2), AvgPool, five(16, 0), AvgPool],
                hidden: vec![120, 84],
                batch_size: 256,
                ..default
            },
            Preset::Cnn => Self {
                conv: vec![Filters(32), Pool, Filters(64), Pool],
                hidden: vec![128],
                epochs: 20,
                augment_strength: 1.5,
                batch_size: 256,
                ..default
            },
            Preset::CnnRecord => Self {
                conv: [32, 48, 64, 80, 96].map(|filters| five(filters, 0)).into(),
                hidden: Vec::new(),
                norm: Norm::Batch,
                epochs: 27,
                weight_decay: 0.2,
                augment_strength: 2.2,
                validation: Some(0),
                ..default
            },
        }
    }

    /// Settings for fine-tuning a model on so many samples: a lower learning rate, and for a small
    /// set small batches and enough epochs for a few hundred steps. If original samples are replayed,
    /// [`Trainer`](crate::Trainer) fits those three to the larger set, unless one of them has been changed.
    pub fn fine_tuning(samples: usize) -> Self {
        Self::fine_tuning_recipe(samples, false, None)
    }

    /// `samples` includes those that are replayed.
    pub(crate) fn fine_tuning_recipe(samples: usize, has_replay: bool, batch_size: Option<usize>) -> Self {
        const LEAST_STEPS: usize = 300;
        let default = Self::default();
        let (lr, least_epochs, largest_batch) = match has_replay {
            true => (5e-4, 3, 128),
            false => (default.lr / 4.0, default.epochs, default.batch_size),
        };
        let batch_size = batch_size.unwrap_or((samples / 8).clamp(16, largest_batch).next_power_of_two());
        let epochs = LEAST_STEPS.div_ceil(samples.div_ceil(batch_size.max(1)).max(1));
        Self { lr, batch_size, epochs: epochs.max(least_epochs), ..default }
    }

    /// These settings of AdamW's, with the rate and the decay that suit an optimizer.
    pub(crate) fn suited_to(self, optimizer: Optimizer) -> Self {
        match optimizer {
            Optimizer::AdamW => self,
            Optimizer::Sgd => {
                Self { lr: if self.init.is_some() { 0.01 } else { 0.1 }, weight_decay: 1e-4, ..self }
            }
        }
    }

    /// The settings that say how to read a state dict. `activation` always has a value, so ReLU counts
    /// as given only beside a normalisation.
    pub(crate) fn import_flags(&self) -> ImportFlags {
        let Self { activation, input_mean, input_std, .. } = *self;
        let is_given = activation != Activation::Relu || input_mean.or(input_std).is_some();
        ImportFlags {
            activation: is_given.then_some(activation),
            layers: self.layers.clone(),
            conv: (!self.conv.is_empty()).then(|| ConvLayers(self.conv.clone())),
            input_mean,
            input_std,
        }
    }

    /// The settings that say which data is read, and how.
    pub(crate) fn data_flags(&self) -> DataFlags {
        let Self { data, test_data, split, label_column, label_case, prepare, class_names, .. } =
            self.clone();
        DataFlags { data, test_data, split, label_column, label_case: Some(label_case), prepare, class_names }
    }

    /// The labelled data on which a state dict to start from is tried.
    pub(crate) fn evidence(&self) -> DataFlags {
        DataFlags { data: self.replay_data.clone().or(self.data.clone()), ..self.data_flags() }
    }

    /// The flags that other settings leave without effect, each with the reason.
    pub(crate) fn idle_flags(&self) -> Vec<(&'static str, &'static str)> {
        let (is_mlp, is_shallow) = (self.conv.is_empty(), self.hidden.is_empty());
        let flags = [
            (self.augment == Augment::None, "augment-strength", "--augment is none"),
            (self.optimizer != Optimizer::Sgd, "momentum", "it is for --optimizer sgd"),
            (is_shallow, "dropout", "there is no hidden layer"),
            (is_shallow && is_mlp, "activation", "there is no hidden layer"),
            (is_shallow && is_mlp, "norm", "there is no hidden layer"),
            (is_mlp && self.init.is_none(), "kernel", "there is no --conv"),
        ];
        flags.into_iter().filter_map(|(is_idle, flag, reason)| is_idle.then_some((flag, reason))).collect()
    }

    pub(crate) fn refuse_init(&self, command: &str) -> Result<()> {
        self.init.iter().try_for_each(|_| {
            Err(Error::usage(format!(
                "`{command}` starts from random weights, and these settings have `init`"
            ))
            .fix("Take it out, or use `train`."))
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        let count = |flag, value, limit| require(flag, value, 1..=limit, &format!("from 1 to {limit}"));
        let share = |flag, value| require(flag, value, 0.0..1.0, "from 0 up to, but not including, 1");
        require(
            "hidden",
            self.hidden.len(),
            ..=limits::HIDDEN_LAYERS,
            &format!("of at most {} layers", limits::HIDDEN_LAYERS),
        )?;
        self.hidden.iter().try_for_each(|&width| count("hidden", width, limits::WIDTH))?;
        self.check_convolutions()?;
        count("epochs", self.epochs, limits::EPOCHS)?;
        count("accumulate", self.accumulate, limits::ACCUMULATE)?;
        count("batch-size", self.batch_size, limits::UPDATE_SAMPLES / self.accumulate)?;
        count("limit", self.limit.unwrap_or(1), limits::SAMPLES)?;
        require(
            "replay",
            self.replay.unwrap_or(0),
            ..=limits::SAMPLES,
            &format!("up to {}", limits::SAMPLES),
        )?;
        require("lr", self.lr, f64::MIN_POSITIVE..f64::from(f32::MAX), "above 0, such as 0.004")?;
        require("weight-decay", self.weight_decay, 0.0..=1e3, "from 0 to 1000, such as 0.01")?;
        count("patience", self.patience.unwrap_or(1), limits::EPOCHS)?;
        share("momentum", self.momentum)?;
        share("label-smoothing", self.label_smoothing)?;
        require("dropout", self.dropout, 0.0..=0.99, "from 0 to 0.99")?;
        require("augment-strength", self.augment_strength, 0.0..=5.0, "from 0 to 5")?;
        require("checkpoint-every", self.checkpoint_every, 0.0..1e9, "in seconds, from 0 up")
    }

    fn check_convolutions(&self) -> Result<()> {
        if self.conv.first().is_some_and(|first| first.filters(self.kernel).is_none()) {
            return Err(Error::usage("--conv begins with a pool, and a pool must follow a convolution")
                .fix("Begin with a number of filters, as in 32,pool."));
        }
        if self.kernel.is_multiple_of(2) || self.kernel > limits::KERNEL {
            return Err(Error::usage(format!("--kernel cannot be {}", self.kernel)).fix(format!(
                "Give an odd number up to {}, so that the filter has a centre.",
                limits::KERNEL
            )));
        }
        let most = limits::HIDDEN_LAYERS;
        require("conv", self.conv.len(), ..=most, &format!("of at most {most} layers"))?;
        for layer in &self.conv {
            let Some(Filters { count, kernel, padding }) = layer.filters(self.kernel) else { continue };
            require("conv", count, 1..=limits::FILTERS, &format!("from 1 to {}", limits::FILTERS))?;
            let lacks_padding =
                matches!(layer, ConvLayer::Conv { padding: None, .. }) && kernel.is_multiple_of(2);
            if kernel > limits::KERNEL || padding >= kernel || lacks_padding {
                return Err(Error::usage(format!("--conv cannot have {layer}")).fix(format!(
                    "Give a kernel from 1 to {} and a smaller padding. An even kernel needs its padding stated.",
                    limits::KERNEL
                )));
            }
        }
        Ok(())
    }

    /// With data paths that hold from anywhere, as stored settings need them.
    pub(crate) fn with_absolute_paths(&self) -> Result<Self> {
        let mut config = self.clone();
        for data in [&mut config.data, &mut config.test_data, &mut config.init, &mut config.replay_data]
            .into_iter()
            .flatten()
        {
            *data = std::path::absolute(&data).map_err(|cause| Error::reading(data, cause))?;
            check_storable(data)?;
        }
        Ok(config)
    }

    /// Unlike the data's place, this path is among the settings that a resumed run must repeat.
    pub(crate) fn with_absolute_init(self) -> Result<Self> {
        Ok(Self { init: self.with_absolute_paths()?.init, ..self })
    }

    pub(crate) fn data_name(&self) -> String {
        self.data.as_ref().map_or("the built-in MNIST".into(), |path| path.display().to_string())
    }

    /// The text of `config.toml`.
    pub(crate) fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|cause| Error::new(format!("the settings cannot be stored: {cause}")))
    }

    /// Each setting that has a value, as its flag's name and argument.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let table = toml::Table::try_from(self).unwrap_or_default();
        table.into_iter().map(|(name, value)| (name, argument(&value))).collect()
    }
}

/// The names of the settings whose values differ between several lists.
pub fn differing(all: &[Vec<(String, String)>]) -> BTreeSet<&str> {
    let is_shared = |setting: &&(String, String)| all.iter().all(|other| other.contains(setting));
    all.iter().flatten().filter(|setting| !is_shared(setting)).map(|(name, _)| name.as_str()).collect()
}

fn check_storable(path: &Path) -> Result<()> {
    path.to_str().map(drop).ok_or_else(|| {
        Error::usage(format!("the path {} is not UTF-8, so config.toml cannot hold it", path.display()))
            .fix("Rename it, or link to it under a plain name.")
    })
}

/// A setting's value as its flag takes it.
pub fn argument(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) if items.is_empty() => "none".into(),
        toml::Value::Array(items) => items.iter().map(argument).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// NaN lies in no range, so it is refused too.
fn require<T: PartialOrd + Display>(
    flag: &str,
    value: T,
    range: impl RangeBounds<T>,
    wanted: &str,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::usage(format!("--{flag} cannot be {value}")).fix(format!("Give a value {wanted}.")))
}
