//! AdamW and SGD with momentum, written once as a matmul epilogue.
//!
//! `layer::Gradients` runs it on sums that never leave the chip. [`Optimizer::apply`] runs it on
//! gradients that were accumulated in memory.

use std::ops::Range;

use cubecl::prelude::*;

use crate::Recorder;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_at_least, expect_eq, expect_multiple};
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::narrow::narrow;
use crate::step::{Slot, Step};
use crate::{Buffer, Element, Gpu, Quad};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Weight decay is applied to the weights, apart from the gradient.
    AdamW,
    /// With momentum. Weight decay is added to the gradient.
    Sgd,
}

impl Rule {
    /// How many numbers it keeps for each parameter: Adam's two moments, or SGD's velocity.
    pub fn moments(self) -> usize {
        match self {
            Self::AdamW => 2,
            Self::Sgd => 1,
        }
    }
}

/// All parameters of a network, one after the other, with the optimizer's state.
#[derive(Clone)]
pub struct Optimizer {
    /// Each has an equal share of every buffer.
    pub models: usize,
    pub rule: Rule,
    pub weights: Buffer,
    /// As many as [`Rule::moments`], each laid out as the weights are.
    pub moments: Vec<Buffer>,
    /// The weights in the type that products read, kept in step by every update.
    pub operands: Buffer,
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Update<E: Float> {
    weights: Box<[Quad<f32>]>,
    moments: Sequence<Box<[Quad<f32>]>>,
    operands: Box<[Quad<E>]>,
    step: Step,
    #[cube(comptime)]
    rule: Rule,
}

/// m / (√v + ε) with the hardware's approximate root and quotient. The exact ones take a slow
/// path at zero, which is where the moments of every idle neuron sit.
#[cube(fast_math = FastMath::AllowReciprocal | FastMath::ReducedPrecision | FastMath::UnsignedZero | FastMath::NotInf)]
fn adam_direction(mean: Quad<f32>, square: Quad<f32>, epsilon: f32) -> Quad<f32> {
    mean / (root(square) + Quad::new(epsilon))
}

#[cube(fast_math = FastMath::AllowContraction.into())]
fn root(x: Quad<f32>) -> Quad<f32> {
    x * x.max(Quad::new(1e-30f32)).inverse_sqrt()
}

#[cube]
impl<E: Float> Epilogue for Update<E> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let (rates, kept) = (self.step.rates(at.model), comptime![self.rule.moments()]);
        let (rate, decay) = (Quad::new(rates.rate), Quad::new(rates.weight_decay));
        let (beta_1, beta_2, one) = (Quad::new(rates.beta_1), Quad::new(rates.beta_2), Quad::new(1.0f32));

        // All loads come first: behind a store they would each wait out the memory's latency.
        let mut weights = Array::<Quad<f32>>::new(count);
        let mut moments = Array::<Quad<f32>>::new(comptime![count * kept]);
        #[unroll]
        for i in 0..count {
            weights[i] = self.weights[at.index(i)];
            #[unroll]
            for nth in 0..kept {
                moments[comptime![i * kept + nth]] = self.moments.index(nth)[at.index(i)];
            }
        }
        #[unroll]
        for i in 0..count {
            let (index, gradient) = (at.index(i), sums[i] * Quad::new(rates.gradient_scale));
            let (first, second) = comptime![(i * kept, i * kept + 1)];
            let direction = match comptime![self.rule] {
                Rule::AdamW => {
                    moments[first] = beta_1 * moments[first] + (one - beta_1) * gradient;
                    moments[second] = beta_2 * moments[second] + (one - beta_2) * gradient * gradient;
                    let mean = moments[first] * Quad::new(rates.correction_1);
                    let square = moments[second] * Quad::new(rates.correction_2);
                    adam_direction(mean, square, rates.epsilon) + decay * weights[i]
                }
                Rule::Sgd => {
                    moments[first] = beta_1 * moments[first] + gradient + decay * weights[i];
                    moments[first]
                }
            };
            #[unroll]
            for nth in 0..kept {
                self.moments.index_mut(nth)[index] = moments[comptime![first + nth]];
            }
            let weight = weights[i] - rate * direction;
            self.weights[index] = weight;
            self.operands[index] = narrow::<E, Const<4>>(weight);
        }
    }
}

/// A range of each model's parameters, and how far apart the models' parameters and gradients lie.
#[derive(CubeLaunch, CubeType)]
struct PartInQuads {
    models: usize,
    start: usize,
    len: usize,
    stride: usize,
    pitch: usize,
}

#[cube(launch_unchecked)]
fn optimizer_kernel<E: Float>(
    gradients: &mut [Quad<f32>],
    mut update: Update<E>,
    part: PartInQuads,
    copies: usize,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (model, quad) = (ABSOLUTE_POS / part.len, ABSOLUTE_POS % part.len);
    if model < part.models {
        let mut sum = Array::new(1usize);
        sum[0] = Quad::new(0.0f32);
        for copy in 0..copies {
            let at = (copy * part.models + model) * part.pitch + quad;
            sum[0] += gradients[at];
            gradients[at] = Quad::new(0.0f32);
        }
        update.finish(&Quads::single(model * part.stride + part.start + quad, model), &sum, 1usize);
    }
}

impl Optimizer {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { models, rule, weights, moments, operands } = self;
        expect_eq("moments of the optimizer", rule.moments(), moments.len())?;
        expect_multiple("parameters", 4 * models, weights.len())?;
        for buffer in moments.iter().chain([weights]) {
            buffer.expect("state of the optimizer", Element::F32, weights.len())?;
        }
        operands.expect("operand copy of the weights", operands.element(), weights.len())
    }

    pub(crate) fn update<E: Float>(&self, step: Slot) -> Result<UpdateLaunch<E, Recorder>> {
        self.check()?;
        let (moments, step) = (self.moments.iter().map(Buffer::arg).collect(), step.arg(self.models)?);
        Ok(UpdateLaunch::new(self.weights.arg(), moments, self.operands.arg(), step, self.rule))
    }

    /// Takes a step with a range of each model's parameters. `gradients` holds one or more copies, which are
    /// summed in order, and zeroed for the next step. In each, a model's gradients begin `pitch` after the last's.
    pub fn apply(
        &self,
        gpu: &Gpu,
        range: Range<usize>,
        gradients: &Buffer,
        pitch: usize,
        step: Slot,
    ) -> Result<()> {
        let (models, stride) = (self.models, self.weights.len() / self.models);
        expect_at_least("parameters of a model", range.end, stride)?;
        expect_at_least("pitch of the gradients", range.len().max(1), pitch)?;
        [range.start, range.end, pitch]
            .iter()
            .try_for_each(|&place| expect_multiple("place of parameters", 4, place))?;
        gradients.expect("gradients", Element::F32, models * pitch)?;
        let (grid, cube) = gpu.one_unit_each(models * range.len() / 4);
        let part = PartInQuadsLaunch::new(models, range.start / 4, range.len() / 4, stride / 4, pitch / 4);
        let (update, element) = (self.update(step)?, self.operands.element().storage());
        // SAFETY: the range lies within the state that `update` checked, and only whole copies are read.
        unsafe {
            optimizer_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                gradients.arg(),
                update,
                part,
                gradients.len() / (models * pitch),
                element,
            )
        };
        Ok(())
    }
}
