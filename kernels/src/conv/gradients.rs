//! The gradients of a convolution's weights (patchesᵀ · delta) and of its bias.
//!
//! Each is a sum over every pixel of every sample, and there are only a few tiles of them. So the pixels are
//! cut into many slices, whose cubes add their sums to memory (split-K).

use cubecl::prelude::*;

use super::map::{Map, Pixel};
use super::patches::{PatchColumns, Patches};
use super::{Convolution, first_layer};
use crate::Recorder;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{KernelError, Result, expect_at_least, expect_multiple};
use crate::gpu::units;
use crate::matmul::body::multiply_strips;
use crate::matmul::epilogue::accumulate::{AtomicAddLaunch, EitherAdd, EitherAddLaunch, PlainAddLaunch};
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::matmul::load::Sources;
use crate::matmul::load::operand::{Operand, moved_as, without_maps};
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::reduce::tree::tree;
use crate::reduce::{COLUMN_STRIP, Operation};
use crate::{Buffer, Element, Gpu, Quad};

/// So many cubes hide each other's waits.
const CUBES_A_PROCESSOR: usize = 3;
/// In pixels. A thinner slice would spend more time adding up than multiplying.
const THINNEST_SLICE: usize = 256;

/// The memory that gradients are added to.
#[derive(Clone, Copy)]
pub struct Accumulated<'a> {
    pub gradients: &'a Buffer,
    /// Where the layer's lie in each copy.
    pub start: usize,
    /// So many copies, one for each slice; or `None` for one that all add to atomically.
    pub copies: Option<usize>,
}

/// Where the slices' gradients go, as a kernel sees it.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sliced {
    pub sink: EitherAdd,
    start: usize,
    copy_stride: usize,
    pub slices: usize,
}

#[cube]
impl Sliced {
    pub fn start_of(&self, slice: usize) -> usize {
        self.start + slice * self.copy_stride
    }

    /// Adds a quad at an element of a slice's gradients.
    pub fn add(&mut self, slice: usize, at: usize, sum: Quad<f32>) {
        let mut sums = Array::new(1usize);
        sums[0] = sum;
        let place = Quads::single((self.start_of(slice) + at) / 4, 0usize);
        self.sink.finish(&place, &sums, 1usize);
    }
}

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
    (tiles, tiles + conv.output.stride.div_ceil(COLUMN_STRIP))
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
    #[comptime] conv: Convolution,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    wait_for_launch_before();
    let ((tiles, cubes), copies) =
        comptime![(cubes_of_a_slice(conv, tiling), tiling.copies(Form::LeftTransposed))];
    let (unit, slice, job) = (UNIT_POS_X as usize, CUBE_POS / cubes, CUBE_POS % cubes);
    let each = factors.k_tiles.div_ceil(sliced.slices);
    let (first, end) = (slice * each, factors.k_tiles.min((slice + 1) * each));
    if first < end {
        if job < tiles {
            let (depth, filters) = comptime![(conv.depth(), conv.output.stride)];
            let tile =
                Tile::nth(job, depth, filters, (end - first) * tiling.k, sliced.start_of(slice), tiling);
            // The delta is read in the same order, as patches of one tap.
            let patches = comptime![Patches { map: conv.input, kernel: conv.kernel, copies: copies[0] }];
            let pixels = comptime![Patches { map: conv.sums(), kernel: 1, copies: copies[1] }];
            let sources = Sources::<PatchColumns, PatchColumns>::new(
                PatchColumns::new(tile.row, first, patches),
                PatchColumns::new(tile.col, first, pixels),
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
            let sum = sum_pixels::<E>(
                &factors.delta_quads,
                first * tiling.k,
                end * tiling.k,
                quad.min(quads - 1),
                comptime![conv.sums()],
                comptime![tiling.units()],
            );
            if unit < across && quad < quads {
                sliced.add(slice, comptime![conv.bias_start()] + quad * 4, sum);
            }
        }
    }
}

impl Accumulated<'_> {
    /// With enough slices to fill the device, if each takes so many cubes. Gives their number too.
    fn sliced(
        &self,
        gpu: &Gpu,
        conv: &Convolution,
        samples: usize,
        cubes: usize,
    ) -> Result<(SlicedLaunch<Recorder>, usize)> {
        let Self { gradients, start, copies } = *self;
        expect_at_least("copies of the gradients", 1, copies.unwrap_or(1))?;
        let len = gradients.len() / copies.unwrap_or(1);
        gradients.expect("gradients", Element::F32, copies.unwrap_or(1) * (start + conv.parameters()))?;
        [start, len].iter().try_for_each(|&place| expect_multiple("place of gradients", 4, place))?;
        if copies.is_none() && !gpu.capabilities.float_atomics {
            return Err(KernelError::Unsupported("float atomics"));
        }
        let most = (samples * conv.input.pixels() / THINNEST_SLICE).min(copies.unwrap_or(usize::MAX));
        let slices = (CUBES_A_PROCESSOR * gpu.capabilities.processors / cubes).min(most).max(1);
        let atomic =
            copies.is_none().then(|| AtomicAddLaunch::new(gradients.arg(), gpu.capabilities.vector_atomics));
        let plain = copies.is_some().then(|| PlainAddLaunch::new(gradients.arg()));
        let sink = EitherAddLaunch::new(atomic.into_iter().collect(), plain.into_iter().collect());
        Ok((SlicedLaunch::new(sink, start, copies.map_or(0, |_| len), slices), slices))
    }
}

impl Convolution {
    /// Adds the gradients, given the delta of its [sums](Self::sums). The first layer takes that of its
    /// output instead, and the `argmaxes`.
    pub fn gradients(
        &self,
        gpu: &Gpu,
        samples: usize,
        [input, delta, argmaxes]: [&Buffer; 3],
        to: Accumulated,
        tiling: Tiling,
    ) -> Result<()> {
        let element = input.element();
        self.check(samples)?;
        self.input.expect(input, element, samples)?;
        if self.is_first() {
            self.output.expect(delta, element, samples)?;
            argmaxes.expect(
                "argmaxes",
                Element::U32,
                if self.pools { samples * self.output.pitch / 4 } else { 0 },
            )?;
            let (sliced, slices) = to.sliced(gpu, self, samples, first_layer::strips(*self))?;
            first_layer::gradients(gpu, *self, [samples, slices], [input, delta, argmaxes], sliced);
            return Ok(());
        }
        Self::check_tiling(&gpu.capabilities, element, tiling)?;
        self.sums().expect(delta, element, samples)?;
        let ((_, cubes), (vector, types)) =
            (cubes_of_a_slice(*self, tiling), moved_as(&gpu.capabilities, element));
        let (sliced, slices) = to.sliced(gpu, self, samples, cubes)?;
        let k_tiles = samples / tiling.k * self.input.pixels();
        let factors = FactorsLaunch::new(without_maps(input), without_maps(delta), delta.arg(), k_tiles);
        let (grid, cube) = (gpu.grid(slices * cubes), units(tiling.units()));
        // SAFETY: the buffers were checked against the maps, and there is a copy for each slice that needs one.
        unsafe {
            convolution_gradients_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                factors,
                sliced,
                *self,
                tiling,
                types,
            )
        };
        Ok(())
    }
}
