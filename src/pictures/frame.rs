//! Sets one digit's ink into the frame of a sample, and tells samples that are so set already.

use image::imageops::{self, FilterType};
use image::{GrayImage, Luma};
use imageproc::distance_transform::euclidean_squared_distance_transform;

use super::filters::{Image, above, like, median, stroke_width};
use super::strokes::{Patch, X, Y};

/// MNIST's digits fill 20 of 28 pixels...
pub const MNIST_FILL: f32 = 20.0 / 28.0;
/// ...with strokes of about 2.3 of those 20.
const STROKE_SHARE: f32 = 2.3 / 20.0;
/// From this share of the pen's contrast, a pixel belongs to its stroke.
const SOLID: f32 = 0.47;
/// From this brightness, a pixel of a sample counts when the width of its strokes is measured.
const LIT: f32 = 0.35;
/// Ink that is anywhere thicker, as a share of the figure's span, is a solid shape. The median is 0.12
/// in MNIST and 0.31 in Fashion-MNIST.
const WIDEST_STROKE: f32 = 0.25;
/// Strokes are thickened at this size, which is quick and still fine enough.
const WORKING_SIDE: f32 = 120.0;
/// A tiny digit gains nothing from more, and a page of thousands of them would take seconds longer.
const MOST_MAGNIFICATION: f32 = 4.0;

/// The digit's longer side takes `fill` of the frame, and its centre of mass is the frame's.
pub fn sample(digit: &Image, [height, width]: [usize; 2], fill: f32) -> Vec<u8> {
    let digit = thickened(&at_working_size(digit));
    let frame = [width as f32, height as f32];
    let sides = [digit.width() as f32, digit.height() as f32];
    let scale = fill * (frame[X] / sides[X]).min(frame[Y] / sides[Y]);
    let [new_width, new_height] = sides.map(|side| ((side * scale).round() as u32).max(1));
    let fitted = imageops::resize(&digit, new_width, new_height, FilterType::CatmullRom);

    let centre = centre_of_mass(&fitted);
    let room = [frame[X] - new_width as f32, frame[Y] - new_height as f32];
    let [left, top] =
        [X, Y].map(|axis| (frame[axis] / 2.0 - centre[axis]).round().clamp(0.0, room[axis].max(0.0)));
    let mut framed = Image::new(width as u32, height as u32);
    imageops::replace(&mut framed, &fitted, left as i64, top as i64);
    let peak = framed.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    framed.iter().map(|value| (value / peak * 255.0).round() as u8).collect()
}

/// Squeezes a figure until its width is at most this share of its height.
pub fn narrowed(figure: Image, share: f32) -> Image {
    let widest = (share * figure.height() as f32).ceil() as u32;
    if figure.width() <= widest {
        return figure;
    }
    let mut narrow = Image::new(widest, figure.height());
    for (x, y, ink) in figure.enumerate_pixels() {
        let most = &mut narrow[(x * widest / figure.width(), y)][0];
        *most = most.max(ink[0]);
    }
    narrow
}

fn centre_of_mass(ink: &Image) -> [f32; 2] {
    let mass = ink.iter().sum::<f32>().max(f32::MIN_POSITIVE);
    let moment =
        |axis: usize| ink.enumerate_pixels().map(|(x, y, ink)| [x, y][axis] as f32 * ink[0]).sum::<f32>();
    [X, Y].map(|axis| moment(axis) / mass)
}

/// Shrinking takes maxima first, which a hairline survives.
fn at_working_size(digit: &Image) -> Image {
    let factor = (digit.width().max(digit.height()) / WORKING_SIDE as u32).max(1);
    let mut pooled = Image::new(digit.width().div_ceil(factor), digit.height().div_ceil(factor));
    for (x, y, ink) in digit.enumerate_pixels() {
        let most = &mut pooled[(x / factor, y / factor)][0];
        *most = most.max(ink[0]);
    }
    let scale = (WORKING_SIDE / pooled.width().max(pooled.height()) as f32).clamp(1.0, MOST_MAGNIFICATION);
    let [width, height] = [pooled.width(), pooled.height()].map(|side| (side as f32 * scale).round() as u32);
    imageops::resize(&pooled, width, height, FilterType::CatmullRom)
}

/// Draws the strokes over with a round pen, to MNIST's width.
fn thickened(digit: &Image) -> Image {
    let solid = like(digit, digit.iter().map(|&ink| f32::from(ink > SOLID)));
    let side = digit.width().max(digit.height()) as f32;
    let radius = ((STROKE_SHARE * side - stroke_width(&solid)) / (2.0 * (1.0 - STROKE_SHARE))).max(0.0);
    let margin = radius.ceil() as u32;
    let mut padded = Image::new(digit.width() + 2 * margin, digit.height() + 2 * margin);
    imageops::replace(&mut padded, &solid, margin.into(), margin.into());
    let squared = euclidean_squared_distance_transform(&above(&padded, 0.5));
    let inked = squared.enumerate_pixels().filter(|(.., squared)| squared[0] <= f64::from(radius * radius));
    let drawn = Patch::new(inked.map(|(x, y, _)| [x, y]).collect());
    if drawn.pixels.is_empty() { digit.clone() } else { drawn.painted(|_, _| 1.0) }
}

/// How a sample of light strokes on black sits in its frame.
pub struct Fit {
    /// The share of the frame that the strokes span, in the direction where that is larger.
    pub fill: f32,
    /// From the middle to the nearer of their centre of mass and their box's, as a share of the frame.
    pub off_centre: f32,
    /// Their width where it is greatest, as a share of their span.
    pub stroke: f32,
}

impl Fit {
    /// `None` unless the sample is something light on black.
    pub fn of(sample: &[u8], [height, width]: [usize; 2]) -> Option<Self> {
        let ink = Image::from_fn(width as u32, height as u32, |x, y| {
            Luma([f32::from(sample[y as usize * width + x as usize]) / 255.0])
        });
        let is_dark = ink.iter().filter(|&&ink| ink < 0.12).count() * 4 > ink.len()
            && median([0, width - 1, ink.len() - width, ink.len() - 1].map(|corner| ink.as_raw()[corner]))
                < 0.12;
        let lit = Patch::new(
            ink.enumerate_pixels().filter(|pixel| pixel.2[0] > 0.12).map(|(x, y, _)| [x, y]).collect(),
        );
        let (frame, centre) = ([width as f32, height as f32], centre_of_mass(&ink));
        let off = |middle: [f32; 2]| {
            [X, Y].map(|axis| (middle[axis] / frame[axis] - 0.5).abs()).into_iter().fold(0.0, f32::max)
        };
        (is_dark && ink.iter().any(|&ink| ink > 0.38)).then(|| Self {
            fill: (lit.width() / frame[X]).max(lit.height() / frame[Y]),
            off_centre: off(centre).min(off([lit.middle(X), lit.middle(Y)])),
            stroke: greatest_width(&ink) / lit.width().max(lit.height()),
        })
    }

    /// Whether it is drawn with a pen, rather than a solid shape.
    pub fn is_strokes(&self) -> bool {
        self.stroke < WIDEST_STROKE
    }

    /// Whether framing it again would change little.
    pub fn is_framed(&self, fill: f32) -> bool {
        self.off_centre < 0.045 && (0.74..1.16).contains(&(self.fill / fill))
    }
}

/// The diameter of the largest disc within the ink, without its rim of pixels, which is most of a
/// stroke in a tiny sample. The mean width would take patterned cloth for thin strokes.
fn greatest_width(ink: &Image) -> f32 {
    let ground = GrayImage::from_fn(ink.width() + 2, ink.height() + 2, |x, y| {
        let pixel = ink.get_pixel_checked(x.wrapping_sub(1), y.wrapping_sub(1));
        Luma([u8::from(pixel.is_none_or(|ink| ink[0] <= LIT))])
    });
    let squared_radius = euclidean_squared_distance_transform(&ground).iter().copied().fold(1.0, f64::max);
    2.0 * (squared_radius.sqrt() as f32 - 1.0)
}

/// The share of the frame that a set's samples fill, if they are centred strokes of one size.
pub fn common_fill<'a>(samples: impl Iterator<Item = &'a [u8]>, size: [usize; 2]) -> Option<f32> {
    let fits: Vec<Option<Fit>> = samples.map(|sample| Fit::of(sample, size)).collect();
    let fill = median(fits.iter().flatten().map(|fit| fit.fill));
    let is_alike = |fit: &&Fit| fit.off_centre < 0.1 && (fit.fill / fill - 1.0).abs() < 0.16;
    let are_framed = fits.iter().flatten().filter(is_alike).count() * 10 >= fits.len() * 8;
    let are_strokes = median(fits.iter().flatten().map(|fit| fit.stroke)) < WIDEST_STROKE;
    (size[0].min(size[1]) >= 7 && are_framed && are_strokes).then_some(fill)
}
