//! Sheets that show what the network is given.

use std::path::Path;

use mnist_gpu_kernels::batch::Recipe;

use super::pictures::{grey, one_line, write_sheet};
use crate::Result;
use crate::data::Dataset;
use crate::engine::{Plan, host_input};

const COLUMNS: usize = 10;

/// `samples.png`, and `augmentation.png` if the run distorts its images.
pub fn write(folder: &Path, plan: &Plan, train: &Dataset) -> Result<()> {
    let labelled = |sample: usize| {
        (grey(train.image(sample), train.size), one_line(&train.classes[train.labels[sample] as usize]))
    };
    // Spread over the set, in case it is sorted by class.
    let spread = |count: usize| {
        (0..count.min(train.len())).map(move |index| index * train.len() / count.min(train.len()))
    };
    let samples: Vec<_> = spread(4 * COLUMNS).map(labelled).collect();
    write_sheet(&folder.join("samples.png"), "Training samples and their labels", COLUMNS, &samples)?;
    if plan.recipe(0).distortion.is_none() {
        return Ok(());
    }
    let distorted = |sample: usize, epoch: usize| {
        let recipe = Recipe { mean: 0.0, std: 1.0 / 255.0, ..plan.recipe(epoch) };
        let mut input = vec![0.0; train.pixels_each()];
        host_input(&recipe, sample, train.image(sample), train.size, &mut input);
        let pixels: Vec<u8> = input.into_iter().map(|value| value.round() as u8).collect();
        (grey(&pixels, train.size), format!("epoch {}", epoch + 1))
    };
    let row = |sample| {
        std::iter::once((labelled(sample).0, "original".into()))
            .chain((0..COLUMNS - 1).map(move |epoch| distorted(sample, epoch)))
    };
    let rows: Vec<_> = spread(5).flat_map(row).collect();
    write_sheet(
        &folder.join("augmentation.png"),
        &format!("What --augment {} does to a sample", plan.config.augment),
        COLUMNS,
        &rows,
    )
}
