#!/usr/bin/env bash
# Runs every test, on a software GPU if there is no other. Arguments go to `cargo test`.
# MNIST_GPU_TEST_BACKEND=cuda points the same tests at CUDA.
set -euo pipefail
cd "$(dirname "$0")/.."

# Installs Debian packages, or says what is needed.
install() {
    local purpose=$1 sudo=()
    shift
    if ! command -v apt-get >/dev/null; then
        echo "Please install $purpose. On Debian the packages are: $*" >&2
        return 1
    fi
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing $purpose: $*" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# The listing names what each test that cannot run is missing.
listing=$(cargo test --release --locked --workspace --test suite -- --list)
if grep -q 'wgpu backend is not available' <<<"$listing"; then
    install "Mesa's software Vulkan driver" mesa-vulkan-drivers libvulkan1
fi
if grep -q 'needs Chromium' <<<"$listing"; then
    install "a browser for the reports and the studio" chromium || echo "The browser tests will be ignored." >&2
fi

if [ "$(uname)" = Linux ]; then
    export MNIST_GPU_TEST_TOOLKITS=${MNIST_GPU_TEST_TOOLKITS:-$PWD/target/cuda}
    scripts/fetch_cuda.sh "$MNIST_GPU_TEST_TOOLKITS" || [ -z "${CI:-}" ]
fi

if [ -z "${MNIST_GPU_TEST_PYTHON:-}" ]; then
    if python3 -m venv target/python && target/python/bin/pip install --quiet -r tests/requirements.txt; then
        export MNIST_GPU_TEST_PYTHON=$PWD/target/python/bin/python
    else
        echo "The tests with ONNX Runtime, NumPy and Playwright will be ignored." >&2
        [ -z "${CI:-}" ]
    fi
fi

export MNIST_GPU_REQUIRE_GPU=1
cargo test --release --locked --workspace "$@"

if [ $# = 0 ] && [ "${MNIST_GPU_TEST_BACKEND:-wgpu}" = wgpu ]; then
    echo "The kernels again, as WGSL and without float atomics or planes:"
    # Each spends its time compiling shaders on one core, so they run side by side.
    MNIST_GPU_DISABLE=spirv cargo test --release --locked --workspace --test gpu &
    as_wgsl=$!
    MNIST_GPU_DISABLE=atomics,planes cargo test --release --locked --workspace --test gpu
    wait "$as_wgsl"
    for example in library custom_model in_memory burn_module; do
        cargo run --release --locked --example "$example"
    done
    rm -rf target/my_kernel
    cargo run --release --locked --example my_kernel -- --backend wgpu --shape 256,256,64 --out target/my_kernel
fi
