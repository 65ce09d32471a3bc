//! Reads a page: finds the sheet, its ink, the digits in that, and their order.

use image::RgbImage;
use imageproc::geometric_transformations::Projection;

use super::ink::Ink;
use super::strokes::{Patch, X, Y};
use super::{digits, frame, lines, rows, sheet};

/// Places are in the pixels of the picture that was read.
#[derive(Default)]
pub struct Page {
    /// In reading order.
    pub digits: Vec<Digit>,
    /// Ink that is no digit, such as a decimal point or a minus.
    pub marks: Vec<Patch>,
    /// The pixels of ruled lines and frames.
    pub lines: Vec<[u32; 2]>,
}

pub struct Digit {
    pub sample: Vec<u8>,
    /// From 0.
    pub row: usize,
    /// The group within the row, from 0.
    pub word: usize,
    pub patch: Patch,
    /// Whether it may be a part of a digit, or more than one, or its row has ink that is not read.
    pub doubtful: bool,
}

/// Each digit becomes a sample of `size`, and fills that share of it.
pub fn read(picture: &RgbImage, size: [usize; 2], fill: f32) -> Page {
    let on_sheet = sheet::find(picture).map(|sheet| {
        let mut ink = Ink::of(&sheet.image);
        let off_paper = ink.contrast.iter_mut().zip(sheet.paper.iter()).filter(|(_, paper)| **paper == 0);
        off_paper.for_each(|(contrast, _)| *contrast = 0.0);
        read_ink(ink, sheet.to_picture, size, fill)
    });
    // What looked like a blank sheet may be a bold digit.
    on_sheet
        .filter(|page| !page.digits.is_empty())
        .unwrap_or_else(|| read_ink(Ink::of(picture), Projection::scale(1.0, 1.0), size, fill))
}

fn read_ink(mut ink: Ink, to_picture: Projection, size: [usize; 2], fill: f32) -> Page {
    let in_picture = |pixels: &[[u32; 2]]| -> Vec<[u32; 2]> {
        let projected = pixels.iter().map(|pixel| to_picture * (pixel[X] as f32, pixel[Y] as f32));
        projected.map(|(x, y)| [x.round() as u32, y.round() as u32]).collect()
    };
    let lines = lines::erase(&mut ink);
    let (found, marks) = digits::group(&ink);
    let mut digits = Vec::new();
    for (row, found) in rows::arrange(found).into_iter().enumerate() {
        let is_beside = |mark: &Patch| found.iter().any(|digit| rows::is_beside(mark, &digit.patch));
        let (words, has_marks) = (rows::words(&found, &marks), marks.iter().any(is_beside));
        digits.extend(found.into_iter().zip(words).map(|(digits::Found { patch, doubtful }, word)| Digit {
            sample: frame::sample(&patch.cropped(&ink), size, fill),
            row,
            word,
            patch: Patch::new(in_picture(&patch.pixels)),
            doubtful: doubtful || has_marks,
        }));
    }
    let marks = marks.iter().map(|mark| Patch::new(in_picture(&mark.pixels))).collect();
    Page { digits, marks, lines: in_picture(&lines) }
}
