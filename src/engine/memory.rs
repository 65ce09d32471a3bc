//! Refuses a model that cannot fit, before anything of its size is allocated.

use super::{Plan, burn, fused};
use crate::device::{Device, Mode, Room, host_memory};
use crate::{Error, Result};

/// Asking the system takes longer than a model this small takes to train.
const NOT_WORTH_ASKING: u64 = 8 << 20;

pub fn check_fit(device: &Device, mode: Mode, plan: &Plan) -> Result<()> {
    // Weights, two moments, the best weights, and gradients or an operand copy: five f32 each.
    let state = plan.network.parameter_count() as u64 * 20;
    let activations = (plan.batch * plan.network.activation_count()) as u64 * 12;
    // A GPU also holds the samples, and the CPU gradients for each slice of the batch.
    let besides = match device.capabilities() {
        Some(_) => plan.samples * plan.network.pixels(),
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
    device.capabilities().map_or(Ok(()), |can| fused::check_fit(can, mode, plan))
}

fn check_room(place: &str, needed: u64, room: Option<Room>) -> Result<()> {
    let Some(Room { bytes, bound }) = room.filter(|room| needed > room.bytes) else { return Ok(()) };
    Err(Error::new(format!(
        "the model is too large for {place}: it needs about {} MiB of memory, and {} {bound}",
        needed >> 20,
        bytes >> 20
    ))
    .fix("Lower --hidden or --batch-size, or make room."))
}
