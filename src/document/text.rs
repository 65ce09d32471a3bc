//! Tables and prose as plain text, within a terminal's width.

use std::borrow::Cow;
use std::collections::HashSet;
use std::iter::repeat_n;

use textwrap::core::display_width;

use super::Table;
use crate::text::printable;

const GAP: usize = 2;
/// Prose in a cell is not squeezed into fewer columns than this.
const NARROWEST_PROSE: usize = 18;
const MOST_KEY_COLUMNS: usize = 3;

/// Breaks lines at spaces only, so that flags and paths can still be copied.
pub fn wrap(text: &str, width: usize) -> String {
    let options =
        textwrap::Options::new(width).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options)
}

/// A column, with the widths at which nothing wraps and at which no word is broken.
#[derive(Clone, Copy)]
struct Column {
    index: usize,
    natural: usize,
    least: usize,
}

fn span(columns: &[Column], width: impl Fn(&Column) -> usize) -> usize {
    columns.iter().map(|column| width(column) + GAP).sum::<usize>().saturating_sub(GAP)
}

impl Table {
    /// A table that is too wide wraps its headings and prose. If that is not enough, its columns
    /// are dealt into several tables, which each begin with those that tell the rows apart.
    pub fn text(&self, width: Option<usize>) -> String {
        let (columns, width) = (self.columns(), width.unwrap_or(usize::MAX));
        let fits = |columns: &[Column]| span(columns, |column| column.least) <= width;
        if fits(&columns) {
            return self.render(&columns, width);
        }
        let (keys, others) = columns.split_at(self.key_columns().min(columns.len()));
        let mut parts = vec![keys.to_vec()];
        for &column in others {
            match parts.last_mut() {
                Some(part) if part.len() == keys.len() || fits(&[&part[..], &[column]].concat()) => {
                    part.push(column)
                }
                _ => parts.push([keys, &[column]].concat()),
            }
        }
        parts.iter().map(|part| self.render(part, width)).collect::<Vec<_>>().join("\n\n")
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = Cow<'_, str>> {
        self.rows.iter().map(move |row| shown(row, column))
    }

    /// All but the empty ones.
    fn columns(&self) -> Vec<Column> {
        let measure =
            |text: Cow<str>| (display_width(&text), text.split(' ').map(display_width).max().unwrap_or(0));
        let column = |index: usize| {
            let (heading, heading_word) = measure(shown(&self.header, index));
            let (widest, word) = self
                .cells(index)
                .map(measure)
                .fold((0, heading_word), |most, own| (most.0.max(own.0), most.1.max(own.1)));
            Column { index, natural: widest.max(heading), least: word.max(widest.min(NARROWEST_PROSE)) }
        };
        (0..self.header.len()).map(column).filter(|column| column.natural > 0).collect()
    }

    /// The fewest leading columns in which all rows differ.
    fn key_columns(&self) -> usize {
        let tell_apart = |&count: &usize| {
            self.rows.iter().map(|row| &row[..count.min(row.len())]).collect::<HashSet<_>>().len()
                == self.rows.len()
        };
        (1..=MOST_KEY_COLUMNS).find(tell_apart).unwrap_or(1)
    }

    fn render(&self, columns: &[Column], width: usize) -> String {
        // The columns with the most to give are narrowed first.
        let mut columns = columns.to_vec();
        while span(&columns, |column| column.natural) > width {
            match columns.iter_mut().max_by_key(|column| column.natural - column.least) {
                Some(column) if column.natural > column.least => column.natural -= 1,
                _ => break,
            }
        }
        let to_the_right: Vec<bool> = columns.iter().map(|column| self.is_numeric(column.index)).collect();
        let mut text = String::new();
        for row in std::iter::once(&self.header).chain(&self.rows) {
            let wrapped = |column: &Column| match shown(row, column.index) {
                cell if display_width(&cell) <= column.natural => cell,
                cell => wrap(&cell, column.natural).into(),
            };
            let cells: Vec<Cow<str>> = columns.iter().map(wrapped).collect();
            for line in 0..cells.iter().map(|cell| cell.lines().count()).max().unwrap_or(0) {
                for ((cell, column), &to_the_right) in cells.iter().zip(&columns).zip(&to_the_right) {
                    let part = cell.lines().nth(line).unwrap_or_default();
                    let room = column.natural.saturating_sub(display_width(part));
                    let before = if to_the_right { room } else { 0 };
                    text.extend(
                        repeat_n(' ', before).chain(part.chars()).chain(repeat_n(' ', room - before + GAP)),
                    );
                }
                text.truncate(text.trim_end_matches(' ').len());
                text.push('\n');
            }
        }
        text.pop();
        text
    }
}

/// A cell on one line, with nothing in it that a terminal would obey.
fn shown(row: &[String], column: usize) -> Cow<'_, str> {
    match row.get(column).map_or("", String::as_str) {
        cell if cell.contains('\n') => printable(&cell.replace('\n', " ")).into_owned().into(),
        cell => printable(cell),
    }
}
