//! Sets one digit's ink into the frame of a sample.

use image::imageops::{self, FilterType};
use image::{ImageBuffer, Luma};

use super::plane::Plane;

/// MNIST's digits fill 20 of 28 pixels, with strokes of about 2.3 of those 20.
const FILL: f32 = 20.0 / 28.0;
const STROKE: f32 = 2.3 / 20.0;
/// Thickening is done at about this size at most, where it is quick.
const WORKING_SIDE: usize = 160;

pub fn sample(digit: &Plane, [height, width]: [usize; 2]) -> Vec<u8> {
    let digit = thickened(&pooled(digit));
    let scale = (FILL * width as f32 / digit.width as f32).min(FILL * height as f32 / digit.height as f32);
    let [new_width, new_height] =
        [digit.width, digit.height].map(|side| ((side as f32 * scale).round() as u32).max(1));
    let image = ImageBuffer::from_fn(digit.width as u32, digit.height as u32, |x, y| {
        Luma([digit.at(x as usize, y as usize)])
    });
    let values = imageops::resize(&image, new_width, new_height, FilterType::CatmullRom).into_raw();
    let fitted = Plane { width: new_width as usize, height: new_height as usize, values };

    let (mass, peak) = (
        fitted.values.iter().sum::<f32>().max(f32::MIN_POSITIVE),
        fitted.quantile(1.0).max(f32::MIN_POSITIVE),
    );
    let centre = |coordinate: &dyn Fn(usize) -> usize| {
        fitted.values.iter().enumerate().map(|(at, value)| coordinate(at) as f32 * value).sum::<f32>() / mass
    };
    let left = (width as f32 / 2.0 - centre(&|at| at % fitted.width)).round() as isize;
    let top = (height as f32 / 2.0 - centre(&|at| at / fitted.width)).round() as isize;
    let frame = Plane::from_fn(width, height, |x, y| fitted.get(x as isize - left, y as isize - top));
    frame.values.iter().map(|value| (value / peak * 255.0).round() as u8).collect()
}

/// Shrinks by taking maxima, which a hairline survives.
fn pooled(digit: &Plane) -> Plane {
    let factor = digit.width.max(digit.height).div_ceil(WORKING_SIDE);
    let block = |x, y| {
        (0..factor * factor)
            .map(|at| digit.get((x * factor + at % factor) as isize, (y * factor + at / factor) as isize))
            .fold(0.0, f32::max)
    };
    Plane::from_fn(digit.width.div_ceil(factor), digit.height.div_ceil(factor), block)
}

/// Draws thin strokes over with a round pen of MNIST's width.
fn thickened(digit: &Plane) -> Plane {
    // A long stroke's area is its width times half its outline.
    let edge = |x: usize, y: usize| {
        let (x, y) = (x as isize, y as isize);
        (digit.get(x, y) - digit.get(x - 1, y)).hypot(digit.get(x, y) - digit.get(x, y - 1))
    };
    let outline: f32 = Plane::from_fn(digit.width + 1, digit.height + 1, edge).values.iter().sum();
    let stroke = 2.0 * digit.values.iter().sum::<f32>() / outline;
    let side = digit.width.max(digit.height) as f32;
    let radius = ((STROKE * side - stroke) / (2.0 * (1.0 - STROKE))).round() as isize;
    if radius < 1 {
        return digit.clone();
    }
    let square = (-radius..=radius).flat_map(|dx| (-radius..=radius).map(move |dy| (dx, dy)));
    let pen: Vec<(isize, isize)> =
        square.filter(|(dx, dy)| dx * dx + dy * dy <= radius * (radius + 1)).collect();
    let covered = |x: usize, y: usize| {
        pen.iter()
            .map(|(dx, dy)| digit.get(x as isize - radius + dx, y as isize - radius + dy))
            .fold(0.0, f32::max)
    };
    Plane::from_fn(digit.width + 2 * radius as usize, digit.height + 2 * radius as usize, covered)
}
