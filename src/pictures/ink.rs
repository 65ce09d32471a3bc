//! Separates ink from paper, whatever their colours and however the light falls.

use image::{GrayImage, Luma, RgbImage};
use imageproc::filter::gaussian_blur_f32;
use imageproc::integral_image::{integral_image, sum_image_pixels};

use super::filters::{Image, closed, like, median, quantile, stroke_width};

/// Ink stands out from the paper by at least this share of the paper's brightness...
const LEAST_CONTRAST: f32 = 0.02;
/// ...and by this many standard deviations of the noise.
const LEAST_SIGNAL: f32 = 9.0;
/// Statistics of the paper are taken from about this many pixels.
const SAMPLED_PIXELS: usize = 100_000;

pub struct Ink {
    /// How much darker than the paper each pixel is, as a share of the paper's brightness.
    pub contrast: Image,
    /// The standard deviation of that on blank paper.
    pub noise: f32,
}

impl Ink {
    pub fn of(picture: &RgbImage) -> Self {
        let (short, long) = (picture.width().min(picture.height()), picture.width().max(picture.height()));
        // Wider than any stroke, even in a picture that is cropped to the digit.
        let widest = (short / 5).max(long / 12).max(2);
        let mut light = dark_on_light(picture, widest);
        let grain = median(light.windows(2).step_by(sampling(&light)).map(|pair| (pair[0] - pair[1]).abs()));
        if short > 64 && grain > 0.002 {
            light = gaussian_blur_f32(&light, 0.8);
        }
        // Once the pen's width is known, a smaller window tells shadows and creases from strokes.
        let rough = Self::within(&light, widest);
        let Some(pen) = rough.pen() else { return rough };
        let stroke =
            stroke_width(&like(&light, rough.contrast.iter().map(|&seen| f32::from(seen > pen / 2.0))));
        match ((3.0 * stroke) as u32).max(long / 60) {
            radius if radius < widest => Self::within(&light, radius),
            _ => rough,
        }
    }

    /// Closing paints the strokes over with the paper beside them. Light multiplies, so divide.
    fn within(light: &Image, radius: u32) -> Self {
        let paper = closed(light, radius);
        let darkness =
            like(light, paper.iter().zip(light.iter()).map(|(paper, seen)| (paper - seen) / paper.max(0.2)));
        let sampled = || darkness.iter().step_by(sampling(light)).copied();
        let floor = quantile(sampled(), 0.4);
        Self {
            noise: quantile(sampled().map(|value| (value - floor).abs()), 0.4) / 0.524,
            contrast: like(light, darkness.iter().map(|value| (value - floor).max(0.0))),
        }
    }

    /// The contrast in the middle of the strokes, or `None` if nothing stands out.
    pub fn pen(&self) -> Option<f32> {
        Some(full_contrast(self.contrast.iter().copied())).filter(|&pen| self.stands_out(pen * 1.2))
    }

    pub fn stands_out(&self, contrast: f32) -> bool {
        contrast > LEAST_CONTRAST.max(LEAST_SIGNAL * self.noise)
    }

    /// The contrast that counts as no ink at all, beside a pen's.
    pub fn blank(&self, pen: f32) -> f32 {
        (2.5 * self.noise).min(pen / 2.0)
    }

    /// The contrast from which pixels connect into strokes.
    pub fn faint(&self, pen: f32) -> f32 {
        self.blank(pen) + 0.15 * (pen - self.blank(pen))
    }
}

/// The darkest pixel may be an outlier; the middle of the strokes is not.
pub fn full_contrast(contrasts: impl Iterator<Item = f32> + Clone) -> f32 {
    let peak = contrasts.clone().fold(0.0, f32::max);
    quantile(contrasts.filter(|&contrast| contrast > peak / 2.0), 0.75)
}

/// The step between the pixels that are sampled.
fn sampling(image: &Image) -> usize {
    (image.len() / SAMPLED_PIXELS) | 1
}

/// The channel in which the ink shows best, inverted if the ink is the lighter.
///
/// Strokes are the minority, so they skew the differences from the surroundings to their side.
fn dark_on_light(picture: &RgbImage, radius: u32) -> Image {
    let channel = |weights: [u32; 3]| {
        let grey = GrayImage::from_fn(picture.width(), picture.height(), |x, y| {
            let weighted =
                picture[(x, y)].0.iter().zip(weights).map(|(&value, weight)| u32::from(value) * weight);
            Luma([(weighted.sum::<u32>() / 256) as u8])
        });
        (skew(&grey, radius), grey)
    };
    // Brightness has the least noise, so one colour has to show the ink twice as well to be taken.
    let (mut skew, mut best) = channel([77, 151, 28]);
    skew *= 8.0;
    for colour in [[256, 0, 0], [0, 256, 0], [0, 0, 256]].map(channel) {
        if colour.0.abs() > skew.abs() {
            (skew, best) = colour;
        }
    }
    let lightness = |grey: u8| f32::from(if skew > 0.0 { 255 - grey } else { grey }) / 255.0;
    Image::from_fn(best.width(), best.height(), |x, y| Luma([lightness(best[(x, y)][0])]))
}

/// The sum of the cubed differences from the surroundings. Those end at the picture's edge, since
/// repeating a dark edge would make all the paper beside it look like light ink.
fn skew(grey: &GrayImage, radius: u32) -> f64 {
    let sums = integral_image::<_, u32>(grey);
    let cube = |(x, y, own): (u32, u32, &Luma<u8>)| {
        let (left, right) = (x.saturating_sub(radius), (x + radius).min(grey.width() - 1));
        let (top, bottom) = (y.saturating_sub(radius), (y + radius).min(grey.height() - 1));
        let [sum] = sum_image_pixels(&sums, left, top, right, bottom);
        (f64::from(own[0]) - f64::from(sum) / f64::from((right - left + 1) * (bottom - top + 1))).powi(3)
    };
    grey.enumerate_pixels().map(cube).sum()
}
