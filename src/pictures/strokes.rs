//! Groups ink into digits: connected strokes, joined where they stand in one column.

use super::plane::Plane;

/// Ink fainter than this does not connect strokes, and a blob needs some that is this strong.
const FAINT: f32 = 0.15;
const STRONG: f32 = 0.6;
/// More blobs than this are texture; the largest are kept.
const MOST_BLOBS: usize = 500;

struct Blob {
    pixels: Vec<(usize, usize)>,
    /// Left and top; right and bottom, one past the last pixel.
    from: [usize; 2],
    to: [usize; 2],
}

impl Blob {
    fn new(pixels: Vec<(usize, usize)>) -> Self {
        let from = pixels.iter().fold([usize::MAX; 2], |from, &(x, y)| [from[0].min(x), from[1].min(y)]);
        let to = pixels.iter().fold([0; 2], |to, &(x, y)| [to[0].max(x + 1), to[1].max(y + 1)]);
        Self { pixels, from, to }
    }

    fn side(&self, axis: usize) -> f32 {
        (self.to[axis] - self.from[axis]) as f32
    }

    /// The space between two blobs along an axis; negative where they overlap.
    fn gap(&self, other: &Self, axis: usize) -> f32 {
        self.from[axis].max(other.from[axis]) as f32 - self.to[axis].min(other.to[axis]) as f32
    }

    /// Whether `part`, the smaller, belongs to this digit. `tall` is the height of the writing.
    fn takes(&self, part: &Self, tall: f32) -> bool {
        let (across, down) = (self.gap(part, 0), self.gap(part, 1));
        let stacked = -across > 0.4 * self.side(0).min(part.side(0));
        let fragment = part.side(1) < 0.6 * tall && across < 0.2 * tall;
        down < 0.4 * tall && (stacked || fragment)
    }
}

/// Each digit's ink, cropped, from left to right.
pub fn digits(ink: &Plane) -> Vec<Plane> {
    let mut blobs = connected(ink);
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.pixels.len()));
    blobs.truncate(MOST_BLOBS);
    // The edge of the sheet, or a ruled line, runs from one side of the picture to the other.
    let sides = [ink.width, ink.height];
    let is_edge = |blob: &Blob| {
        (0..2).any(|axis| {
            blob.from[axis] == 0
                && blob.to[axis] == sides[axis]
                && blob.side(1 - axis) < 0.2 * blob.side(axis)
        })
    };
    if !blobs.iter().all(is_edge)
        && blobs.iter().any(|blob| !is_edge(blob) && blob.side(1) < 0.9 * ink.height as f32)
    {
        blobs.retain(|blob| !is_edge(blob));
    }
    let largest = blobs.first().map_or(0, |blob| blob.pixels.len());
    blobs.retain(|blob| blob.pixels.len() * 60 >= largest);
    let tallest = |blobs: &[Blob]| blobs.iter().map(|blob| blob.side(1)).fold(0.0, f32::max);

    let tall = tallest(&blobs);
    let mut digits: Vec<Blob> = Vec::new();
    for blob in blobs {
        let nearest = digits
            .iter_mut()
            .filter(|digit| digit.takes(&blob, tall))
            .min_by(|a, b| a.gap(&blob, 0).total_cmp(&b.gap(&blob, 0)));
        match nearest {
            Some(digit) => *digit = Blob::new([digit.pixels.as_slice(), &blob.pixels].concat()),
            None => digits.push(blob),
        }
    }
    // What is much shorter than the writing, or a speck of a few pixels, is dirt.
    let least = (0.45 * tallest(&digits)).max(5.0).max(ink.width.min(ink.height) as f32 / 80.0);
    digits.retain(|digit| digit.side(1) >= least);
    digits.sort_by_key(|digit| digit.from[0] + digit.to[0]);
    digits.iter().map(|digit| crop(ink, digit)).collect()
}

fn connected(ink: &Plane) -> Vec<Blob> {
    let mut unseen: Vec<bool> = ink.values.iter().map(|&value| value > FAINT).collect();
    let mut blobs = Vec::new();
    for start in (0..ink.values.len()).filter(|&at| ink.values[at] > STRONG) {
        if !std::mem::take(&mut unseen[start]) {
            continue;
        }
        let (mut pixels, mut next) = (vec![(start % ink.width, start / ink.width)], 0);
        while let Some(&(x, y)) = pixels.get(next) {
            next += 1;
            for y in y.saturating_sub(1)..ink.height.min(y + 2) {
                let beside = x.saturating_sub(1)..ink.width.min(x + 2);
                pixels.extend(
                    beside.filter(|x| std::mem::take(&mut unseen[y * ink.width + x])).map(|x| (x, y)),
                );
            }
        }
        blobs.push(Blob::new(pixels));
    }
    blobs
}

fn crop(ink: &Plane, blob: &Blob) -> Plane {
    let mut digit = Plane::from_fn(blob.side(0) as usize, blob.side(1) as usize, |_, _| 0.0);
    for &(x, y) in &blob.pixels {
        digit.values[(y - blob.from[1]) * digit.width + x - blob.from[0]] = ink.at(x, y);
    }
    digit
}
