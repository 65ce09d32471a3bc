//! AdamW and SGD with momentum, written once as a matmul epilogue.
//!
//! `layer::Gradients` runs it on sums that never leave the chip. [`Optimizer::apply`] runs it on
//! gradients that were accumulated in memory.

use cubecl::prelude::*;

use crate::error::{Result, expect_multiple};
use crate::matmul::tile::{Epilogue, EpilogueExpand, Quads};
use crate::narrow::narrow;
use crate::{Buffer, Element, Gpu, Quad};

/// What changes from step to step. Kernels read it from memory, because a graph freezes scalars.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Cue {
    pub rate: f32,
    /// Turns summed gradients into their mean, and undoes the loss's scale.
    pub gradient_scale: f32,
    /// 1 / (1 - βᵗ) for each of Adam's moments.
    pub corrections: [f32; 2],
    pub dropout_key: u32,
    pub unused: [u32; 3],
}

impl Cue {
    /// The size of a cue in a buffer of words.
    pub const WORDS: usize = size_of::<Self>() / 4;
}

#[cube]
pub(crate) fn dropout_key(cues: &[Quad<u32>], slot: usize) -> u32 {
    cues[slot * 2 + 1].extract(0usize)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Weight decay is applied to the weights, apart from the gradient.
    AdamW,
    /// Weight decay is added to the gradient; `betas[0]` is the momentum.
    Sgd,
}

/// All parameters of a network, one after the other, with the optimizer's state.
#[derive(Clone)]
pub struct Optimizer {
    pub rule: Rule,
    pub betas: [f32; 2],
    pub epsilon: f32,
    pub decay: f32,
    pub weights: Buffer,
    /// Adam's two moments. SGD keeps its velocity in the first.
    pub moments: [Buffer; 2],
    /// The weights in the type that products read, kept in step by every update.
    pub operands: Buffer,
    pub cues: Buffer,
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Update<E: Float> {
    weights: Box<[Quad<f32>]>,
    first: Box<[Quad<f32>]>,
    second: Box<[Quad<f32>]>,
    operands: Box<[Quad<E>]>,
    cues: Box<[Quad<u32>]>,
    slot: usize,
    beta_1: f32,
    beta_2: f32,
    epsilon: f32,
    decay: f32,
    #[cube(comptime)]
    rule: Rule,
}

/// m / (√v + ε) with the hardware's approximate root and quotient. The exact ones take a slow
/// path at zero, which is where the moments of every idle unit sit.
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
        let cue = Quad::<f32>::reinterpret(self.cues[self.slot * 2]);
        let (rate, decay) = (Quad::new(cue.extract(0usize)), Quad::new(self.decay));
        let (beta_1, beta_2, one) = (Quad::new(self.beta_1), Quad::new(self.beta_2), Quad::new(1.0f32));

        // All loads come first: behind a store they would each wait out the memory's latency.
        let mut weights = Array::<Quad<f32>>::new(count);
        let mut firsts = Array::<Quad<f32>>::new(count);
        let mut seconds = Array::<Quad<f32>>::new(count);
        #[unroll]
        for i in 0..count {
            weights[i] = self.weights[at.index(i)];
            firsts[i] = self.first[at.index(i)];
            if comptime![self.rule == Rule::AdamW] {
                seconds[i] = self.second[at.index(i)];
            }
        }
        #[unroll]
        for i in 0..count {
            let (index, gradient) = (at.index(i), sums[i] * Quad::new(cue.extract(1usize)));
            let direction = if comptime![self.rule == Rule::AdamW] {
                let first = beta_1 * firsts[i] + (one - beta_1) * gradient;
                let second = beta_2 * seconds[i] + (one - beta_2) * gradient * gradient;
                self.first[index] = first;
                self.second[index] = second;
                let (mean, square) =
                    (first * Quad::new(cue.extract(2usize)), second * Quad::new(cue.extract(3usize)));
                adam_direction(mean, square, self.epsilon) + decay * weights[i]
            } else {
                let velocity = beta_1 * firsts[i] + gradient + decay * weights[i];
                self.first[index] = velocity;
                velocity
            };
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
    copies: usize,
    #[define(E)] _element: StorageType,
) {
    if ABSOLUTE_POS < quads {
        let mut sum = Array::new(1usize);
        sum[0] = Quad::new(0.0f32);
        for copy in 0..copies {
            sum[0] += gradients[copy * quads + ABSOLUTE_POS];
            gradients[copy * quads + ABSOLUTE_POS] = Quad::new(0.0f32);
        }
        update.finish(&Quads::single(ABSOLUTE_POS), &sum, 1usize);
    }
}

impl Optimizer {
    pub(crate) fn update<E: Float, R: Runtime>(&self, slot: usize) -> Result<UpdateLaunch<E, R>> {
        let Self { weights, moments: [first, second], operands, cues, betas, .. } = self;
        for buffer in [weights, first, second] {
            buffer.expect("state of the optimizer", Element::F32, weights.len())?;
        }
        operands.expect("operand copy of the weights", operands.element(), weights.len())?;
        cues.expect("cues", Element::U32, (slot + 1) * Cue::WORDS)?;
        Ok(UpdateLaunch::new(
            weights.arg(),
            first.arg(),
            second.arg(),
            operands.arg(),
            cues.arg(),
            slot,
            betas[0],
            betas[1],
            self.epsilon,
            self.decay,
            self.rule,
        ))
    }

    /// Takes the step that cue number `slot` describes. `gradients` holds one or more copies of
    /// the parameters' layout; they are summed in order, and zeroed for the next step.
    pub fn apply<R: Runtime>(&self, gpu: &Gpu<R>, gradients: &Buffer, slot: usize) -> Result<()> {
        let len = self.weights.len();
        gradients.expect("gradients", Element::F32, len)?;
        expect_multiple("parameters", 4, len)?;
        let (grid, cube) = gpu.one_unit_each(len / 4);
        let (update, element) = (self.update(slot)?, self.operands.element().storage());
        // SAFETY: `update` checked the state against `len`, and only whole copies are read.
        unsafe {
            optimizer_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                gradients.arg(),
                update,
                len / 4,
                gradients.len() / len,
                element,
            )
        };
        Ok(())
    }
}
