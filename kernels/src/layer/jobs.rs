//! The list of jobs that `Gradients` deals to its cubes: a tile of a layer's weights, or a strip of
//! its bias, summed over one slice of the batch.

use cubecl::prelude::*;

use super::{Group, LayerPlaces};
use crate::Quad;
use crate::matmul::Tiling;
use crate::matmul::tile::Tile;
use crate::reduce::COLUMN_STRIP;

/// Four quads, which `tile_of` reads. A bias has `m` = 0.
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
    model: u32,
    slice: u32,
    first_row: u32,
    live: [u32; 2],
    unused: [u32; 2],
}

/// Job number `index` as a tile. The first layer's input lies `batch_start` further on, and each
/// slice's output `copy_stride` past that of the slice before.
#[cube]
pub(super) fn tile_of(jobs: &[Quad<u32>], index: usize, batch_start: usize, copy_stride: usize) -> Tile {
    let (row, col, m, n) = fields(jobs[index * 4]);
    let (k, delta, input, output) = fields(jobs[index * 4 + 1]);
    let (layer, model, slice, _first_row) = fields(jobs[index * 4 + 2]);
    let (live_m, live_n, _unused, _also_unused) = fields(jobs[index * 4 + 3]);
    Tile {
        row,
        col,
        m,
        n,
        live_m,
        live_n,
        k,
        lhs_start: delta,
        rhs_start: input + select(layer == 0, batch_start, 0usize),
        output_start: output + slice * copy_stride,
        product: layer,
        model,
        in_fours: false,
    }
}

#[cube]
fn fields(words: Quad<u32>) -> (usize, usize, usize, usize) {
    let words = Quad::<usize>::cast_from(words);
    (words.extract(0usize), words.extract(1usize), words.extract(2usize), words.extract(3usize))
}

/// Tiles go in groups of so many rows of them, column by column. Those that run at the same time
/// then form a square, which reads less of the operands than a row would.
const GROUPED_ROWS: usize = 8;

/// The jobs for models of `parameters` and batches of `rows` rows in slices of `slice_rows`, in the order
/// to start them in, and how many of them are tiles. On a persistent grid those come first.
pub(super) fn list(
    layers: &[LayerPlaces],
    group: Group,
    [parameters, rows, slice_rows]: [usize; 3],
    tiling: Tiling,
    processors: usize,
) -> (Vec<Job>, usize) {
    let (mut jobs, mut bias_jobs) = (Vec::new(), Vec::new());
    // The passes end with the last models, whose matrices are then still in the cache.
    let slices =
        (0..group.models).rev().flat_map(|model| (0..rows).step_by(slice_rows).map(move |row| (model, row)));
    for (model, first_row) in slices {
        for (index, layer) in layers.iter().enumerate() {
            let (m, n) = (layer.outputs as u32, layer.inputs as u32);
            let first = Job {
                row: 0,
                col: 0,
                m,
                n,
                k: slice_rows.min(rows - first_row) as u32,
                delta: (layer.delta + (model * rows + first_row) * layer.outputs) as u32,
                input: (layer.input + (model % group.inputs(index) * rows + first_row) * layer.inputs) as u32,
                output: (model * parameters + layer.weights) as u32,
                layer: index as u32,
                model: model as u32,
                slice: (first_row / slice_rows) as u32,
                first_row: first_row as u32,
                live: layer.live.map(|side| side as u32),
                unused: [0; 2],
            };
            let [live_m, live_n] = first.live;
            let tile_rows: Vec<u32> =
                (0..live_m.next_multiple_of((tiling.m * tiling.cluster) as u32)).step_by(tiling.m).collect();
            for square in tile_rows.chunks(if tiling.is_persistent() { GROUPED_ROWS } else { 1 }) {
                for col in (0..live_n).step_by(tiling.n) {
                    jobs.extend(square.iter().map(|&row| Job { row, col, ..first }));
                }
            }
            let bias = Job { m: 0, n: m, output: (model * parameters + layer.bias) as u32, ..first };
            let strips = (0..live_m).step_by(COLUMN_STRIP).filter(|_| layer.has_bias);
            bias_jobs.extend(strips.map(|col| Job { col, ..bias }));
        }
    }
    // Otherwise the short jobs go beside the first wave of tiles. The tiles that follow them then run
    // out of step with that wave, so that one multiplies while its neighbour is in its epilogue.
    let tiles = jobs.len();
    let place = if tiling.is_persistent() { tiles } else { processors.min(tiles) };
    jobs.splice(place..place, bias_jobs);
    (jobs, tiles)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Capabilities, Element};

    const LAYERS: [LayerPlaces; 2] = [
        LayerPlaces {
            inputs: 320,
            outputs: 192,
            live: [192, 320],
            input: 0,
            delta: 0,
            weights: 0,
            bias: 61_440,
            has_bias: true,
        },
        LayerPlaces {
            inputs: 192,
            outputs: 64,
            live: [64, 192],
            input: 1 << 20,
            delta: 1 << 19,
            weights: 61_632,
            bias: 73_920,
            has_bias: true,
        },
    ];
    const PARAMETERS: usize = 73_984;
    const ROWS: usize = 448;

    #[test]
    fn every_parameter_gets_every_row_of_the_batch_once() {
        let tilings = Tiling::gradient_candidates(&Capabilities::card(90, 132, 227), Element::Bf16);
        let cases = [(ROWS, 1), (192, 7), (64, 10_000)];
        for (tiling, (slice_rows, processors)) in
            tilings.into_iter().flat_map(|tiling| cases.map(|case| (tiling, case)))
        {
            // For each parameter, a bit for each 64 rows that were summed into it.
            let mut summed = vec![0u32; PARAMETERS];
            for job in list(&LAYERS, Group::ONE, [PARAMETERS, ROWS, slice_rows], tiling, processors).0 {
                let [row, col, m, n, k, delta, input, output, layer, _, slice, first_row, ..] =
                    bytemuck::cast::<_, [u32; 16]>(job).map(|word| word as usize);
                let places = LAYERS[layer];
                assert_eq!(first_row, slice * slice_rows);
                assert_eq!(
                    (delta, input),
                    (places.delta + first_row * places.outputs, places.input + first_row * places.inputs)
                );
                let (rows, width) =
                    if m == 0 { (0..1, COLUMN_STRIP) } else { (row..m.min(row + tiling.m), tiling.n) };
                let bits = ((1 << (k / 64)) - 1) << (first_row / 64);
                for at in
                    rows.flat_map(|row| (col..n.min(col + width)).map(move |col| output + row * n + col))
                {
                    assert_eq!(summed[at] & bits, 0, "{tiling:?}");
                    summed[at] |= bits;
                }
            }
            assert!(summed.iter().all(|&bits| bits == (1 << (ROWS / 64)) - 1), "{tiling:?}");
        }
    }
}
