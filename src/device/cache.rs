//! The kernel cache: a folder with a file for each compiled kernel.
//!
//! A file appears in one step, so processes can share the folder. It ends with a checksum, since a damaged
//! kernel may crash the driver or compute nonsense. The files that were used longest ago are removed first.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::SystemTime;

use cubecl::hash::StableHasher;
use mnist_gpu_kernels::Cache;

const EXTENSION: &str = "kernel";
const MOST_BYTES: u64 = 256 << 20;

static ON_COMPILING: OnceLock<fn(usize)> = OnceLock::new();

/// Sets who is told that so many kernels are about to be compiled for the cache.
pub fn on_compiling(tell: fn(usize)) {
    ON_COMPILING.get_or_init(|| tell);
}

/// The cache, unless its folder cannot be written.
pub fn open() -> Option<&'static Folder> {
    static FOLDER: LazyLock<Option<Folder>> = LazyLock::new(|| {
        let path = crate::files::cache_folder()?.join("kernels");
        (fs::create_dir_all(&path).is_ok() && tempfile::tempfile_in(&path).is_ok()).then_some(Folder(path))
    });
    FOLDER.as_ref().inspect(|folder| mnist_gpu_kernels::set_cache(*folder))
}

pub struct Folder(PathBuf);

impl Folder {
    /// Another version may come with another compiler, so it has files of its own.
    fn file(&self, key: u128) -> PathBuf {
        self.0.join(format!("{:032x}.{EXTENSION}", StableHasher::hash_one(&(env!("CARGO_PKG_VERSION"), key))))
    }

    fn write(&self, key: u128, bytes: &[u8]) -> io::Result<()> {
        let mut partial = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.0)?;
        partial.write_all(bytes)?;
        partial.write_all(&checksum(bytes))?;
        partial.persist(self.file(key))?;
        evict(&self.0)
    }
}

impl Cache for Folder {
    fn load(&self, key: u128) -> Option<Vec<u8>> {
        let (path, now) = (self.file(key), SystemTime::now());
        let contents = fs::read(&path).ok()?;
        let (bytes, sum) = contents.split_last_chunk()?;
        let _ = fs::File::options().write(true).open(path).and_then(|file| file.set_modified(now));
        (!bytes.is_empty() && *sum == checksum(bytes)).then(|| bytes.to_vec())
    }

    /// A kernel that cannot be stored is compiled again next time.
    fn store(&self, key: u128, bytes: &[u8]) {
        let _ = self.write(key, bytes);
    }

    fn compiling(&self, kernels: usize) {
        ON_COMPILING.get().into_iter().for_each(|tell| tell(kernels));
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

/// Removes the oldest files until the rest are within the limit.
fn evict(folder: &Path) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > MOST_BYTES {
            // Another process may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
