//! The source that CubeCL generates for an open device, which it only gives away in a log.

use cubecl::config::compilation::CompilationLogLevel;
use tempfile::NamedTempFile;

use super::cache;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Generated {
    /// Holds the path of the kernel's Rust type.
    pub name: String,
    pub source: String,
}

pub struct SourceLog(NamedTempFile);

impl SourceLog {
    /// Call it before the first device is opened. The cache stays off, since a hit logs nothing.
    pub fn start() -> Result<Self> {
        let file = NamedTempFile::new().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
        cache::configure_once(|config| {
            config.compilation.logger.level = CompilationLogLevel::Full;
            config.compilation.logger.file = Some(file.path().to_owned());
        });
        Ok(Self(file))
    }

    /// The kernels that were compiled so far, in order.
    pub fn generated(&self) -> Result<Vec<Generated>> {
        let text =
            std::fs::read_to_string(self.0.path()).map_err(|cause| Error::reading(self.0.path(), cause))?;
        let kernel = |entry: &str| {
            let (_language, source) = entry.split("```").nth(1)?.split_once('\n')?;
            Some(Generated { name: entry.lines().take(3).collect(), source: source.into() })
        };
        Ok(text.split("[START_KERNEL_COMPILATION]").skip(1).filter_map(kernel).collect())
    }
}
