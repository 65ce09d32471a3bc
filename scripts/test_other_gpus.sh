#!/usr/bin/env bash
# Runs the paths of other vendors' GPUs on Mesa 26's software driver, which has tensor cores of Apple's shape
# and planes of three sizes. It needs micromamba, and takes the driver from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d target/mesa ] || micromamba create --quiet --yes --prefix "$PWD/target/mesa" --channel conda-forge 'mesa-lavapipe>=26'
drivers=("$PWD"/target/mesa/share/vulkan/icd.d/lvp_icd.*.json)
export VK_DRIVER_FILES=${drivers[0]} MNIST_GPU_TEST_BACKEND=wgpu MNIST_GPU_REQUIRE_GPU=1

# Runs the tests of one binary whose names contain a word. One that would be ignored fails instead.
run() {
    cargo test --release --locked --workspace --test "$1" -- --include-ignored "$2"
}

# A plane has a unit for each 32 bits of this width. The driver crashes on tensor-core kernels unless it has 8.
for width in 128 256 512; do
    export LP_NATIVE_VECTOR_WIDTH=$width
    for name in sums softmax head::f32 replays; do
        MNIST_GPU_DISABLE=tensor-cores run gpu "$name"
    done
done

# It compiles those kernels slowly, so these run side by side.
export LP_NATIVE_VECTOR_WIDTH=256
(run gpu the_self_check && run gpu stacked_products::f16_as_on_a_t4 && run gpu forward_and_backward::f16_as_on_a_t4) &
kernels=$!
run suite engines::mixed_precision_agrees
wait "$kernels"
