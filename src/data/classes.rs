//! Matches one list of classes to another, by name. Every format and every command goes through here.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use crate::text::list;
use crate::{Error, Result};

const FASHION: &str = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot";

/// The classes of a model or of a data set.
#[derive(Clone, Copy)]
pub struct Classes<'a> {
    pub names: &'a [String],
    /// The labels that the data files have for them, if those are numbers that were given names.
    pub numbers: Option<&'a [String]>,
}

impl Classes<'_> {
    /// The index among these classes of each class of `data`, or else the names that are not among them.
    /// Numbers decide only where the data has no names of its own.
    pub fn indices_of(self, data: Classes) -> std::result::Result<Vec<u32>, Vec<String>> {
        let by_number = |unknown| match self.numbers.filter(|_| data.numbers.is_none()) {
            Some(numbers) => indices(numbers, data.names).or(Err(unknown)),
            None => Err(unknown),
        };
        let found = indices(self.names, data.names).or_else(by_number)?;
        // `Delta` and `delta` are two classes of the data, so they cannot both be the model's `delta`.
        if found.iter().collect::<HashSet<_>>().len() < found.len() {
            return Err(data.names.iter().filter(|name| !self.names.contains(name)).cloned().collect());
        }
        Ok(found)
    }
}

/// The index in `known` of each name, or else the names that are not there. A name that is not there as
/// it is spelt matches one that differs only in Unicode form, or else in case.
pub fn indices(known: &[String], names: &[String]) -> std::result::Result<Vec<u32>, Vec<String>> {
    let spellings: [fn(&str) -> String; 3] = [str::to_owned, composed, folded];
    let tables =
        spellings.map(|spell| known.iter().map(|name| spell(name)).zip(0..).collect::<HashMap<_, u32>>());
    let index = |name: &String| {
        spellings.iter().zip(&tables).find_map(|(spell, table)| table.get(&spell(name)).copied())
    };
    let found: Option<Vec<u32>> = names.iter().map(index).collect();
    found.ok_or_else(|| names.iter().filter(|name| index(name).is_none()).cloned().collect())
}

pub(super) fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// A name without its case. The case of a single letter counts, as in EMNIST.
pub(super) fn folded(name: &str) -> String {
    let composed = composed(name);
    if composed.chars().count() > 1 { composed.to_lowercase() } else { composed }
}

pub fn are_numbers(classes: &[String]) -> bool {
    classes.iter().all(|class| class.parse::<usize>().is_ok())
}

/// The classes 0, 1, 2 and so on.
pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|class| class.to_string()).collect()
}

/// Numbers by value, then names by their characters.
pub fn sorted(mut classes: Vec<String>) -> Vec<String> {
    classes
        .sort_by_cached_key(|name| (name.parse::<i64>().map_or((1, 0), |number| (0, number)), name.clone()));
    classes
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
