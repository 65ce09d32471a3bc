//! Exercise 6: the racy counter and the atomic one. This kernel should count the positive numbers in `x`.
//! Run the checker first, to see how far off it is. Then mend it.
//!
//! Adding 1 takes a read and a write, and another unit can come between the two.
//!
//! ```text
//!     unit A    reads 0           writes 1
//!     unit B            reads 0            writes 1     two were counted, and the count is 1
//! ```
//!
//! An *atomic* operation does both at once: `count[0].fetch_add(1u32)` is CUDA's `atomicAdd`.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[f32], count: &mut [Atomic<u32>], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    if i < n {
        let is_positive = x[i] > 0.0;
        if is_positive {
            let seen = count[0].load();
            count[0].store(seen + 1);
        }
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, count]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, count, n);
}

// Hint: Replace the `load` and the `store` by one call.
