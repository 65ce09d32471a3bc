//! Other people's machines, played by the libraries in `tests/stand_ins`.

pub mod cards;
pub mod faults;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Sandbox;

/// Compiles a stand-in into a folder of the sandbox, under the name of the library that it replaces.
fn install(sandbox: &Sandbox, stand_in: &str, library: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stand_ins/{stand_in}.rs"));
    let target = sandbox.write(library, "");
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Clink-arg=-Wl,-z,nodelete", "-o"]);
    assert!(rustc.arg(target).arg(source).status().unwrap().success());
}

/// Whether stand-ins can be built and loaded here.
pub fn can_stand_in() -> bool {
    cfg!(target_os = "linux") && Command::new("rustc").arg("--version").output().is_ok()
}

/// Where `scripts/fetch_cuda.sh` put the toolkit of a major version.
pub fn toolkit(major: u32) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("MNIST_GPU_TEST_TOOLKITS")?).join(major.to_string()))
        .filter(|path| path.exists())
}

/// A library that this process has loaded, by the start of its file's name.
fn loaded_library(name: &str) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace().find(|path| path.contains(&format!("/{name}"))).unwrap().into()
}
