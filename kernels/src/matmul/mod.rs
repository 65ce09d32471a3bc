//! The matmul that training uses. Read [`ladder`](crate::ladder) first: it has the same ideas, one at a time.
//!
//! ```text
//!     product    m × n, k deep         the grid
//!     └ tile     such as 128 × 128     a cube sums it, one k-tile (64 deep) at a time, in shared memory
//!       └ part   such as 64 × 64       a plane sums it, one k-slice (16 deep) at a time, in registers
//!         └ fragment   16 × 16         one tensor-core instruction; in f32, a unit's 8 × 8 instead
//! ```
//!
//! Every product is one body, `body::multiply`, specialised at compile time in three ways:
//!
//! | folder | decides | options, in reading order |
//! | --- | --- | --- |
//! | `load` | how a k-tile reaches shared memory | `prefetch.rs`, `cp_async.rs`, `tma.rs` |
//! | `multiply` | what multiplies it | `registers.rs`, `wmma.rs`, `mma.rs`, `wgmma.rs` |
//! | `epilogue` | what becomes of the sums | `store.rs`, and training's in `layer` and `optimizer.rs` |
//!
//! Begin with `body.rs` and the first option of each row. `load/stage.rs` has the layout of shared
//! memory, `tiling.rs` and `sizes.rs` the sizes, and `choice.rs` picks them.

pub(crate) mod body;
mod choice;
pub(crate) mod epilogue;
pub(crate) mod load;
pub(crate) mod multiply;
pub(crate) mod sizes;
pub(crate) mod tile;
mod tiling;

use cubecl::prelude::*;

use crate::Recorder;
pub use tiling::{Core, Form, Loading, Tiling};

use crate::dependent_launch::{trigger_next_launch_if_small, wait_for_launch_before};
use crate::error::{Result, expect_eq};
use crate::gpu::units;
use crate::{Buffer, Element, Gpu, Matrix};
use epilogue::store::{Store, StoreLaunch};
use load::operand::{Operand, OperandLaunch, moved_as, operand};
use tile::{Shape, ShapeLaunch};

/// Two matrices to multiply, and how. Of stacks, model i has right operand i, and left operand i modulo
/// their count.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub lhs: &'a Matrix,
    pub rhs: &'a Matrix,
    pub form: Form,
    pub tiling: Tiling,
}

/// The arguments that every launch of the tiled body shares.
pub(crate) struct Launch {
    pub grid: CubeCount,
    pub cube: CubeDim,
    pub vector: usize,
    pub types: [StorageType; 2],
    pub shape: ShapeLaunch<Recorder>,
}

impl Product<'_> {
    /// Checks the operands and the tiling, and that `output` has the product's shape.
    pub(crate) fn launch(&self, gpu: &Gpu, output: &Matrix, output_element: Element) -> Result<Launch> {
        let Self { lhs, rhs, form, tiling } = *self;
        let (m, k) =
            if form == Form::LeftTransposed { (lhs.cols(), lhs.rows()) } else { (lhs.rows(), lhs.cols()) };
        let (depth, n) =
            if form == Form::RightTransposed { (rhs.cols(), rhs.rows()) } else { (rhs.rows(), rhs.cols()) };
        expect_eq("depth and type of the right operand", (k, lhs.element()), (depth, rhs.element()))?;
        lhs.expect("left operand", lhs.element(), lhs.shape())?;
        output.expect("output of a product", output_element, [rhs.count(), m, n])?;
        tiling.check(&gpu.capabilities, lhs.element())?;
        let (vector, types) = moved_as(&gpu.capabilities, lhs.element());
        Ok(Launch {
            grid: gpu.grid(tiling.cubes(&gpu.capabilities, rhs.count() * tiling.tiles(m, n))),
            cube: units(tiling.units()),
            vector,
            types,
            shape: ShapeLaunch::new(m, n, k, rhs.count(), lhs.count(), rhs.stride()),
        })
    }

    pub(crate) fn operands<W: Numeric, N: Size>(
        &self,
        gpu: &Gpu,
    ) -> Result<[OperandLaunch<W, N, Recorder>; 2]> {
        let of = |matrix: &Matrix| {
            let place = |model: usize| (model % matrix.count() * matrix.stride(), matrix.cols());
            operand(gpu, matrix.buffer(), (0..self.rhs.count()).map(place), self.tiling)
        };
        Ok([of(self.lhs)?, of(self.rhs)?])
    }

    /// Overwrites `output`, which is f32 or of the operands' type, with the product plus `bias` in every row.
    pub fn store(&self, gpu: &Gpu, bias: Option<&Buffer>, output: &Matrix) -> Result<()> {
        let stored = if output.element() == self.lhs.element() { output.element() } else { Element::F32 };
        let Launch { grid, cube, vector, types, shape } = self.launch(gpu, output, stored)?;
        if let Some(bias) = bias {
            self.rhs.expect_bias(bias, output.cols())?;
        }
        let store = StoreLaunch::new(output.arg(), bias.map(Buffer::arg).into(), self.rhs.stride());
        let [lhs, rhs] = self.operands(gpu)?;
        // SAFETY: `launch` checked the three matrices against the shape, and the bias spans a row.
        unsafe {
            matmul_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                vector,
                lhs,
                rhs,
                store,
                shape,
                self.form,
                self.tiling,
                [types[0], types[1], stored.storage()],
            )
        };
        Ok(())
    }
}

#[cube(launch_unchecked, cluster_dim = units(tiling.cluster))]
fn matmul_kernel<E: Float, W: Numeric, O: Float, N: Size>(
    lhs: Operand<W, N>,
    rhs: Operand<W, N>,
    mut store: Store<O>,
    shape: Shape,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
    #[define(E, W, O)] _types: [StorageType; 3],
) {
    wait_for_launch_before();
    trigger_next_launch_if_small(tiling);
    body::multiply::<E, W, N, Shape, Store<O>>(&lhs, &rhs, &shape, &mut store, form, tiling);
}
