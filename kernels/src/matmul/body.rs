//! The one tiled matmul body: walk along k, staging a tile of each operand and multiplying them.

use cubecl::prelude::*;

use super::epilogue::Epilogue;
use super::load::Feed;
use super::load::cp_async::sum_with_cp_async;
use super::load::operand::Operand;
use super::load::prefetch::sum_with_loads;
use super::load::stage::{ALIGNMENT, Stage};
use super::load::tile_loader::Source;
use super::load::tma::sum_with_tma;
use super::multiply::Accumulator;
use super::multiply::mma::Mma;
use super::multiply::registers::Registers;
use super::multiply::wgmma::multiply_tiles;
use super::multiply::wmma::Wmma;
use super::tile::{Schedule, ScheduleExpand, Tile};
use super::{Core, Form, Loading, Tiling};

/// Computes this cube's tiles of a product of `E`s. Every unit of the cube must call it.
#[cube]
pub fn multiply<E: Float, W: Numeric, N: Size, S: Schedule, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    schedule: &S,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    if comptime![tiling.is_persistent()] {
        multiply_tiles::<E, W, N, S, P>(lhs, rhs, schedule, epilogue, form, tiling);
    } else if CUBE_POS < schedule.count(tiling) {
        multiply_tile::<E, W, N, P>(lhs, rhs, &schedule.tile(CUBE_POS, tiling), epilogue, form, tiling);
    }
}

/// For the cores that take one tile a cube.
#[cube]
pub fn multiply_tile<E: Float, W: Numeric, N: Size, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    if comptime![matches!(tiling.core, Core::Registers { .. })] {
        multiply_on::<W, N, Registers, P>(lhs, rhs, tile, epilogue, form, tiling);
    } else if comptime![matches!(tiling.core, Core::Mma { .. })] {
        multiply_on::<W, N, Mma, P>(lhs, rhs, tile, epilogue, form, tiling);
    } else {
        multiply_on::<W, N, Wmma<E>, P>(lhs, rhs, tile, epilogue, form, tiling);
    }
}

#[cube]
fn multiply_on<W: Numeric, N: Size, A: Accumulator<W, N>, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let mut memory = Shared::new_aligned_slice(comptime![tiling.shared_vectors(form)], ALIGNMENT);
    let mut feed = Feed::<W, N> {
        lhs_source: Source { start: tile.lhs_start, corner: tile.row, extent: tile.m, depth: tile.k },
        rhs_source: Source { start: tile.rhs_start, corner: tile.col, extent: tile.n, depth: tile.k },
        lhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.lhs_layout(form)] },
        rhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.rhs_layout(form)] },
        k_tiles: tile.k / tiling.k,
    };
    let mut sums = A::zeroed(&feed.lhs, &feed.rhs, tiling);
    if comptime![tiling.by_tma()] {
        sum_with_tma::<W, N, A>(lhs, rhs, tile, &mut feed, &mut sums, form, tiling);
    } else if comptime![matches!(tiling.loading, Loading::CpAsync(_))] {
        sum_with_cp_async::<W, N, A>(&lhs.vectors, &rhs.vectors, &mut feed, &mut sums, tiling);
    } else {
        sum_with_loads::<W, N, A>(&lhs.vectors, &rhs.vectors, &mut feed, &mut sums, tiling);
    }
    A::finish::<P>(&sums, &mut memory, tile, epilogue);
}
