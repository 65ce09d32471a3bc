//! CSV: a row for each image, with or without a header and a label.

mod columns;
mod header;
mod label_end;
mod rows;

use std::path::Path;

use super::numbers::Greys;
use super::{Images, Labels, Options};
use crate::text::TextFile;
use crate::{Error, Result, limits};
use columns::Columns;
pub use columns::is_id;
pub use rows::Rows;

pub const MEND_THE_LINE: &str = "Correct or remove that line.";
/// How programs write a missing value. Among words, the second kind may be classes.
const MISSING: [&str; 6] = ["nan", "n/a", "#n/a", "<na>", "null", "\\n"];
const MISSING_AMONG_NUMBERS: [&str; 7] = ["na", "none", "?", "-", ".", "inf", "missing"];

pub fn read(path: &Path, options: &Options) -> Result<Images> {
    rows::check_size(path)?;
    let file = TextFile::new(path)?;
    let columns = Columns::of(Rows::open(&file)?, options.label_column())?;
    let mut rows = Rows::open(&file)?;
    for _ in 0..columns.skip {
        rows.advance()?;
    }
    let (mut greys, mut labels, mut ids) = (Greys::default(), Labels::default(), Vec::new());
    let most = limits::SAMPLES.min(limits::UNPACKED_BYTES / columns.pixels.len());
    let needed = columns.pixels.iter().chain(&columns.label).max().map_or(0, |last| last + 1);
    let mut count = 0;
    while rows.advance()? {
        count += 1;
        if count > most {
            return Err(Error::file(path, format!("has more than the limit of {most} samples"))
                .fix("Use a part of it."));
        }
        if !(needed..=columns.width).contains(&rows.width) {
            let problem = format!("has {} cells, where the table has {}", rows.width, columns.width);
            return Err(rows.error(problem).fix(MEND_THE_LINE));
        }
        pixels(&rows, &columns, &mut greys).map_err(|problem| rows.error(problem).fix(MEND_THE_LINE))?;
        if let Some(Err(problem)) = columns.label.map(|column| label(&rows, column, &mut labels)) {
            let too_many = "If that column is not the label, name the right one with --label-column. Otherwise merge classes.";
            return Err(rows.error(problem).fix(if labels.is_full() { too_many } else { MEND_THE_LINE }));
        }
        ids.extend(columns.id.map(|column| rows.text(column).to_owned()));
    }
    if let Some((row, word)) = stray_word(&labels) {
        let mut rows = Rows::open(&file)?;
        (0..=columns.skip + row).try_for_each(|_| rows.advance().map(drop))?;
        return Err(rows
            .error(format!("has the label `{word}`, where all others are numbers"))
            .fix(MEND_THE_LINE));
    }

    let mut images = greys.finish(path, columns.size).map_err(|problem| Error::file(path, problem))?;
    let Columns { label, unclear_label, id, id_is_unnamed, mut notes, .. } = columns;
    images.notes.gather(&mut notes);
    let only_count = id_is_unnamed && ids.iter().zip(0usize..).all(|(id, row)| id.parse() == Ok(row));
    Ok(Images {
        labels: label.map(|_| labels),
        unclear_labels: unclear_label,
        ids: id.filter(|_| !only_count).map(|_| ids),
        ..images
    })
}

fn pixels(rows: &Rows, columns: &Columns, greys: &mut Greys) -> std::result::Result<(), String> {
    for &column in &columns.pixels {
        let not_a_number = || {
            let cell: String = rows.text(column).chars().take(40).collect();
            format!("has `{cell}` in column {}, where a pixel should be", column + 1)
        };
        greys.push(rows.number(column).ok_or_else(not_a_number)? as f32)?;
    }
    greys.end_image();
    Ok(())
}

/// Adds the label in a column of the current row. The error continues a sentence about the line.
pub fn label(rows: &Rows, column: usize, labels: &mut Labels) -> std::result::Result<(), String> {
    match (rows.number(column), rows.text(column)) {
        (Some(number), _) => labels.push_number(number),
        (_, "") => Err("has no label".into()),
        (_, word) if is_among(word, &MISSING) => Err(format!("has no label, only `{word}`")),
        (_, word) if word.contains(char::REPLACEMENT_CHARACTER) => {
            Err(format!("has the label `{word}`, which is not in the encoding of the rest of the file"))
        }
        (_, word) => labels.push(word),
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other))
}

/// The first row of a mistyped or missing label among numbers, which would otherwise become a class.
fn stray_word(labels: &Labels) -> Option<(usize, &str)> {
    let words: Vec<usize> =
        (0..labels.names.len()).filter(|&place| labels.names[place].parse::<i64>().is_err()).collect();
    let [place] = words[..] else { return None };
    let word = &labels.names[place];
    let is_stray =
        labels.names.len() > 2 && (labels.counts()[place] == 1 || is_among(word, &MISSING_AMONG_NUMBERS));
    Some((labels.places.iter().position(|&own| own as usize == place).filter(|_| is_stray)?, word))
}
