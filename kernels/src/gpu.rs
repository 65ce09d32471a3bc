//! A device as the launchers see it: a client, what it can do, and transfers.

use cubecl::bytes::Bytes;
use cubecl::features::{AtomicUsage, MmaConfig, Plane, Tma};
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::buffer::{Buffer, Element, Matrix};
use crate::error::{KernelError, Result, expect_eq};

/// The side of the square fragments that tensor cores multiply.
pub(crate) const FRAGMENT: usize = 16;

/// Multiprocessors assumed where the API does not tell (wgpu). Guessing high costs a small GPU
/// a little in tile size; guessing low would leave most of a large one idle.
const ASSUMED_PROCESSORS: usize = 128;

/// The 16-bit operand types that the tensor cores take, with f32 sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TensorCores {
    pub bf16: bool,
    pub f16: bool,
}

/// What the kernels may use. Turning a field off selects the portable path.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// Units in a plane, if that is fixed and plane operations exist.
    pub plane: Option<usize>,
    pub tensor_cores: TensorCores,
    /// Whether the tensor cores take `ldmatrix` and the 16×8×16 `mma`.
    pub mma: bool,
    pub float_atomics: bool,
    pub async_copies: bool,
    /// Whether a copy engine moves whole tiles (Hopper's TMA).
    pub bulk_copies: bool,
    pub graphs: bool,
    /// Whether the clock sinks when the device idles, so that it starts new work slowly.
    pub dozes: bool,
    pub shared_bytes: usize,
    pub max_units: usize,
    pub max_vector: usize,
    pub max_buffer_bytes: u64,
    /// Transfers are cut into pieces of at most this size.
    pub transfer_bytes: usize,
    pub processors: usize,
}

impl Capabilities {
    fn of<R: Runtime>(client: &ComputeClient<R>) -> Self {
        let properties = client.properties();
        let (hardware, features) = (&properties.hardware, &properties.features);
        let fixed_planes =
            features.plane.contains(Plane::Ops) && hardware.plane_size_min == hardware.plane_size_max;
        let multiplies = |operand: Element| {
            let (operand, side) = (operand.storage(), FRAGMENT as u32);
            let config = MmaConfig {
                a_type: operand,
                b_type: operand,
                cd_type: Element::F32.storage(),
                m: side,
                n: side,
                k: side,
            };
            fixed_planes && features.matmul.cmma.contains(&config)
        };
        Self {
            plane: fixed_planes.then_some(hardware.plane_size_max as usize),
            mma: !features.matmul.ldmatrix.is_empty()
                && features
                    .matmul
                    .mma
                    .iter()
                    .any(|mma| (mma.m, mma.n, mma.k, mma.a_type) == (16, 8, 16, Element::Bf16.storage())),
            tensor_cores: TensorCores { bf16: multiplies(Element::Bf16), f16: multiplies(Element::F16) },
            float_atomics: adds_atomically(client, Element::F32.storage(), 1),
            async_copies: features.copy_async,
            bulk_copies: features.tma.contains(Tma::Base),
            graphs: false,
            dozes: false,
            shared_bytes: hardware.max_shared_memory_size,
            max_units: hardware.max_units_per_cube as usize,
            max_vector: hardware.max_vector_size,
            // Kernels index with 32 bits.
            max_buffer_bytes: properties.memory.max_page_size.min(u64::from(u32::MAX)),
            transfer_bytes: 1 << 28,
            processors: hardware.num_streaming_multiprocessors.map_or(ASSUMED_PROCESSORS, |n| n as usize),
        }
    }

    /// The operand type of mixed precision, if there are tensor cores.
    pub fn mixed_element(&self) -> Option<Element> {
        let TensorCores { bf16, f16 } = self.tensor_cores;
        bf16.then_some(Element::Bf16).or(f16.then_some(Element::F16))
    }
}

/// Whether a conversion to bf16 rounds to nearest. PTX promises it. Vulkan does not, and NVIDIA's
/// driver cuts the bits off. CubeCL lists no such feature, so this goes by the compiler's target.
pub(crate) fn converts_to_nearest(device: &DeviceProperties) -> bool {
    device.identity.fingerprint.starts_with("ptx")
}

pub(crate) fn adds_atomically<R: Runtime>(
    client: &ComputeClient<R>,
    scalar: StorageType,
    lanes: usize,
) -> bool {
    let atomic = Type::atomic(Type::new(scalar).with_vector_size(lanes));
    client.properties().atomic_type_usage(atomic).contains(AtomicUsage::Add)
}

/// A device to launch on.
#[derive(Clone)]
pub struct Gpu<R: Runtime> {
    pub client: ComputeClient<R>,
    pub can: Capabilities,
}

impl<R: Runtime> Gpu<R> {
    /// CubeCL does not advertise graph capture, so `can.graphs` starts out false.
    pub fn new(client: ComputeClient<R>) -> Self {
        Self { can: Capabilities::of(&client), client }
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

    pub fn upload_words(&self, words: &[u32]) -> Result<Buffer> {
        self.upload_bytes(Element::U32, bytemuck::cast_slice(words))
    }

    /// Uploads raw bytes, filled up with zeros to whole 32-bit words.
    pub fn upload_bytes(&self, element: Element, bytes: &[u8]) -> Result<Buffer> {
        let buffer = Buffer::wrap(self.client.empty(self.checked_size(bytes.len())?), element);
        self.write(&buffer, bytes);
        Ok(buffer)
    }

    /// Replaces the contents of a buffer, which keeps its address and so its place in recordings.
    pub fn overwrite(&self, buffer: &Buffer, values: &[f32]) -> Result<()> {
        expect_eq("values written to a buffer", buffer.len(), values.len())?;
        self.write(buffer, &buffer.element().encode(values));
        Ok(())
    }

    /// Waits for the device and reads a buffer as numbers.
    pub fn download(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(buffer.len());
        self.read(buffer)?.iter().for_each(|piece| buffer.element().decode_onto(&mut values, piece));
        Ok(values)
    }

    pub fn download_words(&self, buffer: &Buffer) -> Result<Vec<u32>> {
        let pieces = self.read(buffer)?;
        Ok(pieces.iter().flat_map(|piece| piece.as_chunks().0).map(|&b| u32::from_ne_bytes(b)).collect())
    }

    fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        for (handle, piece) in self.pieces(buffer).iter().zip(bytes.chunks(self.can.transfer_bytes)) {
            let mut piece = piece.to_vec();
            piece.resize(piece.len().next_multiple_of(4), 0);
            self.client.write(handle, Bytes::from_bytes_vec(piece));
        }
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<Bytes>> {
        cubecl::future::block_on(self.client.read_async(self.pieces(buffer))).map_err(KernelError::device)
    }

    fn pieces(&self, buffer: &Buffer) -> Vec<Handle> {
        let (size, piece) = (buffer.handle().size_in_used(), self.can.transfer_bytes);
        let part = |start: u64| {
            buffer.handle().clone().offset_start(start).offset_end(size.saturating_sub(start + piece as u64))
        };
        (0..size).step_by(piece).map(part).collect()
    }

    /// Waits for everything launched so far, and reports what failed.
    pub fn sync(&self) -> Result<()> {
        cubecl::future::block_on(self.client.sync()).map_err(KernelError::device)
    }

    /// Runs `work` on the thread that CubeCL keeps for the device, still on the caller's stream.
    ///
    /// Launches from any other thread wait in a queue until it holds 32, and the device's thread
    /// goes to sleep while the caller waits for results. For a few long launches, such as replays,
    /// both leave the device idle. For many short ones, two threads are quicker than one.
    pub fn without_queueing<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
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
        let limit = self.can.max_buffer_bytes;
        if bytes as u64 > limit {
            return Err(KernelError::TooLarge { bytes: bytes as u64, limit });
        }
        Ok(bytes.max(1).next_multiple_of(4))
    }
}

pub(crate) fn units(count: usize) -> CubeDim {
    CubeDim::new_1d(count as u32)
}
