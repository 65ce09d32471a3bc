//! Images of floats, and the filters that `imageproc` lacks or has only for small windows.

use std::cell::Cell;

use image::{GrayImage, ImageBuffer, Luma};

pub type Image = ImageBuffer<Luma<f32>, Vec<f32>>;

/// An image of the same size, with these values row by row.
pub fn like(image: &Image, values: impl Iterator<Item = f32>) -> Image {
    let mut result = image.clone();
    result.iter_mut().zip(values).for_each(|(to, value)| *to = value);
    result
}

/// White where the image is above a level.
pub fn above(image: &Image, level: f32) -> GrayImage {
    let mut mask = GrayImage::new(image.width(), image.height());
    mask.iter_mut().zip(image.iter()).for_each(|(to, &value)| *to = if value > level { 255 } else { 0 });
    mask
}

/// The value that this share of all values lies below; 0 if there are none.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> f32 {
    let mut values: Vec<f32> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((last as f32 * share).round() as usize, f32::total_cmp).1
}

pub fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    quantile(values, 0.5)
}

/// The mean width of strokes whose ink runs from 0 to 1: their area over half their outline.
pub fn stroke_width(ink: &Image) -> f32 {
    let at = |x: u32, y: u32| ink.get_pixel_checked(x, y).map_or(0.0, |pixel| pixel[0]);
    let edge = |x: u32, y: u32| {
        let (across, down) = (at(x, y) - at(x.wrapping_sub(1), y), at(x, y) - at(x, y.wrapping_sub(1)));
        (across * across + down * down).sqrt()
    };
    let outline: f32 = (0..=ink.height()).map(|y| (0..=ink.width()).map(|x| edge(x, y)).sum::<f32>()).sum();
    2.0 * ink.iter().sum::<f32>() / outline.max(f32::MIN_POSITIVE)
}

/// Morphological closing: fills in every valley narrower than the square, and leaves slopes and
/// steps as they are. The image's edge is taken to go on for ever.
pub fn closed(image: &Image, radius: u32) -> Image {
    let (width, height, margin) = (image.width() as usize, image.height() as usize, 2 * radius as usize);
    let pitch = width + 2 * margin;
    let mut values = Vec::with_capacity(pitch * (height + 2 * margin));
    for y in 0..height + 2 * margin {
        let row = &image.as_raw()[y.saturating_sub(margin).min(height - 1) * width..][..width];
        values.extend(std::iter::repeat_n(row[0], margin));
        values.extend(row);
        values.extend(std::iter::repeat_n(row[width - 1], margin));
    }
    for stride in [1, pitch] {
        slide(&mut values, margin + 1, stride, |a, b| if a > b { a } else { b });
    }
    for stride in [1, pitch] {
        slide(&mut values, margin + 1, stride, |a, b| if a < b { a } else { b });
    }
    like(image, values.chunks(pitch).flat_map(|row| &row[..width.min(row.len())]).copied())
}

/// Replaces each value by the extreme of the window that begins at it. Each pass doubles the span.
fn slide(values: &mut [f32], window: usize, stride: usize, extreme: impl Fn(f32, f32) -> f32) {
    // With no index to check, the loop is vectorised.
    let values = Cell::from_mut(values).as_slice_of_cells();
    let mut span = 1;
    while span < window {
        let step = span.min(window - span);
        for (value, later) in values.iter().zip(&values[step * stride..]) {
            value.set(extreme(value.get(), later.get()));
        }
        span += step;
    }
}
