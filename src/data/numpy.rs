//! NumPy's npy files and npz archives. Nothing is unpickled.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use super::names::{Name, Part, Role};
use super::numbers::{Array, Kind, join};
use super::{Found, Images, Labels, Wanted};
use crate::formats::{FETCH_AGAIN, damaged};
use crate::text::list;
use crate::{Error, Result};

/// NumPy's own headers are about a hundred bytes.
const HEADER_BYTES: usize = 4096;

pub fn images(path: &Path, reader: &mut dyn Read) -> Result<Images> {
    header(path, reader)?.images(path, reader)
}

/// Plain, or one-hot.
pub fn labels(path: &Path, reader: &mut dyn Read) -> Result<Labels> {
    header(path, reader)?.labels(path, reader, |row| match row {
        [label] => Some(*label),
        _ if row.iter().filter(|&&value| value != 0.0).eq([&1.0]) => {
            row.iter().position(|&value| value == 1.0).map(|class| class as f64)
        }
        _ => None,
    })
}

pub fn dimensions(path: &Path, reader: &mut dyn Read) -> Result<usize> {
    Ok(header(path, reader)?.shape.iter().skip(1).filter(|&&side| side != 1).count() + 1)
}

pub struct Archive<'a> {
    path: &'a Path,
    zip: ZipArchive<BufReader<File>>,
    /// The arrays' names.
    pub keys: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = BufReader::new(File::open(path).map_err(|cause| Error::reading(path, cause))?);
        let zip = ZipArchive::new(file).map_err(|cause| {
            Error::file(path, format!("is a damaged or cut-off archive: {cause}")).fix(FETCH_AGAIN)
        })?;
        let keys: Vec<String> =
            zip.file_names().filter_map(|name| name.strip_suffix(".npy")).map(String::from).collect();
        if keys.is_empty() {
            let is_pickle = zip.file_names().any(|name| name.ends_with(".pkl"));
            return Err(if is_pickle {
                Error::file(path, "is a pickle from torch.save, which is not read")
                    .fix("Load it in Python, and save it with np.savez(file, x_train=..., y_train=...).")
            } else {
                Error::file(path, "is a zip file without NumPy arrays")
                    .fix("If it is a spreadsheet, save it as CSV.")
            });
        }
        Ok(Self { path, zip, keys })
    }

    /// Whether it holds one array whose name says nothing, and so stands for an npy file.
    pub fn is_one_array(&self) -> bool {
        matches!(&self.keys[..], [only] if Name::of(only).part.is_none())
    }

    pub fn array<T>(&mut self, key: &str, read: impl FnOnce(&Path, &mut dyn Read) -> Result<T>) -> Result<T> {
        let path = if self.is_one_array() { self.path.into() } else { self.path.join(key) };
        let mut entry = (self.zip.by_name(&format!("{key}.npy")))
            .map_err(|cause| Error::file(&path, format!("is damaged: {cause}")).fix(FETCH_AGAIN))?;
        read(&path, &mut entry)
    }

    /// By names such as Keras's `x_train` and `y_train`, or MedMNIST's `train_images` and `train_labels`.
    pub fn data_set(&mut self, wanted: Wanted) -> Result<Found> {
        let names: Vec<(String, Name)> = self.keys.iter().map(|key| (key.clone(), Name::of(key))).collect();
        let key = |part: Part, role: Role| {
            let fits = |(_, name): &&(String, Name)| {
                name.part.unwrap_or(Part::Train) == part && name.role == Some(role)
            };
            let mut fitting: Vec<_> = names.iter().filter(fits).collect();
            // `x_train` is meant, and not `x_train_noisy` beside it.
            if fitting.len() > 1 {
                fitting.retain(|(_, name)| name.set.is_empty() && name.part.is_some());
            }
            if let [(only, _)] = fitting[..] { Some(only) } else { None }
        };
        let parts: Vec<Part> = [Part::Train, Part::Test, Part::Validation]
            .into_iter()
            .filter(|&part| key(part, Role::Images).is_some())
            .collect();
        if parts.is_empty() {
            return Err(Error::file(
                self.path,
                format!("holds {}, which does not show its images and labels", list(&self.keys)),
            )
            .fix("Save the arrays with np.savez(file, x_train=..., y_train=...)."));
        }
        Found::of_parts(&parts, wanted, |part| {
            let Some(images_key) = key(part, Role::Images) else { return Ok(None) };
            let images = self.array(images_key, images)?;
            Ok(Some(match key(part, Role::Labels) {
                Some(key) => join(images, self.array(key, labels)?, &self.path.join(key))?.into(),
                None => images.into(),
            }))
        })
    }
}

fn header(path: &Path, reader: &mut dyn Read) -> Result<Array> {
    // The parser would allocate whatever length the file claims, so that is looked at first.
    let mut start = [0; 12];
    reader.read_exact(&mut start).map_err(|cause| damaged(path, &cause))?;
    if !start.starts_with(b"\x93NUMPY") {
        return Err(Error::file(path, "does not begin as a NumPy array does").fix(FETCH_AGAIN));
    }
    let length_bytes = if start[6] == 1 { &start[8..10] } else { &start[8..] };
    if length_bytes.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte)) > HEADER_BYTES {
        return Err(Error::file(path, format!("has a header over the limit of {HEADER_BYTES} bytes"))
            .fix(FETCH_AGAIN));
    }
    let header = npyz::NpyHeader::from_reader(start.chain(reader)).map_err(|cause| damaged(path, &cause))?;
    let description = header.dtype().descr();
    let (order, kind, bytes) = match *description.trim_matches('\'').as_bytes() {
        [order, b'u' | b'b', bytes @ (b'1' | b'2' | b'4' | b'8')] => (order, Kind::Unsigned, bytes),
        [order, b'i', bytes @ (b'1' | b'2' | b'4' | b'8')] => (order, Kind::Signed, bytes),
        [order, b'f', bytes @ (b'2' | b'4' | b'8')] => (order, Kind::Float, bytes),
        _ => {
            return Err(Error::file(path, format!("holds {description}, not plain numbers"))
                .fix("Convert it with .astype(\"uint8\") before saving; pickled objects are never loaded."));
        }
    };
    Ok(Array {
        kind,
        bytes: usize::from(bytes - b'0'),
        big_endian: order == b'>',
        column_major: header.order() == npyz::Order::Fortran,
        shape: header.shape().to_vec(),
    })
}
