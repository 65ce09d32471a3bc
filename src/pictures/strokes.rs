//! Patches of ink: connected strokes, and the glyphs that are made of them.

use image::{GrayImage, Luma};
use imageproc::region_labelling::{Connectivity, connected_components};

use super::filters::Image;
use super::ink::{Ink, full_contrast};

pub const X: usize = 0;
pub const Y: usize = 1;

#[derive(Clone)]
pub struct Patch {
    pub pixels: Vec<[u32; 2]>,
    /// Left and top; right and bottom, one past the last pixel.
    pub from: [u32; 2],
    pub to: [u32; 2],
}

/// The connected parts of a mask, the largest first. The pixels of each are in row-major order.
pub fn connected(mask: &GrayImage) -> Vec<Patch> {
    // The library cannot label an image of one pixel.
    if mask.len() < 2 {
        return Vec::new();
    }
    let mut parts: Vec<Vec<[u32; 2]>> = Vec::new();
    for (x, y, &Luma([label])) in
        connected_components(mask, Connectivity::Eight, Luma([0])).enumerate_pixels()
    {
        if label > 0 {
            parts.resize(parts.len().max(label as usize), Vec::new());
            parts[label as usize - 1].push([x, y]);
        }
    }
    parts.sort_by_key(|pixels| std::cmp::Reverse(pixels.len()));
    parts.into_iter().map(Patch::new).collect()
}

impl Patch {
    pub fn new(pixels: Vec<[u32; 2]>) -> Self {
        let along = |axis: usize| pixels.iter().map(move |pixel| pixel[axis]);
        let from = [X, Y].map(|axis| along(axis).min().unwrap_or(0));
        let to = [X, Y].map(|axis| along(axis).max().map_or(0, |last| last + 1));
        Self { pixels, from, to }
    }

    pub fn absorb(&mut self, other: Self) {
        self.from = [X, Y].map(|axis| self.from[axis].min(other.from[axis]));
        self.to = [X, Y].map(|axis| self.to[axis].max(other.to[axis]));
        self.pixels.extend(other.pixels);
    }

    pub fn area(&self) -> f32 {
        self.pixels.len() as f32
    }

    pub fn side(&self, axis: usize) -> f32 {
        (self.to[axis] - self.from[axis]) as f32
    }

    pub fn width(&self) -> f32 {
        self.side(X)
    }

    pub fn height(&self) -> f32 {
        self.side(Y)
    }

    pub fn longest_side(&self) -> f32 {
        self.width().max(self.height())
    }

    pub fn middle(&self, axis: usize) -> f32 {
        (self.from[axis] + self.to[axis]) as f32 / 2.0
    }

    /// The side of the box round both.
    pub fn joint_side(&self, other: &Self, axis: usize) -> f32 {
        (self.to[axis].max(other.to[axis]) - self.from[axis].min(other.from[axis])) as f32
    }

    /// The space between their boxes along an axis; negative where they overlap.
    pub fn gap(&self, other: &Self, axis: usize) -> f32 {
        self.from[axis].max(other.from[axis]) as f32 - self.to[axis].min(other.to[axis]) as f32
    }

    /// The contrast in the middle of its strokes.
    pub fn pen(&self, ink: &Ink) -> f32 {
        full_contrast(self.pixels.iter().map(|&[x, y]| ink.contrast[(x, y)][0]))
    }

    /// Its ink alone, from 0 to 1.
    pub fn cropped(&self, ink: &Ink) -> Image {
        let pen = self.pen(ink).max(f32::MIN_POSITIVE);
        let blank = ink.blank(pen);
        self.painted(|x, y| ((ink.contrast[(x, y)][0] - blank) / (pen - blank)).clamp(0.0, 1.0))
    }

    pub fn painted(&self, value: impl Fn(u32, u32) -> f32) -> Image {
        let mut image = Image::new(self.width() as u32, self.height() as u32);
        for &[x, y] in &self.pixels {
            image[(x - self.from[X], y - self.from[Y])] = Luma([value(x, y)]);
        }
        image
    }
}
