//! Parquet: a row for each image, which is a picture file, a list of pixels, or a column for each pixel.

mod column;
mod schema;

use std::fs::File;
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::names::{shard, words};
use super::numbers::Greys;
use super::picture_set::{PictureSet, Stored};
use super::{Images, Labels, Notes, Options, Samples, emnist, shape_of};
use crate::error::without_panic;
use crate::formats::FETCH_AGAIN;
use crate::{Error, Result, limits};
use column::{Column, Values};
use schema::{Image, Schema};

/// The label of rows whose class is kept secret.
const UNLABELLED: &str = "-1";

/// The rows that have been read of one part's shards.
#[derive(Default)]
struct Rows {
    count: usize,
    /// The bytes that they unpack to.
    bytes: usize,
    pictures: Vec<Stored>,
    greys: Greys,
    /// The height and width of images that are stored as pixels.
    size: Option<[usize; 2]>,
    labels: Option<Labels>,
    ids: Vec<String>,
    notes: Notes,
}

/// Reads the shards of one part, of which there is at least one.
pub fn read(shards: &[&Path], options: &Options) -> Result<Samples> {
    let (mut rows, origin) = (Rows::default(), shards[0]);
    for path in shards {
        // The library panics on some damaged files.
        without_panic(|| rows.add_shard(path, options)).unwrap_or_else(|cause| Err(damaged(path, cause)))?;
    }
    let Rows { count, pictures, greys, size, mut labels, ids, mut notes, .. } = rows;
    if count == 0 {
        return Err(Error::file(origin, "holds no samples").fix(FETCH_AGAIN));
    }
    let name = origin.file_name().unwrap_or_default().to_string_lossy();
    if let Some((_, all)) = shard(&words(&name)).filter(|&(_, all)| all != shards.len()) {
        notes.warn(format!("{name} is one of {all} shards, of which {} are read", shards.len()));
    }
    labels.take_if(|labels| labels.names == [UNLABELLED]);
    if labels.as_ref().is_some_and(|labels| {
        labels.places.len() != count || labels.names.iter().any(|name| name == UNLABELLED)
    }) {
        return Err(Error::file(origin, "has rows without a label").fix("Filter them out."));
    }
    let ids = (ids.len() == count).then_some(ids);
    match size {
        None => Ok(PictureSet { origin: origin.into(), pictures, labels, ids, notes }.into()),
        Some(size) if pictures.is_empty() => {
            let mut images = Images {
                labels,
                ids,
                ..greys.finish(origin, size).map_err(|problem| Error::file(origin, problem))?
            };
            images.notes.gather(&mut notes);
            emnist::correct(origin, &mut images);
            Ok(images.into())
        }
        Some(_) => {
            Err(Error::file(origin, "has some shards of pictures and some of pixels").fix("Keep one kind."))
        }
    }
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    if cause.contains("Disabled feature") {
        return Error::file(path, "is Parquet with a compression other than Snappy, zstd or gzip")
            .fix("Save it again with compression=\"zstd\".");
    }
    Error::file(path, format!("is a damaged or cut-off Parquet file: {cause}")).fix(FETCH_AGAIN)
}

/// One row group of a file.
struct Group<'a> {
    path: &'a Path,
    reader: Box<dyn RowGroupReader + 'a>,
    rows_before: usize,
    rows: usize,
}

impl Group<'_> {
    /// `problem` continues a sentence about one of its rows.
    fn error(&self, row: usize, problem: impl std::fmt::Display) -> Error {
        Error::new(format!("{}, row {}, {problem}", self.path.display(), self.rows_before + row + 1))
            .fix("Filter that row out.")
    }

    /// A column in which every row has a value, and all have as many.
    fn column(&self, leaf: usize, what: &str) -> Result<Column> {
        let column = Column::read(self.reader.as_ref(), leaf).map_err(|cause| damaged(self.path, cause))?;
        if let Some(row) = column.first_null {
            return Err(self.error(row, format!("has no {what}")));
        }
        let count = match &column.values {
            Values::Numbers(numbers) => numbers.len(),
            Values::Bytes(files) => files.len(),
        };
        match column.row_length {
            None => Err(Error::file(self.path, "has lists of pixels of different lengths")
                .fix("Scale the images to one size.")),
            Some(length) if count != length * self.rows => {
                Err(damaged(self.path, "a column is too short or too long"))
            }
            Some(_) => Ok(column),
        }
    }
}

impl Rows {
    fn add_shard(&mut self, path: &Path, options: &Options) -> Result<()> {
        let failed = |cause: ParquetError| damaged(path, cause);
        let file = SerializedFileReader::new(File::open(path).map_err(|cause| Error::reading(path, cause))?)
            .map_err(failed)?;
        let schema = Schema::of(path, file.metadata().file_metadata(), options)?;
        let (mut labels, first) = (Labels::default(), self.count);
        for (index, about) in file.metadata().row_groups().iter().enumerate() {
            let reader = file.get_row_group(index).map_err(failed)?;
            let group =
                Group { path, reader, rows_before: self.count - first, rows: about.num_rows() as usize };
            let values =
                about.columns().iter().fold(0, |sum: i64, column| sum.saturating_add(column.num_values()));
            let stored = if matches!(schema.image, Image::File(_)) { about.total_byte_size() } else { 0 };
            self.bytes = self.bytes.saturating_add(values.max(stored) as usize);
            self.count = self.count.saturating_add(group.rows);
            if self.count > limits::SAMPLES || self.bytes > limits::UNPACKED_BYTES {
                return Err(Error::file(
                    path,
                    format!("holds more than the limit of {} samples or 1 GiB", limits::SAMPLES),
                )
                .fix("Use a part of it."));
            }
            if group.rows == 0 {
                continue;
            }
            self.add_images(&group, &schema.image)?;
            self.ids.extend(
                schema.id.and_then(|leaf| group.column(leaf, "id").ok()).iter().flat_map(Column::texts),
            );
            if let Some((leaf, _)) = schema.label {
                let pushed = match group.column(leaf, "label")? {
                    Column { values: Values::Numbers(numbers), .. } => {
                        numbers.iter().try_for_each(|&number| labels.push_number(number))
                    }
                    words => words.texts().iter().try_for_each(|word| labels.push(word)),
                };
                pushed.map_err(|problem| group.error(labels.places.len() - group.rows_before, problem))?;
            }
        }
        let Some((_, name)) = schema.label else { return Ok(()) };
        self.notes.tell(format!("the label is the column `{name}`"));
        labels.meanings = schema.meanings;
        let Some(earlier) = &mut self.labels else {
            self.labels = Some(labels);
            return Ok(());
        };
        labels.spell_like(earlier);
        let pushed = labels.places.iter().try_for_each(|&place| earlier.push(&labels.names[place as usize]));
        pushed.map_err(|problem| Error::file(path, problem))
    }

    fn add_images(&mut self, group: &Group, image: &Image) -> Result<()> {
        let leaves = match image {
            Image::File(leaf) | Image::List(leaf) => std::slice::from_ref(leaf),
            Image::Pixels(leaves) => leaves,
        };
        let (mut columns, mut length, mut width) = (Vec::new(), 1, 1);
        for &leaf in leaves {
            let column = group.column(leaf, "picture")?;
            (length, width) = (column.row_length.unwrap_or(1), column.inner_length);
            match column.values {
                Values::Numbers(numbers) => {
                    columns.push(numbers.into_iter().map(|number| number as f32).collect::<Vec<_>>())
                }
                Values::Bytes(files) => self.pictures.extend(
                    files.into_iter().zip(group.rows_before + 1..).map(|(bytes, row)| Stored {
                        path: group.path.join(format!("row {row}")),
                        bytes: Some(bytes),
                    }),
                ),
            }
        }
        if columns.is_empty() {
            return Ok(());
        }
        let size = if width > 1 && length.is_multiple_of(width) {
            [length / width, width]
        } else {
            shape_of(length * columns.len())
        };
        if *self.size.get_or_insert(size) != size || size[0] * size[1] > limits::PIXELS {
            return Err(Error::file(
                group.path,
                format!("has images that differ in size, or have over {} pixels", limits::PIXELS),
            )
            .fix("Scale them to one size within the limit."));
        }
        for row in 0..group.rows {
            let mut pixels = columns.iter().flat_map(|column| &column[row * length..][..length]);
            pixels
                .try_for_each(|&pixel| self.greys.push(pixel))
                .map_err(|problem| group.error(row, problem))?;
            self.greys.end_image();
        }
        Ok(())
    }
}
