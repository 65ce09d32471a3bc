//! Reductions: a tree in shared memory, plane shuffles, and the sums built on them.
//!
//! `Team` is how a cube's units combine their values; softmax, the loss and the accuracy all use
//! it. [`sum`] is the ladder of `bench reduce`.

use cubecl::prelude::*;

use crate::error::{KernelError, Result, expect_multiple};
use crate::gpu::units;
use crate::{Buffer, Capabilities, Element, Gpu, Matrix, Quad};

/// The units of a cube, a power of two, and how they talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Team {
    pub units: usize,
    /// The plane size if planes shuffle, or `None` for the tree.
    pub plane: Option<usize>,
}

impl Team {
    /// A team for `items` items of work: one unit each, within sensible bounds.
    pub fn new(can: &Capabilities, items: usize) -> Self {
        Self { units: items.next_power_of_two().min(128).max(can.plane.unwrap_or(16)), plane: can.plane }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Sum,
    Max,
}

#[cube]
fn combine(a: Quad<f32>, b: Quad<f32>, #[comptime] operation: Operation) -> Quad<f32> {
    match operation {
        Operation::Sum => a + b,
        Operation::Max => a.max(b),
    }
}

/// Halves the active units until `keep` are left. Unit u < `keep` gets the combined values of
/// units u, u + keep, u + 2·keep...; every other unit gets the result of unit u % `keep`.
#[cube]
pub(crate) fn tree(
    value: Quad<f32>,
    #[comptime] units: usize,
    #[comptime] keep: usize,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    let mut shared = Shared::<[Quad<f32>]>::new_slice(units);
    let unit = UNIT_POS_X as usize;
    shared[unit] = value;
    sync_cube();
    #[unroll]
    for level in 0..comptime![(units / keep).ilog2() as usize] {
        let active = comptime![units >> (level + 1)];
        if unit < active {
            shared[unit] = combine(shared[unit], shared[unit + active], operation);
        }
        sync_cube();
    }
    shared[unit % keep]
}

/// Combines within each plane by shuffles, which need no barrier, then across the few planes.
#[cube]
fn shuffles(
    value: Quad<f32>,
    #[comptime] units: usize,
    #[comptime] plane: usize,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    // A butterfly: in each round, lanes whose numbers differ in one bit swap and combine.
    let mut result = value;
    #[unroll]
    for bit in 0..comptime![plane.ilog2()] {
        result = combine(result, plane_shuffle_xor(result, comptime![1u32 << bit]), operation);
    }
    if comptime![units > plane] {
        let mut shared = Shared::<[Quad<f32>]>::new_slice(comptime![units / plane]);
        if (UNIT_POS_X as usize).is_multiple_of(plane) {
            shared[UNIT_POS_X as usize / plane] = result;
        }
        sync_cube();
        result = shared[0];
        #[unroll]
        for other in 1..comptime![units / plane] {
            result = combine(result, shared[other], operation);
        }
    }
    result
}

/// Gives every unit of the cube the four results over all units.
#[cube]
pub(crate) fn across_team(
    value: Quad<f32>,
    #[comptime] team: Team,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    if comptime![team.plane.is_some()] {
        shuffles(value, team.units, comptime![team.plane.unwrap_or(1)], operation)
    } else {
        tree(value, team.units, 1usize, operation)
    }
}

#[cube]
fn sum_lanes(quad: Quad<f32>) -> f32 {
    (quad.extract(0usize) + quad.extract(1usize)) + (quad.extract(2usize) + quad.extract(3usize))
}

/// Columns that one cube sums in [`sum_columns`].
pub(crate) const COLUMN_STRIP: usize = 32;

/// Sums a strip of columns over `rows` rows. Units below `COLUMN_STRIP / 4` get one quad each.
#[cube]
pub(crate) fn sum_columns<E: Float>(
    matrix: &[Quad<E>],
    corner: usize,
    rows: usize,
    cols: usize,
    #[comptime] units: usize,
) -> Quad<f32> {
    let across = comptime![COLUMN_STRIP / 4];
    let (unit, down) = (UNIT_POS_X as usize, comptime![units / (COLUMN_STRIP / 4)]);
    let mut sum = Quad::new(0.0f32);
    // Two rows a turn keep two loads in flight; padded row counts make the turns whole.
    for turn in 0..rows / (2 * down) {
        let at = (corner + (turn * 2 * down + unit / across) * cols) / 4 + unit % across;
        sum += Quad::<f32>::cast_from(matrix[at]) + Quad::<f32>::cast_from(matrix[at + down * cols / 4]);
    }
    tree(sum, units, across, Operation::Sum)
}

#[cube(launch_unchecked)]
fn column_sums_kernel<E: Float>(
    matrix: &[Quad<E>],
    sums: &mut [Quad<f32>],
    rows: usize,
    cols: usize,
    #[comptime] units: usize,
    #[define(E)] _element: StorageType,
) {
    let corner = CUBE_POS * COLUMN_STRIP;
    if corner < cols {
        let sum = sum_columns::<E>(matrix, corner, rows, cols, units);
        if (UNIT_POS_X as usize) < COLUMN_STRIP / 4 {
            sums[corner / 4 + UNIT_POS_X as usize] = sum;
        }
    }
}

/// The f32 sum of each column: the gradient of a bias.
pub fn column_sums<R: Runtime>(gpu: &Gpu<R>, matrix: &Matrix) -> Result<Buffer> {
    const UNITS: usize = 256;
    let (rows, cols) = (matrix.rows(), matrix.cols());
    let (sums, grid) = (gpu.empty(Element::F32, cols)?, gpu.grid(cols / COLUMN_STRIP));
    // SAFETY: padded sides are whole numbers of strips and of turns.
    unsafe {
        column_sums_kernel::launch_unchecked(
            &gpu.client,
            grid,
            units(UNITS),
            matrix.arg(),
            sums.arg(),
            rows,
            cols,
            UNITS,
            matrix.element().storage(),
        )
    };
    Ok(sums)
}

#[cube(launch_unchecked)]
fn tally_kernel(
    outcomes: &[Quad<f32>],
    totals: &mut [Quad<f32>],
    first: usize,
    groups: usize,
    rows: usize,
    #[comptime] team: Team,
) {
    if CUBE_POS < groups {
        let mut sum = Quad::new(0.0f32);
        for row in range_stepped(UNIT_POS_X as usize, rows, team.units) {
            sum += outcomes[CUBE_POS * rows + row];
        }
        let total = across_team(sum, team, Operation::Sum);
        if UNIT_POS_X == 0 {
            totals[first + CUBE_POS] = total;
        }
    }
}

/// Sums `outcomes`, four numbers a row, over each run of `rows` rows, in a fixed order. Run g
/// overwrites the four numbers of entry `entries.start + g` of `totals`.
pub fn tally<R: Runtime>(
    gpu: &Gpu<R>,
    outcomes: &Buffer,
    rows: usize,
    totals: &Buffer,
    entries: std::ops::Range<usize>,
) -> Result<()> {
    outcomes.expect("outcomes", Element::F32, entries.len() * rows * 4)?;
    totals.expect("totals", Element::F32, entries.end * 4)?;
    let (team, groups) = (Team::new(&gpu.can, 128), entries.len());
    // SAFETY: both buffers span the groups, as checked above.
    unsafe {
        tally_kernel::launch_unchecked(
            &gpu.client,
            gpu.grid(groups),
            units(team.units),
            outcomes.arg(),
            totals.arg(),
            entries.start,
            groups,
            rows,
            team,
        )
    };
    Ok(())
}

/// The rungs of the reduction ladder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    /// Every element is added to the total with an atomic of its own.
    Atomic,
    /// Units sum many elements each, and a tree in shared memory sums the units.
    Tree,
    /// The same, with plane shuffles in place of the tree.
    Planes,
}

#[cube(launch_unchecked)]
fn atomic_sum_kernel(values: &[f32], total: &mut [Atomic<f32>], count: usize) {
    if ABSOLUTE_POS < count {
        total[0].fetch_add(values[ABSOLUTE_POS]);
    }
}

#[cube(launch_unchecked)]
fn partial_sums_kernel(
    values: &[Quad<f32>],
    partials: &mut [Quad<f32>],
    quads: usize,
    #[comptime] team: Team,
) {
    let mut sum = Quad::new(0.0f32);
    let stride = CUBE_COUNT * team.units;
    for turn in 0..(quads + stride - 1 - ABSOLUTE_POS) / stride {
        sum += values[ABSOLUTE_POS + turn * stride];
    }
    let total = across_team(sum, team, Operation::Sum);
    if UNIT_POS_X == 0 {
        partials[CUBE_POS] = total;
    }
}

/// Sums `values` into the four numbers of `total`, which add up to the result. The atomic rung
/// adds to what is there, so the caller zeroes it; the others overwrite it.
pub fn sum<R: Runtime>(gpu: &Gpu<R>, rung: Rung, values: &Buffer, total: &Buffer) -> Result<()> {
    values.expect("values to sum", Element::F32, 1)?;
    total.expect("total", Element::F32, 4)?;
    expect_multiple("values to sum", 4, values.len())?;
    let plane = match rung {
        Rung::Atomic if gpu.can.float_atomics => {
            let (grid, cube) = gpu.one_unit_each(values.len());
            // SAFETY: units past the last value do nothing.
            unsafe {
                atomic_sum_kernel::launch_unchecked(
                    &gpu.client,
                    grid,
                    cube,
                    values.arg(),
                    total.arg(),
                    values.len(),
                )
            };
            return Ok(());
        }
        Rung::Atomic => return Err(KernelError::Unsupported("float atomics")),
        Rung::Tree => None,
        Rung::Planes => Some(gpu.can.plane.ok_or(KernelError::Unsupported("plane operations"))?),
    };
    // There is no barrier across cubes, so a second launch of one cube sums the cubes' sums.
    let (team, cubes) = (Team { units: 256, plane }, gpu.can.processors * 8);
    let partials = gpu.empty(Element::F32, cubes * 4)?;
    for (from, to, cubes) in [(values, &partials, cubes), (&partials, total, 1)] {
        // SAFETY: the loop stops at the last quad of `from`, and `to` has a quad for each cube.
        unsafe {
            partial_sums_kernel::launch_unchecked(
                &gpu.client,
                gpu.grid(cubes),
                units(team.units),
                from.arg(),
                to.arg(),
                from.len() / 4,
                team,
            )
        };
    }
    Ok(())
}
