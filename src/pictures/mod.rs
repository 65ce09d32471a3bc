//! From photos and drawings to samples. Training, scoring and prediction all go through
//! [`Preparation::read`], so a model always sees pictures the way it was trained on them.
//!
//! A page is read in this order: `sheet`, `ink`, `lines`, `joins`, `cuts`, `rows`, `frame`. From `lines` to
//! `cuts`, the code only proposes, and the network in `finder` decides.

mod cuts;
pub mod file;
mod filters;
pub mod finder;
mod frame;
mod ink;
mod joins;
mod lines;
mod page;
mod pieces;
mod rows;
pub mod scene;
mod sheet;
mod strokes;

use image::RgbImage;

use crate::Result;

pub use frame::{Fit, MNIST_FILL, common_fill};
pub use ink::Ink;
pub use page::{Digit, Page};
pub use pieces::Strokes;
pub use rows::Sign;
pub use strokes::Patch;

/// How a picture becomes samples. It is a property of a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preparation {
    /// Made grey and scaled, as one sample.
    Raw,
    /// Each digit is found, made light on black, scaled to this share of the frame, and centred.
    Digits { fill: f32 },
    /// For models that do not say: as MNIST's digits, but a dark picture of the model's size is raw.
    DigitsUnlessDark,
}

/// What a model's classes are. The finder knows digits, so it has more of a say about those.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alphabet {
    Digits,
    Other,
}

impl Alphabet {
    pub fn of(classes: &[String]) -> Self {
        let are_digits = classes.iter().all(|name| matches!(name.as_bytes(), [b'0'..=b'9']));
        if are_digits { Self::Digits } else { Self::Other }
    }
}

impl Preparation {
    /// The error continues a sentence that the picture's name begins.
    pub fn read(self, picture: &RgbImage, size: [usize; 2], alphabet: Alphabet) -> Result<Page> {
        let has_that_size = [picture.height() as usize, picture.width() as usize] == size;
        let fit = || has_that_size.then(|| Fit::of(&file::scaled(picture, size), size)).flatten();
        match self {
            Self::Digits { fill } if !fit().is_some_and(|fit| fit.is_framed(fill)) => {
                page::read(picture, size, fill, alphabet)
            }
            Self::DigitsUnlessDark if fit().is_none() => page::read(picture, size, MNIST_FILL, alphabet),
            _ => Ok(Page::whole(picture, file::scaled(picture, size))),
        }
    }

    /// Continues "pictures are".
    pub fn describe(self, [height, width]: [usize; 2]) -> String {
        match self {
            Self::Raw => format!("only made grey and scaled to {height}×{width} (--prepare raw)"),
            _ => format!(
                "searched for digits, which are cropped and centred in {height}×{width} (--prepare digits)"
            ),
        }
    }
}
