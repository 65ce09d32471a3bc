//! Folders of pictures: a sub-folder for each class, perhaps under `train/` and `test/`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::dataset::Labels;
use super::source::{Format, sniff};
use super::{Found, Images, Wanted, picture};
use crate::{Error, Result, limits};

/// The size that pictures are scaled to when they differ in size, or are too large.
const COMMON_SIZE: [usize; 2] = [28, 28];

/// What is in a folder, sorted, without what operating systems leave there.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_litter = |name: &str| {
        name.starts_with('.')
            || ["thumbs.db", "desktop.ini", "__macosx"].contains(&name.to_lowercase().as_str())
    };
    let entries = std::fs::read_dir(folder)
        .and_then(Iterator::collect::<std::io::Result<Vec<_>>>)
        .map_err(|cause| Error::reading(folder, cause))?;
    let mut paths: Vec<PathBuf> = entries
        .iter()
        .filter(|entry| !is_litter(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    Ok(paths)
}

/// The files in a folder, and in its sub-folders down to `depth` levels in all.
pub fn files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in entries(folder)? {
        if path.is_file() {
            found.push(path);
        } else if depth > 1 && path.is_dir() {
            found.extend(files(&path, depth - 1)?);
        }
    }
    Ok(found)
}

pub fn is_named_as_picture(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ["png", "jpg", "jpeg", "bmp", "webp", "heic", "gif", "tif", "tiff"].contains(&extension.as_str())
}

/// The pictures in and below a folder. One that is only named as a picture counts, so that it is reported.
pub fn pictures(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(files(folder, 4)?
        .into_iter()
        .filter(|path| is_named_as_picture(path) || sniff(path).is_ok_and(|format| format == Format::Picture))
        .collect())
}

pub fn has_classes(folder: &Path) -> bool {
    let has_pictures =
        |path: &&PathBuf| path.is_dir() && pictures(path).is_ok_and(|pictures| !pictures.is_empty());
    entries(folder).is_ok_and(|entries| entries.iter().filter(has_pictures).count() > 1)
}

pub fn read(folder: &Path, wanted: Wanted) -> Result<Found> {
    let inside = entries(folder)?;
    let part = |names: &[&str]| {
        names.iter().find_map(|name| {
            inside.iter().find(|path| {
                path.is_dir() && path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
            })
        })
    };
    let train = part(&["train", "training"]).map(PathBuf::as_path);
    let test = part(&["test", "testing", "val", "valid", "validation"])
        .filter(|_| train.is_some() || inside.len() == 1);
    let (train, mut test) = match (train, test) {
        (None, None) => (Some(classes(folder)?), None),
        _ => (train.map(classes).transpose()?, test.map(|test| classes(test)).transpose()?),
    };
    // Kaggle's test folders hold bare pictures.
    test.take_if(|test| test.samples.is_empty() && train.is_some());

    let all: Vec<&PathBuf> =
        train.iter().chain(&test).flat_map(|part| &part.samples).map(|(path, _)| path).collect();
    let sizes: Vec<[usize; 2]> = all.par_iter().map(|path| picture::size(path)).collect::<Result<_>>()?;
    let Some(&first) = sizes.first() else {
        return Err(Error::file(folder, "holds no data set").fix(
            "Give IDX files, an npz or CSV file, or a folder with a sub-folder of pictures for each class.",
        ));
    };
    let own_size =
        (first[0] * first[1] <= limits::PIXELS && sizes.iter().all(|&size| size == first)).then_some(first);
    let train = train.filter(|part| !part.samples.is_empty() && (wanted == Wanted::Both || test.is_none()));
    Ok(Found {
        train: train.map(|part| part.load(own_size)).transpose()?,
        test: test.map(|part| part.load(own_size)).transpose()?,
    })
}

/// Pictures, with their class names.
struct Part {
    folder: PathBuf,
    samples: Vec<(PathBuf, String)>,
}

/// The classes take turns, so that `--limit` gets some of each.
fn classes(folder: &Path) -> Result<Part> {
    let mut samples = Vec::new();
    for class in entries(folder)?.into_iter().filter(|path| path.is_dir()) {
        let name = class.file_name().unwrap_or_default().to_string_lossy().into_owned();
        samples.extend(
            pictures(&class)?.into_iter().enumerate().map(|(turn, path)| (turn, (path, name.clone()))),
        );
    }
    samples.sort_by_key(|&(turn, _)| turn);
    Ok(Part { folder: folder.into(), samples: samples.into_iter().map(|(_, sample)| sample).collect() })
}

impl Part {
    fn load(self, own_size: Option<[usize; 2]>) -> Result<Images> {
        let size = own_size.unwrap_or(COMMON_SIZE);
        let most = limits::SAMPLES.min(limits::UNPACKED_BYTES / (size[0] * size[1]));
        if self.samples.len() > most {
            return Err(Error::file(
                &self.folder,
                format!("has more than the limit of {most} pictures of this size"),
            )
            .fix("Use fewer or smaller pictures."));
        }
        let mut labels = Labels::default();
        self.samples
            .iter()
            .try_for_each(|(_, class)| labels.push(class))
            .map_err(|problem| Error::file(&self.folder, problem))?;
        let images: Vec<Vec<u8>> = self
            .samples
            .par_iter()
            .map(|(path, _)| Ok(picture::scaled(&picture::open(path)?, size)))
            .collect::<Result<_>>()?;
        let notice = own_size.is_none().then(|| {
            format!("the pictures are large or differ in size, so all are scaled to {}×{}", size[0], size[1])
        });
        Ok(Images {
            notices: notice.into_iter().collect(),
            ..Images::new(self.folder.display(), size, images.concat(), Some(labels))
        })
    }
}
