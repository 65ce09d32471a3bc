//! Three ways to sum an array, for `bench reduce`.

use cubecl::prelude::*;

use super::{Operation, Team, across_team};
use crate::error::{KernelError, Result, expect_multiple};
use crate::gpu::units;
use crate::{Buffer, Element, Gpu, Quad};

/// The rungs of the reduction ladder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    /// Every element is added to the total with an atomic of its own.
    Atomic,
    /// Units sum many elements each, and a tree in shared memory sums the units.
    Tree,
    /// Units sum many elements each, and plane shuffles sum the units.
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
pub fn sum(gpu: &Gpu, rung: Rung, values: &Buffer, total: &Buffer) -> Result<()> {
    values.expect("values to sum", Element::F32, 1)?;
    total.expect("total", Element::F32, 4)?;
    expect_multiple("values to sum", 4, values.len())?;
    let plane = match rung {
        Rung::Atomic if gpu.capabilities.float_atomics => {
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
        Rung::Planes => Some(gpu.capabilities.plane.ok_or(KernelError::Unsupported("plane operations"))?),
    };
    // There is no barrier across cubes, so a second launch of one cube sums the cubes' sums.
    let (team, cubes) = (Team { units: 256, plane }, gpu.capabilities.processors * 8);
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
