//! Data that can be trained on, but probably is not what its owner thinks.

use std::collections::HashSet;

use super::Dataset;
use crate::text::{count, list};

/// A class is rare with less than this share of an even split's samples.
const RARE: f64 = 0.1;
/// Large public sets hold a few copies by accident.
const OVERLAP: f64 = 0.01;

/// About a test set beside its training set.
pub fn about_test_set(train: &Dataset, test: &Dataset) -> Vec<String> {
    let seen: HashSet<&[u8]> = train.pixels.chunks(train.pixels_each()).collect();
    let repeated = test.pixels.chunks(test.pixels_each()).filter(|image| seen.contains(image)).count();
    let overlap = (repeated as f64 > OVERLAP * test.len() as f64).then(|| {
        format!(
            "the test set overlaps the training set: {} of its {} samples are in both, which makes the test accuracy too high",
            count(repeated),
            count(test.len())
        )
    });
    let (own, theirs) = (train.normalisation().mean, test.normalisation().mean);
    let inversion = is_inverted(own, theirs).then(|| {
        format!(
            "the test set looks inverted: its mean brightness is {theirs:.2}, and the training set's {own:.2}"
        )
    });
    [overlap, inversion, missing_from_test_set(test)].into_iter().flatten().collect()
}

pub fn missing_from_test_set(test: &Dataset) -> Option<String> {
    let missing = classes_where(test, |count| count == 0);
    (!missing.is_empty()).then(|| format!("the test set has no samples of class {}", list(&missing)))
}

/// Whether two sets' mean brightnesses are those of a picture and its negative.
pub fn is_inverted(mean: f32, other: f32) -> bool {
    (mean - other).abs() > 0.2 && (1.0 - mean - other).abs() < 0.5 * (mean - other).abs()
}

/// About the samples that are trained on, after `--limit` and `--validation`.
pub fn about_training_set(train: &Dataset, is_limited: bool) -> Vec<String> {
    let missing = classes_where(train, |count| count == 0);
    let lack = (!missing.is_empty()).then(|| {
        let cause =
            if is_limited { "; --limit takes the first samples, and these may be sorted" } else { "" };
        format!("the training set has no samples of class {}{cause}", list(&missing))
    });
    let even = train.len() as f64 / (train.classes.len() - missing.len()) as f64;
    let rare: Vec<String> = (train.classes.iter().zip(train.class_counts()))
        .filter(|&(_, samples)| samples > 0 && (samples as f64) < RARE * even)
        .map(|(class, samples)| format!("{class} ({})", count(samples)))
        .collect();
    let rarity = (!rare.is_empty()).then(|| {
        format!(
            "these classes are very rare among {} samples, and may never be learnt: {}",
            count(train.len()),
            list(&rare)
        )
    });
    [lack, rarity, gaps(&train.classes)].into_iter().flatten().collect()
}

/// A few numbers that are skipped. Many would be a choice, such as 3 against 8.
fn gaps(classes: &[String]) -> Option<String> {
    let numbers: HashSet<i32> = classes.iter().map(|class| class.parse().ok()).collect::<Option<_>>()?;
    let skipped = (*numbers.iter().min()?..*numbers.iter().max()?).filter(|number| !numbers.contains(number));
    let skipped: Vec<String> = skipped.take(numbers.len()).map(|number| number.to_string()).collect();
    (1..=numbers.len() / 3)
        .contains(&skipped.len())
        .then(|| format!("the classes' numbers skip {}: there are no such samples", list(&skipped)))
}

fn classes_where(set: &Dataset, wanted: impl Fn(usize) -> bool) -> Vec<String> {
    set.classes
        .iter()
        .zip(set.class_counts())
        .filter(|&(_, count)| wanted(count))
        .map(|(class, _)| class.clone())
        .collect()
}
