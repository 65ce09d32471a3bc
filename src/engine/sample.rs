//! One sample as the network's input, on the CPU: what the gather kernel does, in the same f32.

use std::f32::consts::PI;

use mnist_gpu_kernels::batch::{Distortion, LATTICE, Recipe};
use mnist_gpu_kernels::random::host::{draw, symmetric, uniform};

/// Fills `input` from `image`, which is sample number `sample`.
pub fn write_input(recipe: &Recipe, sample: usize, image: &[u8], size: [usize; 2], input: &mut [f32]) {
    match recipe.distortion {
        Some((key, distortion)) => {
            distort(draw(key, sample as u32), distortion, &Bordered::new(image, size), input)
        }
        None => input.iter_mut().zip(image).for_each(|(value, &grey)| *value = grey.into()),
    }
    let (gain, offset) = (1.0 / (255.0 * recipe.std), -recipe.mean / recipe.std);
    input.iter_mut().for_each(|value| *value = *value * gain + offset);
}

/// An image with black pixels round it, one before and two after, so that reading needs no branch.
struct Bordered {
    greys: Vec<f32>,
    height: usize,
    width: usize,
}

impl Bordered {
    fn new(image: &[u8], [height, width]: [usize; 2]) -> Self {
        let mut greys = vec![0.0; (height + 3) * (width + 3)];
        for (line, row) in greys.chunks_mut(width + 3).skip(1).zip(image.chunks(width)) {
            line[1..].iter_mut().zip(row).for_each(|(value, &grey)| *value = grey.into());
        }
        Self { greys, height, width }
    }

    /// Interpolates at the points (`ys`, `xs`). The first loop is for the compiler to vectorise.
    fn sample(&self, ys: &mut [f32], xs: &mut [f32], output: &mut [f32]) {
        let (pitch, mut corners) = (self.width + 3, vec![0; output.len()]);
        // Leaves the fraction in place, and gives the whole pixels.
        let split = |at: &mut f32, side: usize| {
            let bordered = (*at + 1.0).max(0.0).min(side as f32 + 1.0);
            // SAFETY: it is finite and small, since `max` and `min` also drop a NaN.
            let whole = unsafe { bordered.to_int_unchecked::<i32>() };
            *at = bordered - whole as f32;
            whole
        };
        for ((y, x), corner) in ys.iter_mut().zip(&mut *xs).zip(&mut corners) {
            *corner = split(y, self.height) * pitch as i32 + split(x, self.width);
        }
        for (((value, &corner), down), right) in output.iter_mut().zip(&corners).zip(&*ys).zip(&*xs) {
            let around = &self.greys[corner as usize..][..pitch + 2];
            let line = |start: usize| around[start] + (around[start + 1] - around[start]) * right;
            *value = line(0) + (line(pitch) - line(0)) * down;
        }
    }
}

fn distort(key: u32, distortion: Distortion, image: &Bordered, output: &mut [f32]) {
    let drawn = |limit: f32, counter| limit * symmetric(key, counter) as f32;
    let (sin, cos) = drawn(distortion.rotation, 0).sin_cos();
    let (zoom_y, zoom_x) = (1.0 + drawn(distortion.zoom, 1), 1.0 + drawn(distortion.zoom, 2));
    let [centre_y, centre_x] = [image.height, image.width].map(|side| (side - 1) as f32 / 2.0);
    let (origin_y, origin_x) = (centre_y + drawn(distortion.shift, 3), centre_x + drawn(distortion.shift, 4));
    let field = (distortion.elastic > 0.0).then(|| Field::new(key, distortion.elastic, image.width));
    let (mut ys, mut xs) = (Vec::with_capacity(output.len()), Vec::with_capacity(output.len()));
    for row in 0..image.height {
        let (down, across) =
            (row as f32 - centre_y, (0..image.width as i32).map(|col| col as f32 - centre_x));
        ys.extend(across.clone().map(|across| zoom_y * (cos * down + sin * across) + origin_y));
        xs.extend(across.map(|across| zoom_x * (cos * across - sin * down) + origin_x));
        if let Some(field) = &field {
            let first = row * image.width;
            field.displace_row(cubic_weights(row, image.height), &mut ys[first..], &mut xs[first..]);
        }
    }
    image.sample(&mut ys, &mut xs, output);
}

/// The elastic displacement, already interpolated across: for each column, each row of the lattice.
struct Field(Vec<[[f32; 2]; LATTICE]>);

impl Field {
    fn new(key: u32, deviation: f32, width: usize) -> Self {
        let normal_pair = |point: usize| {
            let counter = 8 + 2 * point as u32;
            let radius = deviation * (-2.0 * (1.0 - uniform(key, counter) as f32).ln()).sqrt();
            let (sin, cos) = (PI * symmetric(key, counter + 1) as f32).sin_cos();
            [radius * cos, radius * sin]
        };
        let lattice: [[_; LATTICE]; LATTICE] =
            std::array::from_fn(|row| std::array::from_fn(|col| normal_pair(row * LATTICE + col)));
        let weights = (0..width).map(|col| cubic_weights(col, width));
        Self(weights.map(|weights| lattice.map(|row| blend(weights, &row))).collect())
    }

    fn displace_row(&self, weights: [f32; LATTICE], ys: &mut [f32], xs: &mut [f32]) {
        for ((y, x), column) in ys.iter_mut().zip(xs).zip(&self.0) {
            let [down, across] = blend(weights, column);
            (*y, *x) = (*y + down, *x + across);
        }
    }
}

fn blend(weights: [f32; LATTICE], points: &[[f32; 2]; LATTICE]) -> [f32; 2] {
    [0, 1].map(|axis| weights.iter().zip(points).map(|(weight, point)| weight * point[axis]).sum())
}

/// The Catmull-Rom weight of each lattice point at a pixel. The lattice repeats its edge.
fn cubic_weights(pixel: usize, side: usize) -> [f32; LATTICE] {
    let at = (pixel * (LATTICE - 1)) as f32 / (side - 1).max(1) as f32;
    let (cell, t) = (at as usize, at.fract());
    let taps = [
        ((1.0 - 0.5 * t) * t - 0.5) * t,
        (1.5 * t - 2.5) * t * t + 1.0,
        ((2.0 - 1.5 * t) * t + 0.5) * t,
        (0.5 * t - 0.5) * t * t,
    ];
    let mut weights = [0.0; LATTICE];
    for (tap, weight) in taps.into_iter().enumerate() {
        weights[(cell + tap).clamp(1, LATTICE) - 1] += weight;
    }
    weights
}
