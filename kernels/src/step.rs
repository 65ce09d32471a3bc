//! All that differs from step to step or from run to run.
//!
//! A graph freezes its kernels' scalar arguments. Kernels read these from memory instead, so one
//! recording serves every step of every run.

use cubecl::prelude::*;

use crate::Recorder;
use crate::error::Result;
use crate::{Buffer, Element, Quad};

/// One step's parameters, as three quads.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct StepParameters {
    pub rate: f32,
    /// Turns summed gradients into their mean, and undoes the loss's scale.
    pub gradient_scale: f32,
    /// 1 / (1 - βᵗ) for each of Adam's moments.
    pub corrections: [f32; 2],

    /// Adam's decay rates. The first is also SGD's momentum.
    pub betas: [f32; 2],
    pub epsilon: f32,
    pub weight_decay: f32,

    pub dropout_key: u32,
    pub dropout_rate: f32,
    /// What the neurons that are not dropped are multiplied by.
    pub dropout_scale: f32,
    /// The share of the target that is spread evenly over all classes.
    pub smoothing: f32,
}

impl StepParameters {
    /// Its size in a buffer of words.
    pub const WORDS: usize = size_of::<Self>() / 4;

    /// No dropout, no smoothing, and no change of the weights.
    pub fn scoring() -> Self {
        Self { dropout_scale: 1.0, ..bytemuck::Zeroable::zeroed() }
    }

    pub fn with_dropout(self, key: u32, rate: f32) -> Self {
        Self { dropout_key: key, dropout_rate: rate, dropout_scale: 1.0 / (1.0 - rate), ..self }
    }
}

/// Where a step's parameters lie: their number in a buffer of them. Those of a group's other models follow.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub buffer: &'a Buffer,
    pub index: usize,
}

impl Slot<'_> {
    pub(crate) fn arg(self, models: usize) -> Result<StepLaunch<Recorder>> {
        self.buffer.expect("step parameters", Element::U32, (self.index + models) * StepParameters::WORDS)?;
        Ok(StepLaunch::new(self.buffer.arg(), self.index * StepParameters::WORDS / 4))
    }
}

/// A slot, within a kernel.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Step {
    quads: Box<[Quad<u32>]>,
    first: usize,
}

#[derive(CubeType)]
pub(crate) struct Rates {
    pub rate: f32,
    pub gradient_scale: f32,
    pub correction_1: f32,
    pub correction_2: f32,
    pub beta_1: f32,
    pub beta_2: f32,
    pub epsilon: f32,
    pub weight_decay: f32,
}

#[derive(CubeType)]
pub(crate) struct Regularisation {
    pub dropout_key: u32,
    pub dropout_rate: f32,
    pub dropout_scale: f32,
    pub smoothing: f32,
}

#[cube]
impl Step {
    pub(crate) fn rates(&self, model: usize) -> Rates {
        let first = self.first + 3 * model;
        let schedule = Quad::<f32>::reinterpret(self.quads[first]);
        let rule = Quad::<f32>::reinterpret(self.quads[first + 1]);
        Rates {
            rate: schedule.extract(0usize),
            gradient_scale: schedule.extract(1usize),
            correction_1: schedule.extract(2usize),
            correction_2: schedule.extract(3usize),
            beta_1: rule.extract(0usize),
            beta_2: rule.extract(1usize),
            epsilon: rule.extract(2usize),
            weight_decay: rule.extract(3usize),
        }
    }

    pub(crate) fn regularisation(&self, model: usize) -> Regularisation {
        Regularisation::of(self.regularisation_words(model))
    }

    pub(crate) fn regularisation_words(&self, model: usize) -> Quad<u32> {
        self.quads[self.first + 3 * model + 2]
    }
}

#[cube]
impl Regularisation {
    /// From the third quad of a step's parameters.
    pub(crate) fn of(words: Quad<u32>) -> Regularisation {
        let numbers = Quad::<f32>::reinterpret(words);
        Regularisation {
            dropout_key: words.extract(0usize),
            dropout_rate: numbers.extract(1usize),
            dropout_scale: numbers.extract(2usize),
            smoothing: numbers.extract(3usize),
        }
    }
}
