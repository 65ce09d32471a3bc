//! What `predict --preview` shows: each photo with its digits boxed, and below what the network saw.

use std::path::Path;

use image::{Rgb, RgbImage, imageops};
use imageproc::drawing::{draw_filled_rect_mut, draw_hollow_rect_mut};
use imageproc::rect::Rect;

use super::pictures::{self, ROW_HEIGHT, sheet_width, write_centred};
use crate::document::chart;
use crate::pictures::{Page, Patch};
use crate::{Result, files};

const COLUMNS: usize = 10;
const MARGIN: u32 = 12;
const CAPTION: u32 = 26;
const LABEL: u32 = 17;
const WHITE: Rgb<u8> = Rgb([255; 3]);
const SURE: Rgb<u8> = Rgb([70, 200, 140]);
const UNCERTAIN: Rgb<u8> = Rgb([245, 170, 30]);
const LEFT_OUT: Rgb<u8> = Rgb([225, 30, 90]);

pub struct Photo {
    pub image: RgbImage,
    pub page: Page,
    /// For each glyph, its label and whether that is uncertain.
    pub answers: Vec<(String, bool)>,
    pub caption: String,
}

/// Whether a file has the measures of a preview.
pub fn is_preview(bytes: &[u8]) -> bool {
    pictures::is_sheet(bytes, COLUMNS)
}

/// `photo` gives each of `photos` in turn, so that only one is held at its full size.
pub fn write(
    path: &Path,
    photos: usize,
    photo: impl Fn(usize) -> Result<Photo>,
    samples: &[(RgbImage, String)],
) -> Result<()> {
    let (across, rows_each) = match photos {
        ..=1 => (1, 11),
        2 => (1, 7),
        3..=8 => (2, 4),
        _ => (4, 2),
    };
    let (width, height) = (sheet_width(COLUMNS) / across, rows_each * ROW_HEIGHT);
    let panels: Vec<RgbImage> =
        (0..photos).map(|nth| panel(&photo(nth)?, width, height)).collect::<Result<_>>()?;
    let title = match photos {
        0 => "What the network saw, and its answers",
        _ => {
            "Green marks a confident answer, amber an uncertain one, and red marks ink that was left out. The network saw these:"
        }
    };
    let sheet = pictures::sheet(title, COLUMNS, samples)?;

    let row_height =
        |row: &[RgbImage]| row.iter().map(RgbImage::height).max().unwrap_or(0).next_multiple_of(ROW_HEIGHT);
    let above: u32 = panels.chunks(across as usize).map(row_height).sum();
    let (mut whole, mut top) = (RgbImage::from_pixel(sheet.width(), above + sheet.height(), WHITE), 0);
    for row in panels.chunks(across as usize) {
        for (panel, column) in row.iter().zip(0..) {
            imageops::replace(&mut whole, panel, (column * width).into(), top.into());
        }
        top += row_height(row);
    }
    imageops::replace(&mut whole, &sheet, 0, top.into());
    files::write(path, chart::encode_png(&whole)?)
}

/// A photo below its caption, of this width and at most this height.
fn panel(Photo { image, page, answers, caption }: &Photo, width: u32, height: u32) -> Result<RgbImage> {
    let top = CAPTION + LABEL;
    let scale = ((width - 2 * MARGIN) as f32 / image.width() as f32)
        .min((height - top - MARGIN) as f32 / image.height() as f32)
        .min(8.0);
    let scaled = |length: u32| ((length as f32 * scale) as u32).max(1);
    let mut marked = image.clone();
    for &[x, y] in page.lines.iter().chain(page.left_out.iter().flat_map(|mark| &mark.pixels)) {
        marked.get_pixel_mut_checked(x, y).into_iter().for_each(|pixel| *pixel = LEFT_OUT);
    }
    let marked = imageops::resize(&marked, scaled(image.width()), scaled(image.height()), imageops::Triangle);
    let (mut panel, left) =
        (RgbImage::from_pixel(width, top + marked.height() + MARGIN, WHITE), (width - marked.width()) / 2);
    imageops::replace(&mut panel, &marked, left.into(), top.into());
    write_centred(&mut panel, caption, 16, width - MARGIN, (width / 2, CAPTION / 2))?;

    let outline = |panel: &mut RgbImage, patch: &Patch, colour: Rgb<u8>| {
        let (x, y) = (left + scaled(patch.from[0]), top + scaled(patch.from[1]));
        for gap in [2, 3] {
            let [wide, tall] = [patch.width(), patch.height()].map(|side| scaled(side as u32) + 2 * gap);
            draw_hollow_rect_mut(
                panel,
                Rect::at((x - gap) as i32, (y - gap) as i32).of_size(wide, tall),
                colour,
            );
        }
        (x - 3, y - 3)
    };
    for mark in &page.left_out {
        outline(&mut panel, mark, LEFT_OUT);
    }
    for (digit, (class, uncertain)) in page.glyphs.iter().zip(answers) {
        let (colour, label) =
            if *uncertain { (UNCERTAIN, format!("{class}?")) } else { (SURE, class.clone()) };
        // On a crowded page, full-sized labels would hide the row above.
        let size = (scaled(digit.patch.height() as u32) / 2).clamp(LABEL / 2 + 2, LABEL);
        let room = size * (3 + 6 * label.chars().count().min(12) as u32) / 10;
        let (x, y) = outline(&mut panel, &digit.patch, colour);
        draw_filled_rect_mut(&mut panel, Rect::at(x as i32, (y - size) as i32).of_size(room, size), colour);
        write_centred(&mut panel, &label, size as i32, room + 4, (x + room / 2, y - size / 2))?;
    }
    Ok(panel)
}
