//! A document as one page that needs nothing else. Maud escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use rayon::prelude::*;

use super::{Block, Document, Table, chart};
use crate::Result;

pub const STYLE: &str = include_str!("page.css");
/// In characters: the longest cell that stays on one line, and the broadest table that fits a phone.
const LONGEST_UNWRAPPED: usize = 32;
const PHONE_CHARACTERS: usize = 44;

pub fn page(document: &Document) -> Result<String> {
    let blocks: Vec<Markup> = document.blocks.par_iter().map(block).collect::<Result<_>>()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                title { (document.title) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { h1 { (document.title) } @for block in &blocks { (block) } } }
        }
    };
    Ok(page.into_string())
}

/// On a phone, the rows of a table that is too broad for it become cards of labelled cells. A matrix,
/// whose first column has no name, scrolls sideways instead.
fn table(table: &Table) -> Markup {
    let is_long = |cell: &str| cell.chars().count() > LONGEST_UNWRAPPED;
    let width = |(column, name): (usize, &String)| {
        let cells = table.rows.iter().filter_map(|row| row.get(column)).filter(|cell| !is_long(cell));
        1 + cells
            .map(String::as_str)
            .chain(name.split(' '))
            .map(|text| text.chars().count())
            .max()
            .unwrap_or(0)
    };
    let is_matrix = table.header.first().is_some_and(String::is_empty);
    let broad = !is_matrix && table.header.iter().enumerate().map(width).sum::<usize>() > PHONE_CHARACTERS;
    let columns: Vec<_> =
        table.header.iter().zip(0..).map(|(name, at)| (name, table.is_numeric(at))).collect();
    html! {
        .scroll { table.broad[broad] {
            thead { tr { @for &(name, numeric) in &columns { th.number[numeric] { (name) } } } }
            tbody { @for row in &table.rows { tr {
                @for (cell, &(name, numeric)) in row.iter().zip(&columns) {
                    td.number[numeric].long[is_long(cell)] data-label=(name) { (cell) }
                }
            } } }
        } }
    }
}

fn block(block: &Block) -> Result<Markup> {
    Ok(match block {
        Block::Heading(text) => html! { h2 { (text) } },
        Block::Text(text) => html! { p { (text) } },
        Block::Caption(text) => html! { p.caption { (text) } },
        Block::Figures(figures) => {
            html! { .figures { @for (value, what) in figures { div { strong { (value) } (what) } } } }
        }
        Block::Table(cells) => table(cells),
        Block::Charts(_, charts) => html! {
            .charts { @for one in charts {
                .chart.wide[one.size().0 > 700] { img src=(one.embedded()?) alt=(one.title); }
            } }
        },
        Block::Pictures(pictures) => html! {
            .pictures { @for (picture, caption) in pictures {
                figure { img src=(chart::embedded(picture)?) alt=(caption); figcaption { (caption) } }
            } }
        },
    })
}
