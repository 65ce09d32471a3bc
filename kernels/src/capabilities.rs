//! What a device can do: CubeCL's list, corrected where it promises too much.

use cubecl::features::{AtomicUsage, MmaConfig, Plane, Tma};
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;

use crate::buffer::Element;
use crate::dependent_launch;

/// The side of the square fragments that the tensor cores of NVIDIA and AMD multiply.
pub(crate) const FRAGMENT: usize = 16;
/// Apple's are this small.
const SMALL_FRAGMENT: usize = 8;

/// Multiprocessors assumed where the driver does not tell. Guessing high costs a small GPU
/// a little in tile size; guessing low would leave most of a large one idle.
const ASSUMED_PROCESSORS: usize = 128;

/// The 16-bit operand types that the tensor cores take, with f32 sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TensorCores {
    pub bf16: bool,
    pub f16: bool,
    /// The side of their square fragments.
    pub fragment: usize,
}

/// The units in a plane. On AMD's and Intel's GPUs the driver chooses for each kernel, within a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlaneSize {
    pub smallest: usize,
    pub largest: usize,
}

impl PlaneSize {
    pub const fn fixed(units: usize) -> Self {
        Self { smallest: units, largest: units }
    }

    pub fn is_fixed(self) -> bool {
        self.smallest == self.largest
    }
}

impl TensorCores {
    pub(crate) fn take(self, element: Element) -> bool {
        element == Element::Bf16 && self.bf16 || element == Element::F16 && self.f16
    }
}

/// What the kernels may use. Turning a field off selects the portable path.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// `None` if there are no plane operations.
    pub plane: Option<PlaneSize>,
    pub tensor_cores: TensorCores,
    /// Whether the tensor cores take `ldmatrix` and the 16×8×16 `mma`.
    pub mma: bool,
    /// Whether they take Hopper's `wgmma`, which later cards dropped.
    pub wgmma: bool,
    /// Whether a cluster of cubes can keep a small model on the chip. That is tested on Hopper only.
    pub clusters: bool,
    pub float_atomics: bool,
    /// Whether one atomic instruction adds four floats.
    pub vector_atomics: bool,
    pub cp_async: bool,
    /// Whether the tensor memory accelerator copies whole tiles.
    pub tma: bool,
    /// Whether recorded launches are replayed.
    pub graphs: bool,
    /// Whether a graph's kernel can start before the one it follows has ended.
    pub dependent_launches: bool,
    /// Whether the clock sinks when the device idles, so that it starts new work slowly.
    pub clock_drops_when_idle: bool,
    pub shared_bytes: usize,
    pub max_units: usize,
    /// Buffers that one kernel may take. WebGPU promises eight, and CubeCL needs one for the scalars.
    pub max_buffers: usize,
    pub max_vector: usize,
    pub max_buffer_bytes: u64,
    /// Transfers are cut into pieces of at most this size.
    pub transfer_bytes: usize,
    pub processors: usize,
}

impl Capabilities {
    pub(crate) fn of<R: Runtime>(client: &ComputeClient<R>) -> Self {
        let properties = client.properties();
        let (hardware, features) = (&properties.hardware, &properties.features);
        let language = R::name(client).to_lowercase();
        let plane = features.plane.contains(Plane::Ops).then_some(PlaneSize {
            smallest: hardware.plane_size_min as usize,
            largest: hardware.plane_size_max as usize,
        });
        // WGSL has no words for tensor cores.
        let usable = plane.is_some()
            && !language.contains("wgsl")
            && !emulates_tensor_cores(&properties.identity.name);
        let mut tensor_cores = [FRAGMENT, SMALL_FRAGMENT].into_iter().map(|fragment| {
            let multiplies = |operand: Element| {
                let (operand, side, cd_type) = (operand.storage(), fragment as u32, Element::F32.storage());
                let config =
                    MmaConfig { a_type: operand, b_type: operand, cd_type, m: side, n: side, k: side };
                usable && features.matmul.cmma.contains(&config)
            };
            TensorCores { bf16: multiplies(Element::Bf16), f16: multiplies(Element::F16), fragment }
        });
        let listed = Self {
            plane,
            mma: !features.matmul.ldmatrix.is_empty()
                && features
                    .matmul
                    .mma
                    .iter()
                    .any(|mma| (mma.m, mma.n, mma.k, mma.a_type) == (16, 8, 16, Element::Bf16.storage())),
            tensor_cores: tensor_cores.find(|cores| cores.bf16 || cores.f16).unwrap_or_default(),
            float_atomics: adds_atomically(client, Element::F32.storage(), 1),
            vector_atomics: false,
            cp_async: false,
            tma: features.tma.contains(Tma::Base),
            wgmma: false,
            clusters: false,
            graphs: true,
            dependent_launches: false,
            clock_drops_when_idle: false,
            shared_bytes: hardware.max_shared_memory_size,
            max_units: hardware.max_units_per_cube as usize,
            max_buffers: hardware.max_bindings as usize,
            // Metal loads a fragment only from memory of its own type, and CubeCL's MSL has vectors of any length.
            max_vector: if language.contains("msl") { usize::MAX } else { hardware.max_vector_size },
            // Kernels index with 32 bits.
            max_buffer_bytes: properties.memory.max_page_size.min(u64::from(u32::MAX)),
            transfer_bytes: 1 << 28,
            processors: hardware.num_streaming_multiprocessors.map_or(ASSUMED_PROCESSORS, |n| n as usize),
        };
        match cuda_architecture(properties) {
            Some(architecture) => listed.on_cuda(architecture),
            None => listed,
        }
    }

    fn on_cuda(mut self, architecture: u32) -> Self {
        // CubeCL lists bf16 for Volta and Turing too, where it does not compile.
        self.tensor_cores.bf16 &= architecture >= 80;
        self.tma &= has_copy_engine(architecture);
        self.cp_async = architecture >= 80;
        self.vector_atomics = architecture >= 90;
        self.wgmma = architecture == 90;
        self.clusters = architecture == 90;
        self.dependent_launches = architecture >= dependent_launch::FIRST_ARCHITECTURE;
        // CubeCL stages a transfer in pinned pages of up to 32 times its size, which are slow to get.
        self.transfer_bytes = 512 << 10;
        self
    }

    /// The operand type of mixed precision, if there are tensor cores.
    pub fn mixed_element(&self) -> Option<Element> {
        let TensorCores { bf16, f16, .. } = self.tensor_cores;
        bf16.then_some(Element::Bf16).or(f16.then_some(Element::F16))
    }
}

/// The compute capability that kernels are compiled for, such as 75 for a T4. `None` off CUDA.
pub fn cuda_architecture(device: &DeviceProperties) -> Option<u32> {
    device.identity.fingerprint.strip_prefix("ptx_sm")?.parse().ok()
}

/// Turing's smaller chips take the tensor cores' instructions, but run them far slower than plain f32.
/// Only their names tell them from the T4 and the RTX 20 series.
fn emulates_tensor_cores(device_name: &str) -> bool {
    const MODELS: [&str; 12] =
        ["1630", "1650", "1660", "MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"];
    device_name.split(' ').any(|word| MODELS.contains(&word))
}

/// Whether TMA is done in hardware. The RTX 50 series (sm_12x) only emulates them.
pub fn has_copy_engine(architecture: u32) -> bool {
    (90..120).contains(&architecture)
}

/// Whether a conversion to bf16 rounds to nearest. PTX promises it. Vulkan does not, and NVIDIA's
/// driver cuts the bits off. CubeCL lists no such feature, so this goes by the compiler's target.
pub(crate) fn converts_to_nearest(device: &DeviceProperties) -> bool {
    cuda_architecture(device).is_some()
}

pub(crate) fn adds_atomically<R: Runtime>(
    client: &ComputeClient<R>,
    scalar: StorageType,
    lanes: usize,
) -> bool {
    let atomic = Type::atomic(Type::new(scalar).with_vector_size(lanes));
    client.properties().atomic_type_usage(atomic).contains(AtomicUsage::Add)
}

#[cfg(test)]
impl Capabilities {
    /// The least that WebGPU promises.
    pub(crate) fn baseline() -> Self {
        Self {
            plane: None,
            tensor_cores: TensorCores::default(),
            mma: false,
            float_atomics: false,
            vector_atomics: false,
            cp_async: false,
            tma: false,
            wgmma: false,
            clusters: false,
            graphs: true,
            dependent_launches: false,
            clock_drops_when_idle: false,
            shared_bytes: 16 << 10,
            max_units: 256,
            max_buffers: 7,
            max_vector: 4,
            max_buffer_bytes: 128 << 20,
            transfer_bytes: 1 << 28,
            processors: ASSUMED_PROCESSORS,
        }
    }

    /// An NVIDIA card, from what CubeCL lists for it.
    pub(crate) fn card(architecture: u32, processors: usize, shared_kib: usize) -> Self {
        let listed = Self {
            plane: Some(PlaneSize::fixed(32)),
            tensor_cores: TensorCores {
                bf16: architecture >= 70,
                f16: architecture >= 70,
                fragment: FRAGMENT,
            },
            mma: architecture >= 80,
            tma: architecture >= 90,
            shared_bytes: shared_kib << 10,
            max_vector: usize::MAX,
            processors,
            ..Self::baseline()
        };
        listed.on_cuda(architecture)
    }
}
