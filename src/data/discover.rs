//! Finds the data set in a file or a folder, however its download was unpacked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::source::{self, Format, sniff};
use super::{Found, Images, Wanted, csv, folder, idx, list, npz};
use crate::{Error, Result};

/// Deep enough for `data/MNIST/raw/train-images-idx3-ubyte/`.
const DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Images,
    Labels,
    Archive,
    Table,
}

/// A file that may be part of a data set.
struct Candidate {
    path: PathBuf,
    /// Files with the same `set` belong together.
    set: String,
    test: bool,
    role: Role,
    /// Why it cannot be read, if its name promised more than it holds.
    fault: Option<Error>,
}

pub fn read(path: &Path, split: Option<&str>, wanted: Wanted) -> Result<Found> {
    if !path.is_dir() {
        return read_file(path, wanted);
    }
    let mut sets: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    let mut candidates: Vec<Candidate> =
        folder::files(path, DEPTH)?.into_iter().filter_map(|file| Candidate::of(file, path)).collect();
    // Where one set lies there in several formats, the quickest to read is taken.
    let best = [Role::Images, Role::Labels, Role::Archive, Role::Table]
        .into_iter()
        .find(|&role| candidates.iter().any(|file| file.role == role));
    let is_idx = |role| matches!(role, Some(Role::Images | Role::Labels));
    candidates.retain(|file| Some(file.role) == best || is_idx(best) && is_idx(Some(file.role)));
    if candidates.is_empty() || best == Some(Role::Table) && folder::has_classes(path) {
        return folder::read(path, wanted);
    }
    candidates.into_iter().for_each(|file| sets.entry(file.set.clone()).or_default().push(file));

    let short = |set: &String| {
        if set.is_empty() { ".".into() } else { set.rsplit("emnist-").next().unwrap_or(set).to_string() }
    };
    let names: Vec<String> = sets.keys().map(short).collect();
    if let Some(split) = split.map(str::to_lowercase) {
        let exact = names.contains(&split);
        sets.retain(|set, _| {
            if exact { short(set) == split } else { set.split(['/', '-']).any(|word| word == split) }
        });
    }
    let (Some(files), 1) = (sets.values().next(), sets.len()) else {
        return Err(Error::file(path, format!("holds these data sets: {}", list(&names)))
            .fix(format!("Pick one, as in --split {}.", names[0])));
    };

    let standard = files
        .iter()
        .filter_map(|file| file.path.parent())
        .next()
        .filter(|_| wanted == Wanted::Both && files[0].path.to_string_lossy().contains("t10k-"));
    if let Some(found) = standard.and_then(idx::read_standard) {
        return Ok(found);
    }
    if best == Some(Role::Archive) {
        return pick(files, Role::Archive, files[0].test)?
            .map_or_else(|| Ok(Found::default()), |file| npz::read(file, wanted));
    }
    let test = read_part(files, true)?;
    Ok(Found {
        train: if wanted == Wanted::Both || test.is_none() { read_part(files, false)? } else { None },
        test,
    })
}

fn read_file(path: &Path, wanted: Wanted) -> Result<Found> {
    let images = match sniff(path)? {
        Format::Zip => return npz::read(path, wanted),
        Format::Text => csv::read(path)?,
        Format::Picture => {
            return Err(Error::file(path, "is one picture, not a data set")
                .fix("Give a folder with a sub-folder for each class, or use `predict`."));
        }
        Format::Idx { .. } => {
            let parent =
                path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let Some(named) = Candidate::of(path.into(), parent).filter(|file| file.role == Role::Images)
            else {
                return Err(Error::file(path, "holds labels, not images")
                    .fix("Give the images file, or the folder of both."));
            };
            let siblings =
                folder::files(parent, 1)?.into_iter().filter_map(|file| Candidate::of(file, parent));
            let siblings: Vec<Candidate> = siblings.filter(|file| file.set == named.set).collect();
            idx::read(path, pick(&siblings, Role::Labels, named.test)?)?
        }
    };
    Ok(Found { train: Some(images), test: None })
}

fn read_part(files: &[Candidate], test: bool) -> Result<Option<Images>> {
    match (pick(files, Role::Images, test)?, pick(files, Role::Labels, test)?) {
        (Some(images), labels) => idx::read(images, labels).map(Some),
        (None, Some(labels)) => Err(Error::file(labels, "has no images file beside it")
            .fix("Fetch the missing file into the same folder.")),
        (None, None) => pick(files, Role::Table, test)?.map(csv::read).transpose(),
    }
}

/// Of several copies of one file, a sound one, and the unpacked one if there is one.
fn pick(files: &[Candidate], role: Role, test: bool) -> Result<Option<&Path>> {
    let copies = files.iter().filter(|file| file.role == role && file.test == test);
    match copies.min_by_key(|file| {
        (file.fault.is_some(), source::open(&file.path).is_ok_and(|source| source.gzipped))
    }) {
        Some(Candidate { fault: Some(fault), .. }) => Err(fault.clone()),
        file => Ok(file.map(|file| file.path.as_path())),
    }
}

impl Candidate {
    /// The format comes from the content. Only the name can tell training from test.
    fn of(path: PathBuf, root: &Path) -> Option<Self> {
        let relative =
            path.strip_prefix(root).unwrap_or(&path).to_string_lossy().to_lowercase().replace('\\', "/");
        let name = relative.rsplit('/').next()?;
        if folder::is_named_as_picture(&path) || name.contains("submission") {
            return None;
        }
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let by_name = if has(&["label", "idx1"]) { Role::Labels } else { Role::Images };
        let (role, fault) =
            match sniff(&path) {
                Ok(Format::Idx { dimensions: 1 }) => (Role::Labels, None),
                Ok(Format::Idx { dimensions: 2 }) => (by_name, None),
                Ok(Format::Idx { .. }) => (Role::Images, None),
                found if has(&["idx", "ubyte"]) => (
                    by_name,
                    Some(found.err().unwrap_or_else(|| {
                        Error::file(&path, "is not an IDX file").fix(source::FETCH_AGAIN)
                    })),
                ),
                found if has(&[".npz"]) => (Role::Archive, found.err()),
                found if has(&[".csv", ".tsv"]) => (Role::Table, found.err()),
                _ => return None,
            };

        let is_part = |word: &str| ["train", "training", "test", "testing", "t10k"].contains(&word);
        let words =
            |text: &str| text.split(|c: char| !c.is_alphanumeric()).map(String::from).collect::<Vec<_>>();
        let is_generic = |word: &String| {
            ["image", "label", "idx", "ubyte"].iter().any(|start| word.starts_with(start))
                || ["", "gz", "int", "csv", "tsv", "npz", "raw"].contains(&word.as_str())
        };
        let mut set: Vec<String> = relative
            .split('/')
            .map(|step| {
                words(step)
                    .into_iter()
                    .filter(|word| !is_part(word) && !is_generic(word))
                    .collect::<Vec<_>>()
                    .join("-")
            })
            .collect();
        set.retain(|step| !step.is_empty());
        set.dedup();
        let test = words(&relative)
            .iter()
            .rfind(|word| is_part(word))
            .is_some_and(|word| !word.starts_with("train"));
        Some(Self { set: set.join("/"), test, role, fault, path })
    }
}
