//! The loop over the chunks, and its launcher.

use cubecl::prelude::*;

use super::chunks::{Chunks, ChunksLaunch};
use super::fragments::Unit;
use super::memory::Memory;
use super::shape::{CHUNK, OnChip, PLANES, Shape};
use super::state::{Factors, Parameters, ParametersLaunch, PlacesLaunch, State};
use super::{classifier, first_layer, head};
use crate::error::{Result, expect_at_least, expect_eq, expect_multiple};
use crate::gpu::units;
use crate::layer::{Group, LayerPlaces};
use crate::optimizer::Optimizer;
use crate::softmax::{Target, TargetLaunch, Wanted};
use crate::step::{Slot, Step};
use crate::{Buffer, Element, Gpu, Matrix, ptx};

/// The samples and settings of some steps. Batches lie step by step, as [`gather`](crate::batch::gather) leaves them.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub count: usize,
    pub group: Group,
    pub images: &'a Matrix,
    /// For each row of each batch, its row of the images, as [`list`](crate::batch::list) gives them for these
    /// images. Without this the images are the batches.
    pub rows: Option<&'a Buffer>,
    pub labels: &'a Buffer,
    pub class_weights: Option<&'a Buffer>,
    /// The first step's parameters. The other steps' follow them.
    pub parameters: Slot<'a>,
    /// It gets the four numbers of [`Loss::outcomes`](crate::softmax::Loss::outcomes) for each row of each model.
    pub outcomes: &'a Buffer,
}

#[cube(launch_unchecked, cluster_dim = units(shape.cubes))]
fn on_chip_kernel(
    mut parameters: Parameters,
    chunks: Chunks,
    mut target: Target,
    steps: Step,
    neurons: usize,
    #[comptime] shape: Shape,
) {
    let unit = Unit::new(shape);
    let mut memory = Memory::new(shape);
    let mut state = State::load(&parameters, &unit, shape);
    if unit.has_classifier() {
        classifier::publish(&state, &mut memory, &unit);
        if unit.lane < 2 {
            ptx::mbarrier_init(memory.mbarrier(unit.lane), 1u32);
        }
    }
    ptx::fence_proxy_async();
    ptx::sync_cluster();
    if unit.has_classifier() {
        let image = chunks.look_up(&unit, chunks.first_row(&unit, 0usize), shape);
        chunks.fetch(&memory, &unit, 0usize, image, shape);
    }

    // A turn is one chunk. It begins `offset` rows into the batch, which begins at `first_row`.
    let mut turn = 0usize;
    let mut step = 0usize;
    let mut offset = 0usize;
    let mut first_row = chunks.first_row(&unit, 0usize);
    let rows_a_step = chunks.first_row(&unit, 1usize) - first_row;
    while step < chunks.steps {
        let is_last = comptime![!shape.has_several_chunks] || offset + CHUNK == chunks.batch_rows;
        let (slot, sample) = (step * chunks.models + unit.model, offset + 8 * unit.plane + unit.col);
        let regularisation = steps.regularisation(slot);
        let mut wanted = Sequence::<Wanted>::new();
        #[unroll]
        for i in 0..2usize {
            wanted.push(target.wanted_at(first_row + sample + i, regularisation.smoothing));
        }
        step += usize::cast_from(is_last);
        first_row += select(is_last, rows_a_step, 0usize);
        offset = select(is_last, 0usize, offset + CHUNK);

        let mut next_image = 0usize;
        if !unit.has_classifier() {
            ptx::mbarrier_wait(memory.mbarrier(turn), (turn / 2) as u32);
            first_layer::forward(&state, &mut memory, &unit, turn);
        } else if step < chunks.steps {
            next_image = chunks.look_up(&unit, first_row + offset, shape);
        }
        sync_cube();

        let hidden = head::forward(&mut memory, &unit, turn, neurons, sample, &regularisation, shape);
        ptx::sync_cluster_shared();
        let rates = steps.rates(slot);
        if unit.has_classifier() && step < chunks.steps {
            chunks.fetch(&memory, &unit, turn + 1, next_image, shape);
        }
        let logits = head::logits(&memory, &unit, turn, target.classes, shape);
        let log_sums = head::backward(&mut memory, &unit, sample, &hidden, logits, &target, &wanted);
        sync_cube();

        // Every cube has all the logits, so they share out the recording.
        if unit.plane % shape.cubes == unit.cube {
            head::record(&mut target, &unit, slot * chunks.batch_rows + sample, logits, log_sums, &wanted);
        }
        let factors = Factors::of(&rates, shape.rule);
        if unit.has_classifier() {
            classifier::update(&mut state, &mut memory, &unit, &factors, is_last);
        } else {
            first_layer::update(&mut state, &memory, &unit, turn, &factors, is_last);
        }
        ptx::fence_proxy_async();
        turn += 1;
    }
    state.store(&mut parameters, &unit);
    // A cube must outlive the other cubes' reads of its memory.
    ptx::sync_cluster();
}

impl OnChip {
    /// Takes the steps with each of the optimizer's models.
    pub fn launch(&self, gpu: &Gpu, optimizer: &Optimizer, steps: Steps) -> Result<()> {
        let Steps {
            count,
            group: Group { models, batches },
            images,
            rows,
            labels,
            class_weights,
            outcomes,
            ..
        } = steps;
        let (all_rows, stride) =
            (count * batches * self.batch_rows, optimizer.weights.len() / optimizer.models);
        optimizer.check()?;
        expect_multiple("parameters of a model", 2, stride)?;
        expect_eq("models of the optimizer", models, optimizer.models)?;
        expect_eq("type of the operands", Element::Bf16, optimizer.operands.element())?;
        expect_at_least("steps, models and batches", 1, count * models * batches)?;
        for layer in self.layers {
            expect_at_least(
                "parameters of a model",
                (layer.weights + layer.outputs * layer.inputs).max(layer.bias + layer.outputs),
                stride,
            )?;
        }
        let image_rows = if rows.is_some() { images.rows() } else { all_rows };
        images.expect("images", Element::Bf16, [1, image_rows, self.layers[0].inputs])?;
        rows.iter()
            .chain([&labels])
            .try_for_each(|list| list.expect("rows and labels", Element::U32, all_rows))?;
        outcomes.expect("outcomes", Element::F32, count * models * self.batch_rows * 4)?;
        class_weights
            .iter()
            .try_for_each(|weights| weights.expect("class weights", Element::F32, self.classes()))?;

        let [hidden, classifier] = self
            .layers
            .map(|LayerPlaces { weights, inputs, bias, .. }| PlacesLaunch::new(weights, inputs, bias));
        let buffers = [&optimizer.weights].into_iter().chain(&optimizer.moments).map(Buffer::arg).collect();
        let parameters = ParametersLaunch::new(buffers, optimizer.operands.arg(), stride, hidden, classifier);
        let (listed, is_listed) = (rows.unwrap_or(labels).arg(), rows.is_some().into());
        let chunks = ChunksLaunch::new(
            images.arg(),
            images.cols(),
            listed,
            is_listed,
            count,
            models,
            batches,
            self.batch_rows,
        );
        let target = TargetLaunch::of_rows(labels, class_weights, outcomes, self.classes());
        let (step, shape) = (steps.parameters.arg(count * models)?, self.shape(optimizer.rule));
        let grid = CubeCount::Static((models * shape.cubes) as u32, 1, 1);
        // SAFETY: the buffers were checked above, tiles lie within the layers' padding, and `list` names only images that exist.
        unsafe {
            on_chip_kernel::launch_unchecked(
                &gpu.client,
                grid,
                units(PLANES * 32),
                parameters,
                chunks,
                target,
                step,
                self.neurons(),
                shape,
            )
        };
        Ok(())
    }
}
