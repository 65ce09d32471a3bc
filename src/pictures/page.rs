//! Reads a page: finds the sheet, its ink, the glyphs in that, and their order.

use image::{RgbImage, imageops};
use imageproc::geometric_transformations::Projection;
use rayon::prelude::*;

use super::finder::{CLASSES, FINDER, Kind, Piece, Verdict};
use super::ink::Ink;
use super::pieces::Strokes;
use super::rows::{self, Glyph, SURE, Sign};
use super::strokes::{Patch, X, Y};
use super::{Alphabet, frame, scene, sheet};
use crate::Result;

/// The page's orientation is judged by so many of its largest strokes.
const PROBED_STROKES: usize = 16;
/// MNIST's 1s are bare strokes, so one with a flag or a foot is narrowed to this share of its height.
const WIDEST_ONE: f32 = 0.14;

/// Places are in the pixels of the picture that was read.
#[derive(Default)]
pub struct Page {
    /// What the model is to classify, in reading order.
    pub digits: Vec<Digit>,
    /// The digits, points and minus signs, in reading order.
    pub glyphs: Vec<Glyph>,
    /// Ink that may be writing but is not read, such as letters.
    pub left_out: Vec<Patch>,
    /// The pixels of ruled lines and frames.
    pub lines: Vec<[u32; 2]>,
    /// The quarter turns, clockwise, that set the writing upright.
    pub turns: usize,
    /// Whether the picture was taken as one sample, and not searched.
    pub is_whole: bool,
}

pub struct Digit {
    pub sample: Vec<u8>,
    /// The number of its pixels.
    pub area: usize,
    /// The finder's probability of each digit, unless the model's classes are others.
    pub second_opinion: Option<[f32; 10]>,
}

impl Page {
    /// The whole picture as one digit.
    pub(super) fn whole(picture: &RgbImage, sample: Vec<u8>) -> Self {
        let patch = Patch::new(vec![[0, 0], [picture.width() - 1, picture.height() - 1]]);
        Self {
            digits: vec![Digit { area: sample.len(), sample, second_opinion: None }],
            glyphs: vec![Glyph { sign: Sign::Digit(0), patch, row: 0, word: 0, doubt: None }],
            is_whole: true,
            ..Self::default()
        }
    }

    /// The sample that stands for the picture where only one can.
    pub fn largest(self) -> Option<Vec<u8>> {
        self.digits.into_iter().max_by_key(|digit| digit.area).map(|digit| digit.sample)
    }
}

/// Each digit becomes a sample of `size`, and fills that share of it.
pub fn read(picture: &RgbImage, size: [usize; 2], fill: f32, alphabet: Alphabet) -> Result<Page> {
    let reader = Reader { size, fill, alphabet };
    if let Some(sheet) = sheet::find(picture) {
        let mut ink = Ink::of(&sheet.image);
        let off_paper = ink.contrast.iter_mut().zip(sheet.paper.iter()).filter(|(_, paper)| **paper == 0);
        off_paper.for_each(|(contrast, _)| *contrast = 0.0);
        let page = reader.read(ink, sheet.to_picture)?;
        // What looked like a blank sheet may be a bold digit.
        if !page.digits.is_empty() {
            return Ok(page);
        }
    }
    reader.read(Ink::of(picture), Projection::scale(1.0, 1.0))
}

struct Reader {
    size: [usize; 2],
    fill: f32,
    alphabet: Alphabet,
}

impl Reader {
    fn read(&self, mut ink: Ink, mut to_picture: Projection) -> Result<Page> {
        let mut contrast = ink.contrast.clone();
        let Some(mut strokes) = Strokes::find(&mut ink, &*FINDER)? else { return Ok(Page::default()) };
        let turns = if self.alphabet == Alphabet::Digits { turns_to_upright(&strokes) } else { 0 };
        if turns > 0 {
            for _ in 0..turns {
                let bottom = contrast.height() as f32 - 1.0;
                to_picture =
                    to_picture * Projection::translate(0.0, bottom) * Projection::rotate(-90f32.to_radians());
                contrast = imageops::rotate90(&contrast);
            }
            ink.contrast = contrast;
            let Some(upright) = Strokes::find(&mut ink, &*FINDER)? else { return Ok(Page::default()) };
            strokes = upright;
        }

        let (pieces, mut rest) = self.sorted(strokes.pieces(self.alphabet, &*FINDER));
        // With no probability of anything, they count as ink that is left out.
        rest.extend(strokes.pale.drain(..).map(|patch| Piece { patch, verdict: Verdict([0.0; CLASSES]) }));
        let glyph = |(number, Piece { patch, verdict }): (usize, &Piece)| Glyph {
            sign: Sign::Digit(number),
            patch: patch.clone(),
            row: 0,
            word: 0,
            // What is narrowed for being a 1 looks like one to the model too, so the finder must be sure of it.
            doubt: (self.chance(verdict) < SURE || self.is_a_one(verdict) && verdict.0[1] < SURE)
                .then_some("its shape is unclear"),
        };
        let (mut glyphs, mut left_out) = rows::read(pieces.iter().enumerate().map(glyph).collect(), rest);
        let mut in_order = Vec::new();
        for glyph in &mut glyphs {
            if let Sign::Digit(number) = &mut glyph.sign {
                in_order.push(&pieces[std::mem::replace(number, in_order.len())]);
            }
        }
        let digits = in_order.into_par_iter().map(|piece| self.digit(piece, &ink)).collect();

        let in_picture = |pixels: &[[u32; 2]]| -> Vec<[u32; 2]> {
            let projected = pixels.iter().map(|pixel| to_picture * (pixel[X] as f32, pixel[Y] as f32));
            projected.map(|(x, y)| [x.round() as u32, y.round() as u32]).collect()
        };
        for patch in glyphs.iter_mut().map(|glyph| &mut glyph.patch).chain(&mut left_out) {
            *patch = Patch::new(in_picture(&patch.pixels));
        }
        Ok(Page { digits, glyphs, left_out, lines: in_picture(&strokes.lines), turns, is_whole: false })
    }

    /// The probability that a piece is one of the model's classes.
    fn chance(&self, verdict: &Verdict) -> f32 {
        verdict.digit() + if self.alphabet == Alphabet::Digits { 0.0 } else { verdict.of(Kind::Other) }
    }

    fn is_a_one(&self, verdict: &Verdict) -> bool {
        self.alphabet == Alphabet::Digits && verdict.0[1] > 0.5 * verdict.digit().max(0.2)
    }

    /// The pieces that the model is to classify, and the rest.
    fn sorted(&self, pieces: Vec<Piece>) -> (Vec<Piece>, Vec<Piece>) {
        let is_read = |Piece { verdict, .. }: &Piece| {
            let chance = self.chance(verdict);
            let is_background = verdict.of(Kind::Background) > 2.0 * chance;
            let is_mark = verdict.of(Kind::Point) + verdict.of(Kind::Minus) > chance;
            chance > verdict.of(Kind::Other).clamp(0.003, 0.05) && !is_background && !is_mark
                || self.alphabet == Alphabet::Other && verdict.of(Kind::Several) > 0.5
        };
        let (mut read, mut rest): (Vec<_>, Vec<_>) = pieces.into_iter().partition(is_read);
        // A picture of one doubtful figure gets an uncertain answer, and not none.
        let is_figure = |at: &usize| {
            [Kind::Background, Kind::Point, Kind::Minus]
                .map(|kind| rest[*at].verdict.of(kind))
                .iter()
                .sum::<f32>()
                < SURE
        };
        let largest = (0..rest.len()).filter(is_figure).max_by_key(|&at| rest[at].patch.pixels.len());
        if let Some(largest) = largest.filter(|_| read.is_empty()) {
            read.push(rest.remove(largest));
        }
        (read, rest)
    }

    fn digit(&self, Piece { patch, verdict }: &Piece, ink: &Ink) -> Digit {
        let second_opinion = verdict.0.first_chunk().copied().filter(|_| self.alphabet == Alphabet::Digits);
        let cropped = patch.cropped(ink);
        let cropped = if self.is_a_one(verdict) { frame::narrowed(cropped, WIDEST_ONE) } else { cropped };
        Digit {
            sample: frame::sample(&cropped, self.size, self.fill),
            area: patch.pixels.len(),
            second_opinion,
        }
    }
}

/// The page is turned only if that makes digits of clearly more of its strokes.
fn turns_to_upright(Strokes { strokes, scene, .. }: &Strokes) -> usize {
    let writing = strokes.iter().filter(|piece| piece.verdict.of(Kind::Background) < 0.5);
    let probed: Vec<&Piece> = writing.take(PROBED_STROKES).collect();
    let as_it_is: f32 = probed.iter().map(|piece| piece.verdict.digit()).sum();
    let needed = (as_it_is + 2.0).max(as_it_is + 0.3 * probed.len() as f32).max(0.6 * probed.len() as f32);
    if needed > probed.len() as f32 {
        return 0;
    }
    let mut windows: Vec<_> = probed.iter().map(|piece| scene.window(&[&piece.patch])).collect();
    let scores = (1..4).map(|turns| {
        windows.iter_mut().for_each(|window| *window = scene::turned(window));
        (windows.iter().map(|window| FINDER.classify(window).digit()).sum::<f32>(), turns)
    });
    scores.fold((needed, 0), |best, score| if score.0 > best.0 { score } else { best }).1
}
