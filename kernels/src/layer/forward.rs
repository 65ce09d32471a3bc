//! output = dropout(activation(input · weightsᵀ + bias)) in one launch.

use cubecl::prelude::*;

use crate::activation::{Activation, activate, dropout_bits, dropout_factors};
use crate::dependent_launch::{trigger_next_launch_if_small, wait_for_launch_before};
use crate::error::Result;
use crate::gpu::units;
use crate::matmul::body::multiply;
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::matmul::load::operand::Operand;
use crate::matmul::tile::Shape;
use crate::matmul::{Form, Launch, Product, Tiling};
use crate::narrow::narrow;
use crate::step::{Slot, Step};
use crate::{Buffer, Gpu, Matrix, Quad, random};

/// Which mask to draw. It depends on the step's key, the layer, and the row within the update.
#[derive(Clone, Copy)]
pub struct Dropout<'a> {
    pub step: Slot<'a>,
    pub layer: usize,
    pub first_row: usize,
}

/// A hidden layer's forward pass.
pub struct Forward<'a> {
    pub input: &'a Matrix,
    pub weights: &'a Matrix,
    pub bias: &'a Buffer,
    pub activation: Activation,
    /// The columns of the output that are not padding.
    pub neurons: usize,
    pub dropout: Dropout<'a>,
    pub output: &'a Matrix,
    /// Gets the derivative of the output by the sums, which the backward pass turns into the
    /// delta in place. ReLU leaves it alone: its output tells the derivative.
    pub delta: &'a Matrix,
    pub tiling: Tiling,
}

#[derive(CubeLaunch, CubeType)]
struct Activate<E: Float> {
    bias: Box<[Quad<f32>]>,
    bias_stride: usize,
    output: Box<[Quad<E>]>,
    /// One buffer, or none if the derivative need not be stored.
    derivatives: Sequence<Box<[Quad<E>]>>,
    step: Step,
    layer: u32,
    first_row: usize,
    neurons: usize,
    #[cube(comptime)]
    activation: Activation,
}

#[cube]
impl<E: Float> Epilogue for Activate<E> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let bias = self.bias[(at.model * self.bias_stride + at.col) / 4];
        let step = self.step.regularisation(at.model);
        let mut values = Array::<Quad<f32>>::new(count);
        let mut derivatives = Array::<Quad<f32>>::new(count);
        #[unroll]
        for i in 0..count {
            let (value, derivative) = activate(sums[i] + bias, comptime![self.activation]);
            values[i] = value;
            derivatives[i] = derivative;
        }
        let masks_padding = comptime![!self.activation.keeps_zero()];
        if masks_padding || step.dropout_rate > 0.0f32 {
            let mut dropped = 0u32;
            if step.dropout_rate > 0.0f32 {
                let (key, row) = (random::draw(step.dropout_key, self.layer), self.first_row + at.row);
                dropped = dropout_bits(key, row, comptime![at.row_step], count, at.col, step.dropout_rate);
            }
            if masks_padding {
                // Padding is dropped too: the same lanes of every quad.
                let neurons_here = (self.neurons.max(at.col) - at.col).min(4usize) as u32;
                dropped |= ((15u32 << neurons_here) & 15u32) * 0x1111_1111u32;
            }
            #[unroll]
            for i in 0..count {
                let kept = dropout_factors(dropped >> (4 * i as u32), step.dropout_scale);
                values[i] *= kept;
                derivatives[i] *= kept;
            }
        }
        #[unroll]
        for i in 0..count {
            self.output[at.index(i)] = narrow::<E, Const<4>>(values[i]);
            if comptime![self.activation.stores_derivative()] {
                self.derivatives.index_mut(0usize)[at.index(i)] = narrow::<E, Const<4>>(derivatives[i]);
            }
        }
    }
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn forward_kernel<E: Float, W: Numeric, N: Size>(
    input: Operand<W, N>,
    weights: Operand<W, N>,
    mut epilogue: Activate<E>,
    shape: Shape,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    trigger_next_launch_if_small(tiling);
    multiply::<E, W, N, Shape, Activate<E>>(
        &input,
        &weights,
        &shape,
        &mut epilogue,
        Form::RightTransposed,
        tiling,
    );
}

impl Forward<'_> {
    pub fn launch(&self, gpu: &Gpu) -> Result<()> {
        let Self { input, weights, bias, output, delta, tiling, .. } = *self;
        let Dropout { step, layer, first_row } = self.dropout;
        let element = input.element();
        let product = Product { lhs: input, rhs: weights, form: Form::RightTransposed, tiling };
        let Launch { grid, cube, vector, types, shape } = product.launch(gpu, output, element)?;
        delta.expect("delta", element, output.shape())?;
        weights.expect_bias(bias, output.cols())?;
        let epilogue = ActivateLaunch::new(
            bias.arg(),
            weights.stride(),
            output.arg(),
            self.activation.stores_derivative().then(|| delta.arg()).into_iter().collect(),
            step.arg(output.count())?,
            layer as u32,
            first_row,
            self.neurons,
            self.activation,
        );
        let [input, weights] = product.operands(gpu)?;
        // SAFETY: every buffer was checked against the product's shape above.
        unsafe {
            forward_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                input,
                weights,
                epilogue,
                shape,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
