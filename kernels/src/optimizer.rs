//! AdamW and SGD with momentum, written once as a matmul epilogue.
//!
//! `layer::Gradients` runs it on sums that never leave the chip. [`Optimizer::apply`] runs it on
//! gradients that were accumulated in memory.

use cubecl::prelude::*;

use crate::Recorder;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_eq, expect_multiple};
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

#[cube(launch_unchecked)]
fn optimizer_kernel<E: Float>(
    gradients: &mut [Quad<f32>],
    mut update: Update<E>,
    quads: usize,
    model_quads: usize,
    copies: usize,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    if ABSOLUTE_POS < quads {
        let mut sum = Array::new(1usize);
        sum[0] = Quad::new(0.0f32);
        for copy in 0..copies {
            sum[0] += gradients[copy * quads + ABSOLUTE_POS];
            gradients[copy * quads + ABSOLUTE_POS] = Quad::new(0.0f32);
        }
        update.finish(&Quads::single(ABSOLUTE_POS, ABSOLUTE_POS / model_quads), &sum, 1usize);
    }
}

impl Optimizer {
    /// The optimizer for a range of the parameters.
    pub fn part(&self, range: std::ops::Range<usize>) -> Result<Self> {
        let part = |buffer: &Buffer| buffer.slice(range.start, range.len());
        let moments = self.moments.iter().map(part).collect::<Result<_>>()?;
        Ok(Self { weights: part(&self.weights)?, moments, operands: part(&self.operands)?, ..*self })
    }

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

    /// Takes a step. `gradients` holds one or more copies of
    /// the parameters' layout; they are summed in order, and zeroed for the next step.
    pub fn apply(&self, gpu: &Gpu, gradients: &Buffer, step: Slot) -> Result<()> {
        let len = self.weights.len();
        gradients.expect("gradients", Element::F32, len)?;
        let (grid, cube) = gpu.one_unit_each(len / 4);
        let (update, element) = (self.update(step)?, self.operands.element().storage());
        // SAFETY: `update` checked the state against `len`, and only whole copies are read.
        unsafe {
            optimizer_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                gradients.arg(),
                update,
                len / 4,
                len / 4 / self.models,
                gradients.len() / len,
                element,
            )
        };
        Ok(())
    }
}
