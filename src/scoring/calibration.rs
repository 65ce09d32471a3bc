//! Whether a model is as often right as it is sure, and the temperature that makes it so.
//!
//! Label smoothing teaches a network never to be sure. Dividing all logits by one number undoes
//! that, and changes no answer.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{after_training, for_each_sample};
use crate::data::Dataset;
use crate::device::{Device, Mode};
use crate::network::Model;
use crate::{Result, engine};

const BINS: usize = 15;
/// The temperature is looked for between this and its inverse.
const HOTTEST: f64 = 20.0;
/// One number needs no more evidence than this.
const MOST_LOGITS: usize = 1 << 20;
const BISECTIONS: usize = 16;

/// Answers, binned by their confidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reliability([Bin; BINS]);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Bin {
    pub samples: usize,
    pub correct: usize,
    pub confidence_sum: f64,
}

impl Reliability {
    pub fn add(&mut self, confidence: f64, is_right: bool) {
        let bin = &mut self.0[((confidence * BINS as f64) as usize).min(BINS - 1)];
        bin.samples += 1;
        bin.correct += usize::from(is_right);
        bin.confidence_sum += confidence;
    }

    /// Those that hold any answers.
    pub fn bins(&self) -> impl Iterator<Item = &Bin> {
        self.0.iter().filter(|bin| bin.samples > 0)
    }

    /// The expected calibration error: the mean gap between a bin's confidence and its accuracy.
    pub fn error(&self) -> f64 {
        let gaps: f64 = self.bins().map(|bin| (bin.confidence_sum - bin.correct as f64).abs()).sum();
        gaps / self.bins().map(|bin| bin.samples).sum::<usize>().max(1) as f64
    }
}

/// The model with the temperature that suits samples that it was not trained on.
pub fn calibrated(device: &Device, trained: Mode, model: Model, held_out: &Dataset) -> Result<Model> {
    let stride = (held_out.len() * model.classes.len()).div_ceil(MOST_LOGITS);
    let set = held_out.select((0..held_out.len()).step_by(stride));
    let ((device, mode), mut logits) = (after_training(device, trained, &model, &set)?, Vec::new());
    let predictor = engine::predictor(&device, mode, &model, set.len())?;
    for_each_sample(predictor.as_ref(), model.classes.len(), &set, |_, row| logits.extend(row))?;
    Ok(model.at_temperature(Some(temperature(&logits, &set.labels) as f32)))
}

/// The temperature with the least cross-entropy. By the rule of succession, n samples vouch for their labels
/// with no more than (n + 1) / (n + 2), so a few that are all right do not make a model certain.
pub fn temperature(logits: &[f32], labels: &[u32]) -> f64 {
    let (classes, doubt) = (logits.len() / labels.len(), 1.0 / (labels.len() + 2) as f64);
    // The derivative of the loss by 1 / temperature, which only rises.
    let slope = |temperature: f64| -> f64 {
        let of_row = |(row, &label): (&[f32], &u32)| {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let (mut shares, mut expected, mut sum) = (0.0, 0.0, 0.0);
            for logit in row.iter().map(|&logit| f64::from(logit - largest)) {
                let share = (logit / temperature).exp();
                (shares, expected, sum) = (shares + share, expected + share * logit, sum + logit);
            }
            expected / shares
                - (1.0 - doubt) * f64::from(row[label as usize] - largest)
                - doubt * sum / classes as f64
        };
        // Added in order, so that the cores do not change the sum.
        logits.par_chunks(classes).zip(labels).with_min_len(512).map(of_row).collect::<Vec<_>>().iter().sum()
    };
    let (mut low, mut high) = (HOTTEST.recip(), HOTTEST);
    for _ in 0..BISECTIONS {
        let middle = (low * high).sqrt();
        *(if slope(middle) > 0.0 { &mut low } else { &mut high }) = middle;
    }
    (low * high).sqrt()
}
