//! What happens at each step, as pure functions of the settings and the step's number.

use std::ops::Range;
use std::sync::Arc;

use mnist_gpu_kernels::batch::{Distortion, Recipe};
use mnist_gpu_kernels::random::host::draw;

use super::sets::plain;
use super::{Sets, State};
use crate::config::{Augment, Config, Norm, Optimizer, Schedule, WeightInit};
use crate::data::{Dataset, Normalisation};
use crate::network::{Kind, Model, NamedTensor, Network, Tensors};
use crate::{Error, Result, limits};

/// The independent random streams of one seed.
#[derive(Clone, Copy)]
enum Stream {
    Weights = 1,
    Order,
    Distortions,
    Dropout,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub config: Config,
    pub network: Network,
    pub normalisation: Normalisation,
    pub samples: usize,
    /// The batch size and `--accumulate`, cut down to what an epoch can fill.
    pub batch: usize,
    pub micro_batches: usize,
    /// Adam's decay rates. The first is also SGD's momentum.
    pub betas: [f32; 2],
    /// With `--balance`: what each class's samples count for. Their mean over the set is 1.
    pub class_weights: Option<Vec<f32>>,
    /// The temperature that its models are given, if there is none to be fitted.
    temperature: Option<f32>,
    classes: Vec<String>,
    /// The tensors that are taken over from a model, from the first layer on.
    inherited: Arc<[NamedTensor]>,
}

impl Plan {
    pub const EPSILON: f32 = 1e-8;

    pub fn new(config: &Config, train: &Dataset) -> Result<Self> {
        config.check()?;
        Self::of(Network::new(config, train.size, train.classes.len())?, config, train)
    }

    /// Fine-tuning of a model. With other classes than its own, the last layer starts afresh.
    pub fn starting_from(model: &Model, config: &Config, sets: &Sets) -> Result<Self> {
        config.check()?;
        let train = &sets.train;
        let network = model.network.with(model.activation().unwrap_or_default(), train.classes.len());
        // Training goes on with the weights that it left, so calibration is undone.
        let mut weights = model.clone().at_temperature(None).weights;
        if model.classes != train.classes {
            weights.0.truncate(weights.0.len() - 2);
        }
        // With no samples to fit a new temperature to, the old one is far nearer the truth than none.
        let keeps_temperature =
            sets.calibration.is_none() && !config.no_calibrate && model.classes == train.classes;
        Ok(Self {
            temperature: model.temperature.filter(|_| keeps_temperature),
            normalisation: model.normalisation,
            inherited: weights.0.into(),
            ..Self::of(network, config, train)?
        })
    }

    fn of(network: Network, config: &Config, train: &Dataset) -> Result<Self> {
        let parameters = network.parameter_count();
        if parameters > limits::PARAMETERS {
            return Err(Error::usage(format!(
                "the model is too large: it has {parameters} parameters, and the limit is {}",
                limits::PARAMETERS
            ))
            .fix(format!(
                "Lower --hidden{}.",
                if network.is_mlp() { "" } else { " or --conv, or pool more often" }
            )));
        }
        let (samples, batch) = (train.len(), config.batch_size.min(train.len()));
        if batch == 1
            && network.layers.iter().any(|layer| layer.kind == Kind::BatchNorm && layer.input.pixels() == 1)
        {
            return Err(Error::usage("batch norm needs more than one sample in a batch")
                .fix("Raise --batch-size, or leave out --norm."));
        }
        Ok(Self {
            config: config.clone(),
            network,
            normalisation: train.normalisation(),
            samples,
            batch,
            micro_batches: config.accumulate.min(samples.div_ceil(batch)),
            betas: betas(config),
            class_weights: config.balance.then(|| balancing_weights(train)),
            temperature: None,
            classes: train.classes.clone(),
            inherited: Arc::default(),
        })
    }

    /// Another model of this plan's [group](super::group_key), without another look at the data.
    pub fn with_config(&self, config: Config) -> Self {
        Self { betas: betas(&config), config, ..self.clone() }
    }

    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |plan: &Self| {
            let Config { optimizer, deterministic, balance, .. } = plan.config;
            (plan.samples, plan.batch, plan.micro_batches, optimizer, deterministic, balance)
        };
        self.network == other.network && shape(self) == shape(other)
    }

    pub(super) fn weights_key(&self) -> u32 {
        self.key(Stream::Weights, 0)
    }

    /// The factors by which Adam makes up for its moments' starting from zero.
    pub(super) fn bias_corrections(&self, step: usize) -> [f32; 2] {
        self.betas.map(|beta| (1.0 - f64::from(beta).powf((step + 1) as f64)).recip() as f32)
    }

    /// Whether its first weights are those that `layer::initialise` draws.
    pub(super) fn is_drawn_on_device(&self) -> bool {
        let is_plain = self.network.is_mlp() && self.network.norm() == Norm::None;
        is_plain && self.inherited.is_empty() && self.config.weight_init == WeightInit::Uniform
    }

    pub fn initial_state(&self) -> State {
        let mut weights = Tensors::random(&self.network, self.config.weight_init, self.weights_key());
        weights.0[..self.inherited.len()].clone_from_slice(&self.inherited);
        State::new(&self.network, weights, self.config.optimizer)
    }

    pub fn model(&self, weights: Tensors) -> Model {
        Model {
            classes: self.classes.clone(),
            ..Model::new(self.network.clone(), weights, self.normalisation).at_temperature(self.temperature)
        }
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.samples.div_ceil(self.batch * self.micro_batches)
    }

    pub fn total_steps(&self) -> usize {
        self.steps_per_epoch() * self.config.epochs
    }

    pub fn epoch_of(&self, step: usize) -> usize {
        step / self.steps_per_epoch()
    }

    /// The positions in its epoch's order that a step trains on. An epoch's last may be short.
    pub fn positions(&self, step: usize) -> Range<usize> {
        let size = self.batch * self.micro_batches;
        let first = step % self.steps_per_epoch() * size;
        first..self.samples.min(first + size)
    }

    pub fn rate(&self, step: usize) -> f64 {
        let total = self.total_steps();
        let warm_up = total / 10;
        let progress = step.saturating_sub(warm_up) as f64 / (total - warm_up) as f64;
        let share = match self.config.schedule {
            Schedule::Constant => 1.0,
            _ if step < warm_up => (step + 1) as f64 / warm_up as f64,
            Schedule::Linear => 1.0 - progress,
            Schedule::Cosine => 0.5 + 0.5 * (progress * std::f64::consts::PI).cos(),
        };
        self.config.lr * share
    }

    /// The order and the distortions of an epoch.
    pub fn recipe(&self, epoch: usize) -> Recipe {
        let distortion =
            self.distortion().map(|distortion| (self.key(Stream::Distortions, epoch), distortion));
        Recipe { shuffle: Some(self.key(Stream::Order, epoch)), distortion, ..plain(self.normalisation) }
    }

    pub fn dropout_key(&self, step: usize) -> u32 {
        self.key(Stream::Dropout, step)
    }

    fn distortion(&self) -> Option<Distortion> {
        // Degrees, relative scale, and two lengths in pixels of a 28×28 image.
        let sizes: [f32; 4] = match self.config.augment {
            Augment::None => return None,
            Augment::Affine => [7.0, 0.09, 0.85, 0.0],
            Augment::Elastic => [12.0, 0.15, 1.4, 1.0],
        };
        let [degrees, zoom, shift, elastic] = sizes.map(|size| size * self.config.augment_strength as f32);
        let [height, width] = self.network.image_size();
        let pixel = height.min(width) as f32 / 28.0;
        // A row of numbers that is not a picture has no neighbours to mix.
        (height > 1).then_some(Distortion {
            rotation: degrees.to_radians(),
            zoom,
            shift: shift * pixel,
            elastic: elastic * pixel,
        })
    }

    fn key(&self, stream: Stream, counter: usize) -> u32 {
        draw(draw(self.config.seed, stream as u32), counter as u32)
    }
}

fn betas(config: &Config) -> [f32; 2] {
    match config.optimizer {
        Optimizer::AdamW => [0.9, 0.99],
        Optimizer::Sgd => [config.momentum as f32, 0.0],
    }
}

/// Every class that has samples gets the same weight in all.
fn balancing_weights(train: &Dataset) -> Vec<f32> {
    let counts = train.class_counts();
    let even_share = train.len() as f32 / counts.iter().filter(|&&count| count > 0).count() as f32;
    counts.iter().map(|&count| even_share / count.max(1) as f32).collect()
}
