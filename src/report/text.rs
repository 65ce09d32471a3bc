//! Tables and prose as plain text, within a terminal's width.

use std::collections::HashSet;

use comfy_table::{CellAlignment, presets};
use textwrap::core::display_width;

use super::Table;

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

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.get(column).map_or("", String::as_str))
    }

    /// All but the empty ones.
    fn columns(&self) -> Vec<Column> {
        let longest_word = |text: &str| text.split(' ').map(display_width).max().unwrap_or(0);
        let column = |(index, heading): (usize, &String)| {
            let widest = self.cells(index).map(display_width).max().unwrap_or(0);
            let word = self.cells(index).chain([heading.as_str()]).map(longest_word).max().unwrap_or(0);
            Column {
                index,
                natural: widest.max(display_width(heading)),
                least: word.max(widest.min(NARROWEST_PROSE)),
            }
        };
        self.header.iter().enumerate().map(column).filter(|column| column.natural > 0).collect()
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
        let line = |cells: &Vec<String>| -> Vec<String> {
            // Control characters in a name would be commands to the terminal.
            let printable = |column: &Column| {
                cells.get(column.index).map_or(String::new(), |cell| cell.replace(char::is_control, " "))
            };
            columns.iter().map(|column| wrap(&printable(column), column.natural)).collect()
        };
        let mut table = comfy_table::Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(line(&self.header))
            .add_rows(self.rows.iter().map(line));
        for (drawn, column) in table.column_iter_mut().zip(&columns) {
            drawn.set_padding((0, GAP as u16));
            drawn.set_cell_alignment(if self.is_numeric(column.index) {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        table.trim_fmt()
    }
}
