//! A document as one page that needs nothing else. Maud escapes all text.

use base64::prelude::*;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Document, chart};
use crate::Result;

pub fn page(document: &Document) -> Result<String> {
    let blocks: Vec<Markup> = document.blocks.iter().map(block).collect::<Result<_>>()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                title { (document.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main { h1 { (document.title) } @for block in &blocks { (block) } } }
        }
    };
    Ok(page.into_string())
}

fn embedded(kind: &str, bytes: impl AsRef<[u8]>) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

fn block(block: &Block) -> Result<Markup> {
    Ok(match block {
        Block::Heading(text) => html! { h2 { (text) } },
        Block::Text(text) => html! { p { (text) } },
        Block::Figures(figures) => {
            html! { .figures { @for (value, what) in figures { div { strong { (value) } (what) } } } }
        }
        Block::Table(table) => {
            let numeric: Vec<bool> = (0..table.header.len()).map(|column| table.is_numeric(column)).collect();
            html! {
                .scroll { table {
                    thead { tr { @for (name, &numeric) in table.header.iter().zip(&numeric) { th.number[numeric] { (name) } } } }
                    tbody { @for row in &table.rows { tr { @for (cell, &numeric) in row.iter().zip(&numeric) { td.number[numeric].long[cell.len() > 32] { (cell) } } } } }
                } }
            }
        }
        Block::Charts(_, charts) => html! {
            .charts { @for one in charts {
                .chart.wide[one.size().0 > 700] { img src=(embedded("svg+xml", chart::svg(std::slice::from_ref(one))?)) alt=(one.title); }
            } }
        },
        Block::Pictures(pictures) => html! {
            .pictures { @for (picture, caption) in pictures {
                figure { img src=(embedded("png", chart::encode_png(picture)?)) alt=(caption); figcaption { (caption) } }
            } }
        },
    })
}
