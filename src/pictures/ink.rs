//! Separates ink from paper, whatever their colours and however the light falls.

use image::RgbImage;

use super::plane::Plane;

/// Ink stands out from the paper by at least this share of the paper's brightness...
const LEAST_CONTRAST: f32 = 0.04;
/// ...and by this many standard deviations of the noise.
const LEAST_SIGNAL: f32 = 9.0;

/// Ink from 0 to 1, or `None` if nothing stands out.
pub fn separate(picture: &RgbImage) -> Option<Plane> {
    let (width, height) = (picture.width() as usize, picture.height() as usize);
    // Wider than any stroke, even in a picture that is cropped to the digit.
    let radius = (width.min(height) / 5).max(width.max(height) / 12).max(2);
    let mut light = dark_on_light(picture, radius);
    if width.min(height) > 64 && noise(&light) > 0.002 {
        light = light.blurred(1);
    }
    // Closing paints the strokes over with the paper beside them. Light multiplies, so divide.
    let darkness = light.closed(radius).combine(&light, |paper, seen| (paper - seen) / paper.max(0.2));
    let floor = darkness.quantile(0.4);
    let spread = darkness.map(|value| (value - floor).abs()).quantile(0.4) / 0.524;
    let peak = darkness.quantile(1.0) - floor;
    if peak < LEAST_CONTRAST.max(LEAST_SIGNAL * spread) {
        return None;
    }
    // The darkest pixel may be an outlier; the middle of the strokes is not.
    let strokes: Vec<f32> =
        darkness.values.iter().map(|value| value - floor).filter(|&value| value > peak / 2.0).collect();
    let full = Plane { width: strokes.len(), height: 1, values: strokes }.quantile(0.75);
    let faint = (2.5 * spread).min(full / 2.0);
    Some(darkness.map(|value| ((value - floor - faint) / (full - faint)).clamp(0.0, 1.0)))
}

/// The channel in which the ink shows best, inverted if the ink is the lighter.
///
/// Strokes are the minority, so they skew the differences from the surroundings to their side.
fn dark_on_light(picture: &RgbImage, radius: usize) -> Plane {
    let channel = |weights: [f32; 3]| {
        let value = |x, y| {
            picture
                .get_pixel(x as u32, y as u32)
                .0
                .iter()
                .zip(weights)
                .map(|(&value, weight)| f32::from(value) * weight / 255.0)
                .sum()
        };
        let plane = Plane::from_fn(picture.width() as usize, picture.height() as usize, value);
        let skew: f64 = plane
            .values
            .iter()
            .zip(plane.blurred(radius).values)
            .map(|(value, around)| f64::from(value - around).powi(3))
            .sum();
        (plane, skew)
    };
    // Brightness has the least noise, so one colour has to show the ink twice as well to be taken.
    let (mut best, mut skew) = channel([0.3, 0.59, 0.11]);
    skew *= 8.0;
    for weights in [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]] {
        let colour = channel(weights);
        if colour.1.abs() > skew.abs() {
            (best, skew) = colour;
        }
    }
    if skew > 0.0 { best.map(|value| 1.0 - value) } else { best }
}

/// The typical difference between a pixel and its neighbours.
fn noise(plane: &Plane) -> f32 {
    plane.combine(&plane.blurred(1), |value, around| (value - around).abs()).quantile(0.5)
}
