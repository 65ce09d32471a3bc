//! Folders of pictures: a sub-folder for each class, perhaps within a folder for each part.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::names::{Name, Part};
use super::picture_set::{PictureSet, Stored};
use super::{Found, Labels, Notes, Wanted};
use crate::formats::{Format, sniff, why_unsupported};
use crate::text::list;
use crate::{Error, Result};

/// Levels of folders that are searched.
const DEPTH: usize = 4;

/// What is in a folder, down to `depth` levels in all, sorted, without what operating systems leave there.
fn entries(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let is_litter = |name: &str| {
        name.starts_with('.')
            || ["thumbs.db", "desktop.ini", "__macosx"].contains(&name.to_lowercase().as_str())
    };
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    // A link may lead nowhere, or back up.
    let is_stray_link = |fault: &walkdir::Error| {
        fault.loop_ancestor().is_some()
            || fault.path().is_some_and(|path| path.is_symlink() && !path.exists())
    };
    let path = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) => Some(Ok(entry.into_path())),
        Err(fault) => (!is_stray_link(&fault)).then(|| Err(Error::reading(folder, fault))),
    };
    walk.into_iter()
        .filter_entry(|entry| !is_litter(&entry.file_name().to_string_lossy()))
        .filter_map(path)
        .collect()
}

pub fn files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    Ok(entries(folder, depth)?.into_iter().filter(|path| path.is_file()).collect())
}

pub fn is_named_as_picture(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ["png", "jpg", "jpeg", "bmp", "webp", "heic", "gif", "tif", "tiff"].contains(&extension.as_str())
}

/// One that is only named as a picture counts, so that it is reported.
fn is_picture(path: &Path) -> bool {
    is_named_as_picture(path) || sniff(path).is_ok_and(|format| format == Format::Picture)
}

/// The pictures in and below a folder.
pub fn pictures(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(files(folder, DEPTH)?.into_iter().filter(|path| is_picture(path)).collect())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The sub-folders that have pictures in or below them.
fn with_pictures(folder: &Path) -> Result<Vec<PathBuf>> {
    let has_pictures =
        |path: &PathBuf| files(path, DEPTH).map(|files| files.iter().any(|file| is_picture(file)));
    let folders = entries(folder, 1)?.into_iter().filter(|path| path.is_dir());
    folders.filter_map(|path| has_pictures(&path).map(|has| has.then_some(path)).transpose()).collect()
}

pub fn has_classes(folder: &Path) -> bool {
    unwrapped(folder).is_ok_and(|(_, inside)| inside.len() > 1)
}

/// Goes down through folders that hold just one, as archives unpack. Gives its sub-folders too.
fn unwrapped(folder: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let (mut folder, mut inside) = (folder.to_owned(), with_pictures(folder)?);
    for _ in 0..DEPTH {
        let [only] = &inside[..] else { break };
        let below = with_pictures(only)?;
        if below.is_empty() {
            // Bare pictures in `test/test/` are not of a class `test`.
            if name(only) == name(&folder) {
                inside.clear();
            }
            break;
        }
        (folder, inside) = (only.clone(), below);
    }
    Ok((folder, inside))
}

/// A part holds classes, and a class holds pictures: so one may be named `train`.
pub fn read(folder: &Path, wanted: Wanted) -> Result<Found> {
    let (folder, inside) = unwrapped(folder)?;
    if inside.is_empty() {
        return Err(no_data_set(&folder));
    }
    let mut parts: Vec<(Part, PathBuf, Vec<PathBuf>)> = Vec::new();
    for path in &inside {
        let (Some(part), (root, classes)) = (Name::of(&name(path)).part, unwrapped(path)?) else { continue };
        if !classes.is_empty() {
            parts.push((part, root, classes));
        }
    }
    // `train/` is meant, and not `train_small/` beside it.
    let is_plain = |root: &Path| {
        root.strip_prefix(&folder)
            .ok()
            .and_then(|path| path.iter().next())
            .is_some_and(|top| Name::of(&top.to_string_lossy()).set.is_empty())
    };
    let plain: Vec<Part> =
        parts.iter().filter(|(_, root, _)| is_plain(root)).map(|(part, ..)| *part).collect();
    parts.retain(|(part, root, _)| is_plain(root) || !plain.contains(part));
    parts.sort();
    if parts.is_empty() {
        let mut set = classes(&folder, &inside)?;
        check_not_parts(&folder, &inside, &mut set.notes)?;
        return Ok(Found::new(Some(set.into()), None));
    }
    if parts.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(unclear_parts(&folder, &inside));
    }
    let kinds: Vec<Part> = parts.iter().map(|(part, ..)| *part).collect();
    let mut found = Found::of_parts(&kinds, wanted, |kind| {
        let part = parts.iter().find(|(part, ..)| *part == kind);
        part.map(|(_, root, inside)| classes(root, inside).map(Into::into)).transpose()
    })?;
    let unread = inside.iter().filter(|path| !parts.iter().any(|(_, root, _)| root.starts_with(path)));
    let unread: Vec<String> = unread.map(|path| name(path)).collect();
    if !unread.is_empty() {
        found.notes.tell(format!(
            "these folders are neither the training nor the test set, and are left out: {}",
            list(&unread)
        ));
    }
    Ok(found)
}

fn no_data_set(folder: &Path) -> Error {
    let foreign = files(folder, DEPTH)
        .ok()
        .and_then(|files| files.iter().take(100).find_map(|file| why_unsupported(file)));
    foreign.unwrap_or_else(|| {
        Error::file(folder, "holds no data set")
            .fix("Give IDX, npy, npz, CSV or Parquet files, or a folder with a sub-folder of pictures for each class.")
    })
}

fn unclear_parts(folder: &Path, inside: &[PathBuf]) -> Error {
    let names: Vec<String> = inside.iter().map(|path| name(path)).collect();
    Error::file(
        folder,
        format!("does not show which of {} is for training and which for testing", list(&names)),
    )
    .fix("Name one with --data and another with --test-data. Each needs a sub-folder for each class.")
}

/// Folders are no classes if they are all named as parts, or all hold the same sub-folders.
fn check_not_parts(folder: &Path, inside: &[PathBuf], notes: &mut Notes) -> Result<()> {
    let below = |path: &PathBuf| {
        with_pictures(path).map(|below| below.iter().map(|path| name(path)).collect::<Vec<_>>())
    };
    let shared = below(&inside[0])?;
    let all_share = shared.len() > 1 && inside.iter().all(|path| below(path).is_ok_and(|own| own == shared));
    let all_named = inside.iter().all(|path| Name::of(&name(path)).part.is_some());
    if inside.len() > 1 && (all_named || all_share && shared.len() >= inside.len()) {
        return Err(unclear_parts(folder, inside));
    }
    if all_share {
        notes.warn(format!(
            "each class holds the folders {}; if those are the classes, name one parent with --data",
            list(&shared)
        ));
    }
    Ok(())
}

/// The classes take turns, so that `--limit` gets some of each.
fn classes(folder: &Path, inside: &[PathBuf]) -> Result<PictureSet> {
    let mut samples = Vec::new();
    for class in inside {
        samples
            .extend(pictures(class)?.into_iter().enumerate().map(|(turn, path)| (turn, path, name(class))));
    }
    samples.sort_by_key(|&(turn, ..)| turn);
    let (mut labels, mut notes) = (Labels::default(), Notes::default());
    (samples.iter().try_for_each(|(.., class)| labels.push(class)))
        .map_err(|problem| Error::file(folder, problem).fix("Merge classes, or leave some out."))?;
    let empty =
        entries(folder, 1)?.into_iter().filter(|path| path.is_dir() && inside.binary_search(path).is_err());
    let empty: Vec<String> = empty.map(|path| name(&path)).collect();
    if !empty.is_empty() {
        notes.warn(format!(
            "these folders of {} hold no pictures, so they are no classes: {}",
            folder.display(),
            list(&empty)
        ));
    }
    let ids = samples
        .iter()
        .map(|(_, path, _)| path.strip_prefix(folder).unwrap_or(path).display().to_string())
        .collect();
    let pictures = samples.into_iter().map(|(_, path, _)| Stored { path, bytes: None }).collect();
    Ok(PictureSet { origin: folder.into(), pictures, labels: Some(labels), ids: Some(ids), notes })
}
