use mnist_gpu_kernels::activation::dropout_mask;
use mnist_gpu_kernels::batch::{Distortion, NO_LABEL, Recipe, Recipes, Samples, Window, gather};
use mnist_gpu_kernels::reference::{batch, random};
use mnist_gpu_kernels::{Element, Gpu};

use crate::support::{assert_close, noise, poisoned_matrix, read, tolerance};

/// Images that are whole words, and images that are not.
pub fn gathering(gpu: &Gpu, element: Element) {
    [[9, 12], [9, 13]].into_iter().for_each(|size| gathering_of(gpu, element, size));
}

/// Three batches of 25, the last one short, from a set that is stored in several pieces.
fn gathering_of(gpu: &Gpu, element: Element, size: [usize; 2]) {
    let len = size[0] * size[1];
    let pixels: Vec<u8> = noise(1, 101 * len).iter().map(|value| (value.abs() * 256.0) as u8).collect();
    let classes: Vec<u32> = (0..101).map(|sample| random::draw(2, sample) % 5).collect();
    let mut cramped = gpu.clone();
    cramped.capabilities.max_buffer_bytes = 4000;
    let samples = Samples::upload(&cramped, &pixels, &classes, size).unwrap();
    let affine = Distortion { rotation: 0.3, zoom: 0.2, shift: 1.5, elastic: 0.0 };
    let kinds = [
        (None, None),
        (Some(5), None),
        (Some(6), Some((7, affine))),
        (Some(8), Some((9, Distortion { elastic: 1.0, ..affine }))),
    ];
    let all = kinds.map(|(shuffle, distortion)| Recipe { shuffle, distortion, mean: 0.2, std: 0.4 });
    for recipes in all.chunks(1).chain([&all[..]]) {
        let rows = 192 * recipes.len();
        let (inputs, labels) =
            (poisoned_matrix(gpu, element, rows, len), gpu.upload_words(&vec![77; rows]).unwrap());
        let window = Window { first: 40, batch: 25, batch_rows: 64 };
        gather(gpu, &samples, &Recipes::upload(gpu, recipes).unwrap(), window, &inputs, &labels).unwrap();

        let (mut wanted, mut wanted_labels) = (vec![0.0; rows * 128], vec![NO_LABEL; rows]);
        for (position, nth) in
            (40..101).flat_map(|position| (0..recipes.len()).map(move |nth| (position, nth)))
        {
            let row = ((position - 40) / 25 * recipes.len() + nth) * 64 + (position - 40) % 25;
            let sample = recipes[nth].sample_at(position, 101);
            let input = batch::input(&recipes[nth], sample, &pixels[sample * len..][..len], size);
            wanted[row * 128..][..len].copy_from_slice(&input);
            wanted_labels[row] = classes[sample];
        }
        assert_eq!(gpu.download_words(&labels).unwrap(), wanted_labels);
        assert_close(&read(gpu, &inputs), &wanted, tolerance(element).max(1e-4), &format!("{recipes:?}"));
    }
}

pub fn masks(gpu: &Gpu) {
    let wanted: Vec<f64> =
        (0..7 * 40).map(|at| random::dropout_factor(11, 25 + at / 40, at % 40, 0.3)).collect();
    assert_close(
        &gpu.download(&dropout_mask(gpu, 11, 25..32, 37, 0.3).unwrap()).unwrap(),
        &wanted,
        1e-6,
        "mask",
    );
}
