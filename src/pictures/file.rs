//! Picture files: PNG, JPEG, BMP and WebP, upright and on an opaque background.

use std::path::Path;

use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader, Pixel, Rgb, RgbImage, RgbaImage};

pub use super::folder::pictures as in_folder;
use super::source::{FETCH_AGAIN, sniff};
use crate::{Error, Result, limits};

/// Larger pictures are shrunk at once. A hairline survives this, as a fainter line.
const LONGEST_SIDE: u32 = 1600;

fn undecodable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let fix =
        format!("PNG, JPEG, BMP and WebP can be read. If it is one of them: {}", FETCH_AGAIN.to_lowercase());
    sniff(path).err().unwrap_or_else(|| {
        Error::file(path, format!("cannot be decoded: {}", cause.to_string().trim())).fix(fix)
    })
}

fn decoder(path: &Path) -> Result<impl ImageDecoder> {
    let reader = ImageReader::open(path)
        .and_then(ImageReader::with_guessed_format)
        .map_err(|cause| Error::reading(path, cause))?;
    let decoder = reader.into_decoder().map_err(|cause| undecodable(path, cause))?;
    let (width, height) = decoder.dimensions();
    if !(1..=limits::PICTURE_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(Error::file(
            path,
            format!(
                "is {width}×{height}, and the limit is {} megapixels",
                limits::PICTURE_PIXELS / 1_000_000
            ),
        )
        .fix("Scale it down."));
    }
    Ok(decoder)
}

/// The height and width as stored, from the header alone.
pub fn size(path: &Path) -> Result<[usize; 2]> {
    decoder(path).map(|decoder| decoder.dimensions()).map(|(width, height)| [height as usize, width as usize])
}

pub fn open(path: &Path) -> Result<RgbImage> {
    let mut decoder = decoder(path)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let image = DynamicImage::from_decoder(decoder).map_err(|cause| undecodable(path, cause))?;
    let mut image = if image.has_alpha() { flatten(&image.into_rgba8()) } else { image.into_rgb8() }.into();
    if DynamicImage::width(&image).max(DynamicImage::height(&image)) > LONGEST_SIDE {
        image = DynamicImage::thumbnail(&image, LONGEST_SIDE, LONGEST_SIDE);
    }
    DynamicImage::apply_orientation(&mut image, orientation);
    Ok(DynamicImage::into_rgb8(image))
}

/// Ink on transparency becomes white on black, whatever its colour. A sheet with ink on it and
/// transparency around it is continued to the edges instead.
fn flatten(image: &RgbaImage) -> RgbImage {
    let mut greys = [0usize; 256];
    image
        .pixels()
        .filter(|pixel| pixel[3] > 200)
        .for_each(|pixel| greys[usize::from(pixel.to_luma()[0])] += 1);
    let opaque: usize = greys.iter().sum();
    let commonest = (0..256).max_by_key(|&grey| greys[grey]).unwrap_or(0);
    let marks: usize =
        (0..256usize).filter(|grey| grey.abs_diff(commonest) > 48).map(|grey| greys[grey]).sum();
    let area = image.len() / 4;
    let is_sheet = opaque * 10 > area * 9 || (opaque * 4 > area && marks * 500 > opaque);
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let pixel = image.get_pixel(x, y);
        let (alpha, behind) = (u32::from(pixel[3]), commonest as u32);
        let blend = |channel: u8| ((u32::from(channel) * alpha + behind * (255 - alpha)) / 255) as u8;
        if is_sheet { pixel.to_rgb().map(blend) } else { Rgb([pixel[3]; 3]) }
    })
}

/// The picture in grey, stretched to a height and width.
pub fn scaled(picture: &RgbImage, [height, width]: [usize; 2]) -> Vec<u8> {
    imageops::resize(&imageops::grayscale(picture), width as u32, height as u32, FilterType::Triangle)
        .into_raw()
}
