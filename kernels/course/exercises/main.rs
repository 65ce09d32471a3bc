//! Hands your answers to the checker. There is nothing to change in this file.

// An exercise that is still blank does not use all that it is given.
#![allow(unused)]

mod e01_indices;
mod e02_vector_add;
mod e03_bounds_guard;
mod e04_grid_stride;
mod e05_two_dimensions;
mod e06_atomic_counter;
mod e07_histogram;
mod e08_tree_reduction;
mod e09_shuffle_reduction;
mod e10_transpose;
mod e11_bank_conflicts;
mod e12_naive_matmul;
mod e13_tiled_matmul;
mod e14_softmax;
mod e15_weight_gradient;
mod e16_input_gradient;
mod e17_sgd_step;
mod e18_mnist;

fn main() -> std::process::ExitCode {
    mnist_gpu_course::cli::main(mnist_gpu_course::answers!())
}
