//! Folders of pictures: a sub-folder for each class, perhaps within a folder for each part.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::names::{Name, Part};
use super::picture_set::{PictureSet, Stored};
use super::{Found, Labels, Notes, Options, Wanted};
use crate::formats::{Format, sniff, why_unsupported};
use crate::text::{counted, list};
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
    ["png", "jpg", "jpeg", "bmp", "webp", "heic", "gif", "tif", "tiff", "pgm", "ppm", "pbm"]
        .contains(&extension.as_str())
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
pub fn read(folder: &Path, options: &Options, wanted: Wanted) -> Result<Found> {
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
        if inside.len() > 1 && inside.iter().all(|path| Name::of(&name(path)).part.is_some()) {
            return Err(unclear_parts(&folder, &inside));
        }
        return Ok(Found::new(Some(classes(&folder, &inside, options)?.into()), None));
    }
    if parts.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(unclear_parts(&folder, &inside));
    }
    let kinds: Vec<Part> = parts.iter().map(|(part, ..)| *part).collect();
    let mut found = Found::of_parts(&kinds, wanted, |kind| {
        let part = parts.iter().find(|(part, ..)| *part == kind);
        part.map(|(_, root, inside)| classes(root, inside, options).map(Into::into)).transpose()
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
            .fix("Give IDX, npy, npz, CSV or Parquet files, or a folder with a sub-folder of pictures for each class, or pictures with a table of their labels. Name a zip file itself.")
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

/// Whether the classes are the folders within `outer`, and not those themselves. Where the folders
/// could be read either way, as `writer/digit/` can, `--label-column` must say.
fn are_inner_folders_the_classes(folder: &Path, outer: &[PathBuf], options: &Options) -> Result<bool> {
    let nested: Vec<Vec<PathBuf>> = outer.iter().map(|path| with_pictures(path)).collect::<Result<_>>()?;
    let inner: BTreeSet<String> = nested.iter().flatten().map(|path| name(path)).collect();
    let do_names_recur = inner.len() > 1 && nested.iter().flatten().count() > inner.len();
    let fullest =
        nested.iter().zip(outer).filter(|(own, _)| own.len() > outer.len()).max_by_key(|(own, _)| own.len());
    if options.is_legacy || !do_names_recur && fullest.is_none() {
        return Ok(false);
    }
    match options.label_column() {
        Some("first") => Ok(false),
        Some("last") => Ok(true),
        _ => Err(Error::usage(format!(
            "{} does not show whether its classes are the outer folders ({}) or the inner ones ({})",
            folder.display(),
            list(&outer.iter().map(|path| name(path)).collect::<Vec<_>>()),
            list(&Vec::from_iter(inner))
        ))
        .fix(format!(
            "Give --label-column first for the outer ones, or --label-column last for the inner ones. Or name one folder, as in --data {}.",
            fullest.map_or(&outer[0], |(_, path)| path).display()
        ))),
    }
}

/// The classes take turns, so that `--limit` gets some of each.
fn classes(folder: &Path, inside: &[PathBuf], options: &Options) -> Result<PictureSet> {
    let (mut labels, mut notes, mut class_folders) = (Labels::default(), Notes::default(), inside.to_vec());
    labels.are_folders = true;
    if are_inner_folders_the_classes(folder, inside, options)? {
        class_folders = inside.iter().map(|path| with_pictures(path)).collect::<Result<Vec<_>>>()?.concat();
        let loose = files(folder, 2)?.into_iter().filter(|path| is_picture(path)).count();
        if loose > 0 {
            notes.warn(format!(
                "{} in no inner folder, and so in no class, cannot be used",
                counted(loose, "picture")
            ));
        }
    }
    let mut samples = Vec::new();
    for class in &class_folders {
        samples
            .extend(pictures(class)?.into_iter().enumerate().map(|(turn, path)| (turn, path, name(class))));
    }
    samples.sort_by_key(|&(turn, ..)| turn);
    (samples.iter().try_for_each(|(.., class)| labels.push(class)))
        .map_err(|problem| Error::file(folder, problem).fix("Merge classes, or leave some out."))?;
    let empty =
        entries(folder, 1)?.into_iter().filter(|path| path.is_dir() && inside.binary_search(path).is_err());
    let empty: Vec<String> = empty.map(|path| name(&path)).collect();
    if !empty.is_empty() {
        notes.warn(format!(
            "these folders of {} hold no pictures, so they are not classes: {}",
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
