//! The CUDA toolkit: where its run-time compiler and headers are, and which cards it compiles for.

use std::env::consts::DLL_PREFIX;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cubecl::cuda::install;
use cudarc::nvrtc;
use libloading::Library;
use mnist_gpu_kernels::{disabled, has_copy_engine};

use crate::{Error, Result};

const OLDEST: Version = Version(12, 0);
/// The first that we know to take the instructions of TMA.
const OLDEST_FOR_TMA: Version = Version(12, 4);

const USE_WGPU: &str = "use --backend wgpu, which needs only the driver.";

/// Advice to install a toolkit of one of some major versions. On Windows cudarc looks only for the DLL of
/// CUDA 13, so no other is advised there.
pub fn install_advice(majors: &[u32], is_windows: bool) -> String {
    let usable = majors.iter().filter(|&&major| major == 13 || !is_windows);
    match usable.map(u32::to_string).collect::<Vec<_>>().join(" or ") {
        none if none.is_empty() => format!("With this card, {USE_WGPU}"),
        versions => format!("Install CUDA {versions} and point CUDA_PATH at it, or {USE_WGPU}"),
    }
}

fn get_toolkit() -> String {
    install_advice(&[12, 13], cfg!(windows))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

pub struct Toolkit {
    pub version: Version,
    /// The compute capabilities that it compiles for, in rising order.
    architectures: Vec<u32>,
    root: Option<PathBuf>,
    /// The folder of the root's own NVRTC, if the loader finds another version before it.
    shadowed: Option<PathBuf>,
}

impl Toolkit {
    pub fn find() -> Result<&'static Self> {
        static FOUND: LazyLock<Option<Toolkit>> = LazyLock::new(Toolkit::load);
        FOUND
            .as_ref()
            .ok_or_else(|| Error::new("CUDA's compiler (libnvrtc) was not found").fix(get_toolkit()))
    }

    fn load() -> Option<Self> {
        let root = install::cuda_path();
        let own = root.as_deref().and_then(preload);
        let (mut version, mut count) = (Version(0, 0), 0);
        // SAFETY: the library is called only once it is known to load, with room for what it writes.
        let architectures = unsafe {
            nvrtc::sys::is_culib_present().then_some(())?;
            nvrtc::sys::nvrtcVersion(&mut version.0, &mut version.1).result().ok()?;
            let mut listed = Vec::new();
            if version >= OLDEST {
                nvrtc::sys::nvrtcGetNumSupportedArchs(&mut count).result().ok()?;
                listed.resize(count as usize, 0);
                nvrtc::sys::nvrtcGetSupportedArchs(listed.as_mut_ptr()).result().ok()?;
            }
            listed.into_iter().map(|architecture| architecture as u32).collect()
        };
        let shadowed = own.filter(|(_, own)| *own != version).map(|(folder, _)| folder);
        Some(Self { version, architectures, root, shadowed })
    }

    /// Whether every kernel can be compiled for a card, and run by a driver for CUDA `driver`.
    pub fn check(&self, architecture: u32, driver: Version) -> Result<()> {
        let checked =
            self.check_version(architecture, driver).and_then(|()| self.check_headers(architecture));
        checked.map_err(|why| match &self.shadowed {
            Some(folder) => why.fix(format!(
                "That is not the compiler in CUDA_PATH, but one that the loader finds first. Put {} first on {}.",
                folder.display(),
                if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" }
            )),
            None => why,
        })
    }

    fn check_version(&self, architecture: u32, driver: Version) -> Result<()> {
        let card = format!("this card (sm_{architecture})");
        let (problem, fix) = if self.version < OLDEST {
            ("is too old".into(), get_toolkit())
        } else if self.architectures.iter().all(|&known| known > architecture) {
            (format!("no longer compiles for {card}"), install_advice(&[12], cfg!(windows)))
        } else if !self.architectures.contains(&architecture) {
            (
                format!("is too old for {card}"),
                format!("Install the newest CUDA and point CUDA_PATH at it, or {USE_WGPU}"),
            )
        } else if self.version < OLDEST_FOR_TMA && has_copy_engine(architecture) && !disabled::hides_tma() {
            (
                format!("is too old for the TMA of {card}"),
                format!(
                    "Install CUDA {OLDEST_FOR_TMA} or newer, set {}=bulk-copies, or {USE_WGPU}",
                    disabled::VARIABLE
                ),
            )
        } else if self.version > driver {
            (
                format!("is newer than the driver can run ({driver})"),
                format!("Update NVIDIA's driver, or {USE_WGPU}"),
            )
        } else {
            return Ok(());
        };
        Err(Error::new(format!("CUDA {} {problem}", self.version)).fix(fix))
    }

    fn check_headers(&self, architecture: u32) -> Result<()> {
        let root = self
            .root
            .as_deref()
            .ok_or_else(|| Error::new("CUDA's headers were not found").fix(get_toolkit()))?;
        if let Some(nested) = nested_root(root) {
            return Err(Error::new("CUDA's headers are not directly under CUDA_PATH")
                .fix(format!("Set CUDA_PATH to {}.", nested.display())));
        }
        // NVIDIA ships these in two packages. Each is needed from some architecture on.
        let needed = [("cuda_runtime.h", 0), ("crt/mma.h", 70)];
        let found = |name: &str| {
            ["include", "include/cccl"].iter().any(|folder| root.join(folder).join(name).exists())
        };
        match needed.into_iter().find(|&(name, from)| architecture >= from && !found(name)) {
            Some((name, _)) => {
                Err(Error::new(format!("CUDA's headers were not found: {} lacks {name}", root.display()))
                    .fix(get_toolkit()))
            }
            None => Ok(()),
        }
    }
}

/// What `CUDA_PATH` must become for CubeCL, which looks for headers only in its `include`.
pub fn corrected_path() -> Option<PathBuf> {
    nested_root(&install::cuda_path()?)
}

/// Conda keeps the toolkit in `targets/x86_64-linux`, or on Windows in `Library`.
fn nested_root(root: &Path) -> Option<PathBuf> {
    let has_headers = |root: &Path| root.join("include/cuda_runtime.h").exists();
    if has_headers(root) {
        return None;
    }
    entries(&root.join("targets")).chain([root.join("Library")]).find(|nested| has_headers(nested))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Loads the toolkit's own NVRTC for good, and gives its folder and version. cudarc asks the loader
/// for bare names, which find a library that is loaded even if it is not on the loader's path.
fn preload(root: &Path) -> Option<(PathBuf, Version)> {
    let conda = root.parent().filter(|parent| parent.ends_with("targets")).and_then(Path::parent);
    let folders = ["lib64", "lib", "bin/x64", "bin"].map(|folder| root.join(folder));
    folders.into_iter().chain(conda.map(|prefix| prefix.join("lib"))).find_map(|folder| {
        let load = |stem: &str| {
            let start = format!("{DLL_PREFIX}{stem}{}", if cfg!(windows) { "64_" } else { ".so" });
            let named = |path: &PathBuf| {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
            };
            // SAFETY: this is the toolkit that the user named, or the system's.
            let library = unsafe { Library::new(entries(&folder).filter(named).min()?) }.ok()?;
            Some(&*Box::leak(Box::new(library)))
        };
        let compiler = load("nvrtc")?;
        // The compiler opens this by its bare name too.
        load("nvrtc-builtins");
        let mut version = Version(0, 0);
        // SAFETY: that is the function's signature, and it writes two integers.
        unsafe {
            compiler.get::<unsafe extern "C" fn(*mut i32, *mut i32) -> i32>(b"nvrtcVersion").ok()?(
                &mut version.0,
                &mut version.1,
            )
        };
        Some((folder, version))
    })
}
