//! Checks the exercises of the course. docs/course.md says how to take it.
//!
//! A kernel first runs in the [`simulator`], which sees every memory access. It names mistakes such as a missing
//! barrier, and counts what decides a kernel's speed. A kernel that passes there then runs on the GPU.

mod array;
pub mod check;
pub mod cli;
pub mod device;
pub mod ladder;
pub mod lessons;
pub mod simulator;
pub mod training;

#[path = "../solutions/mod.rs"]
pub mod solutions;

// The macros below name this crate in the same way from inside it and from outside.
extern crate self as mnist_gpu_course;

use cubecl::cuda::CudaRuntime;
use cubecl::prelude::*;
use cubecl::wgpu::WgpuRuntime;
use mnist_gpu_kernels::Buffer;

use simulator::Simulator;
use training::Passes;

/// Buffers as a launch takes them.
pub fn args<R: Runtime, const N: usize>(buffers: [&Buffer; N]) -> [BufferArg<R>; N] {
    // SAFETY: a `Buffer` knows the length of its handle.
    buffers.map(|buffer| unsafe { BufferArg::from_raw_parts(buffer.handle().clone(), buffer.len()) })
}

/// Calls an exercise's `launch` with its buffers and its sizes.
pub type Launch<R> = fn(&ComputeClient<R>, &[Buffer], &[usize]);

/// An exercise's `launch`, for each runtime.
pub struct Kernel {
    pub simulator: Launch<Simulator>,
    pub wgpu: Launch<WgpuRuntime>,
    pub cuda: Launch<CudaRuntime>,
}

/// The answers to all exercises: the learner's, or the solutions.
pub struct Answers {
    /// Each with the name of its file.
    pub kernels: Vec<(&'static str, Kernel)>,
    pub trainer: (Passes<WgpuRuntime>, Passes<CudaRuntime>),
}

/// Makes a [`Kernel`] of a `launch` function.
#[macro_export]
macro_rules! kernel {
    ($launch:path) => {{
        fn launch<R: cubecl::Runtime>(
            client: &cubecl::prelude::ComputeClient<R>,
            buffers: &[mnist_gpu_kernels::Buffer],
            sizes: &[usize],
        ) {
            $launch(
                client,
                $crate::args(std::array::from_fn(|at| &buffers[at])),
                std::array::from_fn(|at| sizes[at]),
            )
        }
        $crate::Kernel { simulator: launch, wgpu: launch, cuda: launch }
    }};
}

/// Makes the [`Answers`] of the modules that are in scope.
#[macro_export]
macro_rules! answers {
    () => {
        $crate::answers!(
            e01_indices e02_vector_add e03_bounds_guard e04_grid_stride e05_two_dimensions e06_atomic_counter
            e07_histogram e08_tree_reduction e09_shuffle_reduction e10_transpose e11_bank_conflicts e12_naive_matmul
            e13_tiled_matmul e14_softmax e15_weight_gradient e16_input_gradient e17_sgd_step
        )
    };
    ($($module:ident)+) => {
        $crate::Answers {
            kernels: vec![$((stringify!($module), $crate::kernel!($module::launch))),+],
            trainer: ([e18_mnist::forward, e18_mnist::backward], [e18_mnist::forward, e18_mnist::backward]),
        }
    };
}
