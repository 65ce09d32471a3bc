//! The gradients of a convolution's weights (patchesᵀ · delta) and of its bias.
//!
//! Each is a sum over every pixel of every sample, and there are only a few tiles of them. So the pixels are
//! cut into many slices, whose cubes add their sums to memory (split-K).

use cubecl::prelude::*;

use super::accumulated::{Accumulated, Sliced};
use super::batch::{Batch, Models};
use super::features::Features;
use super::first_layer;
use super::map::{Map, Pixel};
use super::patches::{PatchColumns, Patches};
use super::shape::Convolution;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::matmul::body::multiply_strips;
use crate::matmul::epilogue::accumulate::EitherAdd;
use crate::matmul::load::Sources;
use crate::matmul::load::operand::{Operand, moved_as, without_maps};
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::reduce::tree::tree;
use crate::reduce::{COLUMN_STRIP, Operation};
use crate::{Buffer, Gpu, Quad};

/// Sums one quad of each unit's over pixels `first..end`. Units that are `COLUMN_STRIP / 4` apart share a quad.
#[cube]
fn sum_pixels<E: Float>(
    delta: &[Quad<E>],
    first: usize,
    end: usize,
    quad: usize,
    #[comptime] map: Map,
    #[comptime] units: usize,
) -> Quad<f32> {
    let (across, down) = comptime![(COLUMN_STRIP / 4, units / (COLUMN_STRIP / 4))];
    let mut sum = Quad::new(0.0f32);
    let mut next = first + UNIT_POS_X as usize / across;
    while next < end {
        // Several loads travel at once.
        #[unroll]
        for turn in 0..8usize {
            let index = next + turn * down;
            let pixel = Pixel::nth(index.min(end - 1), comptime![map.size()]);
            let value = Quad::<f32>::cast_from(delta[pixel.place(map, 4usize) + quad]);
            sum += value * Quad::new(select(index < end, 1.0f32, 0.0f32));
        }
        next += 8 * down;
    }
    tree(sum, units, across, Operation::Sum)
}

/// A slice's cubes: its tiles, and then the strips of its bias.
fn cubes_of_a_slice(conv: Convolution, tiling: Tiling) -> (usize, usize) {
    let tiles = tiling.tiles(conv.depth(), conv.output.stride);
    (tiles, tiles + if conv.has_bias { conv.output.stride.div_ceil(COLUMN_STRIP) } else { 0 })
}

#[derive(CubeLaunch, CubeType)]
struct Factors<E: Float, W: Numeric, N: Size> {
    input: Operand<W, N>,
    delta: Operand<W, N>,
    /// The delta again, for the bias.
    delta_quads: Box<[Quad<E>]>,
    k_tiles: usize,
}

#[cube(launch_unchecked)]
fn convolution_gradients_kernel<E: Float, W: Numeric, N: Size>(
    factors: Factors<E, W, N>,
    mut sliced: Sliced,
    models: Models,
    #[comptime] conv: Convolution,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    let ((tiles, cubes), copies) =
        comptime![(cubes_of_a_slice(conv, tiling), tiling.copies(Form::LeftTransposed))];
    let (unit, job) = (UNIT_POS_X as usize, CUBE_POS % cubes);
    let (model, slice) = (CUBE_POS / cubes / sliced.slices, CUBE_POS / cubes % sliced.slices);
    let first_sample = model * models.samples;
    let each = factors.k_tiles.div_ceil(sliced.slices);
    let (first, end) = (slice * each, factors.k_tiles.min((slice + 1) * each));
    if first < end && model < models.count {
        if job < tiles {
            let (depth, filters) = comptime![(conv.depth(), conv.output.stride)];
            let tile = Tile::nth(
                job,
                model,
                depth,
                filters,
                (end - first) * tiling.k,
                sliced.start_of(model, slice),
                tiling,
            );
            // The delta is read in the same order, as patches of one tap.
            let patches = comptime![Patches {
                map: conv.input,
                kernel: conv.kernel,
                padding: conv.padding,
                copies: copies[0]
            }];
            let pixels = comptime![Patches { map: conv.sums(), kernel: 1, padding: 0, copies: copies[1] }];
            let sources = Sources::<PatchColumns, PatchColumns>::new(
                PatchColumns::new(first_sample, tile.row, first, patches),
                PatchColumns::new(first_sample, tile.col, first, pixels),
                true,
            );
            multiply_strips::<E, W, N, PatchColumns, PatchColumns, EitherAdd>(
                &factors.input,
                &factors.delta,
                &sources,
                &tile,
                &mut sliced.sink,
                Form::LeftTransposed,
                tiling,
            );
        } else {
            let (across, quads) = comptime![(COLUMN_STRIP / 4, conv.output.quads())];
            let quad = (job - tiles) * across + unit % across;
            let first_pixel = first_sample * comptime![conv.sums().pixels()];
            let sum = sum_pixels::<E>(
                &factors.delta_quads,
                first_pixel + first * tiling.k,
                first_pixel + end * tiling.k,
                quad.min(quads - 1),
                comptime![conv.sums()],
                comptime![tiling.units()],
            );
            if unit < across && quad < quads {
                sliced.add(model, slice, comptime![conv.bias_start()] + quad * 4, sum);
            }
        }
    }
}

impl Convolution {
    /// Adds the gradients, given `delta`, which is that of its [sums](Self::sums). The first layer reads the
    /// delta of its `output` instead.
    pub fn gradients(
        &self,
        gpu: &Gpu,
        batch: Batch,
        [input, delta]: [&Buffer; 2],
        output: &Features,
        to: Accumulated,
        tiling: Tiling,
    ) -> Result<()> {
        let (element, models, pixels) = (input.element(), batch.arg()?, self.sums().pixels());
        self.check()?;
        self.check_input(batch, input, element)?;
        if self.is_first() {
            output.check(self.output, batch.all_samples(), self.pools)?;
            return first_layer::gradients(gpu, *self, batch, input, output, to);
        }
        Self::check_tiling(&gpu.capabilities, element, tiling)?;
        self.sums().expect(delta, element, batch.all_samples())?;
        let ((_, cubes), (vector, types)) =
            (cubes_of_a_slice(*self, tiling), moved_as(&gpu.capabilities, element));
        let slices = to.slices(gpu, batch, pixels, cubes);
        let sliced = to.arg(gpu, batch, self.parameters(), slices)?;
        let k_tiles = batch.samples / tiling.k * pixels;
        let factors = FactorsLaunch::new(without_maps(input), without_maps(delta), delta.arg(), k_tiles);
        let (grid, cube) = (gpu.grid(batch.group.models * slices * cubes), units(tiling.units()));
        // SAFETY: the buffers were checked against the maps, and there is a copy for each slice that needs one.
        unsafe {
            convolution_gradients_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                factors,
                sliced,
                models,
                *self,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
