//! What a picture says: its digits with the model's answers, and its rows as text. The command line, the
//! library and the studio all take it from here.

use crate::pictures::{Digit, Page};
use crate::scoring::predict::Answer;
use crate::text::counted;

/// Where a digit stands in its picture.
pub struct Place {
    /// The index of its answer.
    pub digit: usize,
    /// From 1.
    pub row: usize,
    /// The group within the row, from 1.
    pub word: usize,
    /// Left, top, width and height, in the upright picture's pixels.
    pub bounds: [u32; 4],
    doubtful: bool,
}

/// One row of a picture.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TextRow {
    /// Such as `12 345`. A space stands for a wide gap.
    pub text: String,
    /// Whether any of it is in doubt, or the row has ink that was not read.
    pub uncertain: bool,
}

/// A page's digits in reading order. `scale` is the file's pixels for each one of the page.
pub fn places(page: &Page, scale: f32) -> Vec<Place> {
    let place = |(digit, Digit { row, word, patch, doubtful, .. }): (usize, &Digit)| Place {
        digit,
        row: row + 1,
        word: word + 1,
        bounds: [patch.from[0] as f32, patch.from[1] as f32, patch.width(), patch.height()]
            .map(|length| (length * scale).round() as u32),
        doubtful: *doubtful,
    };
    page.digits.iter().enumerate().map(place).collect()
}

/// If some ink was not read, this continues a sentence that the picture's name begins.
pub fn left_out(page: &Page) -> Option<String> {
    let marks = counted(page.marks.len(), "mark");
    (!page.marks.is_empty()).then(|| format!("has ink that is left out: {marks}, such as a point or a minus"))
}

/// A model's answers for the digits of one picture.
#[derive(Clone, Copy)]
pub struct Transcript<'a> {
    pub classes: &'a [String],
    pub answers: &'a [Answer],
}

impl Transcript<'_> {
    pub fn is_uncertain(self, place: &Place) -> bool {
        place.doubtful || self.answers[place.digit].is_weak()
    }

    pub fn rows(self, places: &[Place]) -> Vec<TextRow> {
        let label = |place: &Place| self.classes[self.answers[place.digit].class].as_str();
        let gap = if places.iter().all(|place| label(place).chars().count() == 1) { "" } else { " " };
        let word = |word: &[Place]| word.iter().map(label).collect::<Vec<_>>().join(gap);
        let row = |row: &[Place]| TextRow {
            text: row.chunk_by(|a, b| a.word == b.word).map(word).collect::<Vec<_>>().join(" "),
            uncertain: row.iter().any(|place| self.is_uncertain(place)),
        };
        places.chunk_by(|a, b| a.row == b.row).map(row).collect()
    }
}
