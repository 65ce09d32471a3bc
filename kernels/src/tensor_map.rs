//! Tensor maps: the 128 bytes that tell TMA where a matrix lies, and in what boxes to copy it.
//!
//! A map covers a whole allocation, as rows of one width. So the batches of a chunk, which lie one
//! below the other, share a map, and a recording of their steps needs no new one.

use std::any::Any;

use cubecl::prelude::*;
use cubecl::server::Handle;
use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle, cuTensorMapEncodeTiled,
};

use crate::error::{KernelError, Result};
use crate::ptx::TENSOR_MAP_BYTES;
use crate::{Buffer, Element, Gpu, PAD};

/// TMA copies squares of this side. A line of them is 128 bytes, the widest that it can swizzle.
pub const BOX: usize = PAD;
pub const BOX_BYTES: u32 = (BOX * BOX * 2) as u32;

/// An allocation as rows of `cols` elements, from its element `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    first: usize,
    cols: usize,
}

/// A buffer with a map for each matrix in `buffer`, given by its start there and its columns.
/// Element e of `buffer` then lies in row (`buffer.start()` + e) / columns of its map.
///
/// The maps are made once, and live as long as the allocation.
pub fn tensor_maps<R: Runtime>(gpu: &Gpu<R>, buffer: &Buffer, matrices: &[(usize, usize)]) -> Result<Buffer> {
    let all: Vec<Rows> =
        matrices.iter().map(|&(start, cols)| Rows { first: (buffer.start() + start) % cols, cols }).collect();
    buffer.tensor_maps(all, |whole, all| {
        // A runtime that only generates source has no addresses.
        let bytes = match (gpu as &dyn Any).downcast_ref::<Gpu>().filter(|gpu| gpu.is_on_cuda()) {
            Some(cuda) => cuda.at_address(whole, |address| encode(address, whole, all))?,
            None => vec![0; all.len() * TENSOR_MAP_BYTES],
        };
        gpu.upload_bytes(Element::U32, &bytes)
    })
}

fn encode(address: u64, whole: &Handle, all: &[Rows]) -> Result<Vec<u8>> {
    let (elements, mut bytes) = (whole.size_in_used() / 2, Vec::new());
    for rows in all {
        let (first, cols) = (rows.first as u64, rows.cols as u64);
        // SAFETY: a map is plain bytes. The driver reads two sizes, one stride, and two of each of the rest.
        bytes.extend(unsafe {
            let mut map: CUtensorMap = std::mem::zeroed();
            let status = cuTensorMapEncodeTiled(
                &mut map,
                CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                2,
                (address + 2 * first) as _,
                [cols, (elements - first) / cols].as_ptr(),
                [2 * cols].as_ptr(),
                [BOX as u32; 2].as_ptr(),
                [1; 2].as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            );
            status.result().map_err(KernelError::device)?;
            std::mem::transmute::<CUtensorMap, [u8; TENSOR_MAP_BYTES]>(map)
        });
    }
    Ok(bytes)
}
