//! Writing files so that a crash or a full disk never leaves half of one.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::text::list;
use crate::{Error, Result};

const PARTIAL: &str = ".partial-";
const LOCK: &str = ".lock";

/// The folder that holds a file, also for a bare name.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The CRC-32 of some bytes.
pub fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// The folder for what the program keeps between runs, all of which is safe to delete.
pub fn cache_folder() -> Option<PathBuf> {
    std::env::var_os("MNIST_GPU_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("mnist-gpu")))
}

/// Replaces `path` in one step, once its new contents are on the disk.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let attempt = || {
        let mut partial = tempfile::Builder::new()
            .prefix(PARTIAL)
            .make_in(parent_of(path), |path| fs::File::create_new(path))?;
        partial.as_file_mut().write_all(contents.as_ref())?;
        partial.as_file().sync_data()?;
        partial.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| Error::writing(path, cause))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value).map_err(|cause| Error::writing(path, cause))? + "\n")
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    serde_json::from_slice(&bytes).map_err(|cause| Error::file(path, format!("is damaged: {cause}")))
}

/// Whether a spreadsheet would run a cell as a formula. Signs alone, such as `+` or `<=`, are text to it.
fn is_formula(cell: &str) -> bool {
    cell.trim_start().starts_with(['=', '+', '-', '@'])
        && cell.contains(|c: char| c.is_alphanumeric() || c == '"')
        && !cell.trim().parse::<f64>().is_ok_and(f64::is_finite)
}

/// The warning that some cells get an apostrophe in CSV files, if any do.
pub fn formula_warning(cells: &[String]) -> Option<String> {
    let formulas: Vec<String> = cells.iter().filter(|cell| is_formula(cell)).cloned().collect();
    (!formulas.is_empty()).then(|| {
        format!(
            "a spreadsheet would run these as formulas, so in CSV files they get a leading apostrophe: {}",
            list(&formulas)
        )
    })
}

/// Writes rows as CSV. Formulas get a leading apostrophe, and the warning about that is returned.
pub fn write_csv(path: &Path, rows: impl IntoIterator<Item = Vec<String>>) -> Result<Option<String>> {
    let (mut csv, mut formulas) = (csv::Writer::from_writer(Vec::new()), BTreeSet::new());
    for row in rows {
        formulas.extend(row.iter().filter(|cell| is_formula(cell)).cloned());
        let cells = row.into_iter().map(|cell| if is_formula(&cell) { format!("'{cell}") } else { cell });
        csv.write_record(cells).map_err(|cause| Error::writing(path, cause))?;
    }
    write(path, csv.into_inner().map_err(|cause| Error::writing(path, cause))?)?;
    Ok(formula_warning(&Vec::from_iter(formulas)))
}

/// The last part of a path, also of one like `.`.
pub fn name_of(path: &Path) -> String {
    let name = std::path::absolute(path).ok().and_then(|path| Some(path.file_name()?.display().to_string()));
    name.unwrap_or_else(|| path.display().to_string())
}

/// A forgotten name after a flag would make the next input the output, so only an earlier result is replaced.
pub fn check_replaceable(path: &Path, flag: &str, is_ours: impl Fn(&[u8]) -> bool) -> Result<()> {
    match fs::read(path) {
        Ok(bytes) if !bytes.is_empty() && !is_ours(&bytes) => {
            Err(Error::usage(format!("{} exists, and is not an earlier result of {flag}", path.display()))
                .fix(format!("Give {flag} a new file name, or delete that file.")))
        }
        _ => Ok(()),
    }
}

/// A file in a standard format, such as a submission, does not show which program wrote it. So a checksum
/// of what we wrote there is kept in the cache, in a file that is named after its path.
pub struct Receipt(Option<PathBuf>);

impl Receipt {
    /// The receipt for a file that exists.
    pub fn of(path: &Path) -> Self {
        let name =
            path.canonicalize().map(|path| format!("{:08x}", checksum(path.as_os_str().as_encoded_bytes())));
        Self(cache_folder().zip(name.ok()).map(|(cache, name)| cache.join("written").join(name)))
    }

    /// Records that the file now holds what we wrote. If that fails, it will merely not be replaced.
    pub fn keep(path: &Path) {
        if let (Self(Some(receipt)), Ok(contents)) = (Self::of(path), fs::read(path)) {
            let _ = fs::create_dir_all(parent_of(&receipt))
                .and_then(|()| fs::write(receipt, checksum(&contents).to_le_bytes()));
        }
    }

    pub fn is_for(&self, contents: &[u8]) -> bool {
        self.0
            .as_ref()
            .and_then(|receipt| fs::read(receipt).ok())
            .is_some_and(|kept| kept == checksum(contents).to_le_bytes())
    }
}

/// A folder of results that this process alone may write, for as long as it holds the value.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// Whether it got its name from the clock, not from the user.
    unnamed: bool,
    _lock: fs::File,
}

/// A command that fails leaves no empty folder of its own making.
impl Drop for Folder {
    fn drop(&mut self) {
        if self.unnamed && holds_only_a_lock(&self.path).unwrap_or(false) {
            let _ = fs::remove_file(self.join(LOCK)).and_then(|()| fs::remove_dir(&self.path));
        }
    }
}

fn holds_only_a_lock(path: &Path) -> std::io::Result<bool> {
    Ok(fs::read_dir(path)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOCK)))
}

impl Folder {
    /// Where results go unless `--out` says otherwise.
    pub const DEFAULT_PARENT: &str = "reports/runs";

    /// Takes `path`, which must be new or empty; without one, makes a folder named after the time.
    pub fn create(path: Option<&Path>, label: &str) -> Result<Self> {
        let unnamed = path.is_none();
        let path = match path {
            Some(path) => path.to_owned(),
            None => Self::fresh(label)?,
        };
        fs::create_dir_all(&path).map_err(|cause| Error::writing(&path, cause))?;
        let occupied = || {
            if holds_only_a_lock(&path).map_err(|cause| Error::reading(&path, cause))? {
                return Ok(());
            }
            Err(Error::file(&path, "already holds files, and results are never overwritten")
                .fix("Give --out a new folder. To continue an unfinished run, use `train --resume`."))
        };
        occupied()?;
        let mut folder = Self::open(&path)?;
        folder.unnamed = unnamed;
        // Another process may have come and gone before the lock was ours.
        occupied().map(|()| folder)
    }

    /// Takes an existing folder, and clears away what a killed writer left.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = fs::File::create(path.join(LOCK)).map_err(|cause| Error::writing(path, cause))?;
        // A file system without locks reports another error, and is used as it is.
        let is_taken = || matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock));
        // `is_in_use` holds it too, for an instant.
        if is_taken() && {
            std::thread::sleep(Duration::from_millis(20));
            is_taken()
        } {
            return Err(Error::file(path, "is being written by another process")
                .fix("Wait for it to end, or stop it."));
        }
        for entry in fs::read_dir(path).map_err(|cause| Error::reading(path, cause))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PARTIAL) {
                fs::remove_file(entry.path()).map_err(|cause| Error::writing(&entry.path(), cause))?;
            }
        }
        Ok(Self { path: path.to_owned(), unnamed: false, _lock: lock })
    }

    /// Whether some process is writing it now.
    pub fn is_in_use(path: &Path) -> bool {
        fs::File::open(path.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn fresh(label: &str) -> Result<PathBuf> {
        let parent = Path::new(Self::DEFAULT_PARENT);
        fs::create_dir_all(parent).map_err(|cause| Error::writing(parent, cause))?;
        let stem = format!("{}-{label}", jiff::Zoned::now().strftime("%Y%m%d-%H%M%S"));
        let mut path = parent.join(&stem);
        for attempt in 2.. {
            match fs::create_dir(&path) {
                Ok(()) => break,
                Err(taken) if taken.kind() == std::io::ErrorKind::AlreadyExists => {
                    path = parent.join(format!("{stem}-{attempt}"))
                }
                Err(cause) => return Err(Error::writing(&path, cause)),
            }
        }
        Ok(path)
    }
}
