//! Atomics on show, for `bench atomic`: a contended counter, a histogram, and every type of add.
//!
//! Training's own use of them is `layer::Sink::Atomic`.

use cubecl::ir::{ElemType, FloatKind, IntKind, UIntKind};
use cubecl::prelude::*;

use crate::Recorder;
use crate::capabilities::adds_atomically;
use crate::error::{KernelError, Result, expect_at_least};
use crate::gpu::units;
use crate::{Buffer, Element, Gpu};

/// Read, add, write: another unit's update between the read and the write is lost.
#[cube(launch_unchecked)]
fn racy_count_kernel(counter: &mut [u32]) {
    counter[0] += 1;
}

#[cube(launch_unchecked)]
fn atomic_count_kernel(counter: &mut [Atomic<u32>]) {
    counter[0].fetch_add(1u32);
}

/// Has each unit of `cubes` cubes add 1 to `counter`.
pub fn count(gpu: &Gpu, counter: &Buffer, cubes: u16, cube_units: usize, atomically: bool) -> Result<()> {
    counter.expect("counter", Element::U32, 1)?;
    expect_at_least("units that a cube may have", cube_units, gpu.capabilities.max_units)?;
    let launch = if atomically {
        atomic_count_kernel::launch_unchecked::<Recorder>
    } else {
        racy_count_kernel::launch_unchecked::<Recorder>
    };
    // SAFETY: only the first word is touched. The race, where it is asked for, spoils nothing else.
    unsafe { launch(&gpu.client, gpu.grid(cubes.into()), units(cube_units), counter.arg()) };
    Ok(())
}

const BINS: usize = 256;

#[cube]
fn count_bytes(words: &[u32], count: usize, bins: &[Atomic<u32>]) {
    // Units past the end add 0 rather than sit out: Mesa 22 loses shared atomics in a split plane.
    let mut first = CUBE_POS * BINS;
    while first < count {
        let at = first + UNIT_POS_X as usize;
        let word = words[at.min(count - 1)];
        first += CUBE_COUNT * BINS;
        #[unroll]
        for byte in 0..4u32 {
            bins[((word >> (8 * byte)) & 255) as usize].fetch_add(u32::cast_from(at < count));
        }
    }
}

#[cube(launch_unchecked)]
fn global_histogram_kernel(words: &[u32], bins: &mut [Atomic<u32>], count: usize) {
    count_bytes(words, count, &*bins);
}

/// Each cube counts in shared memory, where only its own units contend, and adds its totals once.
#[cube(launch_unchecked)]
fn shared_histogram_kernel(words: &[u32], bins: &mut [Atomic<u32>], count: usize) {
    let local = Shared::<[Atomic<u32>]>::new_slice(BINS);
    let bin = UNIT_POS as usize;
    local[bin].store(0u32);
    sync_cube();
    count_bytes(words, count, local.as_slice());
    sync_cube();
    bins[bin].fetch_add(local[bin].load());
}

/// Adds the number of each byte value in `words` to the 256 `bins`. The caller zeroes them.
pub fn histogram(gpu: &Gpu, words: &Buffer, bins: &Buffer, in_shared_memory: bool) -> Result<()> {
    words.expect("packed bytes", Element::U32, 1)?;
    bins.expect("bins", Element::U32, BINS)?;
    let launch = if in_shared_memory {
        shared_histogram_kernel::launch_unchecked::<Recorder>
    } else {
        global_histogram_kernel::launch_unchecked::<Recorder>
    };
    // SAFETY: the loop stops at the last word, and a byte cannot exceed the bins.
    unsafe {
        launch(
            &gpu.client,
            gpu.grid(gpu.capabilities.processors * 8),
            units(BINS),
            words.arg(),
            bins.arg(),
            words.len(),
        )
    };
    Ok(())
}

/// A type that some devices can add atomically.
#[derive(Clone, Copy, Debug)]
pub struct Addend {
    pub name: &'static str,
    scalar: ElemType,
    /// 2 for a pair that is added as one.
    pub lanes: usize,
}

impl Addend {
    pub const ALL: [Self; 10] = [
        Self { name: "i32", scalar: ElemType::Int(IntKind::I32), lanes: 1 },
        Self { name: "u32", scalar: ElemType::UInt(UIntKind::U32), lanes: 1 },
        Self { name: "i64", scalar: ElemType::Int(IntKind::I64), lanes: 1 },
        Self { name: "u64", scalar: ElemType::UInt(UIntKind::U64), lanes: 1 },
        Self { name: "f32", scalar: ElemType::Float(FloatKind::F32), lanes: 1 },
        Self { name: "f32x2", scalar: ElemType::Float(FloatKind::F32), lanes: 2 },
        Self { name: "f16", scalar: ElemType::Float(FloatKind::F16), lanes: 1 },
        Self { name: "f16x2", scalar: ElemType::Float(FloatKind::F16), lanes: 2 },
        Self { name: "bf16", scalar: ElemType::Float(FloatKind::BF16), lanes: 1 },
        Self { name: "bf16x2", scalar: ElemType::Float(FloatKind::BF16), lanes: 2 },
    ];

    pub fn is_supported(&self, gpu: &Gpu) -> bool {
        let allowed = gpu.capabilities.float_atomics || !matches!(self.scalar, ElemType::Float(_));
        allowed && adds_atomically(&gpu.client, self.scalar.into(), self.lanes)
    }
}

#[cube(launch_unchecked)]
fn tickets_kernel<T: Numeric, N: Size>(
    counter: &mut [Atomic<Vector<T, N>>],
    tickets: &mut [Vector<f32, N>],
    step: u32,
    #[define(T)] _scalar: StorageType,
) {
    tickets[ABSOLUTE_POS] = Vector::cast_from(counter[0].fetch_add(Vector::new(T::cast_from(step))));
}

/// Has 256 units each add 1 to one zeroed counter, and returns the old values that they saw, with
/// `lanes` numbers a unit. If the add is atomic, each of 0 to 255 is seen once; even bf16 holds them.
pub fn take_tickets(gpu: &Gpu, addend: Addend) -> Result<Buffer> {
    const CUBES: usize = 4;
    const UNITS: usize = 64;
    if !addend.is_supported(gpu) {
        return Err(KernelError::Unsupported("atomic add of this type"));
    }
    let (counter, tickets) =
        (gpu.upload_words(&[0; 4])?, gpu.empty(Element::F32, CUBES * UNITS * addend.lanes)?);
    // SAFETY: the counter's 16 bytes hold the widest addend, and there is a ticket for each unit.
    unsafe {
        tickets_kernel::launch_unchecked(
            &gpu.client,
            gpu.grid(CUBES),
            units(UNITS),
            addend.lanes,
            counter.arg(),
            tickets.arg(),
            1,
            addend.scalar.into(),
        )
    };
    Ok(tickets)
}
