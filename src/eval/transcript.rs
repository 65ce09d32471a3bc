//! What a picture says: its glyphs with the model's answers, and its rows as text. The command line, the
//! library and the studio all take it from here.

use std::fmt;

use crate::network::argmax;
use crate::pictures::{Page, Sign};
use crate::scoring::predict::Answer;
use crate::text::counted;

/// A glyph in its picture.
pub struct Place {
    pub sign: Sign,
    /// From 1.
    pub row: usize,
    /// The group within the row, from 1.
    pub word: usize,
    /// Left, top, width and height, in the upright picture's pixels.
    pub bounds: [u32; 4],
    doubt: Option<&'static str>,
    /// The digit that the finder takes it for.
    second_opinion: Option<usize>,
}

/// One row of a picture.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TextRow {
    /// Such as `-61.4 18`. A space stands for a wide gap.
    pub text: String,
    /// Whether any of it is in doubt, or the row has ink that could not be read.
    pub uncertain: bool,
}

impl fmt::Display for TextRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A page's glyphs in reading order. `scale` is the file's pixels for each one of the page.
pub fn places(page: &Page, scale: f32) -> Vec<Place> {
    let places = page.glyphs.iter().map(|glyph| Place {
        sign: glyph.sign,
        row: glyph.row + 1,
        word: glyph.word + 1,
        bounds: [
            glyph.patch.from[0] as f32,
            glyph.patch.from[1] as f32,
            glyph.patch.width(),
            glyph.patch.height(),
        ]
        .map(|length| (length * scale).round() as u32),
        doubt: glyph.doubt,
        second_opinion: match glyph.sign {
            Sign::Digit(digit) => page.digits[digit].second_opinion.map(|chances| argmax(&chances)),
            Sign::Mark(..) => None,
        },
    });
    places.collect()
}

/// What people should know about how a page was read. Each continues a sentence that its name begins.
pub fn remarks(page: &Page) -> Vec<String> {
    let turn = ["", "a quarter clockwise", "upside down", "a quarter anticlockwise"][page.turns];
    let left_out = counted(page.left_out.len(), "piece");
    let remarks = [
        (page.turns > 0).then(|| format!("was rotated {turn}, so that its writing is upright")),
        (!page.left_out.is_empty()).then(|| format!("has {left_out} of ink left out, such as letters")),
    ];
    remarks.into_iter().flatten().collect()
}

/// A model's answers for the digits of one picture.
#[derive(Clone, Copy)]
pub struct Transcript<'a> {
    pub classes: &'a [String],
    pub answers: &'a [Answer],
}

impl<'a> Transcript<'a> {
    pub fn label(self, sign: Sign) -> &'a str {
        match sign {
            Sign::Digit(digit) => &self.classes[self.answers[digit].class],
            Sign::Mark(mark, _) => mark,
        }
    }

    pub fn is_uncertain(self, place: &Place) -> bool {
        let is_weak = matches!(place.sign, Sign::Digit(digit) if self.answers[digit].is_weak());
        is_weak || self.doubt(place).is_some()
    }

    /// Why a glyph is uncertain, if that is not for a low confidence.
    pub fn doubt(self, place: &Place) -> Option<String> {
        let other = place.second_opinion.filter(|digit| digit.to_string() != self.label(place.sign));
        other.map(|digit| format!("the page reader sees {digit}")).or(place.doubt.map(String::from))
    }

    pub fn rows(self, places: &[Place]) -> Vec<TextRow> {
        let are_characters = places.iter().all(|place| self.label(place.sign).chars().count() == 1);
        let word = |word: &[Place]| {
            let labels: Vec<&str> = word.iter().map(|place| self.label(place.sign)).collect();
            labels.join(if are_characters { "" } else { " " })
        };
        let row = |row: &[Place]| TextRow {
            text: row.chunk_by(|a, b| a.word == b.word).map(word).collect::<Vec<_>>().join(" "),
            uncertain: row.iter().any(|place| self.is_uncertain(place)),
        };
        places.chunk_by(|a, b| a.row == b.row).map(row).collect()
    }
}
