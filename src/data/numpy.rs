//! NumPy archives with Keras's names: `x_train`, `y_train`, `x_test`, `y_test`. Nothing is unpickled.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use mnist_gpu_kernels::reference::argmax;
use zip::ZipArchive;

use super::numbers::{Array, Kind, join};
use super::source::{FETCH_AGAIN, damaged};
use super::{Found, Images, Wanted, list};
use crate::{Error, Result};

type Archive = ZipArchive<BufReader<File>>;

/// NumPy's own headers are about a hundred bytes.
const HEADER_BYTES: usize = 4096;

pub fn read(path: &Path, wanted: Wanted) -> Result<Found> {
    let file = BufReader::new(File::open(path).map_err(|cause| Error::reading(path, cause))?);
    let mut archive = ZipArchive::new(file).map_err(|cause| {
        Error::file(path, format!("is a damaged or cut-off archive: {cause}")).fix(FETCH_AGAIN)
    })?;
    let test = part(path, &mut archive, "test")?;
    let train =
        if wanted == Wanted::Both || test.is_none() { part(path, &mut archive, "train")? } else { None };
    if train.is_none() && test.is_none() {
        let names: Vec<String> = archive.file_names().map(String::from).collect();
        return Err(Error::file(path, format!("holds {}, but no x_train or x_test", list(&names)))
            .fix("Save arrays with np.savez(file, x_train=..., y_train=...). Unpack any other zip file, and save a spreadsheet as CSV."));
    }
    Ok(Found { train, test })
}

fn part(path: &Path, archive: &mut Archive, part: &str) -> Result<Option<Images>> {
    let Some(images) = array(path, archive, &format!("x_{part}"), Array::images)? else { return Ok(None) };
    let name = format!("y_{part}");
    match array(path, archive, &name, |array, path, reader| array.labels(path, reader, plain_or_one_hot))? {
        Some(labels) => join(images, labels, &path.join(name)).map(Some),
        None => Ok(Some(images)),
    }
}

fn plain_or_one_hot(row: &[f64]) -> Option<f64> {
    match row {
        [label] => Some(*label),
        _ => (row.iter().filter(|&&value| value != 0.0).eq([&1.0])).then(|| argmax(row) as f64),
    }
}

fn array<T>(
    path: &Path,
    archive: &mut Archive,
    name: &str,
    read: fn(&Array, &Path, &mut dyn Read) -> Result<T>,
) -> Result<Option<T>> {
    let file_name = format!("{name}.npy");
    let Some(stored) =
        archive.file_names().find(|stored| stored.eq_ignore_ascii_case(&file_name)).map(String::from)
    else {
        return Ok(None);
    };
    let path = path.join(name);
    let mut entry = archive
        .by_name(&stored)
        .map_err(|cause| Error::file(&path, format!("is damaged: {cause}")).fix(FETCH_AGAIN))?;
    read(&header(&path, &mut entry)?, &path, &mut entry).map(Some)
}

fn header(path: &Path, reader: &mut dyn Read) -> Result<Array> {
    // The parser would allocate whatever length the file claims, so that is looked at first.
    let mut start = [0; 12];
    reader.read_exact(&mut start).map_err(|cause| damaged(path, &cause))?;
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
    if header.order() == npyz::Order::Fortran && header.shape().len() > 1 {
        return Err(
            Error::file(path, "is stored column by column").fix("Save np.ascontiguousarray(array) instead.")
        );
    }
    Ok(Array {
        kind,
        bytes: usize::from(bytes - b'0'),
        big_endian: order == b'>',
        shape: header.shape().to_vec(),
    })
}
