//! Fits text to a terminal, which would otherwise break it in mid-word. Pipes get it as it is.

use terminal_size::{Width, terminal_size_of};
use textwrap::core::display_width;

use crate::document::wrap;

/// A label, such as `files` or `test accuracy`, ends within this many columns.
const LABEL_COLUMNS: usize = 16;

pub fn output_width() -> Option<usize> {
    terminal_size_of(std::io::stdout()).map(|(Width(columns), _)| columns.into())
}

pub fn notice_width() -> Option<usize> {
    terminal_size_of(std::io::stderr()).map(|(Width(columns), _)| columns.into())
}

/// Breaks the lines that are too long between words, and lines the rest up under their text.
pub fn fit(text: &str, width: Option<usize>) -> String {
    let Some(width) = width else { return text.into() };
    let fit_line = |line: &str| {
        if display_width(line) <= width {
            return line.to_owned();
        }
        let (label, rest) = line.split_at(text_start(line));
        let margin = format!("\n{}", " ".repeat(display_width(label)));
        label.to_owned() + &wrap(rest, width.saturating_sub(display_width(label))).replace('\n', &margin)
    };
    text.split('\n').map(fit_line).collect::<Vec<_>>().join("\n")
}

/// Where a line's text begins, after its indentation or a label and its gap.
fn text_start(line: &str) -> usize {
    let after_gap = |gap: usize| line.len() - line[gap..].trim_start().len();
    line.find("  ").map(after_gap).filter(|&start| start <= LABEL_COLUMNS).unwrap_or(0)
}

/// As many of the fields as fit, from the first on.
pub fn leading_fields(fields: &[String], width: usize) -> String {
    let mut joined = (1..=fields.len()).rev().map(|count| fields[..count].join("  "));
    joined.find(|line| display_width(line) <= width).unwrap_or_default()
}
