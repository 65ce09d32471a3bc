//! Copies on the device: plain, scaled, and from any strides into a padded matrix.

use cubecl::prelude::*;

use crate::batch::NO_LABEL;
use crate::error::{Result, expect_at_least, expect_multiple};
use crate::narrow::narrow_one;
use crate::{Buffer, Element, Gpu, Matrix, Quad, padded};

#[cube(launch_unchecked)]
fn copy_kernel(source: &[Quad<u32>], target: &mut [Quad<u32>], first: usize, quads: usize) {
    if ABSOLUTE_POS < quads {
        target[ABSOLUTE_POS] = source[first + ABSOLUTE_POS];
    }
}

/// Fills `target` with the elements of `source` from `start` on, 16 bytes a unit.
pub fn copy(gpu: &Gpu, source: &Buffer, start: usize, target: &Buffer) -> Result<()> {
    let per_quad = 16 / target.element().bytes();
    source.expect("source of a copy", target.element(), start + target.len())?;
    expect_multiple("start of a copy", per_quad, start)?;
    expect_multiple("length of a copy", per_quad, target.len())?;
    let quads = target.len() / per_quad;
    let (grid, cube) = gpu.one_unit_each(quads);
    // SAFETY: both buffers hold the quads that are touched, as checked above.
    unsafe {
        copy_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            source.arg(),
            target.arg(),
            start / per_quad,
            quads,
        )
    };
    Ok(())
}

/// An f32 matrix in any layout: transposed, sliced, pitched or broadcast.
pub struct Strided<'a> {
    pub buffer: &'a Buffer,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

#[derive(CubeLaunch, CubeType)]
struct Side {
    len: usize,
    stride: usize,
    padded: usize,
}

#[cube(launch_unchecked)]
fn pack_kernel<E: Float>(
    source: &[f32],
    target: &mut [E],
    rows: Side,
    cols: Side,
    scale: f32,
    #[define(E)] _element: StorageType,
) {
    let (row, col) = (ABSOLUTE_POS / cols.padded, ABSOLUTE_POS % cols.padded);
    if row < rows.padded {
        let mut value = 0.0f32;
        if row < rows.len && col < cols.len {
            value = source[row * rows.stride + col * cols.stride];
        }
        target[ABSOLUTE_POS] = narrow_one::<E>(value * scale);
    }
}

/// Copies `source`, times `scale`, into a new matrix of `element`, padded with zeros.
pub fn pack(gpu: &Gpu, source: &Strided, element: Element, scale: f32) -> Result<Matrix> {
    let ([rows, cols], [down, across]) = (source.shape, source.strides);
    expect_at_least("elements to pack", 1, rows * cols)?;
    source.buffer.expect("matrix to pack", Element::F32, (rows - 1) * down + (cols - 1) * across + 1)?;
    let target = gpu.empty_matrix(element, padded(rows), padded(cols))?;
    let (grid, cube) = gpu.one_unit_each(target.buffer().len());
    let (rows, cols) =
        (SideLaunch::new(rows, down, target.rows()), SideLaunch::new(cols, across, target.cols()));
    // SAFETY: the source holds its last element, as checked, and the target was sized to fit.
    unsafe {
        pack_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            source.buffer.arg(),
            target.arg(),
            rows,
            cols,
            scale,
            element.storage(),
        )
    };
    Ok(target)
}

#[cube(launch_unchecked)]
fn scale_kernel(
    source: &[f32],
    factor: ComptimeOption<Box<[f32]>>,
    target: &mut [f32],
    scale: f32,
    len: usize,
) {
    if ABSOLUTE_POS < len {
        #[comptime]
        let factor = match &factor {
            ComptimeOption::Some(factor) => factor[0] * scale,
            ComptimeOption::None => scale,
        };
        target[ABSOLUTE_POS] = source[ABSOLUTE_POS] * factor;
    }
}

/// A copy of `source`, times `scale` and times the first number of `factor`.
pub fn scaled(gpu: &Gpu, source: &Buffer, scale: f32, factor: Option<&Buffer>) -> Result<Buffer> {
    source.expect("values to scale", Element::F32, 1)?;
    factor.iter().try_for_each(|factor| factor.expect("factor", Element::F32, 1))?;
    let (len, factor) = (source.len(), factor.map(Buffer::arg).into());
    let (target, (grid, cube)) = (gpu.empty(Element::F32, len)?, gpu.one_unit_each(len));
    // SAFETY: both buffers hold `len` numbers, and the factor one.
    unsafe {
        scale_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            source.arg(),
            factor,
            target.arg(),
            scale,
            len,
        )
    };
    Ok(target)
}

#[cube(launch_unchecked)]
fn pack_labels_kernel(source: &[u32], target: &mut [u32], rows: Side, classes: u32) {
    if ABSOLUTE_POS < rows.padded {
        let label = source[ABSOLUTE_POS.min(rows.len - 1) * rows.stride];
        target[ABSOLUTE_POS] = select(ABSOLUTE_POS < rows.len && label < classes, label, NO_LABEL);
    }
}

/// Copies `count` labels that lie `stride` apart. Padding, and any that is no class, gets [`NO_LABEL`].
pub fn pack_labels(
    gpu: &Gpu,
    source: &Buffer,
    count: usize,
    stride: usize,
    classes: usize,
) -> Result<Buffer> {
    expect_at_least("labels to pack", 1, count)?;
    source.expect("labels to pack", Element::U32, (count - 1) * stride + 1)?;
    let target = gpu.empty(Element::U32, padded(count))?;
    let (grid, cube) = gpu.one_unit_each(target.len());
    let rows = SideLaunch::new(count, stride, target.len());
    // SAFETY: the source holds its last label, as checked, and the target was sized to fit.
    unsafe {
        pack_labels_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            source.arg(),
            target.arg(),
            rows,
            classes as u32,
        )
    };
    Ok(target)
}
