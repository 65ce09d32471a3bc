//! Charts, described as data and drawn by plotters as PNG or SVG.

mod axis;
mod bars;
mod grid;
mod lines;

use std::ops::Range;
use std::path::Path;
use std::sync::Once;

use base64::prelude::*;
use image::RgbImage;
use image::codecs::png::PngEncoder;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use rayon::prelude::*;

pub use bars::{Bar, Bars};
pub use grid::Grid;
pub use lines::{Guide, Lines, Series, Stroke};

use crate::{Error, Result, files};

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Their
/// yellow is too pale for lines, and gives way to grey.
const PALETTE: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(140, 140, 140),
];
/// Each colour comes solid and dashed.
pub const MOST_SERIES: usize = 2 * PALETTE.len();
const INK: RGBColor = RGBColor(40, 40, 40);
const RULE: RGBColor = RGBColor(228, 228, 228);
const FONT: &str = "sans-serif";

/// Sizes in pixels of the SVG. A PNG is drawn at twice the size, for smooth lines.
const WIDTH: i32 = 620;
const TITLE_HEIGHT: i32 = 40;
const TEXT: i32 = 17;
const PNG_SCALE: i32 = 2;

type Drawn = std::result::Result<(), String>;

#[derive(Clone, Debug)]
pub enum Plot {
    Lines(Lines),
    Bars(Bars),
    Grid(Grid),
}

#[derive(Clone, Debug)]
pub struct Chart {
    pub title: String,
    pub plot: Plot,
}

/// A drawing area, and how many of its pixels make one of the layout.
struct Canvas<B: DrawingBackend> {
    area: DrawingArea<B, Shift>,
    scale: i32,
}

impl<B: DrawingBackend> Canvas<B> {
    fn font(&self, size: i32) -> TextStyle<'static> {
        font(size * self.scale)
    }

    /// Text that is centred vertically on `at`.
    fn write(&self, text: &str, at: (i32, i32), align: HPos, style: &TextStyle) -> Drawn {
        self.area
            .draw_text(
                text,
                &style.pos(Pos::new(align, VPos::Center)),
                (at.0 * self.scale, at.1 * self.scale),
            )
            .map_err(failed)
    }

    fn fill(&self, from: (i32, i32), to: (i32, i32), colour: RGBColor) -> Drawn {
        let corners = [from, to].map(|(x, y)| (x * self.scale, y * self.scale));
        self.area.draw(&Rectangle::new(corners, colour.filled())).map_err(failed)
    }
}

pub fn font(size: i32) -> TextStyle<'static> {
    static REGISTERED: Once = Once::new();
    // The font ships in a crate, so no system font is needed; were it refused, drawing would say so.
    REGISTERED
        .call_once(|| drop(plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())));
    (FONT, size).into_font().color(&INK)
}

/// The range of some values, with a margin that is this share of it.
fn span(values: impl Iterator<Item = f64>, margin: f64) -> Range<f64> {
    let (low, high) = values
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
    let (low, high) = if low > high { (0.0, 1.0) } else { (low, high) };
    let room = ((high - low) * margin).max(low.abs() * 1e-3).max(1e-9);
    low - room..high + room
}

fn failed(cause: impl std::fmt::Display) -> String {
    cause.to_string()
}

/// About how wide text is, erring on the wide side.
fn width_of(text: &str, size: i32) -> i32 {
    text.chars().count() as i32 * size * 53 / 100
}

fn characters_within(size: i32, width: i32) -> usize {
    (width * 100 / (size * 53)).max(3) as usize
}

/// Printable text within a width. The middle is left out, since names often differ at the end.
pub fn fitted(text: &str, size: i32, width: i32) -> String {
    let characters: Vec<char> = text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let room = characters_within(size, width);
    if characters.len() <= room {
        return characters.into_iter().collect();
    }
    characters[..room / 2]
        .iter()
        .chain(&['…'])
        .chain(&characters[characters.len() - (room - 1) / 2..])
        .collect()
}

impl Chart {
    pub fn lines(title: impl Into<String>, lines: Lines) -> Self {
        Self { title: title.into(), plot: Plot::Lines(lines) }
    }

    /// Gives each line the stroke for its name.
    pub fn stroked(mut self, stroke: impl Fn(&str) -> Stroke) -> Self {
        if let Plot::Lines(lines) = &mut self.plot {
            lines.series.iter_mut().for_each(|series| series.stroke = stroke(&series.name));
        }
        self
    }

    /// As a `data:` URL, for a page.
    pub fn embedded(&self) -> Result<String> {
        Ok(data_url("svg+xml", svg(std::slice::from_ref(self))?))
    }

    pub fn size(&self) -> (i32, i32) {
        let (width, height) = match &self.plot {
            Plot::Lines(lines) => (WIDTH, lines.height()),
            Plot::Bars(bars) => (WIDTH, bars.height()),
            Plot::Grid(grid) => grid.size(),
        };
        (width, TITLE_HEIGHT + height)
    }

    fn draw<B: DrawingBackend>(&self, area: &DrawingArea<B, Shift>, scale: i32) -> Drawn {
        let (heading, body) = area.split_vertically(TITLE_HEIGHT * scale);
        let (heading, body, width) =
            (Canvas { area: heading, scale }, Canvas { area: body, scale }, self.size().0);
        heading.write(
            &fitted(&self.title, 20, width - 10),
            (width / 2, TITLE_HEIGHT / 2),
            HPos::Center,
            &heading.font(20),
        )?;
        match &self.plot {
            Plot::Lines(lines) => lines.draw(&body),
            Plot::Bars(bars) => bars.draw(&body),
            Plot::Grid(grid) => grid.draw(&body),
        }
    }
}

/// Charts two abreast: the size of one cell, and of the whole.
fn layout(charts: &[Chart]) -> ((i32, i32), (u32, u32)) {
    let cell =
        charts.iter().map(Chart::size).fold((1, 1), |most, size| (most.0.max(size.0), most.1.max(size.1)));
    (cell, (cell.0 as u32 * charts.len().min(2) as u32, cell.1 as u32 * charts.len().div_ceil(2) as u32))
}

fn draw_all<B: DrawingBackend>(charts: &[Chart], cell: (i32, i32), backend: B, scale: i32) -> Result<()> {
    let root = backend.into_drawing_area();
    let draw = || -> Drawn {
        root.fill(&WHITE).map_err(failed)?;
        for (chart, index) in charts.iter().zip(0..) {
            let (corner, size) = ((index % 2 * cell.0 * scale, index / 2 * cell.1 * scale), chart.size());
            chart.draw(&root.clone().shrink(corner, (size.0 * scale, size.1 * scale)), scale)?;
        }
        root.present().map_err(failed)
    };
    draw().map_err(|cause| Error::new(format!("a chart cannot be drawn: {cause}")))
}

pub fn svg(charts: &[Chart]) -> Result<String> {
    let (mut text, (cell, size)) = (String::new(), layout(charts));
    draw_all(charts, cell, SVGBackend::with_string(&mut text, size), 1)?;
    Ok(text)
}

/// Each row of charts is a band of the picture, and has a thread.
pub fn write_png(charts: &[Chart], path: &Path) -> Result<()> {
    let (cell, (width, height)) = layout(charts);
    let [width, height, band] = [width, height, cell.1 as u32].map(|length| length * PNG_SCALE as u32);
    let mut image = RgbImage::new(width, height);
    image.par_chunks_mut((3 * width * band) as usize).zip(charts.par_chunks(2)).try_for_each(
        |(pixels, row)| draw_all(row, cell, BitMapBackend::with_buffer(pixels, (width, band)), PNG_SCALE),
    )?;
    files::write(path, encode_png(&image)?)
}

fn data_url(kind: &str, bytes: impl AsRef<[u8]>) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

/// As a `data:` URL, for a page.
pub fn embedded(image: &RgbImage) -> Result<String> {
    Ok(data_url("png", encode_png(image)?))
}

pub fn encode_png(image: &RgbImage) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    image
        .write_with_encoder(PngEncoder::new(&mut bytes))
        .map_err(|cause| Error::new(format!("a picture cannot be encoded: {cause}")))?;
    Ok(bytes)
}
