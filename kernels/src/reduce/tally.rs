//! The sums of the losses and the right answers of each step.

use cubecl::prelude::*;

use super::{Operation, Team, across_team};
use crate::error::Result;
use crate::gpu::units;
use crate::{Buffer, Element, Gpu, Quad};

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
pub fn tally(
    gpu: &Gpu,
    outcomes: &Buffer,
    rows: usize,
    totals: &Buffer,
    entries: std::ops::Range<usize>,
) -> Result<()> {
    outcomes.expect("outcomes", Element::F32, entries.len() * rows * 4)?;
    totals.expect("totals", Element::F32, entries.end * 4)?;
    let (team, groups) = (Team::new(&gpu.capabilities, 128), entries.len());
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
