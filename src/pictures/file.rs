//! Picture files: PNG, JPEG, BMP, WebP and PGM, upright and on an opaque background.

use std::io::{Cursor, Read};
use std::path::Path;

use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader, Pixel, Rgb, RgbImage, RgbaImage};

use crate::formats::{FETCH_AGAIN, refusal, sniff, unsupported};
use crate::{Error, Result, limits};

/// Larger pictures are shrunk at once. A hairline survives this, as a fainter line.
const LONGEST_SIDE: u32 = 1600;

pub struct Picture {
    pub image: RgbImage,
    /// The file's pixels for each one of `image`, along a side.
    pub shrunk_by: f32,
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let named = path.is_file().then(|| sniff(path).err()).flatten();
    named.unwrap_or_else(|| {
        Error::file(path, format!("is a damaged picture: {}", cause.to_string().trim())).fix(FETCH_AGAIN)
    })
}

fn is_readable(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok_and(|format| format.reading_enabled())
}

fn decoder<'a>(path: &Path, bytes: &'a [u8]) -> Result<impl ImageDecoder + use<'a>> {
    if let Some(format) = unsupported(bytes.get(..512).unwrap_or(bytes)).filter(|_| !is_readable(bytes)) {
        return Err(refusal(path, format));
    }
    let reader = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()
        .map_err(|cause| Error::reading(path, cause))?;
    let decoder = reader.into_decoder().map_err(|cause| damaged(path, cause))?;
    let (width, height) = decoder.dimensions();
    if !(1..=limits::PICTURE_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        let limit = limits::PICTURE_PIXELS / 1_000_000;
        return Err(Error::file(path, format!("is {width}×{height}, and the limit is {limit} megapixels"))
            .fix("Scale it down."));
    }
    Ok(decoder)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let file = std::fs::File::open(path).map_err(|cause| Error::reading(path, cause))?;
    let mut bytes = Vec::new();
    file.take(limits::UNPACKED_BYTES as u64)
        .read_to_end(&mut bytes)
        .map_err(|cause| Error::reading(path, cause))?;
    Ok(bytes)
}

/// The height and width as stored, from the header alone. `path` is for messages.
pub fn size(path: &Path, bytes: &[u8]) -> Result<[usize; 2]> {
    let (width, height) = decoder(path, bytes)?.dimensions();
    Ok([height as usize, width as usize])
}

pub fn decode(path: &Path, bytes: &[u8]) -> Result<Picture> {
    let mut decoder = decoder(path, bytes)?;
    if is_cut_off_jpeg(bytes) {
        return Err(Error::file(path, "is cut off").fix(FETCH_AGAIN));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let stored = DynamicImage::from_decoder(decoder).map_err(|cause| damaged(path, cause))?;
    let longest = stored.width().max(stored.height());
    let mut image: DynamicImage =
        if stored.has_alpha() { flatten(stored.into_rgba8()) } else { stored.into_rgb8() }.into();
    if longest > LONGEST_SIDE {
        image = image.thumbnail(LONGEST_SIDE, LONGEST_SIDE);
    }
    image.apply_orientation(orientation);
    Ok(Picture { image: image.into_rgb8(), shrunk_by: (longest as f32 / LONGEST_SIDE as f32).max(1.0) })
}

/// The decoder paints the missing part of a JPEG grey, and does not tell. A whole one has an end
/// marker after its headers, which are skipped because they may hold a thumbnail with its own.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else { return false };
    while let &[0xff, marker, high, low, ..] = rest
        && ![START_OF_SCAN, 0xff].contains(&marker)
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

/// Ink on transparency becomes white on black, whatever its colour. A sheet with ink on it and
/// transparency around it is continued to the edges instead.
fn flatten(mut image: RgbaImage) -> RgbImage {
    // A picture that is translucent all over is read as if it were not.
    let densest = u32::from(image.pixels().map(|pixel| pixel[3]).max().unwrap_or(0).max(1));
    if densest < 255 {
        image.pixels_mut().for_each(|pixel| pixel[3] = (u32::from(pixel[3]) * 255 / densest) as u8);
    }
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
