//! Arrays of numbers, as IDX and npy files hold them, turned into pixels and labels.

use std::fmt::{Debug, Display};
use std::io::Read;
use std::path::Path;

use super::{Images, Labels};
use crate::formats::{FETCH_AGAIN, damaged};
use crate::{Error, Result, limits};

/// Collects pixels as bytes, whether they come from 0 to 255 or from 0 to 1.
///
/// They are taken to run to 1 until one is larger. Errors continue a sentence about the file.
#[derive(Default)]
pub struct Greys {
    bytes: Vec<u8>,
    largest: f32,
    /// Whether any pixel so far lay strictly between 0 and 1, and whether a whole image was so.
    fractions: bool,
    image_of_fractions: bool,
    are_bytes: bool,
}

impl Greys {
    #[inline]
    pub fn push(&mut self, value: f32) -> std::result::Result<(), String> {
        if !(0.0..=self.largest).contains(&value) {
            self.widen(value)?;
        }
        if self.largest > 1.0 {
            self.bytes.push((value + 0.5) as u8);
        } else {
            self.fractions |= value > 0.0 && value < 1.0;
            self.bytes.push((value * 255.0 + 0.5) as u8);
        }
        Ok(())
    }

    #[cold]
    fn widen(&mut self, value: f32) -> std::result::Result<(), String> {
        if !(0.0..=255.0).contains(&value) {
            return Err(format!("has the pixel {value}; pixels run from 0 to 255, or from 0 to 1"));
        }
        if value > 1.0 && self.largest <= 1.0 {
            if self.image_of_fractions {
                return Err(format!("has the pixel {value} after images whose pixels run from 0 to 1"));
            }
            self.bytes.iter_mut().for_each(|byte| *byte /= 128);
        }
        self.largest = value;
        Ok(())
    }

    pub fn end_image(&mut self) {
        self.image_of_fractions = self.fractions && self.largest <= 1.0;
    }

    /// Adds pixels that are bytes already. Their scale is settled at the end.
    fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.are_bytes = true;
    }

    /// Makes them images, which say what scale they had unless that was the usual one.
    pub fn finish(mut self, origin: &Path, size: [usize; 2]) -> std::result::Result<Images, String> {
        if self.are_bytes {
            let brightest = |run: &[u8]| run.iter().copied().max().unwrap_or(0);
            let mut runs = self.bytes.chunks(1 << 16).map(brightest);
            self.largest = runs
                .try_fold(0, |most, run| Some(most.max(run)).filter(|&most| most < 128))
                .unwrap_or(255)
                .into();
            if self.largest == 1.0 {
                self.bytes.iter_mut().for_each(|byte| *byte *= 255);
            }
        }
        if self.largest > 1.0 && self.largest < 2.0 {
            return Err(format!("has pixels up to {}, which fits neither 0 to 1 nor 0 to 255", self.largest));
        }
        let mut images = Images::new(origin.display(), size, self.bytes, None);
        match self.largest {
            0.0 => images.notes.warn(format!("every pixel of {} is 0", origin.display())),
            ..=1.0 => images.notes.tell("pixels run from 0 to 1"),
            largest @ ..128.0 => {
                images.notes.tell(format!("pixels run only to {largest}, and are taken to be out of 255"))
            }
            _ => {}
        }
        Ok(images)
    }
}

/// The height and width of a flat image: square if it can be, else one row.
pub fn shape_of(pixels: usize) -> [usize; 2] {
    if pixels.isqrt().pow(2) == pixels { [pixels.isqrt(); 2] } else { [1, pixels] }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

/// What a header says about the numbers that follow it.
#[derive(Clone, Debug)]
pub struct Array {
    pub kind: Kind,
    pub bytes: usize,
    pub big_endian: bool,
    /// Whether the first index changes fastest, as in Fortran.
    pub column_major: bool,
    pub shape: Vec<u64>,
}

impl Array {
    pub fn images(&self, path: &Path, reader: &mut dyn Read) -> Result<Images> {
        let (count, each) = self.checked_size(path).map_err(|error| match self.shape[..] {
            // MATLAB and some Python code keep the samples along the last axis.
            [height, width, count]
                if height == width
                    && height * width <= limits::PIXELS as u64
                    && (height + 1..=limits::SAMPLES as u64).contains(&count) =>
            {
                transposed(path.display(), &self.shape)
            }
            _ => error,
        })?;
        let size = match self.shape[1..] {
            [_] => shape_of(each),
            [height, width] | [height, width, 1] | [1, height, width] => [height as usize, width as usize],
            _ => {
                return Err(Error::file(
                    path,
                    format!("holds an array of {:?}, not greyscale images", self.shape),
                )
                .fix("Give it as [count, height, width]."));
            }
        };
        let refuse = |problem: String| {
            if (self.kind, self.bytes) == (Kind::Signed, 1) {
                return Error::file(path, format!("is an array of signed bytes (int8), and {problem}")).fix(
                    "If pixels over 127 wrapped round when it was cast, save array.view(\"uint8\"). If 128 was subtracted, add it again.",
                );
            }
            Error::file(path, problem).fix("Store the pixels as they were before any normalisation.")
        };
        let mut greys = Greys::default();
        // Room for what an honest file of moderate size holds; a lying header gets no more.
        greys.bytes.reserve((count * each).min(64 << 20));
        self.for_each_row(path, reader, |row| {
            if (self.kind, self.bytes) == (Kind::Unsigned, 1) {
                greys.extend(row);
                return Ok(());
            }
            self.values(row).try_for_each(|value| greys.push(value as f32)).map_err(refuse)?;
            greys.end_image();
            Ok(())
        })?;
        greys.finish(path, size).map_err(refuse)
    }

    /// One label a row: `pick` finds it among the row's values.
    pub fn labels(
        &self,
        path: &Path,
        reader: &mut dyn Read,
        pick: fn(&[f64]) -> Option<f64>,
    ) -> Result<Labels> {
        let mut labels = Labels::default();
        self.for_each_row(path, reader, |row| {
            let label = pick(&self.values(row).collect::<Vec<_>>())
                .ok_or_else(|| "has rows that are not labels".to_string());
            label.and_then(|label| labels.push_number(label)).map_err(|problem| {
                let fix = if labels.is_full() {
                    "Merge classes, or leave some out."
                } else {
                    "Give one whole number for each image."
                };
                Error::file(path, problem).fix(fix)
            })
        })?;
        Ok(labels)
    }

    /// The rows, and the numbers in each.
    fn checked_size(&self, path: &Path) -> Result<(usize, usize)> {
        let (count, each) = (
            self.shape.first().copied().unwrap_or(0),
            self.shape.iter().skip(1).fold(1, |all: u64, &side| all.saturating_mul(side)),
        );
        let bytes = count.saturating_mul(each).saturating_mul(self.bytes as u64);
        for (claimed, limit, what) in [
            (count, limits::SAMPLES, "samples"),
            (each, limits::PIXELS, "pixels in a sample"),
            (bytes, limits::UNPACKED_BYTES, "bytes"),
        ] {
            if claimed > limit as u64 {
                return Err(Error::file(path, format!("claims {claimed} {what}, and the limit is {limit}"))
                    .fix("If the file is not damaged, use a part of it or smaller images."));
            }
        }
        if bytes == 0 {
            return Err(Error::file(path, "holds no samples").fix(FETCH_AGAIN));
        }
        Ok((count as usize, each as usize))
    }

    fn for_each_row(
        &self,
        path: &Path,
        reader: &mut dyn Read,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (count, each) = self.checked_size(path)?;
        let (mut reader, mut row) =
            (std::io::BufReader::with_capacity(1 << 18, reader), vec![0; each * self.bytes]);
        if self.column_major {
            let mut all = Vec::new();
            let claimed = count * each * self.bytes;
            reader
                .by_ref()
                .take(claimed as u64)
                .read_to_end(&mut all)
                .map_err(|cause| damaged(path, &cause))?;
            if all.len() < claimed {
                return Err(damaged(path, &std::io::ErrorKind::UnexpectedEof.into()));
            }
            let columns = self.stored_columns();
            for sample in 0..count {
                for (number, column) in row.chunks_mut(self.bytes).zip(&columns) {
                    number.copy_from_slice(&all[(column * count + sample) * self.bytes..][..self.bytes]);
                }
                take(&row)?;
            }
        } else {
            for _ in 0..count {
                reader.read_exact(&mut row).map_err(|cause| damaged(path, &cause))?;
                take(&row)?;
            }
        }
        // Reading on also makes an archive verify its checksum.
        match reader.read(&mut [0]).map_err(|cause| damaged(path, &cause))? {
            0 => Ok(()),
            _ => {
                Err(Error::file(path, format!("holds more than the {count} samples that its header claims"))
                    .fix(FETCH_AGAIN))
            }
        }
    }

    /// For each number of a row, which of a column-major array's columns holds it.
    fn stored_columns(&self) -> Vec<usize> {
        let (mut columns, mut stride) = (vec![0], 1);
        for side in self.shape.iter().skip(1).map(|&side| side as usize) {
            columns =
                columns.iter().flat_map(|column| (0..side).map(move |at| column + at * stride)).collect();
            stride *= side;
        }
        columns
    }

    fn values(&self, row: &[u8]) -> impl Iterator<Item = f64> {
        row.chunks_exact(self.bytes).map(|bytes| {
            let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
            let bits =
                if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
            let unused = 64 - 8 * self.bytes;
            match (self.kind, self.bytes) {
                (Kind::Unsigned, _) => bits as f64,
                (Kind::Signed, _) => ((bits << unused) as i64 >> unused) as f64,
                (Kind::Float, 2) => half::f16::from_bits(bits as u16).into(),
                (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
                (Kind::Float, _) => f64::from_bits(bits),
            }
        })
    }
}

fn transposed(origin: impl Display, shape: &[impl Debug]) -> Error {
    Error::new(format!(
        "{origin} is transposed: its shape is {shape:?}, with the samples along the last axis"
    ))
    .fix("Save it with the samples first, as np.moveaxis(array, -1, 0) gives it.")
}

/// Gives images their labels, if there is one for each.
pub fn join(images: Images, labels: Labels, labels_origin: &Path) -> Result<Images> {
    if images.count() != labels.places.len() {
        let [height, width] = images.size;
        if [width, height * width].contains(&labels.places.len()) {
            let mut shape = vec![images.count(), height * width / labels.places.len(), labels.places.len()];
            shape.retain(|&side| side != 1);
            return Err(transposed(&images.origin, &shape));
        }
        return Err(Error::new(format!(
            "{} has {} images, but {} has {} labels",
            images.origin,
            images.count(),
            labels_origin.display(),
            labels.places.len()
        ))
        .fix("They must come from the same set. Fetch both again."));
    }
    Ok(Images { labels: Some(labels), ..images })
}
