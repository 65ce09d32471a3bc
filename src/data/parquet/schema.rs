//! Which columns of a Parquet file hold the image, the label and the id.

use std::path::Path;

use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescPtr;

use crate::data::{LABEL_NAMES, Options, csv, numbers_in};
use crate::text::list;
use crate::{Error, Result};

/// Columns go by their numbers among those that hold plain values.
pub enum Image {
    /// The bytes of a picture file.
    File(usize),
    /// A list of pixels, or a list of their rows.
    List(usize),
    /// A column for each pixel.
    Pixels(Vec<usize>),
}

pub struct Schema {
    pub image: Image,
    /// The column, and its name.
    pub label: Option<(usize, String)>,
    pub id: Option<usize>,
    /// What the label's numbers stand for.
    pub meanings: Option<Vec<String>>,
}

impl Schema {
    pub fn of(path: &Path, metadata: &FileMetaData, options: &Options) -> Result<Self> {
        let leaves = metadata.schema_descr().columns();
        let name = |leaf: usize| leaves[leaf].path().parts()[0].as_str();
        let all_where = |is_wanted: &dyn Fn(&ColumnDescPtr) -> bool| -> Vec<usize> {
            (0..leaves.len()).filter(|&leaf| is_wanted(&leaves[leaf])).collect()
        };
        let is_number = |leaf: &ColumnDescPtr| leaf.physical_type() != Type::BYTE_ARRAY;
        let is_id = |leaf: &ColumnDescPtr| {
            csv::is_id(&leaf.name().to_lowercase()) || leaf.name().starts_with("__index")
        };
        let is_file = |leaf: &ColumnDescPtr| !is_number(leaf) && leaf.converted_type() == ConvertedType::NONE;
        let is_plain =
            |leaf: &ColumnDescPtr| leaf.path().parts().len() == 1 && !is_id(leaf) && !is_file(leaf);
        let mut pixels =
            all_where(&|leaf| is_plain(leaf) && is_number(leaf) && !numbers_in(leaf.name()).is_empty());
        pixels.sort_by_cached_key(|&leaf| numbers_in(name(leaf)));
        let mut columns: Vec<String> = (0..leaves.len()).map(|leaf| name(leaf).into()).collect();
        columns.dedup();

        let lists = all_where(&|leaf| is_number(leaf) && leaf.max_rep_level() > 0);
        let image = match (&all_where(&is_file)[..], &lists[..]) {
            (&[first, ..], _) => Image::File(first),
            (_, &[only]) => Image::List(only),
            _ if pixels.len() >= 4 => Image::Pixels(pixels),
            _ => {
                return Err(Error::file(path, format!("does not show which of its columns is the image: {}", list(&columns)))
                    .fix("Give it one column of pictures, one column of lists of pixels, or a numbered column for each pixel."));
            }
        };
        let mut others = all_where(&is_plain);
        if let Image::Pixels(pixels) = &image {
            others.retain(|leaf| !pixels.contains(leaf));
        }
        let named =
            |wanted: &str| others.iter().copied().find(|&leaf| name(leaf).eq_ignore_ascii_case(wanted));
        let given = options.label_column();
        let label = match given {
            Some(wanted) => named(wanted).or(match wanted {
                "first" => others.first().copied(),
                "last" => others.last().copied(),
                _ => None,
            }),
            None => LABEL_NAMES.into_iter().find_map(named),
        };
        if label.is_none() && (given.is_some() || !others.is_empty()) {
            return Err(Error::file(path, format!("does not show which of {} is the label", list(&columns)))
                .fix("Name it with --label-column."));
        }
        Ok(Self {
            image,
            label: label.map(|leaf| (leaf, name(leaf).into())),
            id: all_where(&|leaf| csv::is_id(&leaf.name().to_lowercase())).first().copied(),
            meanings: label.and_then(|leaf| class_names(metadata, name(leaf))),
        })
    }
}

/// From the description of the columns that the `datasets` library leaves in the file.
fn class_names(metadata: &FileMetaData, column: &str) -> Option<Vec<String>> {
    let about = metadata.key_value_metadata()?.iter().find(|entry| entry.key == "huggingface")?;
    let about: serde_json::Value = serde_json::from_str(about.value.as_deref()?).ok()?;
    serde_json::from_value(about["info"]["features"][column]["names"].clone()).ok()
}
