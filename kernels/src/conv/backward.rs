//! delta below = (patches of the delta · the weights, turned round) ⊙ the derivative of the activation below.
//!
//! A pixel reaches its neighbour through one tap, and the neighbour's delta comes back through the opposite
//! one. So this is a convolution too, from filters to channels.

use cubecl::prelude::*;

use super::batch::{Batch, Models};
use super::features::Features;
use super::map::Map;
use super::patches::{PatchRows, Patches};
use super::shape::Convolution;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_eq};
use crate::gpu::units;
use crate::layer::{Chain, ChainLaunch};
use crate::matmul::body::multiply_strips;
use crate::matmul::load::Sources;
use crate::matmul::load::operand::{Operand, moved_as, without_maps};
use crate::matmul::load::strip::{Copies, NOWHERE, Strip, StripExpand, own_vector};
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::step::Slot;
use crate::{Buffer, Gpu};

/// The weights with a row for each input channel, along which lie the taps from the last to the first.
#[derive(CubeType)]
struct TurnedWeights {
    /// Where the model's weights begin, in elements.
    start: usize,
    channel: usize,
    vector: usize,
    #[cube(comptime)]
    conv: Convolution,
    #[cube(comptime)]
    copies: Copies,
}

#[cube]
impl Strip for TurnedWeights {
    fn locate(&self, k_tile: usize, #[comptime] copy: usize) -> usize {
        let (conv, layout) = comptime![(self.conv, self.copies.layout)];
        let (taps, channels, each) =
            comptime![(conv.kernel * conv.kernel, conv.input.stride, conv.output.stride / layout.vector)];
        let (vector, channel) =
            (k_tile * layout.across + self.vector, self.channel + comptime![copy * self.copies.lines()]);
        let row = (comptime![taps - 1] - vector / each) * channels + channel;
        select(
            vector / each < taps && channel < channels,
            self.start / layout.vector + row * each + vector % each,
            NOWHERE,
        )
    }
}

#[cube(launch_unchecked)]
fn convolution_backward_kernel<E: Float, W: Numeric, N: Size>(
    delta: Operand<W, N>,
    weights: Operand<W, N>,
    mut epilogue: Chain<E>,
    models: Models,
    tiles: usize,
    #[comptime] conv: Convolution,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    let (copies, channels) = comptime![(tiling.copies(Form::RightTransposed), conv.input.stride)];
    let depth = comptime![(conv.kernel * conv.kernel * conv.output.stride).next_multiple_of(tiling.k)];
    let (model, rows) = (CUBE_POS / tiles, models.samples * comptime![conv.input.pixels()]);
    if model < models.count {
        let tile = Tile::nth(CUBE_POS % tiles, model, rows, channels, depth, model * rows * channels, tiling);
        let padding = comptime![conv.kernel - 1 - conv.padding];
        let patches =
            comptime![Patches { map: conv.sums(), kernel: conv.kernel, padding, copies: copies[0] }];
        let ((line, vector), start) = (own_vector(comptime![copies[1]]), model * models.stride);
        let sources = Sources::<PatchRows, TurnedWeights>::new(
            PatchRows::new(model * models.samples, tile.row, rows, patches, false),
            TurnedWeights { start, channel: tile.col + line, vector, conv, copies: comptime![copies[1]] },
            true,
        );
        multiply_strips::<E, W, N, PatchRows, TurnedWeights, Chain<E>>(
            &delta,
            &weights,
            &sources,
            &tile,
            &mut epilogue,
            Form::RightTransposed,
            tiling,
        );
    }
}

impl Convolution {
    /// From the delta of its [sums](Self::sums) to that of the layer `below`. `step` must have no dropout.
    pub fn backward(
        &self,
        gpu: &Gpu,
        batch: Batch,
        [delta, operands]: [&Buffer; 2],
        below: &Features,
        step: Slot,
        tiling: Tiling,
    ) -> Result<()> {
        let element = below.values.element();
        let (models, samples) = (batch.arg()?, batch.all_samples());
        self.check()?;
        Self::check_tiling(&gpu.capabilities, element, tiling)?;
        expect_eq("map below a convolution", Map::new(self.input.size(), self.input.channels), self.input)?;
        below.check(self.input, samples, false)?;
        self.sums().expect(delta, element, samples)?;
        batch.expect_parameters(operands, element, self.parameters())?;
        let chain = ChainLaunch::new(
            below.values.arg(),
            below.delta.arg(),
            batch.samples * self.input.pitch / 4,
            step.arg(batch.group.models)?,
            below.activation.derivative(),
        );
        let tiles = tiling.tiles(batch.samples * self.input.pixels(), self.input.stride);
        let (grid, cube) = (gpu.grid(batch.group.models * tiles), units(tiling.units()));
        let ((vector, types), delta, operands) =
            (moved_as(&gpu.capabilities, element), without_maps(delta), without_maps(operands));
        // SAFETY: the buffers were checked against the maps, and the one below is a matrix with a row for each pixel.
        unsafe {
            convolution_backward_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                delta,
                operands,
                chain,
                models,
                tiles,
                *self,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
