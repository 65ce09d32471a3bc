//! Labels as a file spells them, and the classes that they stand for.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::Notes;
use crate::text::list;
use crate::{Error, Result, limits};

const FASHION: &str = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot";

/// The labels of one file: the distinct names, and each sample's place among them.
#[derive(Debug, Default)]
pub struct Labels {
    pub names: Vec<String>,
    pub places: Vec<u32>,
    /// What the file itself says that the numbers from 0 up stand for.
    pub meanings: Option<Vec<String>>,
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

    /// Each sample's place in `classes`, or else the names that are not there.
    pub fn numbered(&self, classes: &[String]) -> std::result::Result<Vec<u32>, Vec<String>> {
        // The exact spellings come second, and so win.
        let spellings =
            classes.iter().map(|name| folded(name)).zip(0..).chain(classes.iter().cloned().zip(0..));
        let places: HashMap<String, u32> = spellings.collect();
        let place = |name: &String| places.get(name).or_else(|| places.get(&folded(name))).copied();
        match self.names.iter().map(place).collect::<Option<Vec<u32>>>() {
            Some(numbers) => Ok(self.places.iter().map(|&place| numbers[place as usize]).collect()),
            None => Err(self.names.iter().filter(|name| place(name).is_none()).cloned().collect()),
        }
    }
}

/// What the spellings of one class share. The case of a single letter counts, as in EMNIST.
fn folded(name: &str) -> String {
    let composed: String = name.nfc().collect();
    if composed.chars().count() > 1 { composed.to_lowercase() } else { composed }
}

/// The classes that occur, in order, each in its commonest spelling.
pub fn classes<'a>(sets: impl Iterator<Item = &'a Labels>, notes: &mut Notes) -> Vec<String> {
    let mut spellings: HashMap<String, HashMap<&String, usize>> = HashMap::new();
    for (name, count) in sets.flat_map(|labels| labels.names.iter().zip(labels.counts())) {
        *spellings.entry(folded(name)).or_default().entry(name).or_default() += count;
    }
    let (mut classes, mut merged) = (Vec::new(), Vec::new());
    for counts in spellings.values() {
        let commonest =
            counts.iter().max_by_key(|&(name, count)| (count, name)).map(|(&name, _)| name.clone());
        merged.extend(commonest.clone().filter(|_| counts.len() > 1));
        classes.extend(commonest);
    }
    if !merged.is_empty() {
        sort_classes(&mut merged);
        notes.warn(format!(
            "labels that differ only in case or Unicode form are merged into: {}",
            list(&merged)
        ));
    }
    sort_classes(&mut classes);
    classes
}

/// Numbers by value, then names by their characters.
pub fn sort_classes(classes: &mut [String]) {
    classes
        .sort_by_cached_key(|name| (name.parse::<i64>().map_or((1, 0), |number| (0, number)), name.clone()));
}

/// The names in the argument of `--class-names`.
pub fn given_names(argument: &str) -> Vec<String> {
    let listed = if argument.eq_ignore_ascii_case("fashion") { FASHION } else { argument };
    listed.split(',').map(|name| name.trim().into()).collect()
}

/// Names numbered classes: in their order if there are as many names, else by their numbers.
pub fn named(classes: &[String], names: &[String]) -> Result<Vec<String>> {
    let refuse = |problem: String| {
        Error::usage(format!("--class-names {problem}"))
            .fix("Give one name for each numbered class, in order.")
    };
    let numbers: Vec<usize> = (classes.iter().map(|class| class.parse().ok()).collect::<Option<_>>())
        .ok_or_else(|| refuse(format!("is for numbered classes, and these are {}", list(classes))))?;
    if names.iter().filter(|name| !name.is_empty()).collect::<HashSet<_>>().len() < names.len() {
        return Err(refuse("has a name that is empty or given twice".into()));
    }
    if names.len() == classes.len() {
        return Ok(names.into());
    }
    (numbers.iter().map(|&number| names.get(number).cloned()).collect::<Option<_>>()).ok_or_else(|| {
        refuse(format!("has {} names, and the {} classes are {}", names.len(), classes.len(), list(classes)))
    })
}
