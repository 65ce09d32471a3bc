//! Works out which column of a table is the label, which is its id, and which are pixels.

use super::header::Header;
use super::label_end;
use super::rows::Rows;
use crate::data::{LABEL_NAMES, Notes, numbers_in, shape_of};
use crate::text::{counted, list};
use crate::{Error, Result};

/// What pandas calls its index.
const UNNAMED: [&str; 2] = ["", "unnamed: 0"];
const ID_NAMES: [&str; 9] =
    ["id", "imageid", "image_id", "img_id", "index", "file", "filename", "file_name", "path"];
const NAME_THE_LABEL: &str =
    "Name it with --label-column, which also takes `first` and `last`, or call it `label` in a header line.";

pub struct Columns {
    /// Rows above the first sample.
    pub skip: usize,
    pub width: usize,
    pub label: Option<usize>,
    /// Why there is no label, if one of the columns may be it.
    pub unclear_label: Option<Error>,
    pub id: Option<usize>,
    /// Whether that is pandas' index, which may only count the rows.
    pub id_is_unnamed: bool,
    pub pixels: Vec<usize>,
    pub size: [usize; 2],
    pub notes: Notes,
}

/// Whether a column's name, in lower case, says that it identifies the row.
pub fn is_id(name: &str) -> bool {
    ID_NAMES.contains(&name) || UNNAMED.contains(&name)
}

fn is_square(pixels: usize) -> bool {
    shape_of(pixels)[0] > 1
}

impl Columns {
    /// `given` is the argument of `--label-column`.
    pub fn of(mut rows: Rows, given: Option<&str>) -> Result<Self> {
        let header = Header::read(&mut rows)?;
        let names = &header.names;
        let width = if names.is_empty() { rows.width } else { names.len() };
        let name = |column: usize| names.get(column).map_or("", String::as_str);
        let named = |wanted: &str| names.iter().position(|name| *name == wanted.to_lowercase());
        let title = |column: usize| match name(column) {
            "" => format!("column {}", column + 1),
            name => format!("column {} (`{name}`)", column + 1),
        };

        let unnamed = names.iter().take_while(|name| UNNAMED.contains(&name.as_str())).count();
        let mut ids: Vec<usize> = ID_NAMES.into_iter().filter_map(named).chain(0..unnamed).collect();
        let mut rest: Vec<usize> = (0..width).filter(|column| !ids.contains(column)).collect();
        let (mut label, mut unclear_label) = (LABEL_NAMES.into_iter().find_map(named), None);
        if let Some(given) = given {
            let end =
                [("first", rest.first()), ("last", rest.last())].into_iter().find(|(end, _)| *end == given);
            label = named(given).or(end.and_then(|(_, column)| column.copied()));
            unclear_label = label.is_none().then(|| {
                Error::usage(format!("{} has no column `{given}`", rows.path().display())).fix(
                    match names.is_empty() {
                        true => "It has no header, so give --label-column `first` or `last`.".into(),
                        false => format!("Give --label-column `first`, `last`, or one of: {}.", list(names)),
                    },
                )
            });
        }
        ids.retain(|&column| Some(column) != label);
        rest.retain(|&column| Some(column) != label);

        // Beside a whole image of numbered columns, the others are no pixels.
        let is_image = |family: &Vec<usize>| {
            is_square(family.len())
                || shape_in(name(family[family.len() - 1]), family.len()).is_some()
                || name(family[0]).starts_with("pix")
        };
        let family = header.numbered_alike(&rest).filter(is_image);
        let mut pixels = family.clone().unwrap_or(rest.clone());
        let mut extras: Vec<usize> =
            rest.into_iter().filter(|column| pixels.binary_search(column).is_err()).collect();
        if label.is_none() && given.is_none() {
            match extras[..] {
                [_] => label = extras.pop(),
                [_, _, ..] => {
                    let titles: Vec<String> = extras.iter().map(|&column| title(column)).collect();
                    let problem = format!("does not show which column is its label: {}", list(&titles));
                    unclear_label = Some(Error::file(rows.path(), problem).fix(NAME_THE_LABEL));
                }
                [] if is_square(pixels.len()) || pixels.is_empty() => {}
                [] if is_square(pixels.len() - 1) => {
                    let end = label_end::find(&mut rows, &pixels)?.ok_or_else(|| {
                        Error::file(
                            rows.path(),
                            "does not show whether its first or its last column is the label",
                        )
                        .fix(NAME_THE_LABEL)
                    })?;
                    pixels.retain(|&column| column != end);
                    label = Some(end);
                }
                [] if family.is_some() => {}
                [] => {
                    let problem =
                        format!("has {width} cells, which is neither a square image nor one with a label");
                    return Err(rows
                        .error(problem)
                        .fix(format!("If one of them is the label: {NAME_THE_LABEL}")));
                }
            }
        }

        // Numbered columns go by their numbers, in case they were moved or sorted as text.
        if pixels.iter().all(|&column| !numbers_in(name(column)).is_empty()) {
            pixels.sort_by_cached_key(|&column| numbers_in(name(column)));
        }
        let Some(&last) = pixels.last() else {
            return Err(Error::file(rows.path(), "has no columns of pixels"));
        };
        let size = shape_in(name(last), pixels.len()).unwrap_or(shape_of(pixels.len()));

        let mut notes = Notes::default();
        let skipped = header.rows_above - usize::from(!names.is_empty());
        notes.notices.extend(
            (skipped > 0).then(|| {
                format!("left out: {} of titles or units above the samples", counted(skipped, "line"))
            }),
        );
        notes.notices.extend(label.map(|column| match column {
            0 => format!("the label is the first column{}", title(0).trim_start_matches("column 1")),
            _ if column + 1 == width => format!("the label is the last column, {}", title(column)),
            _ => format!("the label is {}", title(column)),
        }));
        let left_out: Vec<String> = ids.iter().chain(&extras).map(|&column| title(column)).collect();
        notes
            .notices
            .extend((!left_out.is_empty()).then(|| format!("left out of the pixels: {}", list(&left_out))));
        if size[0] == 1 && size[1] > 1 {
            notes.warn(format!(
                "the {} pixels of a row of {} do not form a square, so they are read as an image that is one pixel high",
                size[1],
                rows.path().display()
            ));
        }
        let id = ids.first().copied();
        let id_is_unnamed = id.is_some_and(|column| column < unnamed);
        Ok(Self {
            skip: header.rows_above,
            width,
            label,
            unclear_label,
            id,
            id_is_unnamed,
            pixels,
            size,
            notes,
        })
    }
}

/// Columns named 1x1 to 28x28 tell the shape by the last of them.
fn shape_in(last: &str, pixels: usize) -> Option<[usize; 2]> {
    let (height, width) = last.split_once('x')?;
    Some([height.parse().ok()?, width.parse().ok()?])
        .filter(|&[height, width]: &[usize; 2]| height.checked_mul(width) == Some(pixels))
}
