//! Where compiled kernels are kept between runs. CubeCL reads this once, before its first device.

use std::path::{Path, PathBuf};
use std::sync::Once;

use cubecl::config::cache::CacheConfig;
use cubecl::config::compilation::CompilationLogLevel;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};

use super::cuda;

static CONFIGURED: Once = Once::new();

/// Turns the cache on, if its folder can be written. A program that has configured CubeCL itself
/// keeps its own settings.
pub fn configure() {
    CONFIGURED.call_once(|| {
        let mut config = CubeClRuntimeConfig::default();
        if let Some(folder) = folder()
            .filter(|folder| std::fs::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok())
        {
            config.compilation.cache = true;
            config.environment.path = CacheConfig::Directory(folder);
        }
        CubeClRuntimeConfig::try_set(config);
    });
}

/// Has the source of every kernel written to `file`. The cache stays off: a hit logs nothing.
pub fn log_generated_source(file: &Path) {
    CONFIGURED.call_once(|| {
        let mut config = CubeClRuntimeConfig::default();
        config.compilation.logger.level = CompilationLogLevel::Full;
        config.compilation.logger.file = Some(file.to_owned());
        CubeClRuntimeConfig::try_set(config);
    });
}

/// CubeCL's key leaves out NVRTC's version, so the path has it.
fn folder() -> Option<PathBuf> {
    let root = std::env::var_os("MNIST_GPU_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("mnist-gpu")))?;
    Some(
        root.join(
            cuda::compiler_version()
                .map_or("kernels".into(), |(major, minor)| format!("kernels-nvrtc-{major}.{minor}")),
        ),
    )
}
