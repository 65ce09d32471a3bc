//! IDX, the format of MNIST and its relatives: `00 00 type dimensions`, big-endian sizes, data.

use std::io::Read;
use std::path::Path;

use super::dataset::Labels;
use super::numbers::{Array, Kind, join};
use super::source::{self, FETCH_AGAIN, damaged};
use super::{Found, Images};
use crate::{Error, Result};

fn header(path: &Path, reader: &mut dyn Read) -> Result<Array> {
    let mut word = || {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| damaged(path, &cause))
    };
    let [first, second, code, dimensions] = word()?;
    let (kind, bytes) = match (first, second, code) {
        (0, 0, 0x08) => (Kind::Unsigned, 1),
        (0, 0, 0x09) => (Kind::Signed, 1),
        (0, 0, 0x0b) => (Kind::Signed, 2),
        (0, 0, 0x0c) => (Kind::Signed, 4),
        (0, 0, 0x0d) => (Kind::Float, 4),
        (0, 0, 0x0e) => (Kind::Float, 8),
        _ => return Err(Error::file(path, "does not begin as an IDX file does").fix(FETCH_AGAIN)),
    };
    let shape =
        (0..dimensions).map(|_| word().map(|size| u32::from_be_bytes(size).into())).collect::<Result<_>>()?;
    Ok(Array { kind, bytes, big_endian: true, shape })
}

pub fn images(path: &Path, reader: &mut dyn Read) -> Result<Images> {
    header(path, reader)?.images(path, reader)
}

/// QMNIST has eight numbers for each image, the class first.
pub fn labels(path: &Path, reader: &mut dyn Read) -> Result<Labels> {
    header(path, reader)?.labels(path, reader, |row| row.first().copied())
}

/// Reads a file of images, and its labels if it has any.
pub fn read(images_path: &Path, labels_path: Option<&Path>) -> Result<Images> {
    let mut set = images(images_path, &mut source::open(images_path)?.bytes)?;
    if let Some(path) = labels_path {
        set = join(set, labels(path, &mut source::open(path)?.bytes)?, path)?;
    }
    // Nothing in an EMNIST file says that it is one, so here the name has to.
    let name = images_path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if let Some(split) = name.strip_prefix("emnist-").or(name.strip_prefix("emnist_")) {
        set_upright(&mut set);
        set.labels
            .iter_mut()
            .flat_map(|labels| &mut labels.names)
            .for_each(|label| *label = emnist_class(split, label));
    }
    Ok(set)
}

/// EMNIST stores its images column by column.
fn set_upright(set: &mut Images) {
    let [stored_rows, stored_cols] = set.size;
    for image in set.pixels.chunks_mut(stored_rows * stored_cols) {
        let stored = image.to_vec();
        for (col, row) in image.chunks_mut(stored_rows).enumerate() {
            row.iter_mut().zip(stored[col..].iter().step_by(stored_cols)).for_each(|(to, &grey)| *to = grey);
        }
    }
    set.size = [stored_cols, stored_rows];
}

fn emnist_class(split: &str, label: &str) -> String {
    let (first, characters) = match split.split(['-', '_']).next() {
        Some("letters") => (1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        Some("balanced" | "bymerge") => (0, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt"),
        Some("byclass") => (0, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"),
        _ => (0, ""),
    };
    let character =
        label.parse::<usize>().ok().and_then(|number| characters.chars().nth(number.checked_sub(first)?));
    character.map_or_else(|| label.into(), String::from)
}

/// The standard four unpacked files, through the `mnist` crate. That panics on anything else, so
/// this gives `None` unless their names, headers and sizes are exactly the standard ones.
pub fn read_standard(folder: &Path) -> Option<Found> {
    let files: [(&str, &[u64]); 4] = [
        ("train-images-idx3-ubyte", &[60_000, 28, 28]),
        ("train-labels-idx1-ubyte", &[60_000]),
        ("t10k-images-idx3-ubyte", &[10_000, 28, 28]),
        ("t10k-labels-idx1-ubyte", &[10_000]),
    ];
    for (name, shape) in files {
        let path = folder.join(name);
        let mut file = std::fs::File::open(&path).ok()?;
        let array = header(&path, &mut file).ok()?;
        let size = 4 + 4 * shape.len() as u64 + shape.iter().product::<u64>();
        (array.kind == Kind::Unsigned && array.shape == shape && file.metadata().ok()?.len() == size)
            .then_some(())?;
    }
    let all = mnist::MnistBuilder::new().base_path(folder.to_str()?).finalize();
    let set = |name: &str, pixels, digits: Vec<u8>| {
        let mut labels = Labels::default();
        digits.into_iter().try_for_each(|digit| labels.push_number(digit.into())).ok()?;
        Some(Images::new(folder.join(name).display(), [28, 28], pixels, Some(labels)))
    };
    Some(Found {
        train: Some(set(files[0].0, all.trn_img, all.trn_lbl)?),
        test: Some(set(files[2].0, all.tst_img, all.tst_lbl)?),
    })
}
