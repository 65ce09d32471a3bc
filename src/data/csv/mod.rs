//! CSV: a row for each image, with or without a header and a label.

mod columns;
mod rows;

use std::path::Path;

use super::Images;
use super::dataset::Labels;
use super::numbers::Greys;
use crate::{Error, Result, limits};
use columns::Columns;
use rows::Rows;

const MEND_THE_LINE: &str = "Mend or remove that line.";

pub fn read(path: &Path) -> Result<Images> {
    rows::check_size(path)?;
    let (columns, mut rows) = (Columns::of(path)?, Rows::open(path)?);
    for _ in 0..columns.skip {
        rows.advance()?;
    }
    let (mut greys, mut labels) = (Greys::default(), Labels::default());
    let most = limits::SAMPLES.min(limits::UNPACKED_BYTES / columns.pixels.len());
    let mut count = 0;
    while rows.advance()? {
        count += 1;
        if count > most {
            return Err(Error::file(path, format!("has more than the limit of {most} samples"))
                .fix("Use a part of it."));
        }
        sample(&rows, &columns, &mut greys, &mut labels)
            .map_err(|problem| rows.error(problem).fix(MEND_THE_LINE))?;
    }
    let pixels = greys.finish().map_err(|problem| Error::file(path, problem))?;
    // One mistyped label among numbers would otherwise become a class.
    let words: Vec<&String> = labels.names.iter().filter(|name| name.parse::<i64>().is_err()).collect();
    if let [word] = words[..]
        && labels.names.len() > 2
        && let [row] = (0..count)
            .filter(|&row| &labels.names[labels.places[row] as usize] == word)
            .collect::<Vec<_>>()[..]
    {
        let mut rows = Rows::open(path)?;
        (0..=columns.skip + row).try_for_each(|_| rows.advance().map(drop))?;
        return Err(rows
            .error(format!("has the label `{word}`, where all others are numbers"))
            .fix(MEND_THE_LINE));
    }
    Ok(Images::new(path.display(), columns.size, pixels, columns.label.map(|_| labels)))
}

fn sample(
    rows: &Rows,
    columns: &Columns,
    greys: &mut Greys,
    labels: &mut Labels,
) -> std::result::Result<(), String> {
    if rows.width != columns.width {
        return Err(format!("has {} cells, where the table has {}", rows.width, columns.width));
    }
    for &column in &columns.pixels {
        let not_a_number = || {
            format!(
                "has `{}` in column {}, where a pixel should be",
                rows.text(column).chars().take(40).collect::<String>(),
                column + 1
            )
        };
        greys.push(rows.number(column).ok_or_else(not_a_number)? as f32)?;
    }
    greys.end_image();
    match columns.label.map(|column| (column, rows.number(column))) {
        None => Ok(()),
        Some((_, Some(number))) => labels.push_number(number),
        Some((column, None)) if rows.cell(column).is_empty() => Err("has no label".into()),
        Some((column, None)) => labels.push(&rows.text(column)),
    }
}
