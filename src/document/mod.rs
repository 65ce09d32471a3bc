//! Results for people: a [`Document`] of tables, charts and pictures, as text, Markdown or a page.

pub mod chart;
mod curves;
mod findings;
mod html;
mod table;
mod text;

use std::path::Path;

use image::RgbImage;
use rayon::prelude::*;

pub use curves::{Curve, climb, curves};
pub use findings::{Findings, Notify};
pub use html::STYLE;
pub use table::Table;
pub use text::wrap;

use crate::{Result, files};
use chart::Chart;

pub const PAGE_FILE: &str = "report.html";

pub enum Block {
    Heading(String),
    Text(String),
    /// Small print under charts or pictures. A terminal shows neither.
    Caption(String),
    /// Headline figures, each with what it is.
    Figures(Vec<(String, &'static str)>),
    Table(Table),
    /// Charts that belong together, and the name of their picture file, without its extension.
    Charts(&'static str, Vec<Chart>),
    Pictures(Vec<(RgbImage, String)>),
}

pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

impl Document {
    /// The prose and tables, for a terminal.
    pub fn text(&self, width: Option<usize>) -> String {
        self.lines(|block| match block {
            Block::Heading(text) | Block::Text(text) => Some(text.clone()),
            Block::Table(table) => Some(table.text(width)),
            _ => None,
        })
    }

    fn markdown(&self) -> String {
        let body = self.lines(|block| match block {
            Block::Heading(text) => Some(format!("## {}", table::escape_markdown(text))),
            Block::Text(text) | Block::Caption(text) => Some(table::escape_markdown(text)),
            Block::Table(table) => Some(table.markdown()),
            Block::Charts(name, _) => Some(format!("![{name}]({name}.png)")),
            _ => None,
        });
        format!("# {}\n\n{body}\n", table::escape_markdown(&self.title))
    }

    fn lines(&self, render: impl Fn(&Block) -> Option<String>) -> String {
        self.blocks.iter().filter_map(render).collect::<Vec<_>>().join("\n\n")
    }

    pub fn write_page(&self, folder: &Path) -> Result<()> {
        files::write(&folder.join(PAGE_FILE), html::page(self)?)
    }

    /// Writes the page, the same as Markdown, and the charts that the Markdown shows.
    pub fn write_all(&self, folder: &Path) -> Result<()> {
        files::write(&folder.join("report.md"), self.markdown())?;
        self.write_page(folder)?;
        self.blocks.par_iter().try_for_each(|block| match block {
            Block::Charts(name, charts) if !charts.is_empty() => {
                chart::write_png(charts, &folder.join(format!("{name}.png")))
            }
            _ => Ok(()),
        })
    }
}

/// A number to so many significant digits, without trailing zeros.
pub fn figure(value: f64, digits: i32) -> String {
    let magnitude = value.abs().log10().floor();
    if value.abs() < 1e-30 {
        "0".into()
    } else if (-4.0..7.0).contains(&magnitude) {
        let text = format!("{value:.*}", (digits - 1 - magnitude as i32).max(0) as usize);
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
    } else {
        format!("{value:.1e}").replace(".0e", "e")
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// An accuracy as a percentage, or as "2 of 2" if it rests on a handful of samples.
pub fn accuracy(share: f64, samples: usize) -> String {
    if samples < crate::limits::HANDFUL {
        format!("{:.0} of {samples}", share * samples as f64)
    } else {
        percent(share)
    }
}

/// A cell for an accuracy that may be missing, or whose number of samples may be unknown.
pub fn accuracy_or_dash(share: Option<f64>, samples: Option<usize>) -> String {
    or_dash(share, |share| accuracy(share, samples.unwrap_or(usize::MAX)))
}

/// A cell for a figure that may be missing.
pub fn number(value: Option<f64>, digits: i32) -> String {
    or_dash(value, |value| figure(value, digits))
}

/// A cell for something that may be missing.
pub fn or_dash<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or("–".into(), show)
}
