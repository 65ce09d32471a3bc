//! The list of jobs that `Gradients` deals to its cubes: a tile of a layer's weights, or a strip of
//! its bias, summed over one slice of the batch.

use cubecl::prelude::*;

use crate::Quad;
use crate::matmul::Tiling;
use crate::matmul::tile::Tile;
use crate::reduce::COLUMN_STRIP;

/// Where one layer's matrices begin, in elements. All are multiples of [`PAD`](crate::PAD).
#[derive(Clone, Copy, Debug)]
pub struct LayerPlaces {
    pub inputs: usize,
    pub outputs: usize,
    /// In the buffer of activations. The first layer's moves with the batch.
    pub input: usize,
    /// In the buffer of deltas.
    pub delta: usize,
    /// In the parameters.
    pub weights: usize,
    pub bias: usize,
}

/// Three quads, which `tile_of` reads. A bias has `m` = 0.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Job {
    row: u32,
    col: u32,
    m: u32,
    n: u32,
    k: u32,
    delta: u32,
    input: u32,
    output: u32,
    layer: u32,
    first_row: u32,
    slice: u32,
    unused: u32,
}

/// Job number `index` as a tile. The first layer's input lies `batch_start` further on, and each
/// slice's output `copy_stride` past that of the slice before.
#[cube]
pub(super) fn tile_of(jobs: &[Quad<u32>], index: usize, batch_start: usize, copy_stride: usize) -> Tile {
    let (row, col, m, n) = fields(jobs[index * 3]);
    let (k, delta, input, output) = fields(jobs[index * 3 + 1]);
    let (layer, first_row, slice, _unused) = fields(jobs[index * 3 + 2]);
    Tile {
        row,
        col,
        m,
        n,
        k,
        lhs_start: delta,
        rhs_start: input + select(layer == 0, batch_start, 0usize),
        output_start: output + slice * copy_stride,
        product: layer,
        first_k: first_row,
    }
}

#[cube]
fn fields(words: Quad<u32>) -> (usize, usize, usize, usize) {
    let words = Quad::<usize>::cast_from(words);
    (words.extract(0usize), words.extract(1usize), words.extract(2usize), words.extract(3usize))
}

/// The jobs for batches of `rows` rows in slices of `slice_rows`, in the order to start them in.
pub(super) fn list(
    layers: &[LayerPlaces],
    rows: usize,
    slice_rows: usize,
    tiling: Tiling,
    processors: usize,
) -> Vec<Job> {
    let (mut jobs, mut bias_jobs) = (Vec::new(), Vec::new());
    for (slice, first_row) in (0..rows).step_by(slice_rows).enumerate() {
        for (index, layer) in layers.iter().enumerate() {
            let (m, n) = (layer.outputs as u32, layer.inputs as u32);
            let first = Job {
                row: 0,
                col: 0,
                m,
                n,
                k: slice_rows.min(rows - first_row) as u32,
                delta: (layer.delta + first_row * layer.outputs) as u32,
                input: (layer.input + first_row * layer.inputs) as u32,
                output: layer.weights as u32,
                layer: index as u32,
                first_row: first_row as u32,
                slice: slice as u32,
                unused: 0,
            };
            for row in (0..m).step_by(tiling.m) {
                jobs.extend((0..n).step_by(tiling.n).map(|col| Job { row, col, ..first }));
            }
            let bias = Job { m: 0, n: m, output: layer.bias as u32, ..first };
            bias_jobs.extend((0..m).step_by(COLUMN_STRIP).map(|col| Job { col, ..bias }));
        }
    }
    // The short jobs go beside the first wave of tiles. The tiles that follow them then run out of
    // step with that wave, so that one multiplies while its neighbour is in its epilogue.
    let first_wave = processors.min(jobs.len());
    jobs.splice(first_wave..first_wave, bias_jobs);
    jobs
}
