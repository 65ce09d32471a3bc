//! C = A · B, from the naive kernel up to tensor cores.
//!
//! [`simple`] holds the first three rungs of the ladder. Every rung above them, and every product
//! in training, is one body, `pipeline::multiply`, specialised at compile time in three ways:
//!
//! | choice | options | file |
//! | --- | --- | --- |
//! | how tiles reach shared memory | through registers, by async copies, by bulk copies | `rounds.rs`, `ring.rs`, `bulk.rs` |
//! | what multiplies them | f32 blocks in registers, or tensor cores | `registers.rs`; `fragments.rs`, `mma.rs` |
//! | what becomes of the sums | an epilogue: store, activate, update weights... | here and in `layer` |
//!
//! Numbers go from an `operand`, by a `porter` or in bulk, to a `stage`; an `accumulator` sums their
//! products, which `drain` into the epilogue of their `tile`. `tiling` holds the sizes, and `choice` picks them.

pub(crate) mod body;
mod choice;
pub(crate) mod epilogue;
pub(crate) mod load;
mod multiply;
pub mod simple;
pub(crate) mod tile;
mod tiling;

use cubecl::prelude::*;

pub use tiling::{Core, Loading, Tiling};

use crate::error::{Result, expect_eq};
use crate::gpu::units;
use crate::{Buffer, Element, Gpu, Matrix};
use epilogue::store::{Store, StoreLaunch};
use load::operand::{Operand, OperandLaunch, moved_as, operand};
use tile::{Shape, ShapeLaunch, Tile};

/// Which operands are stored transposed. A layer needs each form once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A · B: the gradient of a layer's input.
    Plain,
    /// A · Bᵀ: a layer's output.
    RightTransposed,
    /// Aᵀ · B: the gradient of a layer's weights.
    LeftTransposed,
}

/// Two matrices to multiply, and how.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub lhs: &'a Matrix,
    pub rhs: &'a Matrix,
    pub form: Form,
    pub tiling: Tiling,
}

/// The arguments that every launch of the tiled body shares.
pub(crate) struct Launch<R: Runtime> {
    pub grid: CubeCount,
    pub cube: CubeDim,
    pub vector: usize,
    pub types: [StorageType; 2],
    pub shape: ShapeLaunch<R>,
}

impl Product<'_> {
    /// Checks the operands and the tiling, and that `output` has the product's shape.
    pub(crate) fn launch<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        output: &Matrix,
        output_element: Element,
    ) -> Result<Launch<R>> {
        let Self { lhs, rhs, form, tiling } = *self;
        let (m, k) =
            if form == Form::LeftTransposed { (lhs.cols(), lhs.rows()) } else { (lhs.rows(), lhs.cols()) };
        let (depth, n) =
            if form == Form::RightTransposed { (rhs.cols(), rhs.rows()) } else { (rhs.rows(), rhs.cols()) };
        expect_eq("depth and type of the right operand", (k, lhs.element()), (depth, rhs.element()))?;
        output.expect("output of a product", output_element, m, n)?;
        tiling.check(&gpu.can, lhs.element())?;
        let (vector, types) = moved_as(&gpu.can, lhs.element());
        Ok(Launch {
            grid: gpu.grid(tiling.tiles(m, n)),
            cube: units(tiling.units()),
            vector,
            types,
            shape: ShapeLaunch::new(m, n, k),
        })
    }

    pub(crate) fn operands<W: Numeric, N: Size, R: Runtime>(&self) -> [OperandLaunch<W, N, R>; 2] {
        let Self { lhs, rhs, form, tiling } = *self;
        [(lhs, tiling.lhs_layout(form)), (rhs, tiling.rhs_layout(form))].map(|(matrix, layout)| {
            operand(matrix.buffer(), if tiling.by_tma() { std::slice::from_ref(matrix) } else { &[] }, layout)
        })
    }

    /// Overwrites the f32 matrix `output` with the product, plus `bias` in every row.
    pub fn store<R: Runtime>(&self, gpu: &Gpu<R>, bias: Option<&Buffer>, output: &Matrix) -> Result<()> {
        let Launch { grid, cube, vector, types, shape } = self.launch(gpu, output, Element::F32)?;
        if let Some(bias) = bias {
            bias.expect("bias", Element::F32, output.cols())?;
        }
        let store = StoreLaunch::new(output.arg(), bias.map(Buffer::arg).into());
        let [lhs, rhs] = self.operands();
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
                types,
            )
        };
        Ok(())
    }
}

#[cube(launch_unchecked)]
fn matmul_kernel<E: Float, W: Numeric, N: Size>(
    lhs: Operand<W, N>,
    rhs: Operand<W, N>,
    mut store: Store,
    shape: Shape,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
    #[define(E, W)] _types: [StorageType; 2],
) {
    let tile = Tile::of_cube(&shape, tiling);
    if tile.row < shape.m {
        body::multiply::<E, W, N, Store>(&lhs, &rhs, &tile, &mut store, form, tiling);
    }
}
