//! Finds a table's header and its first sample, below titles and above rows of units.

use std::collections::HashMap;

use super::rows::Rows;
use crate::data::LABEL_NAMES;
use crate::{Error, Result, limits};

/// Titles and notes above a table are a few lines.
const MOST_LINES_ABOVE: usize = 1000;

pub struct Header {
    /// In lower case. There are none if the table has no header.
    pub names: Vec<String>,
    /// Rows above the first sample.
    pub rows_above: usize,
}

impl Header {
    /// Leaves `rows` at the first sample.
    pub fn read(rows: &mut Rows) -> Result<Self> {
        let mut header = Self { names: Vec::new(), rows_above: 0 };
        loop {
            if header.rows_above == MOST_LINES_ABOVE || !rows.advance()? {
                return Err(Error::file(rows.path(), "has no rows of pixels")
                    .fix("A row is an image: its label and its pixels, separated by commas, semicolons, tabs or spaces."));
            }
            if rows.width > limits::PIXELS + 2 {
                return Err(rows.error(format!(
                    "has {} cells, and the limit is {} pixels",
                    rows.width,
                    limits::PIXELS
                )));
            }
            if header.is_sample(rows) {
                break;
            }
            let names: Vec<String> = (0..rows.width).map(|column| rows.text(column).to_lowercase()).collect();
            if distinct(&names) >= distinct(&header.names) {
                header.names = names;
            }
            header.rows_above += 1;
        }
        // A narrow line above the samples is a title.
        if header.names.len() * 2 < rows.width {
            header.names.clear();
        }
        Ok(header)
    }

    /// Mostly numbers, and not pandas' header of 0, 1, 2...
    fn is_sample(&self, rows: &Rows) -> bool {
        let numbers: Vec<f64> = (0..rows.width).filter_map(|column| rows.number(column)).collect();
        let counts_up = numbers.len() >= 4
            && numbers[0] <= 1.0
            && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
        let is_one_pixel =
            self.names.len() == 2 && self.names.iter().any(|name| LABEL_NAMES.contains(&name.as_str()));
        if rows.width == 2 {
            is_one_pixel && !numbers.is_empty()
        } else {
            rows.width > 2 && numbers.len() * 2 > rows.width && !counts_up
        }
    }

    /// The columns whose names differ only in their numbers, if those are the majority.
    pub fn numbered_alike(&self, columns: &[usize]) -> Option<Vec<usize>> {
        let mut families: HashMap<String, Vec<usize>> = HashMap::new();
        for &column in columns {
            let name = self.names.get(column)?;
            if name.contains(|c: char| c.is_ascii_digit()) {
                families.entry(name.replace(|c: char| c.is_ascii_digit(), "")).or_default().push(column);
            }
        }
        families.into_values().find(|family| family.len() * 2 > columns.len())
    }
}

/// A header names each column differently, where a row of units repeats itself.
fn distinct(names: &[String]) -> usize {
    names.iter().collect::<std::collections::HashSet<_>>().len()
}
