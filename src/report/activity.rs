//! A layer's outputs for one sample, as a picture.

use image::{Rgb, RgbImage, imageops};

use super::pictures::{Captioned, signed};
use crate::network::{Kind, Layer, Shape};
use crate::text::{count, counted};

const MOST_MAPS: usize = 32;
const MOST_NEURONS: usize = 4096;
const GUTTER: Rgb<u8> = Rgb([215; 3]);

pub fn picture(layer: Layer, outputs: &[f32]) -> Captioned {
    let Shape { channels: width, size } = layer.output();
    let name = match layer.kind {
        Kind::Conv { .. } => "Convolution",
        Kind::MaxPool => "Pool",
        Kind::AvgPool => "Average pool",
        Kind::BatchNorm => "Batch norm",
        Kind::Dense { .. } => "Dense",
    };
    if size != [1, 1] {
        return (maps(outputs, size), caption(name, width, MOST_MAPS, "map"));
    }
    let shown = &outputs[..width.min(MOST_NEURONS)];
    let columns = (2 * shown.len()).isqrt().next_power_of_two().min(shown.len());
    (
        signed(shown, [shown.len().div_ceil(columns), columns], largest(shown)),
        caption(name, width, MOST_NEURONS, "neuron"),
    )
}

fn caption(kind: &str, all: usize, most: usize, thing: &str) -> String {
    let some = if all > most { format!("{} of ", count(most)) } else { String::new() };
    format!("{kind}: {some}{}", counted(all, thing))
}

/// A few outliers would leave all the rest pale, so they are let saturate.
fn largest(values: &[f32]) -> f32 {
    let mut sizes: Vec<f32> = values.iter().map(|value| value.abs()).filter(|&size| size > 0.0).collect();
    sizes.sort_by(f32::total_cmp);
    sizes.get(sizes.len() * 95 / 100).copied().unwrap_or(1.0)
}

/// Feature maps side by side, on one scale.
fn maps(outputs: &[f32], [height, width]: [usize; 2]) -> RgbImage {
    let shown = &outputs[..outputs.len().min(MOST_MAPS * height * width)];
    let (count, largest) = (shown.len() / (height * width), largest(shown));
    let columns = count.min(8);
    let corner =
        |column: usize, row: usize| [column * (width + 1) + 1, row * (height + 1) + 1].map(|at| at as u32);
    let [whole_width, whole_height] = corner(columns, count.div_ceil(columns));
    let mut sheet = RgbImage::from_pixel(whole_width, whole_height, GUTTER);
    for (nth, map) in shown.chunks(height * width).enumerate() {
        let [left, top] = corner(nth % columns, nth / columns);
        imageops::replace(&mut sheet, &signed(map, [height, width], largest), left.into(), top.into());
    }
    sheet
}
