//! Pictures whose labels are in a table beside them, as in most of Kaggle's data sets.
//!
//! A row names its picture by a path, a file name or a stem, or by the numbers in the file's name.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::classes::composed;
use super::csv::{self, MEND_THE_LINE, Rows};
use super::names::{Name, Part};
use super::picture_set::{PictureSet, Stored};
use super::{Found, LABEL_NAMES, Labels, Notes, Options, Wanted, folder, numbers_in};
use crate::files::parent_of;
use crate::text::{TextFile, counted, list};
use crate::{Error, Result, limits};

/// A wider table holds pixels.
const MOST_COLUMNS: usize = 48;
/// Whether a table names pictures is judged from this many rows.
const PROBED_ROWS: usize = 40;
const DEPTH: usize = 4;

/// The pictures in and below a folder, by all that a table might call them.
struct Index {
    root: PathBuf,
    pictures: Vec<PathBuf>,
    by_name: HashMap<String, Vec<usize>>,
    by_numbers: HashMap<Vec<u64>, Vec<usize>>,
}

/// The columns that name a row's picture.
#[derive(Clone)]
enum Key {
    Name(usize),
    Numbers(Range<usize>),
}

impl Key {
    fn columns(&self) -> Range<usize> {
        match self {
            Self::Name(column) => *column..column + 1,
            Self::Numbers(columns) => columns.clone(),
        }
    }
}

fn cells(rows: &Rows) -> Vec<String> {
    (0..rows.width).map(|column| rows.text(column).to_owned()).collect()
}

/// In lower case, with `/` between its steps.
fn plain(path: &str) -> String {
    composed(path).to_lowercase().replace('\\', "/")
}

/// A path, and what is left of it without its first step, its first two, and so on.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

impl Index {
    fn of(root: &Path, files: &[PathBuf]) -> Self {
        let pictures: Vec<PathBuf> =
            files.iter().filter(|file| folder::is_named_as_picture(file)).cloned().collect();
        let mut index =
            Self { root: root.into(), pictures, by_name: HashMap::new(), by_numbers: HashMap::new() };
        for at in 0..index.pictures.len() {
            let path = plain(&index.relative(&index.pictures[at]));
            let bare = path.rsplit_once('.').map_or(&*path, |(bare, _)| bare);
            for name in endings(&path).chain(endings(bare)) {
                index.by_name.entry(name.into()).or_default().push(at);
            }
            index.by_numbers.entry(numbers_in(endings(bare).last().unwrap_or(bare))).or_default().push(at);
        }
        index
    }

    fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string().replace('\\', "/")
    }

    fn part_of(&self, path: &Path) -> Option<Part> {
        Name::of(&self.relative(path)).part
    }

    /// The pictures that a row may mean. Of several, those in the table's own part or folder are meant.
    fn find(&self, table: &Path, key: &Key, row: &[String]) -> Vec<usize> {
        let named = row.get(key.columns()).and_then(|cells| match key {
            Key::Name(_) => endings(&plain(&cells[0])).find_map(|name| self.by_name.get(name)),
            Key::Numbers(_) => self
                .by_numbers
                .get(&cells.iter().map(|cell| cell.parse().ok()).collect::<Option<Vec<u64>>>()?),
        });
        let mut found = named.cloned().unwrap_or_default();
        let preferences: [&dyn Fn(&Path) -> bool; 2] =
            [&|picture| self.part_of(picture) == self.part_of(table), &|picture| {
                picture.starts_with(parent_of(table))
            }];
        for is_preferred in preferences {
            if found.len() > 1 && found.iter().any(|&at| is_preferred(&self.pictures[at])) {
                found.retain(|&at| is_preferred(&self.pictures[at]));
            }
        }
        found
    }

    /// The key by which the most rows name different pictures, if most of them do.
    fn key(&self, table: &Path, rows: &[Vec<String>]) -> Option<Key> {
        let width = rows.iter().map(Vec::len).max()?;
        let numbers = (0..width)
            .flat_map(|first| (first + 1..=width.min(first + 4)).map(move |end| Key::Numbers(first..end)));
        let named = |key: &Key| {
            rows.iter()
                .filter_map(|row| self.find(table, key, row).first().copied())
                .collect::<HashSet<_>>()
                .len()
        };
        // Of keys that do equally well the first is taken, and `max_by_key` takes the last.
        let best = (0..width).map(Key::Name).chain(numbers).rev().max_by_key(named)?;
        (2 * named(&best) >= rows.len()).then_some(best)
    }
}

/// A table that names pictures.
struct Table {
    file: TextFile,
    key: Key,
    /// In lower case. There are none if the table has no header.
    names: Vec<String>,
    rows_above: usize,
    width: usize,
}

/// The first rows of a table that is narrow enough to be a list of labels.
fn probe(path: &Path) -> Option<(TextFile, Vec<Vec<String>>)> {
    let file = TextFile::new(path).ok()?;
    let (mut rows, mut probed) = (Rows::open(&file).ok()?, Vec::new());
    while probed.len() < PROBED_ROWS && rows.advance().ok()? {
        (rows.width <= MOST_COLUMNS).then_some(())?;
        probed.push(cells(&rows));
    }
    Some((file, probed))
}

impl Table {
    fn of((file, probed): (TextFile, Vec<Vec<String>>), index: &Index) -> Option<Self> {
        let key = index.key(&file.path, &probed)?;
        let first = probed.iter().position(|row| !index.find(&file.path, &key, row).is_empty())?;
        let width = probed[first..].iter().map(Vec::len).max()?;
        // A row whose picture is missing is a fault, and must not pass for a header or a title.
        let is_sample = |row: &Vec<String>| {
            row.get(key.columns().start).is_some_and(|cell| {
                cell.parse::<u64>().is_ok() || folder::is_named_as_picture(Path::new(cell))
            })
        };
        let rows_above = probed[..first].iter().position(is_sample).unwrap_or(first);
        let header = probed[..rows_above].iter().find(|row| row.len() >= width);
        let names = header.into_iter().flatten().map(|name| name.to_lowercase()).collect();
        Some(Self { file, key, names, rows_above, width })
    }

    fn named_column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| *own == name.to_lowercase())
    }

    /// Calls `take` at each row of a sample.
    fn for_each_row(&self, mut take: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
        let mut rows = Rows::open(&self.file)?;
        (0..self.rows_above).try_for_each(|_| rows.advance().map(drop))?;
        while rows.advance()? {
            take(&rows)?;
        }
        Ok(())
    }

    fn labels_in(&self, column: usize) -> Result<Labels> {
        let mut labels = Labels::default();
        self.for_each_row(|rows| {
            csv::label(rows, column, &mut labels).map_err(|problem| rows.error(problem).fix(MEND_THE_LINE))
        })?;
        Ok(labels)
    }

    /// The column of the label, or `None` if the table only lists pictures.
    fn label_column(&self, given: Option<&str>) -> Result<Option<usize>> {
        let is_other = |column: &usize| {
            !self.key.columns().contains(column)
                && !self.names.get(*column).is_some_and(|name| csv::is_id(name))
        };
        let others: Vec<usize> = (0..self.width).filter(is_other).collect();
        // Columns that group the rows alike, such as a class's number and its name, are one choice.
        let are_alike = || {
            let groupings: Option<HashSet<Vec<u32>>> =
                others.iter().map(|&column| Some(self.labels_in(column).ok()?.places)).collect();
            others.len() == 1 || groupings.is_some_and(|groupings| groupings.len() == 1)
        };
        let found = match given {
            Some(name) => self.named_column(name).or(match name {
                "first" => others.first().copied(),
                "last" => others.last().copied(),
                _ => None,
            }),
            None if others.is_empty() => return Ok(None),
            None => LABEL_NAMES
                .into_iter()
                .find_map(|name| self.named_column(name))
                .or_else(|| are_alike().then(|| others[0])),
        };
        found.map(Some).ok_or_else(|| {
            let choices = [&["first".into(), "last".into()], &self.names[..]].concat();
            Error::usage(format!(
                "{} names pictures, but does not show which column is their label",
                self.file.path.display()
            ))
            .fix(format!("Give --label-column one of: {}.", list(&choices)))
        })
    }

    fn read(&self, index: &Index, options: &Options) -> Result<PictureSet> {
        let (path, mut pictures, mut ids, mut seen) =
            (&self.file.path, Vec::new(), Vec::new(), HashSet::new());
        self.for_each_row(|rows| {
            let row = cells(rows);
            let id = row.get(self.key.columns()).unwrap_or_default().join("_");
            let problem = match index.find(path, &self.key, &row)[..] {
                [] => "and there is no such picture".into(),
                [at] if seen.insert(at) && pictures.len() < limits::SAMPLES => {
                    pictures.push(Stored { path: index.pictures[at].clone(), bytes: None });
                    ids.push(id);
                    return Ok(());
                }
                [_] => "as an earlier line does".into(),
                [first, second, ..] => {
                    format!(
                        "which may be {} or {}",
                        index.pictures[first].display(),
                        index.pictures[second].display()
                    )
                }
            };
            Err(rows.error(format!("names `{id}`, {problem}")).fix(MEND_THE_LINE))
        })?;
        let (label, mut notes) = (self.label_column(options.label_column())?, Notes::default());
        if let Some(column) = label {
            let title = self.names.get(column).map_or((column + 1).to_string(), |name| format!("`{name}`"));
            notes.tell(format!("the pictures are labelled by column {title} of {}", path.display()));
        }
        let labels = label.map(|column| self.labels_in(column)).transpose()?;
        Ok(PictureSet { origin: path.clone(), pictures, labels, ids: Some(ids), notes })
    }
}

/// The pictures that a table names, if it names any in or below its own folder.
pub fn read_file(path: &Path, options: &Options) -> Result<Option<PictureSet>> {
    // Only names count here: a small table of pixels may lie in any folder, beside any numbered pictures.
    let has_words = |(_, rows): &(TextFile, Vec<Vec<String>>)| {
        rows.iter().any(|row| row.len() <= 2 || row.iter().any(|cell| cell.parse::<f64>().is_err()))
    };
    let Some(probed) = probe(path).filter(has_words).filter(|_| !options.is_legacy) else { return Ok(None) };
    let index = Index::of(parent_of(path), &folder::files(parent_of(path), DEPTH).unwrap_or_default());
    Table::of(probed, &index).map(|table| table.read(&index, options)).transpose()
}

/// The pictures of a folder, if tables in it label them.
pub fn read_folder(root: &Path, options: &Options, wanted: Wanted) -> Result<Option<Found>> {
    let files = if options.is_legacy { Vec::new() } else { folder::files(root, DEPTH)? };
    let index = Index::of(root, &files);
    let is_table = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        [".csv", ".tsv", ".txt"].iter().any(|ending| name.contains(ending)) && !name.contains("submission")
    };
    let tables = files.iter().filter(is_table).filter(|_| !index.pictures.is_empty());
    let mut sets = Vec::new();
    for table in tables.filter_map(|path| Table::of(probe(path)?, &index)) {
        let is_labelled = LABEL_NAMES.iter().any(|name| table.named_column(name).is_some());
        sets.push((
            index.part_of(&table.file.path).unwrap_or(Part::Train),
            is_labelled,
            table.read(&index, options),
        ));
    }
    // Beside a folder for each class, a table counts only if it says that the classes are others.
    let overrules = |(_, is_labelled, set): &(Part, bool, Result<PictureSet>)| {
        (*is_labelled || options.label_column().is_some())
            && set.as_ref().is_ok_and(|set| !repeats_the_folders(set))
    };
    if sets.is_empty() || is_sorted_into_classes(&index) && !sets.iter().any(overrules) {
        return Ok(None);
    }
    let mut sets: Vec<(Part, PictureSet)> =
        sets.into_iter().map(|(part, _, set)| Ok((part, set?))).collect::<Result<_>>()?;
    sets.sort_by_key(|(part, _)| *part);
    if let Some([(_, first), (_, second)]) = sets.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::new(format!(
            "{} and {} both label pictures",
            first.origin.display(),
            second.origin.display()
        ))
        .fix("Name one with --data, and perhaps the other with --test-data."));
    }
    let listed: HashSet<&PathBuf> =
        sets.iter().flat_map(|(_, set)| &set.pictures).map(|picture| &picture.path).collect();
    let unlisted: Vec<String> = index
        .pictures
        .iter()
        .filter(|path| !listed.contains(path))
        .map(|path| index.relative(path))
        .collect();
    let parts: Vec<Part> = sets.iter().map(|(part, _)| *part).collect();
    let mut found = Found::of_parts(&parts, wanted, |part| {
        Ok(sets.iter().position(|(own, _)| *own == part).map(|at| sets.remove(at).1.into()))
    })?;
    if !unlisted.is_empty() {
        let count = counted(unlisted.len(), "picture");
        found.notes.warn(format!(
            "no table has a label for {count}, which only `predict` can read: {}",
            list(&unlisted)
        ));
    }
    Ok(Some(found))
}

/// Whether the pictures lie in several folders whose names are not those of parts.
fn is_sorted_into_classes(index: &Index) -> bool {
    let names: HashSet<_> = index.pictures.iter().filter_map(|path| path.parent()?.file_name()).collect();
    names.iter().filter(|name| Name::of(&name.to_string_lossy()).part.is_none()).count() > 1
}

/// Whether two pictures have the same label exactly when they lie in folders of the same name.
fn repeats_the_folders(set: &PictureSet) -> bool {
    let Some(labels) = &set.labels else { return true };
    let folders = set.pictures.iter().map(|picture| picture.path.parent().and_then(Path::file_name));
    let pairs: HashSet<_> = folders.clone().zip(&labels.places).collect();
    pairs.len() == labels.names.len() && pairs.len() == folders.collect::<HashSet<_>>().len()
}
