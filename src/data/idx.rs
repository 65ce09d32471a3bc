//! IDX, the format of MNIST and its relatives: `00 00 type dimensions`, big-endian sizes, data.

use std::io::Read;
use std::path::Path;

use super::numbers::{Array, Kind};
use super::{Found, Images, Labels};
use crate::formats::{FETCH_AGAIN, damaged};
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
    Ok(Array { kind, bytes, big_endian: true, column_major: false, shape })
}

pub fn images(path: &Path, reader: &mut dyn Read) -> Result<Images> {
    header(path, reader)?.images(path, reader)
}

/// QMNIST has eight numbers for each image, the class first.
pub fn labels(path: &Path, reader: &mut dyn Read) -> Result<Labels> {
    header(path, reader)?.labels(path, reader, |row| row.first().copied())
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
    let (train, test) =
        (set(files[0].0, all.trn_img, all.trn_lbl)?, set(files[2].0, all.tst_img, all.tst_lbl)?);
    Some(Found::new(Some(train.into()), Some(test.into())))
}
