//! Builds nothing. It is here so that the build dependency on cudarc counts: that fixes the CUDA
//! version for CubeCL's build script, which would otherwise fail on an `nvcc` it does not know.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
