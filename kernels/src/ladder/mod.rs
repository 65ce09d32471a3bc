//! C = A · B, one idea at a time. Each rung is one short file, to be read in the order of
//! [`Rung`]; `docs/kernels.md` goes with them. Training uses [`matmul`](crate::matmul), which has
//! the same ideas, and the options that make them hard to see.
//!
//! A is m×k, B is k×n and C is m×n, all row by row. m and n are multiples of [`GRANULE`] and k of 64,
//! so no rung checks a bound.

mod coalesced;
mod double_buffering;
mod naive;
mod producer;
mod register_tiles;
mod shared_tiles;
mod tma;
mod wgmma;
mod wmma;

use cubecl::Runtime;

use crate::error::{KernelError, Result, expect_multiple};
use crate::{Capabilities, Element, Gpu, Matrix};

/// The longest side of any rung's tile.
pub const GRANULE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    Naive,
    Coalesced,
    SharedTiles,
    RegisterTiles,
    DoubleBuffering,
    Wmma,
    /// WMMA again, with padded rows in shared memory.
    Padding,
    Wgmma,
    Tma,
    Producer,
}

impl Rung {
    pub const ALL: [Self; 10] = [
        Self::Naive,
        Self::Coalesced,
        Self::SharedTiles,
        Self::RegisterTiles,
        Self::DoubleBuffering,
        Self::Wmma,
        Self::Padding,
        Self::Wgmma,
        Self::Tma,
        Self::Producer,
    ];

    /// The types of its operands and of its result; `None` if the device cannot run it.
    pub fn elements(self, capabilities: &Capabilities) -> Option<[Element; 2]> {
        match self {
            Self::Wmma | Self::Padding => {
                let operands =
                    capabilities.mixed_element().filter(|_| capabilities.tensor_cores.fragment == 16);
                operands.map(|operands| [operands, Element::F32])
            }
            Self::Wgmma | Self::Tma | Self::Producer => {
                capabilities.mixed_element().filter(|_| capabilities.wgmma).map(|element| [element; 2])
            }
            _ => Some([Element::F32; 2]),
        }
    }

    /// Overwrites `c` with `a` · `b`.
    pub fn multiply<R: Runtime>(self, gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<()> {
        let [operands, result] =
            self.elements(&gpu.capabilities).ok_or(KernelError::Unsupported("tensor cores for this rung"))?;
        let (m, n, k) = (c.rows(), c.cols(), a.cols());
        a.expect("left operand", operands, [1, m, k])?;
        b.expect("right operand", operands, [1, k, n])?;
        c.expect("output", result, [1, m, n])?;
        expect_multiple("rows of the output", GRANULE, m)?;
        expect_multiple("columns of the output", GRANULE, n)?;
        // SAFETY: the types and shapes agree, and every rung's tiles divide them.
        unsafe {
            match self {
                Self::Naive => naive::launch(gpu, a, b, c),
                Self::Coalesced => coalesced::launch(gpu, a, b, c),
                Self::SharedTiles => shared_tiles::launch(gpu, a, b, c),
                Self::RegisterTiles => register_tiles::launch(gpu, a, b, c),
                Self::DoubleBuffering => double_buffering::launch(gpu, a, b, c),
                Self::Wmma => wmma::launch(gpu, a, b, c, false),
                Self::Padding => wmma::launch(gpu, a, b, c, true),
                Self::Wgmma => wgmma::launch(gpu, a, b, c),
                Self::Tma => tma::launch(gpu, a, b, c)?,
                Self::Producer => producer::launch(gpu, a, b, c)?,
            }
        }
        Ok(())
    }
}
