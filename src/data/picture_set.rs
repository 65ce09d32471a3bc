//! A data set whose samples are picture files, and the choice of how to prepare them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use image::RgbImage;
use rayon::prelude::*;

use super::{Images, Labels, Notes};
use crate::config::Prepare;
use crate::pictures::{Alphabet, Digit, Fit, MNIST_FILL, Preparation, common_fill, file};
use crate::text::{counted, list};
use crate::{Error, Result, limits};

/// The size of samples when the pictures have none in common, or digits are cut from them.
const COMMON_SIZE: [usize; 2] = [28, 28];
/// The choice is made from this many pictures.
const PROBED: usize = 40;
/// In a smaller picture there is no room round a digit.
const SMALLEST_PHOTO: usize = 12;

#[derive(Debug)]
pub struct Stored {
    pub path: PathBuf,
    /// If they lie within another file, and `path` is only their name.
    pub bytes: Option<Vec<u8>>,
}

impl Stored {
    fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        self.bytes.as_deref().map_or_else(|| file::read(&self.path).map(Cow::from), |bytes| Ok(bytes.into()))
    }

    fn decode(&self) -> Result<RgbImage> {
        Ok(file::decode(&self.path, &self.bytes()?)?.image)
    }
}

/// There is at least one picture.
#[derive(Debug)]
pub struct PictureSet {
    pub origin: PathBuf,
    pub pictures: Vec<Stored>,
    pub labels: Option<Labels>,
    pub ids: Option<Vec<String>>,
    pub notes: Notes,
}

/// The size that all pictures have, if they do and it is within the limit.
pub fn own_size(sets: &[&PictureSet]) -> Result<Option<[usize; 2]>> {
    let all: Vec<&Stored> = sets.iter().flat_map(|set| &set.pictures).collect();
    let sizes: Vec<_> =
        all.par_iter().map(|stored| file::size(&stored.path, &stored.bytes()?)).collect::<Result<_>>()?;
    Ok(sizes
        .first()
        .copied()
        .filter(|&first| first[0] * first[1] <= limits::PIXELS && sizes.iter().all(|&size| size == first)))
}

impl PictureSet {
    /// The preparation that `wanted` comes to for these pictures, and the size of their samples.
    pub fn choose(&self, wanted: Prepare, own_size: Option<[usize; 2]>) -> Result<(Preparation, [usize; 2])> {
        let raw = (Preparation::Raw, own_size.unwrap_or(COMMON_SIZE));
        if wanted == Prepare::Raw {
            return Ok(raw);
        }
        let count = self.pictures.len().min(PROBED);
        // The classes may take turns, so the pictures are taken in pairs of neighbours.
        let probed = (0..count)
            .into_par_iter()
            .map(|nth| &self.pictures[(nth / 2 * 2) * self.pictures.len() / count + nth % 2]);
        let probed: Vec<RgbImage> = probed.map(Stored::decode).collect::<Result<_>>()?;
        if let Some(size) = own_size {
            let samples: Vec<Vec<u8>> = probed.iter().map(|picture| file::scaled(picture, size)).collect();
            if let Some(fill) = common_fill(samples.iter().map(Vec::as_slice), size) {
                return Ok((Preparation::Digits { fill }, size));
            }
        }
        let digits = (Preparation::Digits { fill: MNIST_FILL }, COMMON_SIZE);
        Ok(if wanted == Prepare::Digits || self.is_handwriting(&probed) { digits } else { raw })
    }

    /// Most show one figure of strokes; and it is dark on paper, or the classes are characters.
    fn is_handwriting(&self, probed: &[RgbImage]) -> bool {
        let are_characters =
            self.labels.iter().flat_map(|labels| &labels.names).all(|name| name.chars().count() == 1);
        let is_written = |picture: &&RgbImage| {
            let is_on_paper = || file::scaled(picture, [1, 1])[0] > 85;
            let is_strokes =
                |digit: &Digit| Fit::of(&digit.sample, COMMON_SIZE).is_some_and(|fit| fit.is_strokes());
            picture.width().min(picture.height()) as usize >= SMALLEST_PHOTO
                && (are_characters || is_on_paper())
                && Preparation::Digits { fill: MNIST_FILL }
                    .read(picture, COMMON_SIZE, Alphabet::Other)
                    .is_ok_and(|page| {
                        matches!(&page.digits[..], [only] if is_strokes(only)) && page.left_out.is_empty()
                    })
        };
        probed.par_iter().filter(is_written).count() * 10 >= probed.len() * 7
    }

    /// One sample for each picture.
    pub fn prepare(
        mut self,
        preparation: Preparation,
        size: [usize; 2],
        alphabet: Alphabet,
    ) -> Result<Images> {
        let most = limits::SAMPLES.min(limits::UNPACKED_BYTES / (size[0] * size[1]));
        if self.pictures.len() > most {
            return Err(Error::file(
                &self.origin,
                format!("has more than the limit of {most} pictures of this size"),
            )
            .fix("Use fewer or smaller pictures."));
        }
        let sample = |stored: &Stored| {
            let picture = stored.decode()?;
            let page =
                preparation.read(&picture, size, alphabet).map_err(|why| why.about(stored.path.display()))?;
            let (found, was_searched) = (page.digits.len(), !page.is_whole);
            Ok((page.largest().unwrap_or_else(|| vec![0; size[0] * size[1]]), found, was_searched))
        };
        let (samples, found, searched): (Vec<Vec<u8>>, Vec<usize>, Vec<bool>) =
            self.pictures.par_iter().map(sample).collect::<Result<Vec<_>>>()?.into_iter().collect();
        for (odd, outcome) in [
            (0..1, "no digits, so they count as blank"),
            (2..usize::MAX, "several digits, of which the largest is taken"),
        ] {
            let shown = |path: &Path| path.strip_prefix(&self.origin).unwrap_or(path).display().to_string();
            let names: Vec<String> = self
                .pictures
                .iter()
                .zip(&found)
                .filter(|(_, found)| odd.contains(found))
                .map(|(stored, _)| shown(&stored.path))
                .collect();
            if !names.is_empty() {
                let (origin, count) = (self.origin.display(), counted(names.len(), "picture"));
                self.notes
                    .warn(format!("in {count} of {origin} there seem to be {outcome}: {}", list(&names)));
            }
        }
        Ok(Images {
            ids: self.ids,
            has_photos: searched.contains(&true),
            notes: self.notes,
            ..Images::new(self.origin.display(), size, samples.concat(), self.labels)
        })
    }
}
