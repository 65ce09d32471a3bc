//! A data set in a zip file, which is read as the folder that it unpacks to.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use super::{Found, Notes, Samples};
use crate::formats::damaged;
use crate::pictures::file;
use crate::{Error, Result, limits};

/// Whether a zip file is an archive of files. NumPy, PyTorch and spreadsheets use the format too.
pub fn is_archive(path: &Path) -> bool {
    let is_own_format = |name: &str| {
        name.ends_with(".npy")
            || name.ends_with("/data.pkl")
            || name == "[Content_Types].xml"
            || name == "mimetype"
    };
    open(path).is_ok_and(|archive| !archive.file_names().any(is_own_format))
}

fn open(path: &Path) -> io::Result<ZipArchive<BufReader<File>>> {
    Ok(ZipArchive::new(BufReader::new(File::open(path)?))?)
}

/// Unpacks the archive into a temporary folder for `read_folder`. All that is said of that folder is then
/// said of the archive.
pub fn read(path: &Path, read_folder: impl FnOnce(&Path) -> Result<Found>) -> Result<Found> {
    let temporary = tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
    let folder = temporary.path();
    unpack(path, folder)?;
    let renamed = |text: &str| text.replace(&folder.display().to_string(), &path.display().to_string());
    let rename_in = |notes: &mut Notes| {
        notes.notices.iter_mut().chain(&mut notes.warnings).for_each(|text| *text = renamed(text))
    };
    let mut found = read_folder(folder).map_err(|error| Error {
        cause: renamed(&error.cause),
        fix: error.fix.as_deref().map(renamed),
        ..error
    })?;
    rename_in(&mut found.notes);
    for samples in found.train.iter_mut().chain(&mut found.test) {
        match samples {
            Samples::Arrays(images) => {
                images.origin = renamed(&images.origin);
                rename_in(&mut images.notes);
            }
            Samples::Pictures(set) => {
                set.origin = renamed(&set.origin.display().to_string()).into();
                rename_in(&mut set.notes);
                for picture in &mut set.pictures {
                    picture.bytes = Some(picture.bytes.take().map_or_else(|| file::read(&picture.path), Ok)?);
                    picture.path = renamed(&picture.path.display().to_string()).into();
                }
            }
        }
    }
    Ok(found)
}

/// Only plain files are written, and none outside the folder.
fn unpack(path: &Path, folder: &Path) -> Result<()> {
    let mut archive = open(path).map_err(|cause| damaged(path, &cause))?;
    let mut room = limits::TEXT_BYTES;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(|cause| {
            Error::file(path, format!("cannot be unpacked here: {cause}"))
                .fix("Unpack it, and name the folder.")
        })?;
        let Some(name) = entry.enclosed_name().filter(|_| entry.is_file()) else { continue };
        let mut bytes = Vec::new();
        entry.take(room + 1).read_to_end(&mut bytes).map_err(|cause| damaged(path, &cause))?;
        room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
            Error::file(path, format!("unpacks to more than the limit of {} GiB", limits::TEXT_BYTES >> 30))
                .fix("Unpack it, and name the folder.")
        })?;
        let target = folder.join(name);
        let written =
            target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&target, bytes));
        written.map_err(|cause| Error::writing(&target, cause))?;
    }
    Ok(())
}
