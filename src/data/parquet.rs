//! Parquet as Hugging Face writes it: a struct `image` of a picture's `bytes` and `path`, and a `label`.

use std::fs::File;
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};

use super::names::{shard, words};
use super::picture_set::{PictureSet, Stored};
use super::{LABEL_NAMES, Labels, Notes, Options};
use crate::error::without_panic;
use crate::formats::FETCH_AGAIN;
use crate::text::list;
use crate::{Error, Result, limits};

/// The label of rows whose class is kept secret.
const UNLABELLED: &str = "-1";

/// Reads the shards of one part, of which there is at least one.
pub fn read(shards: &[&Path], options: &Options) -> Result<PictureSet> {
    let mut set = PictureSet {
        origin: shards[0].into(),
        pictures: Vec::new(),
        labels: None,
        ids: Some(Vec::new()),
        notes: Notes::default(),
    };
    for path in shards {
        // The library panics on some damaged files.
        without_panic(|| read_shard(path, options, &mut set))
            .unwrap_or_else(|cause| Err(damaged(path, cause)))?;
    }
    if set.pictures.is_empty() {
        return Err(Error::file(shards[0], "holds no samples").fix(FETCH_AGAIN));
    }
    let name = shards[0].file_name().unwrap_or_default().to_string_lossy();
    if let Some((_, all)) = shard(&words(&name)).filter(|&(_, all)| all != shards.len()) {
        set.notes.warn(format!("{name} is one of {all} shards, of which {} are read", shards.len()));
    }
    set.labels.take_if(|labels| labels.names == [UNLABELLED]);
    if set.labels.as_ref().is_some_and(|labels| {
        labels.places.len() != set.pictures.len() || labels.names.iter().any(|name| name == UNLABELLED)
    }) {
        return Err(Error::file(shards[0], "has rows without a label").fix("Filter them out."));
    }
    set.ids.take_if(|ids| ids.len() != set.pictures.len());
    Ok(set)
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    if cause.contains("Disabled feature") {
        return Error::file(path, "is Parquet with a compression other than Snappy")
            .fix("Save it again with compression=\"snappy\".");
    }
    Error::file(path, format!("is a damaged or cut-off Parquet file: {cause}")).fix(FETCH_AGAIN)
}

fn read_shard(path: &Path, options: &Options, set: &mut PictureSet) -> Result<()> {
    let failed = |cause: ParquetError| damaged(path, cause);
    let reader = SerializedFileReader::new(File::open(path).map_err(|cause| Error::reading(path, cause))?)
        .map_err(failed)?;
    let metadata = reader.metadata();
    let held: usize = set.pictures.iter().flat_map(|stored| &stored.bytes).map(Vec::len).sum();
    let claimed = metadata
        .row_groups()
        .iter()
        .fold(held as i64, |sum, group| sum.saturating_add(group.total_byte_size()));
    let too_large = || {
        Error::file(path, format!("holds more than the limit of {} samples or 1 GiB", limits::SAMPLES))
            .fix("Use a part of it.")
    };
    if claimed > limits::UNPACKED_BYTES as i64 {
        return Err(too_large());
    }

    let fields = metadata.file_metadata().schema().get_fields();
    let columns: Vec<String> = fields.iter().map(|field| field.name().into()).collect();
    let image = (fields
        .iter()
        .position(|field| field.is_group() && field.get_fields().iter().any(|part| part.name() == "bytes")))
    .ok_or_else(|| {
        Error::file(path, format!("has no column of pictures, only {}", list(&columns)))
            .fix("Save a table of pixels as CSV.")
    })?;
    let label = label_column(path, &columns, image, options)?;
    if let Some(label) = label.filter(|_| set.labels.is_none()) {
        set.notes.tell(format!("the label is the column `{}`", columns[label]));
        let about = metadata
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten()
            .find(|entry| entry.key == "huggingface");
        let meanings = about.and_then(|about| class_names(about.value.as_deref()?, &columns[label]));
        set.labels.insert(Labels::default()).meanings = meanings;
    }

    let mut bytes_held = held;
    for (row, number) in reader.get_row_iter(None).map_err(failed)?.zip(1..) {
        let refuse = |problem: String| {
            Error::new(format!("{}, row {number}, {problem}", path.display())).fix("Filter that row out.")
        };
        let cells = row.map_err(failed)?.into_columns();
        let (Some(Field::Bytes(bytes)), name) =
            (member(&cells[image].1, "bytes"), member(&cells[image].1, "path"))
        else {
            return Err(refuse("has no picture".into()));
        };
        bytes_held += bytes.len();
        if set.pictures.len() == limits::SAMPLES || bytes_held > limits::UNPACKED_BYTES {
            return Err(too_large());
        }
        set.pictures
            .push(Stored { path: path.join(format!("row {number}")), bytes: Some(bytes.data().into()) });
        if let (Some(ids), Some(Field::Str(name))) = (&mut set.ids, name) {
            ids.push(name.clone());
        }
        if let (Some(labels), Some(label)) = (&mut set.labels, label) {
            match &cells[label].1 {
                Field::Str(name) => labels.push(name),
                other => other
                    .to_string()
                    .parse()
                    .map_or(Err("has no label".into()), |number| labels.push_number(number)),
            }
            .map_err(refuse)?;
        }
    }
    Ok(())
}

fn member<'a>(cell: &'a Field, name: &str) -> Option<&'a Field> {
    let Field::Group(group) = cell else { return None };
    Row::get_column_iter(group).find(|(own, _)| *own == name).map(|(_, field)| field)
}

fn label_column(path: &Path, columns: &[String], image: usize, options: &Options) -> Result<Option<usize>> {
    let others: Vec<usize> = (0..columns.len()).filter(|&column| column != image).collect();
    let named =
        |name: &str| others.iter().copied().find(|&column| columns[column].eq_ignore_ascii_case(name));
    let found = match options.label_column() {
        Some(name) => named(name).or(match name {
            "first" => others.first().copied(),
            "last" => others.last().copied(),
            _ => None,
        }),
        None if others.is_empty() => return Ok(None),
        None => LABEL_NAMES.into_iter().find_map(named),
    };
    found.map(Some).ok_or_else(|| {
        Error::file(path, format!("does not show which of {} is the label", list(columns)))
            .fix("Name it with --label-column.")
    })
}

/// From the description of the columns that the `datasets` library leaves in the file.
fn class_names(about: &str, column: &str) -> Option<Vec<String>> {
    let about: serde_json::Value = serde_json::from_str(about).ok()?;
    serde_json::from_value(about["info"]["features"][column]["names"].clone()).ok()
}
