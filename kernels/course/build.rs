//! Makes the build dependency on cudarc count, which fixes the CUDA version for CubeCL's build script.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
