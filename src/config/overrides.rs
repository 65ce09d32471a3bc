//! Settings as users give them, by flags or in a file: each is optional and lies over a preset.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{
    Activation, Augment, Backend, Config, Engine, Optimizer, Precision, Prepare, Preset, Schedule,
    check_storable,
};
use crate::text::TextFile;
use crate::{Error, Result, limits};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Widths(pub Vec<usize>);

impl FromStr for Widths {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        if text == "none" {
            return Ok(Self(Vec::new()));
        }
        let widths: std::result::Result<_, _> =
            text.split([',', 'x']).map(|width| width.trim().parse()).collect();
        widths.map(Self).map_err(|_| "give the widths of the layers, such as 1024,512, or none")
    }
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Data")]
pub struct DataFlags {
    /// IDX, CSV, npy, npz or Parquet files, or a folder of pictures [default: the built-in MNIST]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// The test set, if --data holds none or you want another
    #[arg(long, value_name = "PATH")]
    pub test_data: Option<PathBuf>,
    /// Which of several data sets in one folder, such as EMNIST's `letters`
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,
    /// The column of a table that holds the label [default: by its name, or else its values]
    #[arg(long, value_name = "NAME|first|last")]
    pub label_column: Option<String>,
    /// How pictures become samples [default: auto]
    #[arg(long)]
    pub prepare: Option<Prepare>,
    /// Names for numbered classes, or `fashion` for Fashion-MNIST's
    #[arg(long, value_name = "A,B,...")]
    pub class_names: Option<String>,
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Device")]
pub struct DeviceFlags {
    /// Where to run [default: auto]
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Which device of that backend, as `devices` numbers them [default: 0]
    #[arg(long, value_name = "N")]
    pub device: Option<usize>,
    /// What runs the network [default: fused on a GPU, stock on the CPU]
    #[arg(long)]
    pub engine: Option<Engine>,
    /// The type of the matrix products' operands [default: auto]
    #[arg(long)]
    pub precision: Option<Precision>,
}

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Model and training", allow_negative_numbers = true)]
pub struct Overrides {
    /// The recipe that other flags change [default: default]
    #[arg(long)]
    pub preset: Option<Preset>,
    /// Settings from a file, such as a run's config.toml; flags win over it
    #[arg(long, value_name = "FILE.toml")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// Widths of the hidden layers, or `none` [default: 1024,512]
    #[arg(long, value_name = "N,N,...")]
    pub hidden: Option<Widths>,
    /// The nonlinearity [default: relu]
    #[arg(long)]
    pub activation: Option<Activation>,
    /// Passes over the training set [default: 10]
    #[arg(long, value_name = "N")]
    pub epochs: Option<usize>,
    /// Samples in a micro-batch [default: 512]
    #[arg(long, value_name = "N")]
    pub batch_size: Option<usize>,
    /// Micro-batches in one update [default: 1]
    #[arg(long, value_name = "N")]
    pub accumulate: Option<usize>,
    /// The peak learning rate [default: 0.004; 0.1 for sgd]
    #[arg(long, value_name = "X")]
    pub lr: Option<f64>,
    /// How gradients change the weights [default: adamw]
    #[arg(long)]
    pub optimizer: Option<Optimizer>,
    /// How the learning rate changes [default: linear]
    #[arg(long)]
    pub schedule: Option<Schedule>,
    /// Pulls the weights towards zero [default: 0.01; 0.0001 for sgd]
    #[arg(long, value_name = "X")]
    pub weight_decay: Option<f64>,
    /// The share of each target spread over all classes [default: 0.1]
    #[arg(long, value_name = "X")]
    pub label_smoothing: Option<f64>,
    /// The share of hidden units dropped [default: 0]
    #[arg(long, value_name = "X")]
    pub dropout: Option<f64>,
    /// How images are distorted in each epoch [default: affine]
    #[arg(long)]
    pub augment: Option<Augment>,
    /// Multiplies the size of the distortions [default: 1]
    #[arg(long, value_name = "X")]
    pub augment_strength: Option<f64>,
    /// Decides the initial weights, the order, the distortions and dropout [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Sum gradients in a fixed order, so that the run repeats bit for bit
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    pub deterministic: Option<bool>,
    /// How many samples to hold out for choosing the best epoch [default: 5000, or a tenth if that is fewer]
    #[arg(long, value_name = "N")]
    pub validation: Option<usize>,
    /// Train on only the first N samples
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Time between checkpoints [default: 30]
    #[arg(long, value_name = "SECONDS")]
    pub checkpoint_every: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub data: DataFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub device: DeviceFlags,
}

impl Overrides {
    /// The preset, then the file, then the flags.
    pub fn resolve(&self) -> Result<Config> {
        let given = self.given()?;
        let mut base = Config::preset(given.preset.unwrap_or_default());
        if given.optimizer == Some(Optimizer::Sgd) {
            (base.lr, base.weight_decay) = (0.1, 1e-4);
        }
        given.over(&base)
    }

    /// The settings that were given, in the file or by flags.
    pub fn given(&self) -> Result<Self> {
        self.data.data.iter().chain(&self.data.test_data).try_for_each(|path| check_storable(path))?;
        let file = self.config.as_deref().map(Self::read).transpose()?;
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

    fn read(path: &Path) -> Result<Self> {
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
        let table: toml::Table =
            table.into_iter().map(|(key, value)| (key.replace('_', "-"), value)).collect();
        let mut settings: Self = table.clone().try_into().map_err(|cause| refuse(&cause))?;
        let known = as_table(&settings)?;
        if let Some(key) = table.keys().find(|key| !known.contains_key(*key)) {
            return Err(refuse(&format!("there is no setting `{key}`")));
        }
        // A file means the same from wherever it is used.
        for data in [&mut settings.data.data, &mut settings.data.test_data].into_iter().flatten() {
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
