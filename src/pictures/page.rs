//! Turns a photo or a drawing into samples like MNIST's: light on black, fitted into 20/28 of the
//! frame with their aspect kept, and centred by mass.

#[path = "strokes.rs"]
mod blobs;
mod frame;
mod ink;
#[path = "filters.rs"]
mod plane;

use image::RgbImage;

use super::picture;

/// The digits in a picture from left to right, each of `size`. A blank picture has none.
pub fn find(picture: &RgbImage, size: [usize; 2]) -> Vec<Vec<u8>> {
    if [picture.height() as usize, picture.width() as usize] == size {
        let sample = picture::scaled(picture, size);
        if is_prepared(&sample) {
            return vec![sample];
        }
    }
    let Some(ink) = ink::separate(picture) else { return Vec::new() };
    blobs::digits(&ink).iter().map(|digit| frame::sample(digit, size)).collect()
}

/// Whether it is light strokes on black already.
fn is_prepared(sample: &[u8]) -> bool {
    sample.iter().filter(|&&grey| grey < 16).count() * 2 > sample.len()
        && sample.iter().any(|&grey| grey > 96)
}
