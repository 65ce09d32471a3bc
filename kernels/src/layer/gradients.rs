//! The gradients of all weights (deltaᵀ · input) and biases (delta's column sums) in one launch.
//!
//! The layers' products are independent, so their tiles go into one list of jobs, a cube each,
//! and small layers fill the gaps that large ones leave. A batch can be cut into slices that
//! different cubes sum. Where the sums go is the [`Sink`].

use cubecl::prelude::*;

use super::jobs::{self, tile_of};
use super::{Group, LayerPlaces};
use crate::dependent_launch::{trigger_next_launch_if_small, wait_for_launch_before};
use crate::error::{KernelError, Result, expect_at_least, expect_at_most, expect_eq, expect_multiple};
use crate::gpu::units;
use crate::matmul::body::{multiply, multiply_tile};
use crate::matmul::epilogue::accumulate::{AtomicAdd, AtomicAddLaunch, PlainAdd, PlainAddLaunch};
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::matmul::load::operand::{Operand, moved_as, operand};
use crate::matmul::sizes::{CONSUMER_PLANES, PLANE, SPARE_PLANES};
use crate::matmul::tile::{Schedule, ScheduleExpand, Tile};
use crate::matmul::{Form, Tiling};
use crate::optimizer::{Optimizer, Update};
use crate::reduce::{COLUMN_STRIP, sum_columns, sum_columns_in_plane};
use crate::step::Slot;
use crate::{Buffer, Capabilities, Element, Gpu, PAD, Quad};

/// What becomes of the sums.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    /// They are whole gradients, and the optimizer takes this step with them at once.
    Step(&'a Optimizer, Slot<'a>),
    /// All slices add to one copy of the gradients, in whatever order they finish.
    Atomic(&'a Buffer),
    /// Each slice adds to a copy of its own, and the optimizer sums the copies in order.
    Ordered(&'a Buffer),
}

impl Sink<'_> {
    /// The product's four, and the optimizer's five.
    const STEP_BUFFERS: usize = 9;

    /// Whether a kernel may take enough buffers for [`Sink::Step`].
    pub fn can_step(capabilities: &Capabilities) -> bool {
        Self::STEP_BUFFERS <= capabilities.max_buffers
    }
}

/// The jobs of one group of models at one batch size.
#[derive(Clone)]
pub struct Gradients {
    jobs: Buffer,
    count: usize,
    /// The jobs that are not a bias's.
    tiles: usize,
    slices: usize,
    tiling: Tiling,
    layers: Vec<LayerPlaces>,
    group: Group,
    rows: usize,
    /// The number of parameters of all models together.
    parameters: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Work<E: Float, W: Numeric, N: Size> {
    jobs: Jobs,
    activations: Operand<W, N>,
    deltas: Operand<W, N>,
    /// The deltas again, for the biases.
    delta_quads: Box<[Quad<E>]>,
}

#[derive(CubeLaunch, CubeType)]
struct Jobs {
    list: Box<[Quad<u32>]>,
    len: usize,
    tiles: usize,
    batch_start: usize,
    /// Elements from one slice's copy of the gradients to the next; 0 if they share one.
    copy_stride: usize,
}

#[cube]
impl Schedule for Jobs {
    fn count(&self, #[comptime] _tiling: Tiling) -> usize {
        self.tiles
    }

    fn tile(&self, index: usize, #[comptime] _tiling: Tiling) -> Tile {
        tile_of(&self.list, index, self.batch_start, self.copy_stride)
    }
}

#[cube]
fn run_jobs<E: Float, W: Numeric, N: Size, P: Epilogue>(
    work: &Work<E, W, N>,
    sink: &mut P,
    #[comptime] tiling: Tiling,
) {
    wait_for_launch_before();
    trigger_next_launch_if_small(tiling);
    let unit = UNIT_POS_X as usize;
    if comptime![tiling.is_persistent()] {
        multiply::<E, W, N, Jobs, P>(
            &work.deltas,
            &work.activations,
            &work.jobs,
            sink,
            Form::LeftTransposed,
            tiling,
        );
        // The spare planes get here at once, and sum the biases beside the products.
        if unit / PLANE > CONSUMER_PLANES {
            let mut job = work.jobs.tiles + (unit / PLANE - CONSUMER_PLANES - 1) * CUBE_COUNT + CUBE_POS;
            while job < work.jobs.len {
                let strip = work.jobs.tile(job, tiling);
                let sum = sum_columns_in_plane::<E>(
                    &work.delta_quads,
                    strip.lhs_start + strip.col,
                    strip.k,
                    strip.n,
                    PLANE,
                );
                deliver_bias::<P>(sum, &strip, unit % PLANE, sink);
                job += SPARE_PLANES * CUBE_COUNT;
            }
        }
    } else if CUBE_POS < work.jobs.len {
        let tile = work.jobs.tile(CUBE_POS, tiling);
        if tile.m > 0 {
            multiply_tile::<E, W, N, P>(
                &work.deltas,
                &work.activations,
                &tile,
                sink,
                Form::LeftTransposed,
                tiling,
            );
        } else {
            let sum = sum_columns::<E>(
                &work.delta_quads,
                tile.lhs_start + tile.col,
                tile.k,
                tile.n,
                comptime![tiling.units()],
            );
            deliver_bias::<P>(sum, &tile, unit, sink);
        }
    }
}

/// Each of the first few units has a quad of the strip.
#[cube]
fn deliver_bias<P: Epilogue>(sum: Quad<f32>, strip: &Tile, quad: usize, sink: &mut P) {
    let mut sums = Array::new(1usize);
    sums[0] = sum;
    if quad < COLUMN_STRIP / 4 {
        sink.finish(&Quads::single((strip.output_start + strip.col) / 4 + quad, strip.model), &sums, 1usize);
    }
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn step_kernel<E: Float, W: Numeric, N: Size>(
    work: Work<E, W, N>,
    mut sink: Update<E>,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    run_jobs::<E, W, N, Update<E>>(&work, &mut sink, tiling);
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn atomic_gradients_kernel<E: Float, W: Numeric, N: Size>(
    work: Work<E, W, N>,
    mut sink: AtomicAdd,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    run_jobs::<E, W, N, AtomicAdd>(&work, &mut sink, tiling);
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn ordered_gradients_kernel<E: Float, W: Numeric, N: Size>(
    work: Work<E, W, N>,
    mut sink: PlainAdd,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    run_jobs::<E, W, N, PlainAdd>(&work, &mut sink, tiling);
}

impl Gradients {
    /// Lists the jobs for models of so many `parameters` and batches of `rows` padded rows, cut into at
    /// most `slices` slices. The gradients of padding, which are zero, may be left out.
    pub fn plan(
        gpu: &Gpu,
        layers: &[LayerPlaces],
        group: Group,
        [parameters, rows, slices]: [usize; 3],
        tiling: Tiling,
    ) -> Result<Self> {
        expect_at_least(
            "layers, models, rows and slices",
            1,
            layers.len() * group.models * group.batches * rows * slices,
        )?;
        expect_at_least("sides of a tile", 1, tiling.m.min(tiling.n))?;
        for size in layers
            .iter()
            .flat_map(|l| [l.inputs, l.outputs, l.input, l.delta, l.weights, l.bias, rows, parameters])
        {
            expect_multiple("size or place of a layer", PAD, size)?;
        }
        for LayerPlaces { inputs, outputs, live, weights, bias, .. } in layers {
            expect_at_least("parameters", (weights + outputs * inputs).max(bias + outputs), parameters)?;
            expect_eq("sides of a layer", [*outputs, *inputs], live.map(crate::padded))?;
        }
        let slice_rows = rows.div_ceil(slices).next_multiple_of(PAD);
        let (jobs, tiles) =
            jobs::list(layers, group, [parameters, rows, slice_rows], tiling, gpu.capabilities.processors);
        Ok(Self {
            jobs: gpu.upload_words(bytemuck::cast_slice(&jobs))?,
            count: jobs.len(),
            tiles,
            slices: rows.div_ceil(slice_rows),
            tiling,
            layers: layers.to_vec(),
            group,
            rows,
            parameters: group.models * parameters,
        })
    }

    pub fn slices(&self) -> usize {
        self.slices
    }

    /// Sums the gradients of the batch that lies `batch_start` elements past the first layer's
    /// input. The buffers of the accumulating sinks must start out zeroed.
    pub fn launch(
        &self,
        gpu: &Gpu,
        activations: &Buffer,
        batch_start: usize,
        deltas: &Buffer,
        sink: Sink,
    ) -> Result<()> {
        let (element, tiling) = (deltas.element(), self.tiling);
        tiling.check(&gpu.capabilities, element)?;
        expect_multiple("start of the batch", PAD, batch_start)?;
        let (mut delta_maps, mut input_maps) = (Vec::new(), Vec::new());
        for (index, layer) in self.layers.iter().enumerate() {
            let input = layer.input + if index == 0 { batch_start } else { 0 };
            activations.expect(
                "activations",
                element,
                input + self.group.inputs(index) * self.rows * layer.inputs,
            )?;
            deltas.expect("deltas", element, layer.delta + self.group.models * self.rows * layer.outputs)?;
            input_maps.push((input, layer.inputs));
            delta_maps.push((layer.delta, layer.outputs));
        }
        let copy_stride = if let Sink::Ordered(copies) = sink { copies.len() / self.slices } else { 0 };
        expect_multiple("length of a copy of the gradients", 4, copy_stride)?;
        let cubes =
            if tiling.is_persistent() { tiling.cubes(&gpu.capabilities, self.tiles) } else { self.count };
        let (client, grid, cube) = (&gpu.client, gpu.grid(cubes), units(tiling.units()));
        let (vector, types) = moved_as(&gpu.capabilities, element);
        macro_rules! launch {
            ($kernel:ident, $sink:expr) => {{
                let sink = $sink;
                let work = WorkLaunch::new(
                    JobsLaunch::new(self.jobs.arg(), self.count, self.tiles, batch_start, copy_stride),
                    operand(gpu, activations, input_maps.into_iter(), tiling)?,
                    operand(gpu, deltas, delta_maps.into_iter(), tiling)?,
                    deltas.arg(),
                );
                // SAFETY: the jobs stay within the ends that each buffer is checked against.
                unsafe { $kernel::launch_unchecked(client, grid, cube, vector, work, sink, tiling, types) }
            }};
        }
        match sink {
            Sink::Step(optimizer, slot) => {
                expect_at_most("slices of a direct step", 1, self.slices)?;
                expect_at_most("buffers of a direct step", gpu.capabilities.max_buffers, Sink::STEP_BUFFERS)?;
                expect_eq("models of the optimizer", self.group.models, optimizer.models)?;
                optimizer.operands.expect("operand copy of the weights", element, self.parameters)?;
                optimizer.weights.expect("weights", Element::F32, self.parameters)?;
                launch!(step_kernel, optimizer.update(slot)?);
            }
            Sink::Atomic(_) if !gpu.capabilities.float_atomics => {
                return Err(KernelError::Unsupported("float atomics"));
            }
            Sink::Atomic(gradients) => {
                gradients.expect("gradients", Element::F32, self.parameters)?;
                launch!(
                    atomic_gradients_kernel,
                    AtomicAddLaunch::new(gradients.arg(), gpu.capabilities.vector_atomics)
                );
            }
            Sink::Ordered(gradients) => {
                gradients.expect("gradients", Element::F32, self.parameters * self.slices)?;
                launch!(ordered_gradients_kernel, PlainAddLaunch::new(gradients.arg()));
            }
        }
        Ok(())
    }
}
