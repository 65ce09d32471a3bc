//! Samples and weights as pictures.

use std::path::Path;

use image::{Rgb, RgbImage};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::chart;
use crate::model::Layer;
use crate::{Error, Result, files};

/// The side of a sample's square on a sheet, and the room for its caption.
const CELL: u32 = 84;
const GAP: u32 = 8;
const CAPTION: u32 = 22;
const HEADING: u32 = 34;

pub fn grey(pixels: &[u8], [height, width]: [usize; 2]) -> RgbImage {
    RgbImage::from_fn(width as u32, height as u32, |x, y| {
        Rgb([pixels.get(y as usize * width + x as usize).copied().unwrap_or(0); 3])
    })
}

/// A unit's incoming weights: orange where positive, blue where negative.
pub fn weights(layer: &Layer, unit: usize, [height, width]: [usize; 2]) -> RgbImage {
    let row = &layer.weight[unit * layer.inputs..][..layer.inputs];
    let largest = row.iter().fold(f32::MIN_POSITIVE, |most, weight| most.max(weight.abs()));
    RgbImage::from_fn(width as u32, height as u32, |x, y| {
        let weight = row[y as usize * width + x as usize] / largest;
        let full: [u8; 3] = if weight > 0.0 { [213, 94, 0] } else { [0, 114, 178] };
        Rgb(full.map(|channel| (255.0 - weight.abs() * f32::from(255 - channel)) as u8))
    })
}

/// Whether a file is a PNG with the measures of a sheet.
pub fn is_sheet(bytes: &[u8], columns: usize) -> bool {
    let size = image::ImageReader::with_format(std::io::Cursor::new(bytes), image::ImageFormat::Png)
        .into_dimensions();
    size.is_ok_and(|(width, height)| {
        width == columns as u32 * (CELL + GAP) + GAP && height % (CELL + CAPTION + GAP) == HEADING
    })
}

/// Writes samples in rows of `columns`, enlarged, each above its caption.
pub fn write_sheet(path: &Path, title: &str, columns: usize, samples: &[(RgbImage, String)]) -> Result<()> {
    let (columns, rows) = (columns as u32, samples.len().div_ceil(columns) as u32);
    let (width, height) = (columns * (CELL + GAP) + GAP, HEADING + rows * (CELL + CAPTION + GAP));
    let corner = |index: u32| {
        (GAP + index % columns * (CELL + GAP), HEADING + index / columns * (CELL + CAPTION + GAP))
    };
    let mut sheet = RgbImage::from_pixel(width, height, Rgb([255; 3]));
    for ((sample, _), (x, y)) in samples.iter().zip((0..).map(corner)) {
        let side = |side: u32| (side * CELL / sample.width().max(sample.height())).max(1);
        let enlarged = image::imageops::resize(
            sample,
            side(sample.width()),
            side(sample.height()),
            image::imageops::Nearest,
        );
        image::imageops::replace(
            &mut sheet,
            &enlarged,
            (x + (CELL - enlarged.width()) / 2).into(),
            (y + (CELL - enlarged.height()) / 2).into(),
        );
    }
    {
        let area = BitMapBackend::with_buffer(&mut sheet, (width, height)).into_drawing_area();
        let write = |text: &str, size: i32, room: u32, (x, y): (u32, u32)| {
            let style = chart::font(size).pos(Pos::new(HPos::Center, VPos::Center));
            area.draw_text(&chart::fitted(text, size, room as i32), &style, (x as i32, y as i32))
                .map_err(|cause| Error::writing(path, cause))
        };
        write(title, 19, width, (width / 2, HEADING / 2))?;
        for ((_, caption), (x, y)) in samples.iter().zip((0..).map(corner)) {
            write(caption, 15, CELL + GAP, (x + CELL / 2, y + CELL + CAPTION / 2))?;
        }
    }
    files::write(path, chart::encode_png(&sheet)?)
}
