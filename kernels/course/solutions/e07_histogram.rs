//! The solution to exercise 7.

use cubecl::prelude::*;

const BINS: usize = 32;
/// The number of values that one cube counts.
const SHARE: usize = 256;

#[cube(launch)]
fn kernel(values: &[u32], bins: &mut [Atomic<u32>], n: usize) {
    let (unit, first) = (UNIT_POS_X as usize, CUBE_POS_X as usize * SHARE);
    let local = Shared::<[Atomic<u32>]>::new_slice(BINS);
    local[unit].store(0u32);
    sync_cube();
    for i in range_stepped(first + unit, n.min(first + SHARE), BINS) {
        local[values[i] as usize].fetch_add(1u32);
    }
    sync_cube();
    bins[unit].fetch_add(local[unit].load());
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [values, bins]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(SHARE) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(BINS as u32), values, bins, n);
}
