//! A device as the launchers see it: a client, what it can do, and transfers.

use cubecl::bytes::Bytes;
use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::buffer::{Buffer, Element, Matrix};
use crate::error::{KernelError, Result, expect_eq};
use crate::{Capabilities, Health, Recorder, direct_copy, disabled};

/// A device to launch on. Training's kernels need the [`Recorder`]; the ladder takes any runtime.
#[derive(Clone)]
pub struct Gpu<R: Runtime = Recorder> {
    pub client: ComputeClient<R>,
    pub capabilities: Capabilities,
    pub health: Health,
}

impl<R: Runtime> Gpu<R> {
    /// The client's device, without the features that are [`disabled`].
    pub fn new(client: ComputeClient<R>) -> Self {
        let mut capabilities = Capabilities::of(&client);
        disabled::hide(&mut capabilities);
        Self { capabilities, client, health: Health::default() }
    }

    /// Allocates without clearing.
    pub fn empty(&self, element: Element, len: usize) -> Result<Buffer> {
        let bytes = self.checked_size(len.saturating_mul(element.bytes()))?;
        Ok(Buffer::wrap(self.client.empty(bytes), element))
    }

    /// Allocates without clearing.
    pub fn empty_matrix(&self, element: Element, rows: usize, cols: usize) -> Result<Matrix> {
        self.empty(element, rows * cols)?.matrix(0, rows, cols)
    }

    /// Uploads `values`, rounded to `element`.
    pub fn upload(&self, element: Element, values: &[f32]) -> Result<Buffer> {
        self.upload_bytes(element, &element.encode(values))
    }

    /// It does not wait for earlier launches, so the device can work while the next steps' parameters arrive.
    pub fn upload_words(&self, words: &[u32]) -> Result<Buffer> {
        let buffer = self.empty(Element::U32, words.len())?;
        self.write_pieces(&buffer, bytemuck::cast_slice(words));
        Ok(buffer)
    }

    /// Uploads raw bytes, filled up with zeros to whole 32-bit words.
    pub fn upload_bytes(&self, element: Element, bytes: &[u8]) -> Result<Buffer> {
        let buffer = Buffer::wrap(self.client.empty(self.checked_size(bytes.len())?), element);
        self.write(&buffer, bytes).map(|()| buffer)
    }

    /// Replaces the contents of a buffer, which keeps its address and so its place in recordings.
    pub fn overwrite(&self, buffer: &Buffer, values: &[f32]) -> Result<()> {
        expect_eq("values written to a buffer", buffer.len(), values.len())?;
        // A write does not wait for the launches of `Gpu::run`.
        self.sync()?;
        self.write(buffer, &buffer.element().encode(values))
    }

    /// Waits for the device and reads a buffer as numbers. It fails if any work before it did.
    pub fn download(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(buffer.len());
        self.read(buffer)?.iter().for_each(|piece| buffer.element().decode_onto(&mut values, piece));
        Ok(values)
    }

    pub fn download_words(&self, buffer: &Buffer) -> Result<Vec<u32>> {
        let pieces = self.read(buffer)?;
        Ok(pieces.iter().flat_map(|piece| piece.as_chunks().0).map(|&b| u32::from_ne_bytes(b)).collect())
    }

    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        if let Some(cuda) = direct_copy::suits(self, bytes.len()) {
            return direct_copy::write(cuda, buffer, bytes);
        }
        self.write_pieces(buffer, bytes);
        Ok(())
    }

    fn write_pieces(&self, buffer: &Buffer, bytes: &[u8]) {
        for (handle, piece) in self.pieces(buffer).iter().zip(bytes.chunks(self.capabilities.transfer_bytes))
        {
            let mut piece = piece.to_vec();
            piece.resize(piece.len().next_multiple_of(4), 0);
            self.client.write(handle, Bytes::from_bytes_vec(piece));
        }
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<Bytes>> {
        if let Some(cuda) = direct_copy::suits(self, buffer.handle().size_in_used() as usize) {
            return Ok(vec![Bytes::from_bytes_vec(direct_copy::read(cuda, buffer)?)]);
        }
        let pieces = self.health.wait(|| self.client.read_async(self.pieces(buffer)))?;
        // On wgpu a read succeeds even if the launches before it were refused. A flush reports them.
        self.health.wait(|| std::future::ready(self.client.flush()))?;
        Ok(pieces)
    }

    fn pieces(&self, buffer: &Buffer) -> Vec<Handle> {
        let (size, piece) = (buffer.handle().size_in_used(), self.capabilities.transfer_bytes);
        let part = |start: u64| {
            buffer.handle().clone().offset_start(start).offset_end(size.saturating_sub(start + piece as u64))
        };
        (0..size).step_by(piece).map(part).collect()
    }

    /// Waits for everything launched so far, and reports what failed.
    pub fn sync(&self) -> Result<()> {
        self.health.wait(|| self.client.sync())
    }

    /// Runs `work` on the thread that CubeCL keeps for the device, still on the caller's stream.
    pub(crate) fn on_device_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        self.client.exclusive(work).map_err(KernelError::device)
    }

    /// A grid of at least `cubes` cubes. One dimension holds only 65,535 on wgpu, so the grid may
    /// be a rectangle with cubes to spare: kernels check `CUBE_POS` against their work.
    pub(crate) fn grid(&self, cubes: usize) -> CubeCount {
        let rows = cubes.div_ceil(self.client.properties().hardware.max_cube_count.0 as usize).max(1);
        CubeCount::Static(cubes.div_ceil(rows) as u32, rows as u32, 1)
    }

    /// The grid and cube for a kernel with one unit an item.
    pub(crate) fn one_unit_each(&self, items: usize) -> (CubeCount, CubeDim) {
        const UNITS: usize = 256;
        (self.grid(items.div_ceil(UNITS)), units(UNITS))
    }

    fn checked_size(&self, bytes: usize) -> Result<usize> {
        let limit = self.capabilities.max_buffer_bytes;
        if bytes as u64 > limit {
            return Err(KernelError::TooLarge { bytes: bytes as u64, limit });
        }
        Ok(bytes.max(1).next_multiple_of(4))
    }
}

pub(crate) fn units(count: usize) -> CubeDim {
    CubeDim::new_1d(count as u32)
}
