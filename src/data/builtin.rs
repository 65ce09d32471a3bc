//! MNIST, as it is built into the binary.

use std::path::Path;

use flate2::bufread::GzDecoder;

use super::{Found, Images, Wanted, idx};
use crate::Result;

const TRAIN: [&[u8]; 2] = [
    include_bytes!("../../data/train-images-idx3-ubyte.gz"),
    include_bytes!("../../data/train-labels-idx1-ubyte.gz"),
];
const TEST: [&[u8]; 2] = [
    include_bytes!("../../data/t10k-images-idx3-ubyte.gz"),
    include_bytes!("../../data/t10k-labels-idx1-ubyte.gz"),
];

pub fn read(wanted: Wanted) -> Result<Found> {
    let unpack = |[images, labels]: [&[u8]; 2]| -> Result<Images> {
        let name = Path::new("the built-in MNIST");
        let images = idx::images(name, &mut GzDecoder::new(images))?;
        Ok(Images { labels: Some(idx::labels(name, &mut GzDecoder::new(labels))?), ..images })
    };
    let (train, test) = rayon::join(|| (wanted == Wanted::Both).then(|| unpack(TRAIN)), || unpack(TEST));
    Ok(Found::new(train.transpose()?.map(Into::into), Some(test?.into())))
}
