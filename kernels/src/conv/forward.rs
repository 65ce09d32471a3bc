//! output = pool(activation(patches · weights + bias)) in one launch.

use cubecl::prelude::*;

use super::activate::{Activate, ActivateLaunch};
use super::batch::Batch;
use super::features::Features;
use super::first_layer;
use super::patches::{PatchRows, Patches};
use super::shape::Convolution;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::matmul::body::multiply_strips;
use crate::matmul::load::Sources;
use crate::matmul::load::operand::{Operand, moved_as, without_maps};
use crate::matmul::load::strip::MatrixStrip;
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::{Buffer, Element, Gpu};

#[cube(launch_unchecked)]
fn convolution_kernel<E: Float, W: Numeric, N: Size>(
    input: Operand<W, N>,
    weights: Operand<W, N>,
    mut epilogue: Activate<E>,
    rows: usize,
    tiles: usize,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    let (conv, copies) = comptime![(epilogue.conv, tiling.copies(Form::Plain))];
    let (filters, depth) = comptime![(conv.output.stride, conv.depth())];
    let (model, k) = (CUBE_POS / tiles, comptime![depth.next_multiple_of(tiling.k)]);
    if model < epilogue.models.count {
        let tile = Tile::nth(CUBE_POS % tiles, model, rows, filters, k, 0usize, tiling);
        let patches = comptime![Patches {
            map: conv.input,
            kernel: conv.kernel,
            padding: conv.padding,
            copies: copies[0]
        }];
        let sources = Sources::<PatchRows, MatrixStrip>::new(
            PatchRows::new(model * epilogue.models.samples, tile.row, rows, patches, comptime![conv.pools]),
            MatrixStrip::new(model * epilogue.models.stride, tile.col, tile.n, tile.k, comptime![copies[1]]),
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
        batch: Batch,
        input: &Buffer,
        [weights, operands]: [&Buffer; 2],
        output: &Features,
        tiling: Tiling,
    ) -> Result<()> {
        let element = output.values.element();
        self.check()?;
        self.check_input(batch, input, element)?;
        output.check(self.output, batch.all_samples(), self.pools)?;
        batch.expect_parameters(weights, Element::F32, self.parameters())?;
        batch.expect_parameters(operands, element, self.parameters())?;
        if self.is_first() {
            return first_layer::forward(gpu, *self, batch, input, weights, output);
        }
        Self::check_tiling(&gpu.capabilities, element, tiling)?;
        let rows = batch.samples * self.output.pixels() * if self.pools { 4 } else { 1 };
        let tiles = tiling.tiles(rows, self.output.stride);
        let (grid, cube) = (gpu.grid(batch.group.models * tiles), units(tiling.units()));
        let ((vector, types), input, operands) =
            (moved_as(&gpu.capabilities, element), without_maps(input), without_maps(operands));
        let epilogue = ActivateLaunch::of(*self, batch, weights, output)?;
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
                tiles,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
