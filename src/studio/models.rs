//! The models that a page can name: `given`, `studio:N` for a run on the board, and `folder:NAME` for one
//! in the runs folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::reply::{Refusal, Reply};
use super::{Studio, lock};
use crate::checkpoint::original::Lineage;
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{self, MODEL_FILE};
use crate::config::ImportFlags;
use crate::files::{self, Folder};
use crate::interchange::Loaded;
use crate::network::Model;
use crate::runs::{self, Entry};
use crate::scoring::Evaluation;
use crate::scoring::explain::Explainer;
use crate::{Config, Error, Result};

/// The model of the command line.
pub struct Given {
    pub path: PathBuf,
    pub loaded: Loaded,
}

/// A model that is ready to answer.
pub struct Opened {
    pub model: Model,
    /// The settings of its run, if it is from one.
    pub config: Option<Config>,
    /// What `--init` would name, if it is on the disk.
    pub path: Option<PathBuf>,
    /// How it was read, if it is a state dict.
    pub import: Option<ImportFlags>,
    /// The checksums of the test samples that it was fine-tuned on.
    pub trained_on: BTreeSet<u32>,
    pub explainer: Explainer,
    /// On the studio's samples, once it is asked for.
    pub evaluation: Mutex<Option<Arc<Evaluation>>>,
}

impl Opened {
    pub fn new(model: Model, config: Option<Config>, path: Option<PathBuf>) -> Self {
        Self {
            explainer: Explainer::new(&model),
            trained_on: Lineage::of(&model).trained_on,
            model,
            config,
            path,
            import: None,
            evaluation: Mutex::default(),
        }
    }
}

pub struct Models {
    given: Option<(Arc<Opened>, Option<PathBuf>)>,
    /// The last that was read from the runs folder, and when its file had been written.
    last: Mutex<Option<(SystemTime, Arc<Opened>)>>,
}

impl Models {
    pub fn new(given: Option<Given>) -> Result<Self> {
        let open = |given: Given| -> Result<_> {
            let folder = given.loaded.model.run_folder().map(Path::to_owned);
            let config = folder.as_deref().map(stored_config).transpose()?;
            Ok((
                Arc::new(Opened {
                    import: given.loaded.reading,
                    ..Opened::new(given.loaded.model, config, Some(given.path))
                }),
                folder,
            ))
        };
        Ok(Self { given: given.map(open).transpose()?, last: Mutex::default() })
    }

    /// The given model's name in the runs folder, if it is one of those.
    fn given_in_runs(&self) -> Option<String> {
        let path = self.given.as_ref()?.0.path.as_ref()?.canonicalize().ok()?;
        let name = files::name_of(&path);
        (folder_named(&name).ok()?.canonicalize().ok()? == path).then_some(name)
    }

    fn read(&self, folder: PathBuf) -> Result<Arc<Opened>> {
        let written = folder.join(MODEL_FILE).metadata().and_then(|file| file.modified()).map_err(|_| {
            Error::file(&folder, "has saved no model yet")
                .fix("A run saves every 30 seconds, and at its end.")
        })?;
        let mut last = lock(&self.last);
        if let Some((_, opened)) =
            last.as_ref().filter(|(time, last)| *time == written && last.path.as_ref() == Some(&folder))
        {
            return Ok(opened.clone());
        }
        let opened = Opened::new(checkpoint::load(&folder)?, stored_config(&folder).ok(), Some(folder));
        Ok(last.insert((written, Arc::new(opened))).1.clone())
    }
}

/// Only a name that the runs folder lists leads anywhere.
fn folder_named(name: &str) -> Reply<PathBuf> {
    let folders = runs::folders_in(Path::new(Folder::DEFAULT_PARENT)).unwrap_or_default();
    let found =
        folders.into_iter().find(|folder| files::name_of(folder) == name && runs::kind_of(folder).is_some());
    found.ok_or_else(|| Refusal::missing(format!("run {name} in {}", Folder::DEFAULT_PARENT)))
}

pub fn folder_id(name: &str) -> String {
    format!("folder:{name}")
}

impl Studio {
    pub(super) fn open(&self, id: &str) -> Reply<Arc<Opened>> {
        match (id.split_once(':'), &self.models.given) {
            (None, Some((given, _))) if id == "given" => Ok(given.clone()),
            (Some(("folder", name)), _) => Ok(self.models.read(folder_named(name)?)?),
            (Some(("studio", number)), _) => {
                let outcome = lock(&self.board).run(number.parse().unwrap_or(0))?.outcome.clone();
                Ok(outcome.ok_or_else(|| Refusal::missing(format!("model of run {number}")))?.opened.clone())
            }
            _ => Err(Refusal::missing(format!("model {id}"))),
        }
    }

    /// The folder of a model's run, if it has one.
    pub(super) fn folder_of(&self, id: &str) -> Reply<Option<PathBuf>> {
        match id.strip_prefix("folder:") {
            Some(name) => folder_named(name).map(Some),
            None => Ok(self
                .models
                .given
                .as_ref()
                .filter(|_| id == "given")
                .and_then(|(_, folder)| folder.clone())),
        }
    }

    /// The given model, else the studio's latest, else the newest in the runs folder. A fine-tuned model may be a
    /// failed experiment, so it is chosen only if there is no other.
    pub(super) fn first_choice(&self) -> Result<Option<String>> {
        if self.models.given.is_some() {
            return Ok(Some(self.models.given_in_runs().map_or("given".into(), |name| folder_id(&name))));
        }
        if let Some(run) =
            lock(&self.board).runs().iter().rfind(|run| run.outcome.is_some() && !run.is_fine_tuning())
        {
            return Ok(Some(run.id()));
        }
        let saved =
            |entry: &Entry| entry.folder.join(MODEL_FILE).metadata().and_then(|file| file.modified()).ok();
        let newest = runs::list_default()?
            .into_iter()
            .filter(Entry::has_model)
            .max_by_key(|entry| (!entry.results.is_fine_tuned, saved(entry)));
        Ok(newest.map(|entry| folder_id(&entry.name)))
    }

    /// The given model and the runs folder, the newest first.
    pub(super) fn list(&self) -> Result<Value> {
        let apart = self.models.given.iter().filter(|_| self.models.given_in_runs().is_none());
        let given = apart.filter_map(|(given, folder)| {
            let run = folder.clone().and_then(Entry::of);
            Some(json!({ "id": "given", "name": files::name_of(given.path.as_ref()?), "has_model": true, "run": run }))
        });
        let mut stored = runs::list_default()?;
        stored.sort_by_cached_key(Entry::started);
        let stored = stored.into_iter().rev().map(|run| {
            json!({ "id": folder_id(&run.name), "name": run.name, "has_model": run.has_model(), "run": run })
        });
        Ok(given.chain(stored).collect())
    }
}
