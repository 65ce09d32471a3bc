//! `--limit` and `--validation`: which samples are trained on, and which are held out.

use mnist_gpu_kernels::random::host::shuffle;

use super::Dataset;
use crate::{Config, Error, Result, limits};

/// The held-out samples are scattered, because files are often sorted by class. The key is fixed,
/// so that runs with different seeds are judged on the same samples.
const KEY: u32 = 0x5eed;

/// The settings of a new run on so many samples. If the default would hold out only a handful, they hold
/// out none. A stored run keeps the split that its own settings give.
pub fn without_a_handful(config: Config, samples: usize) -> Config {
    let is_handful = usual_count(samples, config.limit) < limits::HANDFUL;
    Config { validation: config.validation.or(is_handful.then_some(0)), ..config }
}

fn usual_count(samples: usize, limit: Option<usize>) -> usize {
    (samples / 10).min(5000).min(samples.saturating_sub(limit.unwrap_or(1)))
}

/// For each sample, whether it is held out for validation.
pub fn held_out(all: &Dataset, config: &Config) -> Result<Vec<bool>> {
    let reserved = config.limit.map(|limit| limit.min(all.len()));
    let (first, pool) = (reserved.unwrap_or(0), all.len() - reserved.unwrap_or(0));
    let most = if reserved.is_some() { pool } else { pool - 1 };
    let count = config.validation.unwrap_or(usual_count(all.len(), config.limit));
    if count > most {
        return Err(Error::usage(format!(
            "--validation {count} leaves too few of the {} samples to train on",
            all.len()
        ))
        .fix(format!("Give at most {most}{}.", if reserved.is_some() { ", or lower --limit" } else { "" })));
    }
    let mut held = vec![false; all.len()];
    (0..count as u32).for_each(|position| held[first + shuffle(KEY, position, pool as u32) as usize] = true);
    Ok(held)
}

/// The training set, and the validation set if there is one.
pub fn hold_out(all: &Dataset, config: &Config) -> Result<(Dataset, Option<Dataset>)> {
    let held = held_out(all, config)?;
    let train = match config.limit.unwrap_or(usize::MAX).min(all.len()) {
        end if end == all.len() && !held.contains(&true) => all.clone(),
        end => all.select((0..end).filter(|&sample| !held[sample])),
    };
    Ok((train, held.contains(&true).then(|| all.select((0..all.len()).filter(|&sample| held[sample])))))
}
