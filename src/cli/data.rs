//! Says what was read, and what is doubtful about it.

use super::console::Console;
use crate::config::Config;
use crate::data::{Data, warnings};
use crate::engine::Sets;
use crate::files;
use crate::text::{count, list};

pub fn describe(console: Console, data: &Data, sets: &Sets, config: &Config) {
    let (train, indented) = (&sets.train, |text: &str| console.notice(format!("         {text}")));
    let [validation, test] =
        [&sets.validation, &data.test].map(|set| set.as_ref().map_or("no".into(), |set| count(set.len())));
    let ([height, width], normalisation) = (train.size, train.normalisation());
    console.notice(format!(
        "data     {}: {} training, {validation} validation and {test} test images of {height}×{width}; mean {:.4}, deviation {:.4}",
        data.origin,
        count(train.len()),
        normalisation.mean,
        normalisation.std
    ));
    if let Some(origin) = data.test_origin.as_ref().filter(|origin| **origin != data.origin) {
        indented(&format!("the test set is {origin}"));
    }
    let counts = train.class_counts();
    let [least, most] =
        [counts.iter().min(), counts.iter().max()].map(|samples| count(samples.copied().unwrap_or(0)));
    let each: Vec<String> = train
        .classes
        .iter()
        .zip(&counts)
        .map(|(class, &samples)| format!("{class} ({})", count(samples)))
        .collect();
    // The built-in set needs no introduction.
    if config.data.is_some() {
        indented(&format!(
            "{} classes, of {least} to {most} training samples: {}",
            count(each.len()),
            list(&each)
        ));
        data.preparation
            .iter()
            .for_each(|how| indented(&format!("pictures for this model are {}", how.describe(train.size))));
    }
    console.notes(&data.notes);
    files::formula_warning(&train.classes).iter().for_each(Console::warn);
    // Replayed samples make up for the classes that new data lacks.
    if config.replay.unwrap_or(0) == 0 {
        warnings::about_training_set(train, config.limit.is_some()).iter().for_each(Console::warn);
    }
}
