//! Labels as a file spells them, and the classes that they stand for.

use std::collections::{HashMap, HashSet};

use super::Notes;
use super::classes::{are_numbers, composed, folded, indices, sorted};
use crate::config::LabelCase;
use crate::text::list;
use crate::{Error, Result, limits};

/// The labels of one file: the distinct names, and each sample's place among them.
#[derive(Debug, Default)]
pub struct Labels {
    pub names: Vec<String>,
    pub places: Vec<u32>,
    /// What the file itself says that the numbers from 0 up stand for.
    pub meanings: Option<Vec<String>>,
    /// Whether the names are those of folders, which differ on purpose however alike they are.
    pub are_folders: bool,
    known: HashMap<String, u32>,
}

impl Labels {
    /// Adds a sample's label. The error continues a sentence about the file.
    pub fn push(&mut self, name: &str) -> std::result::Result<(), String> {
        let place = match self.known.get(name) {
            Some(&place) => place,
            None if self.is_full() => {
                return Err(format!("has more than the limit of {} classes", limits::CLASSES));
            }
            None => {
                self.known.insert(name.into(), self.names.len() as u32);
                self.names.push(name.into());
                self.names.len() as u32 - 1
            }
        };
        self.places.push(place);
        Ok(())
    }

    /// Adds a label that is a number, so that 7 and 7.0 are one class.
    pub fn push_number(&mut self, number: f64) -> std::result::Result<(), String> {
        if number.fract() != 0.0 || number.abs() > 1e15 {
            return Err(format!("has the label {number}, which is not a whole number"));
        }
        self.push(&(number as i64).to_string())
    }

    pub fn is_full(&self) -> bool {
        self.names.len() == limits::CLASSES
    }

    /// The samples that have each name.
    pub fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.names.len()];
        self.places.iter().for_each(|&place| counts[place as usize] += 1);
        counts
    }

    /// Each sample's index in `classes`, or else the names that are not there.
    pub fn numbered(&self, classes: &[String]) -> std::result::Result<Vec<u32>, Vec<String>> {
        let numbers = indices(classes, &self.names)?;
        Ok(self.places.iter().map(|&place| numbers[place as usize]).collect())
    }

    /// Spells these labels as another file of the same data set does, whose list of classes may have
    /// another order. A class that the other's list lacks is added to it.
    pub fn spell_like(&mut self, other: &mut Self) {
        if self.meanings == other.meanings || self.meanings.is_none() && are_numbers(&self.names) {
            return;
        }
        let meaning = |label: &String| self.meanings.as_ref()?.get(label.parse::<usize>().ok()?).cloned();
        let names: Vec<String> =
            self.names.iter().map(|label| meaning(label).unwrap_or(label.clone())).collect();
        match &mut other.meanings {
            Some(known) => {
                known.extend(indices(known, &names).err().into_iter().flatten());
                self.names =
                    indices(known, &names).into_iter().flatten().map(|number| number.to_string()).collect();
            }
            None if !are_numbers(&other.names) || are_numbers(&names) => self.names = names,
            None => {}
        }
    }

    /// The spellings that differ only in case from another of this file's.
    fn case_twins(&self) -> Vec<String> {
        let mut spellings: HashMap<String, HashSet<String>> = HashMap::new();
        for name in &self.names {
            spellings.entry(folded(name)).or_default().insert(composed(name));
        }
        sorted(spellings.into_values().filter(|alike| alike.len() > 1).flatten().collect())
    }
}

/// The classes that occur in some files, in order, each in its commonest spelling.
pub fn classes(files: &[&Labels], case: LabelCase, notes: &mut Notes) -> Result<Vec<String>> {
    let mut kept_apart = HashSet::new();
    for labels in files {
        let twins = labels.case_twins();
        match (case, labels.are_folders) {
            (LabelCase::Auto, false) if !twins.is_empty() => {
                return Err(Error::usage(format!("some labels differ only in case: {}", list(&twins))).fix(
                    "Give --label-case fold if they are one class, or --label-case keep if they are not.",
                ));
            }
            (LabelCase::Legacy, _) | (LabelCase::Fold, false) => {}
            _ => kept_apart.extend(twins.iter().map(|name| folded(name))),
        }
    }
    let key = |name: &str| {
        if case == LabelCase::Keep || kept_apart.contains(&folded(name)) {
            composed(name)
        } else {
            folded(name)
        }
    };
    let mut spellings: HashMap<String, HashMap<&String, usize>> = HashMap::new();
    for (name, count) in files.iter().flat_map(|labels| labels.names.iter().zip(labels.counts())) {
        *spellings.entry(key(name)).or_default().entry(name).or_default() += count;
    }
    let (mut classes, mut merged) = (Vec::new(), Vec::new());
    for counts in spellings.values() {
        let commonest =
            counts.iter().max_by_key(|&(name, count)| (count, name)).map(|(&name, _)| name.clone());
        merged.extend(commonest.clone().filter(|_| counts.len() > 1));
        classes.extend(commonest);
    }
    if !merged.is_empty() {
        notes.warn(format!(
            "labels that differ only in case or Unicode form are merged into: {}",
            list(&sorted(merged))
        ));
    }
    Ok(sorted(classes))
}
