//! Samples and weights as pictures.

use std::path::Path;

use image::{Rgb, RgbImage, imageops};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::document::chart;
use crate::{Error, Result, files};

/// The side of a sample's square on a sheet, and the room for its caption.
const CELL: u32 = 84;
const GAP: u32 = 8;
const CAPTION: u32 = 22;
const CAPTION_LINE: u32 = 17;
const HEADING: u32 = 34;

/// A picture and its caption.
pub type Captioned = (RgbImage, String);

pub fn grey(pixels: &[u8], [height, width]: [usize; 2]) -> RgbImage {
    RgbImage::from_fn(width as u32, height as u32, |x, y| {
        Rgb([pixels.get(y as usize * width + x as usize).copied().unwrap_or(0); 3])
    })
}

/// Orange where positive and blue where negative, in full at `largest`. Beyond the values it is grey.
pub fn signed(values: &[f32], [height, width]: [usize; 2], largest: f32) -> RgbImage {
    RgbImage::from_fn(width as u32, height as u32, |x, y| {
        let Some(&value) = values.get(y as usize * width + x as usize) else { return Rgb([215; 3]) };
        let full: [u8; 3] = if value > 0.0 { [213, 94, 0] } else { [0, 114, 178] };
        Rgb(full.map(|channel| (255.0 - (value.abs() / largest).min(1.0) * f32::from(255 - channel)) as u8))
    })
}

/// A neuron's incoming weights, or other numbers that belong to pixels, on a scale of their own.
pub fn weights(row: &[f32], size: [usize; 2]) -> RgbImage {
    signed(row, size, row.iter().fold(f32::MIN_POSITIVE, |most, weight| most.max(weight.abs())))
}

/// Whether a file is a PNG with the measures of a sheet.
pub fn is_sheet(bytes: &[u8], columns: usize) -> bool {
    let size = image::ImageReader::with_format(std::io::Cursor::new(bytes), image::ImageFormat::Png)
        .into_dimensions();
    size.is_ok_and(|(width, height)| width == sheet_width(columns) && height % ROW_HEIGHT == HEADING)
}

/// The height of one row of samples. A sheet grows in steps of it.
pub const ROW_HEIGHT: u32 = CELL + CAPTION + GAP;

pub fn sheet_width(columns: usize) -> u32 {
    columns as u32 * (CELL + GAP) + GAP
}

/// A class's name on one line, since each line of a caption gets a line of the sheet.
pub fn one_line(name: &str) -> String {
    name.replace('\n', " ")
}

/// Writes samples in rows of `columns`, enlarged, each above its caption.
pub fn write_sheet(path: &Path, title: &str, columns: usize, samples: &[Captioned]) -> Result<()> {
    files::write(path, chart::encode_png(&sheet(title, columns, samples)?)?)
}

pub fn sheet(title: &str, columns: usize, samples: &[Captioned]) -> Result<RgbImage> {
    let further_lines = samples.iter().map(|(_, caption)| caption.lines().skip(1).count()).max().unwrap_or(0);
    let row_height = ROW_HEIGHT + further_lines as u32 * CAPTION_LINE;
    let (width, height) =
        (sheet_width(columns), HEADING + samples.len().div_ceil(columns) as u32 * row_height);
    let corner = |index: usize| {
        (GAP + (index % columns) as u32 * (CELL + GAP), HEADING + (index / columns) as u32 * row_height)
    };
    let mut sheet = RgbImage::from_pixel(width, height, Rgb([255; 3]));
    write_centred(&mut sheet, title, 19, width, (width / 2, HEADING / 2))?;
    for ((sample, caption), (x, y)) in samples.iter().zip((0..).map(corner)) {
        let side = |side: u32| (side * CELL / sample.width().max(sample.height())).max(1);
        let enlarged =
            imageops::resize(sample, side(sample.width()), side(sample.height()), imageops::Nearest);
        let (left, top) = (x + (CELL - enlarged.width()) / 2, y + (CELL - enlarged.height()) / 2);
        imageops::replace(&mut sheet, &enlarged, left.into(), top.into());
        for (line, y) in caption.lines().zip((y + CELL + CAPTION / 2..).step_by(CAPTION_LINE as usize)) {
            write_centred(&mut sheet, line, 15, CELL + GAP, (x + CELL / 2, y))?;
        }
    }
    Ok(sheet)
}

/// Writes text of a size round a point, shortened to the room that it has.
pub fn write_centred(
    image: &mut RgbImage,
    text: &str,
    size: i32,
    room: u32,
    (x, y): (u32, u32),
) -> Result<()> {
    let (dimensions, style) =
        (image.dimensions(), chart::font(size).pos(Pos::new(HPos::Center, VPos::Center)));
    let area = BitMapBackend::with_buffer(image, dimensions).into_drawing_area();
    area.draw_text(&chart::fitted(text, size, room as i32), &style, (x as i32, y as i32))
        .map_err(|cause| Error::new(format!("a caption cannot be drawn: {cause}")))
}
