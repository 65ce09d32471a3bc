//! Where compiled kernels are kept between runs: an SQLite file that CubeCL fills.
//!
//! CubeCL hands whatever it finds there to the driver, and a damaged kernel may crash it or compute
//! nonsense. So we keep a checksum of each entry in a table of our own, and check them all first.

use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::environment;
use rusqlite::{Connection, ErrorCode, OpenFlags};

static CONFIGURED: Once = Once::new();
static DATABASE: OnceLock<PathBuf> = OnceLock::new();
static ON_COMPILING: OnceLock<fn(Option<usize>)> = OnceLock::new();

/// Sets who is told that kernels are about to be compiled for the cache, and how many if that is known.
pub fn on_compiling(tell: fn(Option<usize>)) {
    ON_COMPILING.get_or_init(|| tell);
}

pub(super) fn announce_compiling(kernels: Option<usize>) {
    ON_COMPILING.get().into_iter().for_each(|tell| tell(kernels));
}

/// A connection of our own, if the cache is on.
pub(super) fn connection() -> Option<Connection> {
    connect(DATABASE.get()?).ok()
}

/// Whether the cache is on, and holds nothing of a backend yet.
pub(super) fn lacks(backend: &str) -> bool {
    let any = "SELECT EXISTS (SELECT 1 FROM checksums WHERE namespace LIKE '%' || ?1 || '%')";
    let holds = |database| connect(database)?.query_row(any, [backend], |row| row.get::<_, bool>(0));
    DATABASE.get().is_some_and(|database| !holds(database).unwrap_or(false))
}

/// CubeCL reads its settings once, before its first device. A program that has configured it
/// itself keeps its own.
pub fn configure_once(change: impl FnOnce(&mut CubeClRuntimeConfig)) {
    CONFIGURED.call_once(|| {
        let mut config = CubeClRuntimeConfig::default();
        change(&mut config);
        CubeClRuntimeConfig::try_set(config);
    });
}

/// Turns the cache on, if its folder can be written, and says whether a damaged one was dropped.
/// CubeCL's key leaves out the version of the CUDA `compiler`, so the path has it.
pub fn open(compiler: impl FnOnce() -> Option<String>) -> bool {
    let mut dropped = false;
    configure_once(|config| {
        let Some(folder) = writable_folder(compiler()) else { return };
        let database = DATABASE.get_or_init(|| folder.join(environment::file_name(environment::DEFAULT)));
        dropped = database.exists() && is_damaged(database);
        let remove = |suffix| {
            std::fs::remove_file(database.with_extension(format!("{}{suffix}", environment::EXTENSION)))
        };
        if dropped {
            let [_log, _index, removed] = ["-wal", "-shm", ""].map(remove);
            if removed.is_err() && database.exists() {
                return;
            }
        }
        config.compilation.cache = true;
        config.environment.path = CacheConfig::Directory(folder);
    });
    dropped
}

/// Records the checksums of new entries. If that fails, a later process does it.
pub fn seal() {
    let _ = connection().map(|connection| add_checksums(&connection));
}

fn writable_folder(compiler: Option<String>) -> Option<PathBuf> {
    let root = crate::files::cache_folder()?;
    let folder = root.join(compiler.map_or("kernels".into(), |version| format!("kernels-nvrtc-{version}")));
    (std::fs::create_dir_all(&folder).is_ok() && tempfile::tempfile_in(&folder).is_ok()).then_some(folder)
}

fn connect(database: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.execute_batch(
        "CREATE TABLE IF NOT EXISTS checksums (namespace TEXT, key BLOB, crc INTEGER, PRIMARY KEY (namespace, key))",
    )?;
    Ok(connection)
}

fn is_damaged(database: &Path) -> bool {
    let is_sound = || {
        let connection = connect(database)?;
        if connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? != "ok" {
            return Ok(false);
        }
        // Another process has only just made the file.
        if !connection.table_exists(None, "entries")? {
            return Ok(true);
        }
        let mut entries =
            connection.prepare("SELECT value, crc FROM entries JOIN checksums USING (namespace, key)")?;
        for matches in entries.query_map([], |row| Ok(checksum(row)? == row.get::<_, u32>(1)?))? {
            if !matches? {
                return Ok(false);
            }
        }
        add_checksums(&connection).map(|()| true)
    };
    // A file that is busy or cannot be written is not damaged for that.
    let is_passing = |error: rusqlite::Error| {
        use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, ReadOnly};
        matches!(
            error.sqlite_error_code(),
            Some(DatabaseBusy | DatabaseLocked | DiskFull | ReadOnly | CannotOpen)
        )
    };
    !is_sound().unwrap_or_else(is_passing)
}

fn add_checksums(connection: &Connection) -> rusqlite::Result<()> {
    let mut unsealed = connection.prepare(
        "SELECT value, namespace, key FROM entries LEFT JOIN checksums USING (namespace, key) WHERE crc IS NULL",
    )?;
    let sums = unsealed.query_map([], |row| Ok((row.get(1)?, row.get(2)?, checksum(row)?)))?;
    for sum in sums.collect::<rusqlite::Result<Vec<(String, Vec<u8>, u32)>>>()? {
        connection.execute("INSERT OR IGNORE INTO checksums VALUES (?1, ?2, ?3)", sum)?;
    }
    Ok(())
}

/// The checksum of a row's first column.
fn checksum(row: &rusqlite::Row) -> rusqlite::Result<u32> {
    let mut crc = flate2::Crc::new();
    crc.update(row.get_ref(0)?.as_blob()?);
    Ok(crc.sum())
}
