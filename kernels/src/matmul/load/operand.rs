//! A product's operand as a kernel argument.

use cubecl::prelude::*;

use crate::matmul::load::stage::{Layout, VECTOR_BYTES};
use crate::{Buffer, Capabilities, Element, Matrix};

#[derive(CubeLaunch, CubeType)]
pub struct Operand<W: Numeric, N: Size> {
    pub vectors: Box<[Vector<W, N>]>,
    /// For bulk copies: a description of each matrix that the launch reads from `vectors`.
    pub maps: Sequence<TensorMap<W, Tiled>>,
}

/// How operands are moved, 16 bytes at a time: the words in a vector, and the types of an element
/// and of a word. Where vectors cannot be eight long, 16-bit elements travel packed in pairs.
pub fn moved_as(can: &Capabilities, element: Element) -> (usize, [StorageType; 2]) {
    let word = if VECTOR_BYTES / element.bytes() > can.max_vector { Element::U32 } else { element };
    (VECTOR_BYTES / word.bytes(), [element.storage(), word.storage()])
}

/// `mapped` lists the matrices in `buffer` that bulk copies will bring to a stage of this layout.
pub fn operand<W: Numeric, N: Size, R: Runtime>(
    buffer: &Buffer,
    mapped: &[Matrix],
    layout: Layout,
) -> OperandLaunch<W, N, R> {
    let map = |matrix: &Matrix| {
        let (shape, strides) = ([matrix.rows(), matrix.cols()], [matrix.cols(), 1]);
        // SAFETY: a `Matrix` is dense, and its buffer holds all of its rows.
        let tensor = unsafe {
            TensorArg::from_raw_parts(matrix.buffer().handle().clone(), strides.into(), shape.into())
        };
        let panel = TiledArgs { tile_size: [layout.lines, layout.panel() * layout.vector].into() };
        TensorMapArg::new(panel, tensor, matrix.element().storage()).with_swizzle(match layout.panel() {
            2 => TensorMapSwizzle::B32,
            4 => TensorMapSwizzle::B64,
            _ => TensorMapSwizzle::B128,
        })
    };
    OperandLaunch::new(buffer.arg(), mapped.iter().map(map).collect())
}
