//! A product's operand as a kernel argument.

use cubecl::prelude::*;

use super::stage::VECTOR_BYTES;
use crate::Recorder;
use crate::error::Result;
use crate::matmul::Tiling;
use crate::tensor_map::tensor_maps;
use crate::{Buffer, Capabilities, Element, Gpu};

#[derive(CubeLaunch, CubeType)]
pub struct Operand<W: Numeric, N: Size> {
    /// TMA needs only the maps. But CubeCL may hand out memory that no queued launch names.
    pub vectors: Box<[Vector<W, N>]>,
    /// For TMA: one buffer, with a tensor map for each of the launch's products.
    pub maps: Sequence<Box<[u32]>>,
    /// For TMA: where the buffer begins in its allocation.
    pub start: usize,
}

/// How operands are moved, 16 bytes at a time: the words in a vector, and the types of an element
/// and of a word. Where vectors cannot be eight long, 16-bit elements travel packed in pairs.
pub fn moved_as(capabilities: &Capabilities, element: Element) -> (usize, [StorageType; 2]) {
    let word = if VECTOR_BYTES / element.bytes() > capabilities.max_vector { Element::U32 } else { element };
    (VECTOR_BYTES / word.bytes(), [element.storage(), word.storage()])
}

/// `matrices` has the start and the columns of what each of the launch's products reads from `buffer`.
pub fn operand<W: Numeric, N: Size>(
    gpu: &Gpu,
    buffer: &Buffer,
    matrices: impl Iterator<Item = (usize, usize)>,
    tiling: Tiling,
) -> Result<OperandLaunch<W, N, Recorder>> {
    let maps =
        tiling.by_tma().then(|| tensor_maps(gpu, buffer, &matrices.collect::<Vec<_>>())).transpose()?;
    Ok(OperandLaunch::new(buffer.arg(), maps.iter().map(Buffer::arg).collect(), buffer.start()))
}

/// For a tiling without TMA.
pub fn without_maps<W: Numeric, N: Size>(buffer: &Buffer) -> OperandLaunch<W, N, Recorder> {
    OperandLaunch::new(buffer.arg(), SequenceArg::new(), 0)
}
