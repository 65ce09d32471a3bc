//! Settings as users give them, by flags or in a file: each is optional, and overrides the preset.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, FromArgMatches};
use serde::{Deserialize, Serialize};

use super::{
    Activation, Augment, Backend, Config, ConvLayers, Engine, LabelCase, Norm, Optimizer, Precision, Prepare,
    Preset, Schedule, WeightInit, Widths, check_storable, number,
};
use crate::text::TextFile;
use crate::{Error, Result, limits};

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Data")]
pub struct DataFlags {
    /// IDX, CSV, npy, npz or Parquet files, or a folder or zip file of pictures [default: the built-in MNIST]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// The test set, if --data holds none or you want another
    #[arg(long, value_name = "PATH")]
    pub test_data: Option<PathBuf>,
    /// Which of several data sets in one folder, such as EMNIST's `letters`
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,
    /// The column of a table that holds the label, or the level of nested folders that does
    /// [default: by its name, or else its values]
    #[arg(long, value_name = "NAME|first|last")]
    pub label_column: Option<String>,
    /// What to do with labels that differ only in case
    #[arg(long)]
    pub label_case: Option<LabelCase>,
    /// How pictures become samples
    #[arg(long)]
    pub prepare: Option<Prepare>,
    /// Names for numbered classes, or `fashion` for Fashion-MNIST's
    #[arg(long, value_name = "A,B,...")]
    pub class_names: Option<String>,
}

impl DataFlags {
    /// The default settings, with these flags.
    pub fn config(&self) -> Result<Config> {
        Overrides { data: self.clone(), ..Overrides::default() }.resolve()
    }
}

pub const IMPORT_HEADING: &str =
    "PyTorch state dicts and ONNX files (any setting that you leave out is inferred from labelled samples)";

/// What a state dict does not record. Whatever is not given is inferred from labelled samples.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = IMPORT_HEADING, allow_negative_numbers = true)]
pub struct ImportFlags {
    /// The nonlinearity between its layers
    #[arg(long)]
    pub activation: Option<Activation>,
    /// Its layers in order; `a+b` joins two that have no activation between them
    #[arg(long, value_name = "A,B,...")]
    pub layers: Option<String>,
    /// Its convolutions with their padding, and its pools, such as 6p2,pool,16p0,pool
    #[arg(long, value_name = "N,pool,...")]
    pub conv: Option<ConvLayers>,
    /// Its input is (pixel / 255 - mean) / std
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub input_mean: Option<f64>,
    /// The std in (pixel / 255 - mean) / std
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub input_std: Option<f64>,
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Starting from a model")]
pub struct InitFlags {
    /// A run, a checkpoint, a PyTorch state dict or an ONNX file to fine-tune. Its network and normalisation are kept.
    /// The defaults of --lr, --batch-size and --epochs then suit the size of the data
    #[arg(long, value_name = "MODEL")]
    pub init: Option<PathBuf>,
    /// How many samples of that model's original training data to mix in, so that it keeps what it knew
    /// [default: some, if the new data is small or lacks classes]
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub replay: Option<usize>,
    /// The original training data of the --init model [default: its run's, or the built-in MNIST if that fits it]
    #[arg(long, value_name = "PATH")]
    pub replay_data: Option<PathBuf>,
    /// For a state dict: its layers in order
    #[arg(long, value_name = "A,B,...", requires = "init")]
    pub layers: Option<String>,
    /// For a state dict: its input is (pixel / 255 - mean) / std
    #[arg(long, value_name = "X", requires = "init", value_parser = number::<f64>)]
    pub input_mean: Option<f64>,
    /// The std in (pixel / 255 - mean) / std
    #[arg(long, value_name = "X", requires = "init", value_parser = number::<f64>)]
    pub input_std: Option<f64>,
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Device")]
pub struct DeviceFlags {
    /// Where to run
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Which device of that backend, as `devices` numbers them [default: 0]
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub device: Option<usize>,
    /// What runs the network [default: fused]
    #[arg(long)]
    pub engine: Option<Engine>,
    /// The type of the matrix products' operands
    #[arg(long)]
    pub precision: Option<Precision>,
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Model and training", allow_negative_numbers = true)]
pub struct Overrides {
    /// The settings to start from; other flags override them [default: default]
    #[arg(long)]
    pub preset: Option<Preset>,
    /// Settings from a file, such as a run's config.toml; flags override it
    #[arg(long, value_name = "FILE.toml")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// Convolutions before the hidden layers: numbers of filters, `pool` for 2×2 max pooling and `avgpool` for average pooling.
    /// In 16k5p0, k gives that layer's kernel size and p its padding [default: none]
    #[arg(long, value_name = "N,pool,...")]
    pub conv: Option<ConvLayers>,
    /// The convolutions' kernel size: 1, 3, 5 or 7 [default: 3]
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub kernel: Option<usize>,
    /// Widths of the hidden layers, or `none`
    #[arg(long, value_name = "N,N,...")]
    pub hidden: Option<Widths>,
    /// The nonlinearity
    #[arg(long)]
    pub activation: Option<Activation>,
    /// The normalisation between each hidden layer or convolution and its activation [default: none]
    #[arg(long)]
    pub norm: Option<Norm>,
    /// How the weights are initialised [default: uniform]
    #[arg(long)]
    pub weight_init: Option<WeightInit>,
    /// Passes over the training set
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub epochs: Option<usize>,
    /// Samples in a batch, or in a micro-batch with --accumulate
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub batch_size: Option<usize>,
    /// Micro-batches in one update
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub accumulate: Option<usize>,
    /// The peak learning rate
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub lr: Option<f64>,
    /// How gradients change the weights
    #[arg(long)]
    pub optimizer: Option<Optimizer>,
    /// SGD's momentum; 0 is plain gradient descent
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub momentum: Option<f64>,
    /// How the learning rate changes
    #[arg(long)]
    pub schedule: Option<Schedule>,
    /// Pulls the weights towards zero
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub weight_decay: Option<f64>,
    /// The share of each target spread over all classes
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub label_smoothing: Option<f64>,
    /// The share of hidden neurons dropped
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub dropout: Option<f64>,
    /// Weigh each sample by the rarity of its class, so that all classes count alike
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    pub balance: Option<bool>,
    /// How images are distorted in each epoch
    #[arg(long)]
    pub augment: Option<Augment>,
    /// Multiplies the size of the distortions
    #[arg(long, value_name = "X", value_parser = number::<f64>)]
    pub augment_strength: Option<f64>,
    /// Decides the initial weights, the order of the samples, the distortions and dropout
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    pub seed: Option<u32>,
    /// Sum gradients in a fixed order, so that the run repeats bit for bit
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    pub deterministic: Option<bool>,
    /// How many samples to hold out for choosing the best epoch [default: a tenth, at most 5000; none if that is under 30]
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub validation: Option<usize>,
    /// Stop after N epochs without a better validation accuracy
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub patience: Option<usize>,
    /// Train on only the first N samples
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    pub limit: Option<usize>,
    /// Skip the temperature scaling that follows training
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    pub no_calibrate: Option<bool>,
    /// Time between checkpoints
    #[arg(long, value_name = "SECONDS", value_parser = number::<f64>)]
    pub checkpoint_every: Option<f64>,
    /// Only `train` has these flags.
    #[arg(skip)]
    #[serde(flatten)]
    pub init: InitFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub data: DataFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub device: DeviceFlags,
}

impl Overrides {
    /// These flags as clap knows them.
    pub fn parser() -> clap::Command {
        Self::augment_args(clap::Command::new("train").no_binary_name(true).disable_help_flag(true))
    }

    /// From the names of flags, without their dashes, and their values.
    pub fn of_flags(flags: &[(String, String)]) -> Result<Self> {
        let matches = Self::parser()
            .try_get_matches_from(flags.iter().map(|(flag, value)| format!("--{flag}={value}")));
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|error| {
            Error::usage(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })
    }

    /// Those that were given of the flags that say how to read a state dict.
    pub fn import_flags(&self) -> Result<ImportFlags> {
        let Self { activation, conv, init: InitFlags { layers, input_mean, input_std, .. }, .. } =
            self.given()?;
        Ok(ImportFlags { activation, layers, conv, input_mean, input_std })
    }

    /// The preset, then the file, then the flags.
    pub fn resolve(&self) -> Result<Config> {
        let given = self.given()?;
        given.over_recipe(Config::preset(given.preset.unwrap_or_default()))
    }

    /// Resolves the settings of `--init` on so many samples, where fine-tuning stands in for a preset.
    pub fn resolve_for_fine_tuning(&self, samples: usize, has_replay: bool) -> Result<Config> {
        let given = self.given()?;
        let recipe = Config::fine_tuning_recipe(samples, has_replay, given.batch_size);
        given.over_recipe(given.preset.map_or(recipe, Config::preset))
    }

    fn over_recipe(&self, recipe: Config) -> Result<Config> {
        self.over(
            &Config { init: self.init.init.clone(), ..recipe }.suited_to(self.optimizer.unwrap_or_default()),
        )
    }

    /// The settings that were given, in the file or by flags.
    pub fn given(&self) -> Result<Self> {
        self.data
            .data
            .iter()
            .chain(&self.data.test_data)
            .chain(&self.init.init)
            .chain(&self.init.replay_data)
            .try_for_each(|path| check_storable(path))?;
        let file = self.config.as_deref().map(|path| Self::read(path, |_| ())).transpose()?;
        self.over_other(&file.unwrap_or_default())
    }

    /// `base`, with the settings that these have.
    pub fn over(&self, base: &Config) -> Result<Config> {
        let config: Config = self.over_other(base)?;
        config.check().map(|()| config)
    }

    pub fn over_other<T: Serialize + for<'a> Deserialize<'a>>(&self, base: &T) -> Result<T> {
        let mut table = as_table(base)?;
        table.extend(as_table(self)?);
        table.try_into().map_err(Error::usage)
    }

    /// Reads a file of settings. `complete` may add to them first.
    pub fn read(path: &Path, complete: fn(&mut toml::Table)) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::usage(format!("{} is a folder, and --config takes a file", path.display()))
                .fix("A run's settings are in its config.toml."));
        }
        let mut text = String::new();
        let mut decoded = TextFile::new(path)?.open()?.take(limits::LINE_BYTES as u64 + 1);
        decoded.read_to_string(&mut text).map_err(|cause| Error::reading(path, cause))?;
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::usage(format!(
                "{} is not a valid configuration: {}",
                path.display(),
                cause.to_string().trim()
            ))
            .fix("Its keys are the flags of `train`, such as: batch-size = 256")
        };
        if text.len() > limits::LINE_BYTES {
            return Err(refuse(&format!("it is over the limit of {} MiB", limits::LINE_BYTES >> 20)));
        }
        let table: toml::Table = text.parse().map_err(|cause| refuse(&cause))?;
        let mut table: toml::Table =
            table.into_iter().map(|(key, value)| (key.replace('_', "-"), value)).collect();
        complete(&mut table);
        let mut settings: Self = table.clone().try_into().map_err(|cause| refuse(&cause))?;
        let known = as_table(&settings)?;
        if let Some(key) = table.keys().find(|key| !known.contains_key(*key)) {
            return Err(refuse(&format!("there is no setting `{key}`")));
        }
        // A file means the same from wherever it is used.
        for data in [
            &mut settings.data.data,
            &mut settings.data.test_data,
            &mut settings.init.init,
            &mut settings.init.replay_data,
        ]
        .into_iter()
        .flatten()
        {
            *data = path.with_file_name("").join(&data);
        }
        Ok(settings)
    }
}

fn as_table(settings: &impl Serialize) -> Result<toml::Table> {
    toml::Table::try_from(settings).map_err(|cause| {
        Error::usage(format!("a setting is out of range: {cause}")).fix("Give numbers below 2^63.")
    })
}
