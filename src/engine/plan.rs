//! What happens at each step, as pure functions of the settings and the step's number.

use std::ops::Range;

use mnist_gpu_kernels::batch::{Recipe, Warp};
use mnist_gpu_kernels::random::host::draw;

use super::State;
use crate::config::{Augment, Config, Schedule};
use crate::data::{Dataset, Normalisation};
use crate::network::{Model, Weights, parameter_count};
use crate::{Error, Result, limits};

/// The independent random streams of one seed.
#[derive(Clone, Copy)]
enum Stream {
    Weights = 1,
    Order,
    Warps,
    Dropout,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub config: Config,
    /// From the inputs to the classes.
    pub widths: Vec<usize>,
    pub normalisation: Normalisation,
    pub samples: usize,
    /// The batch size and `--accumulate`, cut down to what an epoch can fill.
    pub batch: usize,
    pub micro_batches: usize,
    /// Adam's decay rates. The first is also SGD's momentum.
    pub betas: [f32; 2],
    image_size: [usize; 2],
    classes: Vec<String>,
}

impl Plan {
    pub const EPSILON: f32 = 1e-8;

    pub fn new(config: &Config, train: &Dataset) -> Result<Self> {
        config.check()?;
        let widths = [&[train.pixels_each()], config.hidden.as_slice(), &[train.classes.len()]].concat();
        let parameters = parameter_count(&widths);
        if parameters > limits::PARAMETERS {
            return Err(Error::usage(format!(
                "the model is too large: it has {parameters} parameters, and the limit is {}",
                limits::PARAMETERS
            ))
            .fix("Lower --hidden."));
        }
        let (samples, batch) = (train.len(), config.batch_size.min(train.len()));
        Ok(Self {
            config: config.clone(),
            widths,
            normalisation: train.normalisation(),
            samples,
            batch,
            micro_batches: config.accumulate.min(samples.div_ceil(batch)),
            betas: [0.9, 0.99],
            image_size: train.size,
            classes: train.classes.clone(),
        })
    }

    pub fn initial_state(&self) -> State {
        let weights = Weights::random(&self.widths, self.key(Stream::Weights, 0));
        State { step: 0, weights, moments: [(); 2].map(|()| Weights::zeros(&self.widths)), best: None }
    }

    pub fn model(&self, weights: Weights) -> Model {
        let (normalisation, image_size) = (self.normalisation, self.image_size);
        Model {
            weights,
            activation: self.config.activation,
            normalisation,
            image_size,
            classes: self.classes.clone(),
            class_numbers: None,
            preparation: None,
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

    /// The order and the warps of an epoch.
    pub fn recipe(&self, epoch: usize) -> Recipe {
        let warp = self.warp().map(|warp| (self.key(Stream::Warps, epoch), warp));
        Recipe { shuffle: Some(self.key(Stream::Order, epoch)), warp, ..self.normalisation.recipe() }
    }

    pub fn dropout_key(&self, step: usize) -> u32 {
        self.key(Stream::Dropout, step)
    }

    fn warp(&self) -> Option<Warp> {
        // Degrees, relative scale, and two lengths in pixels of a 28×28 image.
        let sizes: [f32; 4] = match self.config.augment {
            Augment::None => return None,
            Augment::Affine => [7.0, 0.09, 0.85, 0.0],
            Augment::Elastic => [12.0, 0.15, 1.4, 1.0],
        };
        let [degrees, zoom, shift, elastic] = sizes.map(|size| size * self.config.augment_strength as f32);
        let pixel = self.image_size[0].min(self.image_size[1]) as f32 / 28.0;
        // A row of numbers that is not a picture has no neighbours to mix.
        (self.image_size[0] > 1).then_some(Warp {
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
