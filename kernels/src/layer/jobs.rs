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
    let (layer, _first_row, slice, _unused) = fields(jobs[index * 3 + 2]);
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

/// The jobs for batches of `rows` rows in slices of `slice_rows`, in the order to start them in, and
/// how many of them are tiles. On a persistent grid those come first.
pub(super) fn list(
    layers: &[LayerPlaces],
    rows: usize,
    slice_rows: usize,
    tiling: Tiling,
    processors: usize,
) -> (Vec<Job>, usize) {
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
            let tile_rows: Vec<u32> =
                (0..m.next_multiple_of((tiling.m * tiling.cluster) as u32)).step_by(tiling.m).collect();
            for group in tile_rows.chunks(if tiling.is_persistent() { GROUPED_ROWS } else { 1 }) {
                for col in (0..n).step_by(tiling.n) {
                    jobs.extend(group.iter().map(|&row| Job { row, col, ..first }));
                }
            }
            let bias = Job { m: 0, n: m, output: layer.bias as u32, ..first };
            bias_jobs.extend((0..m).step_by(COLUMN_STRIP).map(|col| Job { col, ..bias }));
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
        LayerPlaces { inputs: 320, outputs: 192, input: 0, delta: 0, weights: 0, bias: 61_440 },
        LayerPlaces {
            inputs: 192,
            outputs: 64,
            input: 1 << 20,
            delta: 1 << 19,
            weights: 61_632,
            bias: 73_920,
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
            for job in list(&LAYERS, ROWS, slice_rows, tiling, processors).0 {
                let [row, col, m, n, k, delta, input, output, layer, first_row, slice, _] =
                    bytemuck::cast::<_, [u32; 12]>(job).map(|word| word as usize);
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
