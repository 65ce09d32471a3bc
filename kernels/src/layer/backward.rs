//! delta below = (delta · weights) ⊙ the derivative of the activation below, in one launch.

use cubecl::prelude::*;

use crate::Recorder;
use crate::activation::{Activation, Derivative, derivative_at};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::matmul::body::multiply;
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::matmul::load::operand::Operand;
use crate::matmul::tile::Shape;
use crate::matmul::{Form, Launch, Product, Tiling};
use crate::narrow::narrow_dithered;
use crate::step::{Slot, Step};
use crate::{Gpu, Matrix, Quad};

/// The hidden layer that a gradient flows back into, as its forward pass left it.
#[derive(Clone, Copy)]
pub struct Slopes<'a> {
    pub activation: Activation,
    pub step: Slot<'a>,
    pub output: &'a Matrix,
    /// Overwritten with the layer's delta.
    pub delta: &'a Matrix,
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Chain<E: Float> {
    pub output: Box<[Quad<E>]>,
    delta: Box<[Quad<E>]>,
    /// Quads in one model's delta.
    model_quads: usize,
    pub step: Step,
    #[cube(comptime)]
    derivative: Derivative,
}

#[cube]
impl<E: Float> Epilogue for Chain<E> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let kept = Quad::new(self.step.regularisation(at.model).dropout_scale);
        let mut derivatives = Array::<Quad<f32>>::new(count);
        #[unroll]
        for i in 0..count {
            derivatives[i] =
                derivative_at::<E>(&self.output, &self.delta, at.index(i), comptime![self.derivative]);
            // A stored derivative includes dropout's factor.
            if comptime![self.derivative == Derivative::FromOutput] {
                derivatives[i] *= kept;
            }
        }
        #[unroll]
        for i in 0..count {
            let turn = at.index(i) - at.model * self.model_quads;
            self.delta[at.index(i)] = narrow_dithered::<E, Const<4>>(sums[i] * derivatives[i], turn);
        }
    }
}

impl Slopes<'_> {
    pub(super) fn chain<E: Float>(&self) -> Result<ChainLaunch<E, Recorder>> {
        let Self { output, delta, .. } = self;
        let shape @ [models, rows, cols] = output.shape();
        [output, delta]
            .iter()
            .try_for_each(|matrix| matrix.expect("output and delta", output.element(), shape))?;
        Ok(ChainLaunch::new(
            output.arg(),
            delta.arg(),
            rows * cols / 4,
            self.step.arg(models)?,
            self.activation.derivative(),
        ))
    }
}

/// Carries a layer's delta back through its weights.
pub struct Backward<'a> {
    pub delta: &'a Matrix,
    pub weights: &'a Matrix,
    pub below: Slopes<'a>,
    pub tiling: Tiling,
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn backward_kernel<E: Float, W: Numeric, N: Size>(
    delta: Operand<W, N>,
    weights: Operand<W, N>,
    mut epilogue: Chain<E>,
    shape: Shape,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    multiply::<E, W, N, Shape, Chain<E>>(&delta, &weights, &shape, &mut epilogue, Form::Plain, tiling);
}

impl Backward<'_> {
    pub fn launch(&self, gpu: &Gpu) -> Result<()> {
        let Self { delta, weights, below, tiling } = *self;
        let product = Product { lhs: delta, rhs: weights, form: Form::Plain, tiling };
        let Launch { grid, cube, vector, types, shape } =
            product.launch(gpu, below.delta, delta.element())?;
        let ([delta, weights], chain) = (product.operands(gpu)?, below.chain()?);
        // SAFETY: `launch` and `chain` checked every matrix against the product's shape.
        unsafe {
            backward_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                delta,
                weights,
                chain,
                shape,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
