//! `eval --mistakes`: a row for each wrong sample.

use std::path::Path;

use super::scores::Scored;
use crate::{Result, files};

const HEADER: &str = "checkpoint,sample,id,label,predicted,confidence";

pub fn check_replaceable(path: &Path) -> Result<()> {
    files::check_replaceable(path, "--mistakes", |bytes| bytes.starts_with(HEADER.as_bytes()))
}

/// In the order of the files, whose samples are counted from 1.
pub fn rows(Scored { path: checkpoint, set, evaluation, .. }: &Scored) -> Vec<Vec<String>> {
    let classes = &set.samples.classes;
    let samples = set.places.iter().zip(set.samples.labels.iter()).zip(&evaluation.answers);
    let wrong = samples.filter(|&((_, &label), &(predicted, _))| label as usize != predicted);
    wrong
        .map(|((&place, &label), &(predicted, confidence))| {
            vec![
                checkpoint.display().to_string(),
                (place + 1).to_string(),
                set.ids.as_ref().and_then(|ids| ids.get(place).cloned()).unwrap_or_default(),
                classes[label as usize].clone(),
                classes[predicted].clone(),
                format!("{confidence:.6}"),
            ]
        })
        .collect()
}

/// Gives a warning if a cell had to be changed.
pub fn write(path: &Path, rows: Vec<Vec<String>>) -> Result<Option<String>> {
    files::write_csv(path, std::iter::once(HEADER.split(',').map(String::from).collect()).chain(rows))
}
