//! From photos and drawings to samples. Training, scoring and prediction all go through
//! [`Preparation::read`], so a model always sees pictures the way it was trained on them.
//!
//! A page is read in this order: `sheet`, `ink`, `lines`, `digits`, `rows`, `frame`.

mod digits;
pub mod file;
mod filters;
mod frame;
mod ink;
mod lines;
mod page;
mod rows;
mod sheet;
mod strokes;

use image::RgbImage;

pub use frame::{Fit, MNIST_FILL, common_fill};
pub use page::{Digit, Page};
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

impl Preparation {
    pub fn read(self, picture: &RgbImage, size: [usize; 2]) -> Page {
        let has_that_size = [picture.height() as usize, picture.width() as usize] == size;
        let fit = || has_that_size.then(|| Fit::of(&file::scaled(picture, size), size)).flatten();
        match self {
            Self::Digits { fill } if !fit().is_some_and(|fit| fit.is_framed(fill)) => {
                page::read(picture, size, fill)
            }
            Self::DigitsUnlessDark if fit().is_none() => page::read(picture, size, MNIST_FILL),
            _ => {
                let whole = Patch::new(vec![[0, 0], [picture.width() - 1, picture.height() - 1]]);
                let digit = Digit {
                    sample: file::scaled(picture, size),
                    row: 0,
                    word: 0,
                    patch: whole,
                    doubtful: false,
                };
                Page { digits: vec![digit], ..Page::default() }
            }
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
