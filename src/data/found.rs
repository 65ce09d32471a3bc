//! What a path holds, before pictures are prepared and classes are settled.

use std::cell::Cell;

use super::Images;
use super::names::Part;
use super::picture_set::PictureSet;
use crate::config::{DataFlags, LabelCase};
use crate::pictures::{Alphabet, Preparation};
use crate::{Error, Result};

/// What a reader decided, and what it finds doubtful. Warnings are shown even with `--quiet`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

impl Notes {
    pub fn tell(&mut self, notice: impl Into<String>) {
        let notice = notice.into();
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Takes over those of another.
    pub fn gather(&mut self, other: &mut Self) {
        other.notices.drain(..).for_each(|notice| self.tell(notice));
        self.warnings.append(&mut other.warnings);
    }
}

/// The flags that settle how files are read. It remembers which of them a reader asked for.
pub struct Options {
    split: (Option<String>, Cell<bool>),
    label_column: (Option<String>, Cell<bool>),
    /// Whether folders are read by the rules of [`LabelCase::Legacy`].
    pub(super) is_legacy: bool,
}

impl Options {
    pub fn of(flags: &DataFlags) -> Self {
        let [split, label_column] =
            [&flags.split, &flags.label_column].map(|flag| (flag.clone(), Cell::new(false)));
        Self { split, label_column, is_legacy: flags.label_case == Some(LabelCase::Legacy) }
    }

    pub(super) fn split(&self) -> Option<&str> {
        self.split.1.set(true);
        self.split.0.as_deref()
    }

    pub(super) fn label_column(&self) -> Option<&str> {
        self.label_column.1.set(true);
        self.label_column.0.as_deref()
    }

    /// Warns of those that were given, and have had no effect so far.
    pub fn report_unused(&self, notes: &mut Notes) {
        let flags = [
            (&self.split, "--split", "folders of data files"),
            (&self.label_column, "--label-column", "tables and nested folders"),
        ];
        for (_, flag, purpose) in flags.iter().filter(|((given, used), ..)| given.is_some() && !used.get()) {
            notes.warn(format!("{flag} is ignored: it is for {purpose}"));
        }
    }
}

#[derive(Debug)]
pub enum Samples {
    /// Numbers, which are used as they are.
    Arrays(Images),
    Pictures(PictureSet),
}

impl From<Images> for Samples {
    fn from(images: Images) -> Self {
        Self::Arrays(images)
    }
}

impl From<PictureSet> for Samples {
    fn from(pictures: PictureSet) -> Self {
        Self::Pictures(pictures)
    }
}

impl Samples {
    pub fn pictures(&self) -> Option<&PictureSet> {
        if let Self::Pictures(pictures) = self { Some(pictures) } else { None }
    }

    /// What the labels are.
    pub fn alphabet(&self) -> Alphabet {
        let labels = match self {
            Self::Arrays(images) => &images.labels,
            Self::Pictures(pictures) => &pictures.labels,
        };
        labels.as_ref().map_or(Alphabet::Other, |labels| Alphabet::of(&labels.names))
    }

    /// `size` is that of the samples made from pictures.
    pub fn prepare(self, preparation: Preparation, size: [usize; 2], alphabet: Alphabet) -> Result<Images> {
        match self {
            Self::Arrays(images) => Ok(images),
            Self::Pictures(pictures) => pictures.prepare(preparation, size, alphabet),
        }
    }
}

/// Which parts to read. A path that holds only the other part is read all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Both,
    Test,
}

#[derive(Debug)]
pub struct Found {
    pub train: Option<Samples>,
    pub test: Option<Samples>,
    pub notes: Notes,
}

impl Found {
    pub(super) fn new(train: Option<Samples>, test: Option<Samples>) -> Self {
        Self { train, test, notes: Notes::default() }
    }

    /// Reads what is wanted of the parts there are. A validation part stands in for a missing test part.
    pub(super) fn of_parts(
        parts: &[Part],
        wanted: Wanted,
        mut read: impl FnMut(Part) -> Result<Option<Samples>>,
    ) -> Result<Self> {
        let tested = [Part::Test, Part::Validation].into_iter().find(|part| parts.contains(part));
        let test = tested.map(&mut read).transpose()?.flatten();
        let needs_train = parts.contains(&Part::Train) && (wanted == Wanted::Both || test.is_none());
        let mut found = Self::new(if needs_train { read(Part::Train)? } else { None }, test);
        if tested == Some(Part::Validation) {
            found.notes.tell("there is no test part, so the validation part is the test set");
        } else if parts.contains(&Part::Validation) && wanted == Wanted::Both {
            found
                .notes
                .tell("the validation part is left out; --validation holds samples out of the training part");
        }
        Ok(found)
    }

    /// The test part, or else all there is.
    pub fn test_part(self) -> Result<(Samples, Notes)> {
        Ok((self.test.or(self.train).ok_or_else(|| Error::new("there are no samples"))?, self.notes))
    }
}
