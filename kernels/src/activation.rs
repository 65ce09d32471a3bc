//! Activations, their derivatives, and dropout.

use cubecl::prelude::*;

use crate::error::Result;
use crate::{Buffer, Element, Gpu, Quad, random};

/// What follows a layer's sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// Nothing, as before a batch norm.
    Identity,
    Relu,
    /// The exact form, with the error function.
    Gelu,
    Tanh,
    Sigmoid,
}

/// Where the backward pass finds an activation's derivative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Derivative {
    One,
    /// It is 1 where the output is positive.
    FromOutput,
    /// The forward pass has left it where the delta will go.
    Stored,
}

impl Activation {
    pub(crate) fn derivative(self) -> Derivative {
        match self {
            Self::Identity => Derivative::One,
            Self::Relu => Derivative::FromOutput,
            Self::Gelu | Self::Tanh | Self::Sigmoid => Derivative::Stored,
        }
    }

    pub(crate) fn stores_derivative(self) -> bool {
        self.derivative() == Derivative::Stored
    }

    /// Whether it maps 0 to 0, so that padding stays zero by itself.
    pub(crate) fn keeps_zero(self) -> bool {
        match self {
            Self::Identity | Self::Relu | Self::Gelu | Self::Tanh => true,
            Self::Sigmoid => false,
        }
    }
}

/// The activation of `x` and its derivative there.
#[cube]
pub(crate) fn activate<N: Size>(
    x: Vector<f32, N>,
    #[comptime] activation: Activation,
) -> (Vector<f32, N>, Vector<f32, N>) {
    let (half, one) = (Vector::new(0.5f32), Vector::new(1.0f32));
    match activation {
        Activation::Identity => (x, one),
        Activation::Relu => {
            let derivative = positive(x);
            (x * derivative, derivative)
        }
        Activation::Gelu => {
            let below = half + half * (x * Vector::new(std::f32::consts::FRAC_1_SQRT_2)).erf();
            let density = (-half * x * x).exp() * Vector::new(0.398_942_3f32);
            (x * below, below + x * density)
        }
        Activation::Tanh => {
            // Some drivers build tanh from exponentials, which overflow; at 10 it is 1 already.
            let y = x.max(Vector::new(-10.0f32)).min(Vector::new(10.0f32)).tanh();
            (y, one - y * y)
        }
        Activation::Sigmoid => {
            // The exponential would overflow from 88 on.
            let y = one / (one + (-x).min(Vector::new(80.0f32)).exp());
            (y, y * (one - y))
        }
    }
}

/// The derivative at quad `at` of a layer whose forward pass left `output` and `delta`.
#[cube]
pub(crate) fn derivative_at<E: Float>(
    output: &[Quad<E>],
    delta: &[Quad<E>],
    at: usize,
    #[comptime] derivative: Derivative,
) -> Quad<f32> {
    match derivative {
        Derivative::One => Quad::new(1.0f32),
        Derivative::FromOutput => positive(Quad::cast_from(output[at])),
        Derivative::Stored => Quad::<f32>::cast_from(delta[at]),
    }
}

/// 1 where `x` is above zero, else 0.
#[cube]
pub(crate) fn positive<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    Vector::cast_from(x.greater_than(&Vector::new(0.0f32)))
}

/// Which neurons are dropped, of a few quads one below the other: four bits a quad. The loop stays
/// rolled up because an epilogue is inlined many times over.
#[cube]
pub(crate) fn dropout_bits(
    layer_key: u32,
    row: usize,
    #[comptime] row_step: usize,
    #[comptime] quads: usize,
    col: usize,
    rate: f32,
) -> u32 {
    let mut bits = 0u32;
    let mut neuron = 0usize;
    while neuron < quads * 4 {
        let row_key = random::draw(layer_key, (row + neuron / 4 * row_step) as u32);
        bits |= u32::cast_from(random::uniform(row_key, (col + neuron % 4) as u32) < rate) << neuron as u32;
        neuron += 1;
    }
    bits
}

/// 0 for each of the lowest four bits that is set, else `survivor`.
#[cube]
pub(crate) fn dropout_factors(dropped: u32, survivor: f32) -> Quad<f32> {
    let mut factors = Quad::<f32>::empty();
    #[unroll]
    for lane in 0..4usize {
        factors.insert(lane, select(dropped & comptime![1u32 << lane] == 0, survivor, 0.0f32));
    }
    factors
}

#[cube(launch_unchecked)]
fn dropout_mask_kernel(
    mask: &mut [Quad<f32>],
    layer_key: u32,
    first_row: usize,
    quads: usize,
    row_quads: usize,
    rate: f32,
) {
    if ABSOLUTE_POS < quads {
        let (row, col) = (ABSOLUTE_POS / row_quads, ABSOLUTE_POS % row_quads * 4);
        mask[ABSOLUTE_POS] = dropout_factors(
            dropout_bits(layer_key, first_row + row, 0usize, 1usize, col, rate),
            1.0f32 / (1.0f32 - rate),
        );
    }
}

/// The factors that `layer::Forward` applies, for engines that multiply by a mask instead.
/// `cols` is rounded up to a multiple of 4.
pub fn dropout_mask(
    gpu: &Gpu,
    layer_key: u32,
    rows: std::ops::Range<usize>,
    cols: usize,
    rate: f32,
) -> Result<Buffer> {
    let row_quads = cols.div_ceil(4);
    let quads = rows.len() * row_quads;
    let mask = gpu.empty(Element::F32, quads * 4)?;
    let (grid, cube) = gpu.one_unit_each(quads);
    // SAFETY: the mask was allocated with `quads` quads.
    unsafe {
        dropout_mask_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            mask.arg(),
            layer_key,
            rows.start,
            quads,
            row_quads,
            rate,
        )
    };
    Ok(mask)
}
