//! Fine-tuning that keeps what a model knew, by mixing in samples of its original training data.

use std::collections::HashSet;

use crate::checkpoint::original::Original;
use crate::data::Dataset;
use crate::engine::Sets;

/// By default, at least so many samples are replayed if there are as many.
const USUAL_SAMPLES: usize = 20_000;
/// New data of less than this share of the original's size is too small to keep the model's knowledge alive.
const SMALL_SHARE: usize = 4;
/// The new samples are repeated until they are about this share of the replayed ones, but no more often
/// than [`MOST_REPEATS`].
const NEW_SHARE: usize = 4;
const MOST_REPEATS: usize = 100;
const CALIBRATION_SAMPLES: usize = 5000;

/// How many samples to replay beside these new ones, unless `--replay` says.
pub fn usual_count(new: &Dataset, original: &Original) -> usize {
    let (has, had) = (new.class_counts(), original.train.class_counts());
    // A class with under a tenth of an even share would fade as one with no samples does.
    let neglects_a_class =
        has.iter().zip(had).any(|(&has, had)| had > 0 && has * 10 * new.classes.len() < new.len())
            && new.len() != original.train.len();
    let is_small = new.len() * SMALL_SHARE < original.train.len();
    if neglects_a_class || is_small { USUAL_SAMPLES.max(new.len()).min(original.train.len()) } else { 0 }
}

/// What is trained on, and the samples that were replayed.
#[derive(Clone)]
pub struct Mixed {
    pub sets: Sets,
    pub replayed: Dataset,
}

/// Mixes so many original samples into new sets. Images that are in those sets, or in their test set, are not
/// replayed: their labels may have been corrected, or they must stay unseen.
pub fn mixed(new: &Sets, test: Option<&Dataset>, original: &Original, count: usize) -> Mixed {
    let own = [&new.train].into_iter().chain(&new.validation).chain(test);
    let known: HashSet<&[u8]> = own.flat_map(|set| set.pixels.chunks(set.pixels_each())).collect();
    let others =
        |set: &Dataset| set.select((0..set.len()).filter(|&sample| !known.contains(set.image(sample))));

    let pool = others(&original.train.scattered(count + CALIBRATION_SAMPLES));
    let count = count.min(pool.len());
    let (base, spare) = (pool.select(0..count), pool.select(count..pool.len()));
    // Earlier rounds of fine-tuning are replayed as they were trained on: repeated.
    let additions = original.additions.iter().map(|set| others(&set.scattered(count)));
    let parts: Vec<Dataset> = [base].into_iter().chain(additions).collect();
    let repeated = |set: &Dataset| {
        let repeats = (count / NEW_SHARE / set.len().max(1)).clamp(1, MOST_REPEATS);
        Dataset::joined(&vec![set; repeats])
    };
    let all: Vec<Dataset> = parts.iter().chain([&new.train]).map(repeated).collect();
    let held_out = original.validation.as_ref().map_or(spare, others);
    Mixed {
        sets: Sets {
            train: Dataset::joined(&all.iter().collect::<Vec<_>>()),
            validation: new.validation.clone(),
            calibration: Some(held_out)
                .filter(|set| set.len() >= crate::limits::HANDFUL)
                .or(new.validation.clone()),
        },
        replayed: Dataset::joined(&parts.iter().collect::<Vec<_>>()),
    }
}
