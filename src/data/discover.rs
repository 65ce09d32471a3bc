//! Finds the data set in a file or a folder, however its download was unpacked.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::names::{Name, Part, Role};
use super::numbers::join;
use super::numpy::{self, Archive};
use super::{
    Found, Images, Options, Samples, Wanted, csv, emnist, folder, idx, parquet, picture_table, zipped,
};
use crate::files::parent_of;
use crate::formats::{self, FETCH_AGAIN, Format, sniff};
use crate::text::list;
use crate::{Error, Result};

/// Deep enough for `data/MNIST/raw/train-images-idx3-ubyte/`.
const DEPTH: usize = 4;

/// From the quickest to read to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Idx,
    /// An npz file with named arrays.
    Archive,
    /// An npy file, or an npz file with one array.
    Array,
    Table,
    Parquet,
    /// A table that is named as any text might be.
    Text,
}

/// A file that may be part of a data set.
struct Candidate {
    path: PathBuf,
    /// Files with the same `set` belong together.
    set: String,
    part: Part,
    form: Form,
    role: Role,
    /// Why it cannot be read, if its name promised more than it holds.
    fault: Option<Error>,
}

pub fn read(path: &Path, options: &Options, wanted: Wanted) -> Result<Found> {
    if !path.is_dir() {
        return read_file(path, options, wanted);
    }
    let mut files = candidates(path, DEPTH)?;
    // Where one set lies there in several formats, the quickest to read is taken.
    let form = files.iter().map(|file| file.form).min();
    files.retain(|file| Some(file.form) == form);
    if form.is_none_or(|form| form > Form::Archive && form != Form::Parquet)
        && let Some(found) = picture_table::read_folder(path, options, wanted)?
    {
        return Ok(found);
    }
    // Beside folders of pictures, other tables and arrays only describe them.
    if form.is_none_or(|form| form > Form::Archive && form != Form::Parquet && folder::has_classes(path)) {
        return folder::read(path, options, wanted);
    }
    let files = pick_set(path, files, options)?;

    let standard = files[0]
        .path
        .parent()
        .filter(|_| wanted == Wanted::Both && files[0].path.to_string_lossy().contains("t10k-"));
    if let Some(found) = standard.and_then(idx::read_standard) {
        return Ok(found);
    }
    let parts: Vec<Part> = files.iter().map(|file| file.part).collect();
    if form == Some(Form::Archive) && parts.iter().all(|&part| part == parts[0]) {
        return read_file(pick(&files, Role::Images, parts[0])?.unwrap_or(&files[0].path), options, wanted);
    }
    Found::of_parts(&parts, wanted, |part| read_part(&files, part, options))
}

fn candidates(folder: &Path, depth: usize) -> Result<Vec<Candidate>> {
    Ok(folder::files(folder, depth)?.into_iter().filter_map(|file| Candidate::of(file, folder)).collect())
}

/// The files of the only data set, or of the one that `--split` names.
fn pick_set(folder: &Path, files: Vec<Candidate>, options: &Options) -> Result<Vec<Candidate>> {
    let mut sets: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    files.into_iter().for_each(|file| sets.entry(file.set.clone()).or_default().push(file));
    pair_by_letters(&mut sets);
    if sets.values().flatten().any(|file| file.role == Role::Images) {
        sets.retain(|_, files| files.iter().any(|file| file.role == Role::Images));
    }

    let short = |set: &str| {
        if set.is_empty() { "." } else { set.rsplit("emnist-").next().unwrap_or(set) }.to_string()
    };
    let is_unique = |name: &String| sets.keys().filter(|set| short(set) == *name).count() == 1;
    let names: Vec<String> =
        sets.keys().map(|set| Some(short(set)).filter(is_unique).unwrap_or(set.clone())).collect();
    let split = options.split().map(str::to_lowercase);
    let is_named = |(set, name): (&String, &String)| match &split {
        None => true,
        Some(split) if names.contains(split) => name == split,
        Some(split) => set.split(['/', '-']).any(|word| word == split),
    };
    let named: Vec<String> =
        sets.keys().zip(&names).filter(|&pair| is_named(pair)).map(|(set, _)| set.clone()).collect();
    let only = if let [only] = &named[..] { sets.remove(only) } else { None };
    only.ok_or_else(|| {
        Error::file(folder, format!("holds these data sets: {}", list(&names)))
            .fix(format!("Pick one, as in --split {}, or name files with --data and --test-data.", names[0]))
    })
}

/// `mnist_train_100.csv` and `mnist_test_10.csv` are one set, if neither has another partner.
fn pair_by_letters(sets: &mut BTreeMap<String, Vec<Candidate>>) {
    let letters = |set: &str| -> Vec<String> {
        set.split(['/', '-']).filter(|word| word.starts_with(char::is_alphabetic)).map(String::from).collect()
    };
    let only_of = |part: Part| -> Vec<String> {
        sets.iter()
            .filter(|(_, files)| files.iter().all(|file| file.part == part))
            .map(|(set, _)| set.clone())
            .collect()
    };
    let (trains, tests) = (only_of(Part::Train), only_of(Part::Test));
    for train in &trains {
        let alike = |set: &&String| letters(set) == letters(train);
        if let ([_], [test]) = (
            &trains.iter().filter(alike).collect::<Vec<_>>()[..],
            &tests.iter().filter(alike).collect::<Vec<_>>()[..],
        ) {
            let files = sets.remove(*test).unwrap_or_default();
            sets.entry(train.clone()).or_default().extend(files);
        }
    }
}

fn read_file(path: &Path, options: &Options, wanted: Wanted) -> Result<Found> {
    let samples = match sniff(path)? {
        Format::Picture => {
            return Err(Error::file(path, "is one picture, not a data set")
                .fix("Give a folder with a sub-folder for each class, or use `predict`."));
        }
        Format::Text => match picture_table::read_file(path, options)? {
            Some(pictures) => pictures.into(),
            None => corrected(path, csv::read(path, options)?),
        },
        Format::Parquet => parquet::read(&[path], options)?,
        Format::Zip if zipped::is_archive(path) => {
            return zipped::read(path, |folder| read(folder, options, wanted));
        }
        Format::Zip if !Archive::open(path)?.is_one_array() => {
            let mut found = Archive::open(path)?.data_set(wanted)?;
            for samples in found.train.iter_mut().chain(&mut found.test) {
                if let Samples::Arrays(images) = samples {
                    emnist::correct(path, images);
                }
            }
            return Ok(found);
        }
        Format::Idx { .. } | Format::Npy | Format::Zip => {
            let parent = parent_of(path);
            let Some(named) =
                Candidate::by_content(path.into(), parent).filter(|file| file.role == Role::Images)
            else {
                return Err(Error::file(path, "holds labels, not images: it has one dimension")
                    .fix("Give the images file, or the folder of both. In an npz file, name them x_train and y_train. Save one image as [height, width]."));
            };
            let mut siblings = candidates(parent, 1)?;
            siblings.retain(|file| file.set == named.set && file.form == named.form);
            read_arrays(path, pick(&siblings, Role::Labels, named.part)?)?
        }
    };
    Ok(Found::new(Some(samples), None))
}

fn corrected(path: &Path, mut images: Images) -> Samples {
    emnist::correct(path, &mut images);
    images.into()
}

type Reader<T> = fn(&Path, &mut dyn Read) -> Result<T>;

/// Reads the one array in a file, with the reader for IDX or the one for NumPy.
fn array<T>(path: &Path, [of_idx, of_numpy]: [Reader<T>; 2]) -> Result<T> {
    match sniff(path)? {
        Format::Zip => {
            Archive::open(path).and_then(|mut archive| archive.array(&archive.keys[0].clone(), of_numpy))
        }
        Format::Npy => of_numpy(path, &mut formats::open(path)?.bytes),
        _ => of_idx(path, &mut formats::open(path)?.bytes),
    }
}

fn read_arrays(path: &Path, labels: Option<&Path>) -> Result<Samples> {
    let mut images = array(path, [idx::images, numpy::images])?;
    if let Some(labels) = labels {
        images = join(images, array(labels, [idx::labels, numpy::labels])?, labels)?;
        images.notes.tell(format!("labels from {}", labels.display()));
    }
    Ok(corrected(path, images))
}

fn read_part(files: &[Candidate], part: Part, options: &Options) -> Result<Option<Samples>> {
    if files[0].form == Form::Parquet {
        let shards: Vec<&Path> =
            files.iter().filter(|file| file.part == part).map(|file| file.path.as_path()).collect();
        return Ok(Some(parquet::read(&shards, options)?));
    }
    if let [first, second, ..] = distinct_tables(files, part)[..] {
        return Err(Error::new(format!(
            "{} and {} look like one part of one data set",
            first.display(),
            second.display()
        ))
        .fix("Name a file with --data. A table must hold both pixels and labels, so join them if they are in separate files."));
    }
    match (pick(files, Role::Images, part)?, pick(files, Role::Labels, part)?) {
        (Some(images), labels) if matches!(files[0].form, Form::Idx | Form::Array) => {
            read_arrays(images, labels).map(Some)
        }
        (Some(whole), _) => {
            let wanted = if part == Part::Train { Wanted::Both } else { Wanted::Test };
            read_file(whole, options, wanted).map(|found| found.train.or(found.test))
        }
        (None, Some(labels)) => Err(Error::file(labels, "has no images file beside it")
            .fix("Fetch the missing file into the same folder.")),
        (None, None) => Ok(None),
    }
}

/// The tables of a part, without packed copies. `x_train.csv` and `y_train.csv` would be two.
fn distinct_tables(files: &[Candidate], part: Part) -> Vec<&Path> {
    let tables = files.iter().filter(|file| file.part == part && file.form >= Form::Table);
    let mut tables: Vec<&Path> = tables.map(|file| file.path.as_path()).collect();
    tables.dedup_by_key(|path| file_name(path).split('.').next().map(String::from));
    tables
}

/// Chooses among several copies of one file: an undamaged one, and an unpacked one if possible.
fn pick(files: &[Candidate], role: Role, part: Part) -> Result<Option<&Path>> {
    let copies = files.iter().filter(|file| file.role == role && file.part == part);
    match copies.min_by_key(|file| {
        (file.fault.is_some(), formats::open(&file.path).is_ok_and(|source| source.gzipped))
    }) {
        Some(Candidate { fault: Some(fault), .. }) => Err(fault.clone()),
        file => Ok(file.map(|file| file.path.as_path())),
    }
}

impl Candidate {
    fn of(path: PathBuf, root: &Path) -> Option<Self> {
        let is_other = folder::is_named_as_picture(&path) || file_name(&path).contains("submission");
        if is_other { None } else { Self::by_content(path, root) }
    }

    /// The format comes from the content. Only the name can tell training from test.
    fn by_content(path: PathBuf, root: &Path) -> Option<Self> {
        let name = Name::of(&path.strip_prefix(root).unwrap_or(&path).to_string_lossy().replace('\\', "/"));
        let has = |words: &[&str]| words.iter().any(|word| file_name(&path).contains(word));
        let role = |dimensions: usize| match dimensions {
            1 => Role::Labels,
            2 => name.role.unwrap_or(Role::Images),
            _ => Role::Images,
        };
        let of_array = || match array(&path, [numpy::dimensions; 2]) {
            Ok(dimensions) => (Form::Array, role(dimensions), None),
            Err(fault) => (Form::Array, role(2), Some(fault)),
        };
        let (form, role, fault) = match sniff(&path) {
            Ok(Format::Idx { dimensions }) => (Form::Idx, role(dimensions.into()), None),
            Ok(Format::Npy) => of_array(),
            Ok(Format::Zip) if Archive::open(&path).is_ok_and(|archive| archive.is_one_array()) => of_array(),
            Ok(Format::Parquet) => (Form::Parquet, Role::Images, None),
            found if has(&["idx", "ubyte"]) => {
                let fault =
                    found.err().unwrap_or_else(|| Error::file(&path, "is not an IDX file").fix(FETCH_AGAIN));
                (Form::Idx, role(2), Some(fault))
            }
            _ if has(&[".npy"]) => of_array(),
            found if has(&[".npz"]) => (Form::Archive, Role::Images, found.err()),
            found if has(&[".parquet"]) => (Form::Parquet, Role::Images, found.err()),
            found if has(&[".csv", ".tsv"]) => (Form::Table, Role::Images, found.err()),
            Ok(Format::Text) if name.part.is_some() && has(&[".txt"]) => (Form::Text, Role::Images, None),
            _ => return None,
        };
        Some(Self { part: name.part.unwrap_or(Part::Train), set: name.set, form, role, fault, path })
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}
