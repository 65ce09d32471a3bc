//! Device memory that knows its length and element type, so that launchers can check it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cubecl::ir::{ElemType, FloatKind, UIntKind};
use cubecl::prelude::*;
use cubecl::server::Handle;
use half::{bf16, f16};

use crate::error::{Result, expect_at_least, expect_eq, expect_multiple};
use crate::tensor_map::Rows;

/// Both sides of every [`Matrix`] are multiples of this: the depth of the deepest tile.
pub const PAD: usize = 64;

/// wgpu binds a buffer only at offsets that are multiples of this many bytes.
const BINDING_ALIGNMENT: usize = 256;

/// Rounds a width up to what a [`Matrix`] needs.
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(PAD)
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F32,
    Bf16,
    F16,
    U32,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::Bf16 | Self::F16 => 2,
        }
    }

    /// The nearest value that this type can hold.
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::Bf16 => bf16::from_f32(value).to_f32(),
            Self::F16 => f16::from_f32(value).to_f32(),
            Self::U32 => value.round(),
        }
    }

    pub(crate) fn storage(self) -> StorageType {
        StorageType::Scalar(match self {
            Self::F32 => ElemType::Float(FloatKind::F32),
            Self::Bf16 => ElemType::Float(FloatKind::BF16),
            Self::F16 => ElemType::Float(FloatKind::F16),
            Self::U32 => ElemType::UInt(UIntKind::U32),
        })
    }

    pub(crate) fn encode(self, values: &[f32]) -> Cow<'_, [u8]> {
        let each = values.iter();
        match self {
            Self::F32 => Cow::Borrowed(bytemuck::cast_slice(values)),
            Self::Bf16 => each.flat_map(|&v| bf16::from_f32(v).to_ne_bytes()).collect(),
            Self::F16 => each.flat_map(|&v| f16::from_f32(v).to_ne_bytes()).collect(),
            Self::U32 => each.flat_map(|&v| (v as u32).to_ne_bytes()).collect(),
        }
    }

    pub(crate) fn decode_onto(self, values: &mut Vec<f32>, bytes: &[u8]) {
        let (halves, words) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        match self {
            Self::F32 => values.extend(words.map(|&b| f32::from_ne_bytes(b))),
            Self::Bf16 => values.extend(halves.map(|&b| bf16::from_ne_bytes(b).to_f32())),
            Self::F16 => values.extend(halves.map(|&b| f16::from_ne_bytes(b).to_f32())),
            Self::U32 => values.extend(words.map(|&b| u32::from_ne_bytes(b) as f32)),
        }
    }
}

/// A run of elements on the device. Clones and slices share the memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    handle: Handle,
    len: usize,
    element: Element,
    allocation: Arc<Allocation>,
}

/// What a buffer shares with its slices.
#[derive(Debug)]
struct Allocation {
    whole: Handle,
    tensor_maps: Mutex<HashMap<Vec<Rows>, Buffer>>,
}

impl Buffer {
    /// Views all of `handle`, such as the memory of a Burn tensor, as elements.
    pub fn wrap(handle: Handle, element: Element) -> Self {
        let len = handle.size_in_used() as usize / element.bytes();
        let allocation = Arc::new(Allocation { whole: handle.clone(), tensor_maps: Mutex::default() });
        Self { handle, len, element, allocation }
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn element(&self) -> Element {
        self.element
    }

    /// The `len` elements from `start` on.
    pub fn slice(&self, start: usize, len: usize) -> Result<Self> {
        expect_at_least("length of the sliced buffer", start + len, self.len)?;
        let bytes = self.element.bytes();
        expect_multiple("byte offset of a slice", BINDING_ALIGNMENT, start * bytes)?;
        let beyond = self.handle.size_in_used() - ((start + len) * bytes) as u64;
        let handle = self.handle.clone().offset_start((start * bytes) as u64).offset_end(beyond);
        Ok(Self { handle, len, element: self.element, allocation: self.allocation.clone() })
    }

    /// The row-major matrix that begins at element `start`.
    pub fn matrix(&self, start: usize, rows: usize, cols: usize) -> Result<Matrix> {
        self.stack(start, [1, rows, cols], rows * cols)
    }

    /// `count` such matrices, `stride` elements from the start of one to that of the next.
    pub fn stack(&self, start: usize, [count, rows, cols]: [usize; 3], stride: usize) -> Result<Matrix> {
        expect_at_least("matrices of a stack", 1, count)?;
        expect_at_least("stride of a stack", rows * cols, stride)?;
        expect_multiple("stride of a stack", PAD, stride)?;
        for side in [rows, cols] {
            expect_at_least("side of a matrix", PAD, side)?;
            expect_multiple("side of a matrix", PAD, side)?;
        }
        Ok(Matrix {
            buffer: self.slice(start, (count - 1) * stride + rows * cols)?,
            count,
            rows,
            cols,
            stride,
        })
    }

    /// Where this slice begins in its allocation, in elements.
    pub(crate) fn start(&self) -> usize {
        let [own, whole] =
            [&self.handle, &self.allocation.whole].map(|handle| handle.offset_start.unwrap_or(0));
        (own - whole) as usize / self.element.bytes()
    }

    /// The allocation's maps of these rows, which `make` gives the first time.
    pub(crate) fn tensor_maps(
        &self,
        rows: Vec<Rows>,
        make: impl FnOnce(&Handle, &[Rows]) -> Result<Self>,
    ) -> Result<Self> {
        let made = || self.allocation.tensor_maps.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(maps) = made().get(&rows) {
            return Ok(maps.clone());
        }
        let maps = make(&self.allocation.whole, &rows)?;
        Ok(made().entry(rows).or_insert(maps).clone())
    }

    /// Checks that there are at least `len` elements of this type.
    pub(crate) fn expect(&self, what: &'static str, element: Element, len: usize) -> Result<()> {
        expect_eq(what, element, self.element)?;
        expect_at_least(what, len, self.len)
    }

    pub(crate) fn arg<R: Runtime>(&self) -> BufferArg<R> {
        // SAFETY: `len` is derived from the size of the handle, and slices only shrink it.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.len) }
    }
}

/// A dense row-major matrix whose sides are multiples of [`PAD`], or a *stack* of them: one for each
/// model of a group.
#[derive(Clone, Debug)]
pub struct Matrix {
    buffer: Buffer,
    count: usize,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl Matrix {
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn shape(&self) -> [usize; 3] {
        [self.count, self.rows, self.cols]
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn element(&self) -> Element {
        self.buffer.element
    }

    /// Checks the type and the shape, and that there are no gaps in the stack.
    pub(crate) fn expect(&self, what: &'static str, element: Element, shape: [usize; 3]) -> Result<()> {
        let len = shape.iter().product();
        expect_eq(what, (element, shape, len), (self.element(), self.shape(), self.buffer.len))
    }

    /// Checks that there are `len` biases for each of these weights, as far apart as they are.
    pub(crate) fn expect_bias(&self, bias: &Buffer, len: usize) -> Result<()> {
        bias.expect("bias", Element::F32, (self.count - 1) * self.stride + len)
    }

    /// As a kernel's argument.
    pub fn arg<R: Runtime>(&self) -> BufferArg<R> {
        self.buffer.arg()
    }
}
