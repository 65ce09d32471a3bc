//! The one tiled matmul body: walk along k, staging a tile of each operand and multiplying them.

use cubecl::prelude::*;

use super::epilogue::Epilogue;
use super::load::cp_async::sum_with_cp_async;
use super::load::operand::Operand;
use super::load::prefetch::sum_with_loads;
use super::load::stage::{ALIGNMENT, Stage};
use super::load::strip::{MatrixStrip, Strip};
use super::load::tma::sum_with_tma;
use super::load::{Feed, Sources};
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
    let sources = Sources::<MatrixStrip, MatrixStrip>::new(
        MatrixStrip::new(tile.lhs_start, tile.row, tile.m, tile.k, comptime![tiling.copies(form)[0]]),
        MatrixStrip::new(tile.rhs_start, tile.col, tile.n, tile.k, comptime![tiling.copies(form)[1]]),
        false,
    );
    multiply_strips::<E, W, N, MatrixStrip, MatrixStrip, P>(lhs, rhs, &sources, tile, epilogue, form, tiling);
}

/// Multiplies one tile of operands that need not be matrices.
#[cube]
pub fn multiply_strips<E: Float, W: Numeric, N: Size, L: Strip, R: Strip, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    sources: &Sources<L, R>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    if comptime![matches!(tiling.core, Core::Registers { .. })] {
        multiply_on::<W, N, L, R, Registers, P>(lhs, rhs, sources, tile, epilogue, form, tiling);
    } else if comptime![matches!(tiling.core, Core::Mma { .. })] {
        multiply_on::<W, N, L, R, Mma, P>(lhs, rhs, sources, tile, epilogue, form, tiling);
    } else {
        multiply_on::<W, N, L, R, Wmma<E>, P>(lhs, rhs, sources, tile, epilogue, form, tiling);
    }
}

#[cube]
fn multiply_on<W: Numeric, N: Size, L: Strip, R: Strip, A: Accumulator<W, N>, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    sources: &Sources<L, R>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let mut memory = Shared::new_aligned_slice(comptime![tiling.shared_vectors(form)], ALIGNMENT);
    let mut feed = Feed::<W, N> {
        lhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.lhs_layout(form)] },
        rhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.rhs_layout(form)] },
        k_tiles: tile.k / tiling.k,
    };
    let mut sums = A::zeroed(&feed.lhs, &feed.rhs, tiling);
    if comptime![tiling.by_tma()] {
        sum_with_tma::<W, N, A>(lhs, rhs, tile, &mut feed, &mut sums, form, tiling);
    } else if comptime![matches!(tiling.loading, Loading::CpAsync(_))] {
        sum_with_cp_async::<W, N, L, R, A>(&lhs.vectors, &rhs.vectors, sources, &mut feed, &mut sums, tiling);
    } else {
        sum_with_loads::<W, N, L, R, A>(&lhs.vectors, &rhs.vectors, sources, &mut feed, &mut sums, tiling);
    }
    A::finish::<P>(&sums, &mut memory, tile, epilogue);
}
