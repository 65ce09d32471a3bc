//! Tells the crate whether this is the `fair` profile.
//!
//! It also makes the build dependency on cudarc count. That fixes the CUDA version for CubeCL's
//! build script, which would otherwise fail on an `nvcc` it does not know.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(fair_build)");
    // Cargo names a custom profile only in this path: PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    if out.ancestors().nth(3).is_some_and(|profile| profile.ends_with("fair")) {
        println!("cargo::rustc-cfg=fair_build");
    }
}
