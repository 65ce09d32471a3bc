use cubecl::Runtime;
use mnist_gpu_kernels::activation::dropout_mask;
use mnist_gpu_kernels::batch::{Distortion, NO_LABEL, Recipe, Samples, Window, gather};
use mnist_gpu_kernels::reference::{batch, random};
use mnist_gpu_kernels::{Element, Gpu};

use crate::support::{assert_close, noise, poisoned_matrix, read, tolerance};

/// Three batches of 25, the last one short, from a set that is stored in several pieces.
pub fn gathering<R: Runtime>(gpu: &Gpu<R>, element: Element) {
    let pixels: Vec<u8> = noise(1, 101 * 117).iter().map(|value| (value.abs() * 256.0) as u8).collect();
    let classes: Vec<u32> = (0..101).map(|sample| random::draw(2, sample) % 5).collect();
    let mut cramped = gpu.clone();
    cramped.can.max_buffer_bytes = 4000;
    let samples = Samples::upload(&cramped, &pixels, &classes, [9, 13]).unwrap();
    let affine = Distortion { rotation: 0.3, zoom: 0.2, shift: 1.5, elastic: 0.0 };
    for (shuffle, distortion) in [
        (None, None),
        (Some(5), None),
        (Some(6), Some((7, affine))),
        (Some(8), Some((9, Distortion { elastic: 1.0, ..affine }))),
    ] {
        let recipe = Recipe { shuffle, distortion, mean: 0.2, std: 0.4 };
        let (inputs, labels) =
            (poisoned_matrix(gpu, element, 192, 117), gpu.upload_words(&[77; 192]).unwrap());
        gather(gpu, &samples, &recipe, Window { first: 40, batch: 25, batch_rows: 64 }, &inputs, &labels)
            .unwrap();

        let (mut wanted, mut wanted_labels) = (vec![0.0; 192 * 128], vec![NO_LABEL; 192]);
        for position in 40..101 {
            let (row, sample) =
                ((position - 40) / 25 * 64 + (position - 40) % 25, recipe.sample_at(position, 101));
            wanted[row * 128..][..117].copy_from_slice(&batch::input(
                &recipe,
                sample,
                &pixels[sample * 117..][..117],
                [9, 13],
            ));
            wanted_labels[row] = classes[sample];
        }
        assert_eq!(gpu.download_words(&labels).unwrap(), wanted_labels);
        assert_close(&read(gpu, &inputs), &wanted, tolerance(element).max(1e-4), &format!("{recipe:?}"));
    }
}

pub fn masks<R: Runtime>(gpu: &Gpu<R>) {
    let wanted: Vec<f64> =
        (0..7 * 40).map(|at| random::dropout_factor(11, 25 + at / 40, at % 40, 0.3)).collect();
    assert_close(
        &gpu.download(&dropout_mask(gpu, 11, 25..32, 37, 0.3).unwrap()).unwrap(),
        &wanted,
        1e-6,
        "mask",
    );
}
