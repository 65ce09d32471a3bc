//! Works out which column of a table is the label and which are pixels.

use std::path::Path;

use super::rows::Rows;
use crate::data::{numbers_in, shape_of};
use crate::{Error, Result, limits};

const LABEL_NAMES: [&str; 7] = ["label", "labels", "class", "target", "y", "digit", "category"];
const INDEX_NAMES: [&str; 5] = ["", "unnamed: 0", "index", "id", "imageid"];
const NAME_THE_COLUMNS: &str = "Add a header line that names the label's column `label`.";
/// Titles and notes above a table are a few lines.
const MOST_LINES_ABOVE: usize = 1000;

pub struct Columns {
    /// Rows above the first sample.
    pub skip: usize,
    pub width: usize,
    pub label: Option<usize>,
    pub pixels: Vec<usize>,
    pub size: [usize; 2],
}

impl Columns {
    pub fn of(path: &Path) -> Result<Self> {
        let mut rows = Rows::open(path)?;
        let (mut skip, mut header) = (0, Vec::new());
        loop {
            if skip == MOST_LINES_ABOVE || !rows.advance()? {
                return Err(Error::file(path, "has no rows of pixels").fix(
                    "A row is an image: its label and its pixels, separated by commas, semicolons or tabs.",
                ));
            }
            if rows.width > limits::PIXELS + 2 {
                return Err(rows.error(format!(
                    "has {} cells, and the limit is {} pixels",
                    rows.width,
                    limits::PIXELS
                )));
            }
            if is_sample(&rows) {
                break;
            }
            if rows.width >= header.len() {
                header = (0..rows.width).map(|column| rows.text(column).to_lowercase()).collect();
            }
            skip += 1;
        }
        // A narrow line above the samples is a title.
        if header.len() * 2 < rows.width {
            header.clear();
        }
        let width = if header.is_empty() { rows.width } else { header.len() };
        let named = |names: &[&str]| header.iter().position(|name| names.contains(&name.as_str()));
        let first = header.iter().take_while(|name| INDEX_NAMES.contains(&name.as_str())).count();
        let is_square = |pixels: usize| shape_of(pixels)[0] > 1;
        let label = match named(&LABEL_NAMES) {
            Some(column) => Some(column),
            None if is_square(width - first)
                || width == first
                || !header.is_empty()
                    && header[first..].iter().all(|name| name.starts_with("pixel"))
                    && !is_square(width - first - 1) =>
            {
                None
            }
            None if is_square(width - first - 1) => Some(label_end(path, &mut rows, [first, width - 1])?),
            None => {
                return Err(rows
                    .error(format!("has {width} cells, which is neither a square image nor one with a label"))
                    .fix(NAME_THE_COLUMNS));
            }
        };
        let mut pixels: Vec<usize> = (first..width).filter(|&column| Some(column) != label).collect();
        // Numbered columns go by their numbers, in case they were moved or sorted as text.
        let numbers = |&column: &usize| numbers_in(header.get(column).map_or("", String::as_str));
        if pixels.iter().all(|column| !numbers(column).is_empty()) {
            pixels.sort_by_cached_key(numbers);
        }
        let Some(&last) = pixels.last() else { return Err(Error::file(path, "has no columns of pixels")) };
        // Columns named 1x1 to 28x28 tell the shape.
        let corner = header
            .get(last)
            .and_then(|name| name.split_once('x'))
            .and_then(|(h, w)| Some([h.parse().ok()?, w.parse().ok()?]));
        let size = corner
            .filter(|&[h, w]: &[usize; 2]| h.checked_mul(w) == Some(pixels.len()))
            .unwrap_or(shape_of(pixels.len()));
        Ok(Self { skip, width, label, pixels, size })
    }
}

/// Mostly numbers, and not pandas' header of 0, 1, 2...
fn is_sample(rows: &Rows) -> bool {
    let numbers: Vec<f64> = (0..rows.width).filter_map(|column| rows.number(column)).collect();
    let counts_up =
        numbers.len() >= 4 && numbers[0] <= 1.0 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    rows.width > 2 && numbers.len() * 2 > rows.width && !counts_up
}

/// What has been seen of a column at one end of the rows.
#[derive(Clone, Copy, Default)]
struct End {
    rows: usize,
    zeros: usize,
    text: bool,
    /// A fraction, or a number larger than classes usually run to.
    grey: bool,
    /// Steps of exactly 1 from the row before, as in an index.
    increments: usize,
    last: f64,
}

impl End {
    fn see(&mut self, number: Option<f64>) {
        self.rows += 1;
        let Some(number) = number else { return self.text = true };
        self.zeros += usize::from(number == 0.0);
        self.grey |= number.fract() != 0.0 || number > 150.0;
        self.increments += usize::from(number == self.last + 1.0);
        self.last = number;
    }

    /// The corner of an image is nearly always black, or else takes all sorts of greys.
    fn is_pixel(&self) -> bool {
        !self.text && (self.grey || self.zeros * 10 >= self.rows * 9)
    }

    fn is_index(&self) -> bool {
        self.rows > 12 && self.increments + 1 >= self.rows
    }
}

/// Reads on until just one of the two end columns looks like pixels; the other is the label.
fn label_end(path: &Path, rows: &mut Rows, columns: [usize; 2]) -> Result<usize> {
    let mut ends = [End::default(); 2];
    loop {
        ends.iter_mut().zip(columns).for_each(|(end, column)| end.see(rows.number(column)));
        let decided = ends[0].is_pixel() != ends[1].is_pixel() && !ends[0].is_index();
        let more = ends[0].rows < limits::SAMPLES && rows.advance()?;
        if decided && (!more || ends[0].rows >= 200) {
            return Ok(columns[usize::from(ends[0].is_pixel())]);
        }
        if !more {
            return Err(Error::file(path, "does not show whether its first or its last column is the label")
                .fix(NAME_THE_COLUMNS));
        }
    }
}
