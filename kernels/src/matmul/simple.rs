//! The first rungs of the matmul ladder: C = A · B in f32, one unit an element of C.
//!
//! They are here to be read and timed. Training starts at the rung above.

use cubecl::prelude::*;

use crate::error::Result;
use crate::{Element, Gpu, Matrix};

/// A cube is a square of this side.
const SIDE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    /// Neighbouring units take neighbouring rows, so a plane's loads land far apart.
    Naive,
    /// Neighbouring units take neighbouring columns, so a plane's loads merge into few.
    Coalesced,
    /// A cube reads each square of A and B once, and its units share it.
    Tiled,
}

#[cube]
fn element(a: &[f32], b: &[f32], c: &mut [f32], row: usize, col: usize, n: usize, k: usize) {
    let mut sum = 0.0f32;
    for i in 0..k {
        sum += a[row * k + i] * b[i * n + col];
    }
    c[row * n + col] = sum;
}

#[cube(launch_unchecked)]
fn naive_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    element(a, b, c, ABSOLUTE_POS_X as usize, ABSOLUTE_POS_Y as usize, n, k);
}

#[cube(launch_unchecked)]
fn coalesced_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    element(a, b, c, ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize, n, k);
}

#[cube(launch_unchecked)]
fn tiled_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    let mut sum = 0.0f32;
    for step in 0..k / SIDE {
        a_tile[y * SIDE + x] = a[row * k + step * SIDE + x];
        b_tile[y * SIDE + x] = b[(step * SIDE + y) * n + col];
        sync_cube();
        #[unroll]
        for i in 0..SIDE {
            sum += a_tile[y * SIDE + i] * b_tile[i * SIDE + x];
        }
        sync_cube();
    }
    c[row * n + col] = sum;
}

/// Overwrites `c` with `a` · `b`.
pub fn multiply<R: Runtime>(gpu: &Gpu<R>, rung: Rung, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<()> {
    let (m, n, k) = (c.rows(), c.cols(), a.cols());
    a.expect("left operand", Element::F32, m, k)?;
    b.expect("right operand", Element::F32, k, n)?;
    c.expect("output", Element::F32, m, n)?;
    let grid = |x: usize, y: usize| CubeCount::Static((x / SIDE) as u32, (y / SIDE) as u32, 1);
    let (client, cube) = (&gpu.client, CubeDim::new_2d(SIDE as u32, SIDE as u32));
    // SAFETY: the shapes agree, and padded sides are multiples of `SIDE`, so no unit overhangs.
    unsafe {
        match rung {
            Rung::Naive => {
                naive_kernel::launch_unchecked(client, grid(m, n), cube, a.arg(), b.arg(), c.arg(), n, k)
            }
            Rung::Coalesced => {
                coalesced_kernel::launch_unchecked(client, grid(n, m), cube, a.arg(), b.arg(), c.arg(), n, k)
            }
            Rung::Tiled => {
                tiled_kernel::launch_unchecked(client, grid(n, m), cube, a.arg(), b.arg(), c.arg(), n, k)
            }
        }
    }
    Ok(())
}
