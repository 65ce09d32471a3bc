//! output = pool(activation(patches · weights + bias)) in one launch.

use cubecl::prelude::*;

use super::map::Pixel;
use super::patches::{PatchRows, Patches};
use super::pool::{Written, WrittenLaunch};
use super::{Convolution, Features, first_layer};
use crate::Recorder;
use crate::activation::{Activation, activate};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::matmul::body::multiply_strips;
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::matmul::load::Sources;
use crate::matmul::load::operand::{Operand, moved_as, without_maps};
use crate::matmul::load::strip::MatrixStrip;
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::{Buffer, Element, Gpu, Quad};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Activate<E: Float> {
    /// In f32, with the bias.
    pub weights: Box<[Quad<f32>]>,
    pub output: Written<E>,
    #[cube(comptime)]
    conv: Convolution,
}

impl<E: Float> ActivateLaunch<E, Recorder> {
    pub(super) fn of(conv: Convolution, weights: &Buffer, output: &Features) -> Self {
        Self::new(weights.arg(), WrittenLaunch::of(output, conv.activation, conv.pools), conv)
    }
}

#[cube]
impl<E: Float> Activate<E> {
    /// The values and derivatives of four pixels' sums, for one quad of the filters.
    pub fn apply(&self, sums: &Array<Quad<f32>>, quad: usize) -> (Array<Quad<f32>>, Array<Quad<f32>>) {
        let conv = comptime![self.conv];
        let bias = self.weights[comptime![conv.bias_start() / 4] + quad];
        let mut live = Quad::new(1.0f32);
        if comptime![conv.activation != Activation::Relu] {
            #[unroll]
            for lane in 0..4usize {
                live.insert(lane, select(quad * 4 + lane < conv.output.channels, 1.0f32, 0.0f32));
            }
        }
        let mut values = Array::<Quad<f32>>::new(4usize);
        let mut derivatives = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for i in 0..4usize {
            let (value, derivative) = activate(sums[i] + bias, comptime![conv.activation]);
            values[i] = value * live;
            derivatives[i] = derivative * live;
        }
        (values, derivatives)
    }
}

#[cube]
impl<E: Float> Epilogue for Activate<E> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let (map, quad) = (comptime![self.conv.output], at.col / 4);
        let (values, derivatives) = self.apply(sums, quad);
        if comptime![self.conv.pools] {
            let window = Pixel::nth(at.row / 4, comptime![map.size()]);
            self.output.write_largest(window.place(map, 4usize) + quad, &values, &derivatives);
        } else {
            #[unroll]
            for i in 0..count {
                let pixel = Pixel::nth(at.row + i, comptime![map.size()]);
                self.output.write(pixel.place(map, 4usize) + quad, values[i], derivatives[i]);
            }
        }
    }
}

#[cube(launch_unchecked)]
fn convolution_kernel<E: Float, W: Numeric, N: Size>(
    input: Operand<W, N>,
    weights: Operand<W, N>,
    mut epilogue: Activate<E>,
    rows: usize,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    let (conv, copies) = comptime![(epilogue.conv, tiling.copies(Form::Plain))];
    let (filters, depth) = comptime![(conv.output.stride, conv.depth())];
    let tile =
        Tile::nth(CUBE_POS, rows, filters, comptime![depth.next_multiple_of(tiling.k)], 0usize, tiling);
    if tile.row < rows {
        let patches = comptime![Patches { map: conv.input, kernel: conv.kernel, copies: copies[0] }];
        let sources = Sources::<PatchRows, MatrixStrip>::new(
            PatchRows::new(tile.row, rows, patches, comptime![conv.pools]),
            MatrixStrip::new(0usize, tile.col, tile.n, tile.k, comptime![copies[1]]),
            true,
        );
        multiply_strips::<E, W, N, PatchRows, MatrixStrip, Activate<E>>(
            &input,
            &weights,
            &sources,
            &tile,
            &mut epilogue,
            Form::Plain,
            tiling,
        );
    }
}

impl Convolution {
    /// `weights` are the layer's parameters in f32, and `operands` the same in the type of the input.
    pub fn forward(
        &self,
        gpu: &Gpu,
        samples: usize,
        input: &Buffer,
        [weights, operands]: [&Buffer; 2],
        output: &Features,
        tiling: Tiling,
    ) -> Result<()> {
        let element = output.values.element();
        self.check(samples)?;
        self.input.expect(input, element, samples)?;
        output.check(self.output, samples, self.pools)?;
        weights.expect("weights", Element::F32, self.parameters())?;
        operands.expect("operand copy of the weights", element, self.parameters())?;
        if self.is_first() {
            first_layer::forward(gpu, *self, samples, input, weights, output);
            return Ok(());
        }
        Self::check_tiling(&gpu.capabilities, element, tiling)?;
        let rows = samples * self.output.pixels() * if self.pools { 4 } else { 1 };
        let (grid, cube) = (gpu.grid(tiling.tiles(rows, self.output.stride)), units(tiling.units()));
        let ((vector, types), input, operands) =
            (moved_as(&gpu.capabilities, element), without_maps(input), without_maps(operands));
        let epilogue = ActivateLaunch::of(*self, weights, output);
        // SAFETY: the buffers were checked against the maps, and taps outside an image are not read.
        unsafe {
            convolution_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                input,
                operands,
                epilogue,
                rows,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
