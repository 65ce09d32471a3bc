//! Refuses a model that cannot fit, before anything of its size is allocated, and says how many do fit.

use mnist_gpu_kernels::padded;

use super::{Plan, burn, fused};
use crate::config::Engine;
use crate::device::{AvailableMemory, Device, Mode, host_memory};
use crate::{Error, Result};

/// Asking the system takes longer than a model this small takes to train.
const NOT_WORTH_ASKING: u64 = 8 << 20;

/// A multiprocessor is kept busy by so many parameters and activations. A larger group would be no faster,
/// and an interruption would lose more.
const VALUES_A_PROCESSOR: usize = 1_500_000;
const MOST_MODELS: usize = 512;
/// The drivers of most integrated GPUs do not tell their size, and the guess that suits tiles is far too high here.
const INTEGRATED_PROCESSORS: usize = 16;

/// How many models of this plan's shape to train at once.
pub fn largest_group(device: &Device, mode: Mode, plan: &Plan) -> usize {
    let Some(capabilities) = device.capabilities().filter(|_| mode.engine == Engine::Fused) else {
        return 1;
    };
    let processors = if device.software {
        rayon::current_num_threads()
    } else if device.shares_host_memory {
        capabilities.processors.min(INTEGRATED_PROCESSORS)
    } else {
        capabilities.processors
    };
    let values = plan.network.parameter_count() + plan.batch * plan.network.activation_count();
    let mut models = (processors * VALUES_A_PROCESSOR / values).clamp(1, MOST_MODELS);
    // A quarter of the memory leaves room for the samples, for scoring, and for other programs.
    let room = device.free_memory().map_or(1 << 30, |room| room.bytes / 4);
    while models > 1 && !fused::fits(capabilities, mode, plan, models, room) {
        models = models * 3 / 4;
    }
    models
}

/// Refuses more models at once than the device has room for.
pub fn check_group(device: &Device, mode: Mode, plan: &Plan, models: usize) -> Result<()> {
    let room = device.free_memory().map_or(u64::MAX, |room| room.bytes);
    match device.capabilities().filter(|_| mode.engine == Engine::Fused) {
        _ if models == 1 => Ok(()),
        Some(capabilities) if fused::fits(capabilities, mode, plan, models, room) => Ok(()),
        Some(_) => {
            Err(Error::new(format!("{models} models of {} do not fit {} at once", plan.network, device.name))
                .fix("Lower --models."))
        }
        None => Err(Error::usage(format!(
            "on {}, the {} engine trains one model at a time",
            device.backend, mode.engine
        ))
        .fix("Leave out --models, or use the fused engine on a GPU.")),
    }
}

pub fn check_fit(device: &Device, mode: Mode, plan: &Plan) -> Result<()> {
    // Weights, two moments, the best weights, and gradients or an operand copy: five f32 each.
    let state = plan.network.parameter_count() as u64 * 20;
    let rows = if device.capabilities().is_some() { padded(plan.batch) } else { plan.batch };
    let activations = (rows * plan.network.activation_count()) as u64 * 12;
    // A GPU also holds the samples, and stock Burn on the CPU has gradients for each slice of the batch.
    let besides = match device.capabilities() {
        Some(_) => plan.samples * plan.network.pixels(),
        None if mode.engine == Engine::Fused => 0,
        None => (burn::cpu_slices(plan) - 1) * plan.network.parameter_count() * 4,
    };
    // The host holds the state twice over while it writes a checkpoint.
    let (on_device, on_host) = (state + activations + besides as u64, 2 * state);
    if on_device + on_host > NOT_WORTH_ASKING {
        if device.shares_host_memory {
            check_room(&device.name, on_device + on_host, host_memory())?;
        } else {
            check_room(&device.name, on_device, device.free_memory())?;
            check_room("the host", on_host, host_memory())?;
        }
    }
    device.capabilities().map_or(Ok(()), |capabilities| fused::check_fit(capabilities, mode, plan))
}

fn check_room(place: &str, needed: u64, room: Option<AvailableMemory>) -> Result<()> {
    let Some(AvailableMemory { bytes, bound }) = room.filter(|room| needed > room.bytes) else {
        return Ok(());
    };
    Err(Error::new(format!(
        "the model is too large for {place}: it needs about {} MiB of memory, and {} {bound}",
        needed >> 20,
        bytes >> 20
    ))
    .fix("Lower --hidden, --conv or --batch-size, or make room."))
}
