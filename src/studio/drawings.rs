//! The drawings that a user has labelled: an ordinary folder of classes, as `train --data` reads it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::lock;
use super::models::Opened;
use super::reading::{self, check_sample};
use super::reply::{Refusal, Reply};
use crate::document::chart::encode_png;
use crate::network::Model;
use crate::pictures::{Page, file};
use crate::report::pictures::grey;
use crate::text::list;
use crate::{Error, Result, data, files, runs};

/// The newest so many are shown. All are trained on.
const MOST_SHOWN: usize = 300;
/// Deleted drawings go to this folder among the classes. It is hidden, so nothing trains on them.
const TRASH: &str = ".deleted";

pub struct Drawings {
    /// As it was given, and from the root.
    pub folder: PathBuf,
    absolute: PathBuf,
    /// Held while files are moved, since requests arrive on several threads.
    turn: Mutex<()>,
}

/// The names of its classes' folders. Names that were given to numbers, like T-shirt/top, are for people.
fn folder_names(model: &Model) -> &[String] {
    model.class_numbers.as_ref().unwrap_or(&model.classes)
}

fn class_of(model: &Model, folder: &str) -> Option<usize> {
    [folder_names(model), &model.classes]
        .iter()
        .find_map(|names| names.iter().position(|name| name == folder))
}

impl Drawings {
    pub fn new(folder: &Path) -> Result<Self> {
        let absolute = std::path::absolute(folder).map_err(|cause| Error::reading(folder, cause))?;
        Ok(Self { folder: folder.into(), absolute, turn: Mutex::default() })
    }

    /// Whether a run's data is this folder.
    pub(super) fn are(&self, data: Option<&Path>) -> bool {
        data.and_then(|data| std::path::absolute(data).ok()).is_some_and(|data| data == self.absolute)
    }

    /// Each picture with the name of its class's folder, the newest first.
    fn all(&self) -> Result<Vec<(String, PathBuf)>> {
        let mut all = Vec::new();
        let folders = if self.folder.exists() { runs::folders_in(&self.folder)? } else { Vec::new() };
        for class in folders.into_iter().filter(|folder| !files::name_of(folder).starts_with('.')) {
            all.extend(
                data::pictures_in(&class)?.into_iter().map(|picture| (files::name_of(&class), picture)),
            );
        }
        all.sort_by_cached_key(|(_, path)| {
            std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok())
        });
        Ok(all)
    }

    /// What the page calls a picture.
    fn name(&self, picture: &Path) -> String {
        picture.strip_prefix(&self.folder).unwrap_or(picture).display().to_string()
    }

    /// Refuses drawings that would make fine-tuning start the model's last layer afresh.
    pub(super) fn check_fit(&self, model: &Model) -> Result<()> {
        let mut classes: Vec<String> = self.all()?.into_iter().map(|(class, _)| class).collect();
        if classes.is_empty() {
            return Err(Error::new("there are no drawings to learn from")
                .fix("Draw one, say what it is, and add it."));
        }
        classes.retain(|class| class_of(model, class).is_none());
        classes.sort();
        classes.dedup();
        if classes.is_empty() {
            return Ok(());
        }
        Err(Error::file(&self.folder, format!("has classes that this model lacks: {}", list(&classes)))
            .fix("Remove those drawings, or start the studio with another --drawings."))
    }

    /// Each with what the model makes of it.
    pub(super) fn show(&self, opened: &Opened) -> Result<Value> {
        let (all, model) = (self.all()?, &opened.model);
        let show = |(folder, path): &(String, PathBuf)| -> Result<Value> {
            let (name, class) = (self.name(path), class_of(model, folder));
            let page = file::read(path).and_then(|bytes| opened.page(&name, &bytes));
            let (pixels, is_readable) = match page.map(Page::largest) {
                Ok(Some(sample)) => (sample, true),
                _ => (vec![0; model.network.pixels()], false),
            };
            let answer = opened.explainer.answers(pixels.clone())?.remove(0);
            let caption = if is_readable {
                format!("read as {}", reading::caption(model, &answer))
            } else {
                "unreadable".into()
            };
            let mut shown = reading::sample(model, &pixels, caption)?;
            shown["class"] = class.map_or(folder, |class| &model.classes[class]).as_str().into();
            shown["is_wrong"] = (!is_readable || class != Some(answer.class)).into();
            shown["name"] = name.into();
            Ok(shown)
        };
        let shown: Vec<Value> = all.iter().take(MOST_SHOWN).map(show).collect::<Result<_>>()?;
        Ok(json!({ "folder": self.folder.display().to_string(), "count": all.len(), "drawings": shown }))
    }

    /// A file is named after its pixels, so to add a drawing again is to give it another class.
    pub(super) fn add(&self, model: &Model, class: usize, pixels: &[u8]) -> Reply {
        check_sample(model, pixels)?;
        let name =
            folder_names(model).get(class).ok_or_else(|| Refusal::missing(format!("class {class}")))?;
        let _turn = lock(&self.turn);
        let folder = self.class_folder(name)?;
        let (path, png) = (
            folder.join(format!("{:08x}.png", files::checksum(pixels))),
            encode_png(&grey(pixels, model.image_size()))?,
        );
        files::write(&path, &png)?;
        let all = self.all()?;
        let is_same = |other: &&PathBuf| {
            **other != path
                && other.file_name() == path.file_name()
                && fs::read(other).is_ok_and(|bytes| bytes == png)
        };
        let earlier: Vec<&PathBuf> = all.iter().map(|(_, other)| other).filter(is_same).collect();
        earlier.iter().try_for_each(|other| move_file(other, &path))?;
        Ok(json!({ "file": path.display().to_string(), "count": all.len() - earlier.len() }))
    }

    fn class_folder(&self, name: &str) -> Result<PathBuf> {
        let refuse = |why: &str| {
            Error::new(format!("the class `{name}` cannot have a folder: {why}"))
                .fix("Train a model on data whose classes have plainer names, or numbers.")
        };
        let folder = self.folder.join(name);
        if name.starts_with('.') || name.contains(['/', '\\']) || folder.file_name() != Some(name.as_ref()) {
            return Err(refuse("its name would be hidden, or a path"));
        }
        fs::create_dir_all(&folder).map_err(|cause| Error::writing(&folder, cause))?;
        if !runs::folders_in(&self.folder)?.contains(&folder) {
            return Err(refuse("on this disk its name is the same as another class's"));
        }
        Ok(folder)
    }

    pub(super) fn remove(&self, name: &str) -> Reply {
        let _turn = lock(&self.turn);
        let all = self.all()?;
        let found = all.iter().find(|(_, path)| self.name(path) == name);
        let (_, picture) = found.ok_or_else(|| Refusal::missing(format!("drawing {name}")))?;
        move_file(picture, &self.folder.join(TRASH).join(name))?;
        Ok(json!({ "count": all.len() - 1 }))
    }

    /// Takes back a removal.
    pub(super) fn restore(&self, name: &str) -> Reply {
        let (_turn, trash) = (lock(&self.turn), self.folder.join(TRASH));
        let deleted = data::pictures_in(&trash).unwrap_or_default();
        let found =
            deleted.iter().find(|path| path.strip_prefix(&trash).is_ok_and(|own| own.as_os_str() == name));
        move_file(
            found.ok_or_else(|| Refusal::missing(format!("deleted drawing {name}")))?,
            &self.folder.join(name),
        )?;
        Ok(json!({ "count": self.all()?.len() }))
    }
}

/// Moves a picture, and removes the folder that it was in if that is then empty.
fn move_file(from: &Path, to: &Path) -> Result<()> {
    let moved = fs::create_dir_all(files::parent_of(to)).and_then(|()| fs::rename(from, to));
    moved.map_err(|cause| Error::writing(to, cause))?;
    drop(fs::remove_dir(files::parent_of(from)));
    Ok(())
}
