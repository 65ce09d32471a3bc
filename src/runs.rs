//! The runs and sweeps in a folder, and how they stand. No weights are read for a finished one.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use crate::checkpoint::live::Live;
use crate::checkpoint::results::{SUMMARY_FILE, Summary};
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{CONFIG_FILE, JOURNAL_FILE, MODEL_FILE};
use crate::config::{Config, ConvLayers};
use crate::files::{self, Folder};
use crate::sweep::Journal;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Run,
    Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Finished,
    /// By some process, now.
    Training,
    Stopped,
    Damaged,
}

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub path: String,
    pub kind: Kind,
    pub state: State,
    /// What is wrong with it, if it is damaged.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub results: Results,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// A sweep's are its winner's, once it has one.
#[derive(Default, Serialize)]
pub struct Results {
    /// The hidden layers, after any convolutions: `1024,512` or `32,pool + 128`.
    pub layers: Option<String>,
    pub data: Option<String>,
    /// Epochs of a run, or trials of a sweep.
    pub done: Option<usize>,
    pub planned: Option<usize>,
    pub validation_accuracy: Option<f64>,
    pub test_accuracy: Option<f64>,
    pub train_seconds: Option<f64>,
    pub validation_samples: Option<usize>,
    pub test_samples: Option<usize>,
    /// A fine-tuned model's accuracy on the test set of the model that it started from.
    pub original_test_accuracy: Option<f64>,
    #[serde(skip)]
    pub is_fine_tuned: bool,
}

pub fn kind_of(folder: &Path) -> Option<Kind> {
    [(JOURNAL_FILE, Kind::Sweep), (CONFIG_FILE, Kind::Run)]
        .into_iter()
        .find_map(|(file, kind)| folder.join(file).is_file().then_some(kind))
}

/// In natural order, which for the default names is that of time.
pub fn folders_in(parent: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(parent).map_err(|cause| Error::reading(parent, cause))?;
    let mut folders: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    alphanumeric_sort::sort_path_slice(&mut folders);
    Ok(folders)
}

/// The run or sweep at a path, or else those within it.
pub fn list(path: &Path) -> Result<Vec<Entry>> {
    let folders = if kind_of(path).is_some() { vec![path.into()] } else { folders_in(path)? };
    Ok(folders.into_iter().filter_map(Entry::of).collect())
}

/// Those in the default folder, which need not exist yet.
pub fn list_default() -> Result<Vec<Entry>> {
    let parent = Path::new(Folder::DEFAULT_PARENT);
    if parent.exists() { list(parent) } else { Ok(Vec::new()) }
}

impl Entry {
    pub fn of(folder: PathBuf) -> Option<Self> {
        let kind = kind_of(&folder)?;
        let read = match kind {
            Kind::Run => of_run(&folder),
            Kind::Sweep => of_sweep(&folder),
        };
        let (state, problem, results) = match read {
            Ok((true, results)) => (State::Finished, None, results),
            Ok((false, results)) if Folder::is_in_use(&folder) => (State::Training, None, results),
            Ok((false, results)) => (State::Stopped, None, results),
            Err(why) => (State::Damaged, Some(why.cause), Results::default()),
        };
        Some(Self {
            name: files::name_of(&folder),
            path: folder.display().to_string(),
            kind,
            state,
            problem,
            results,
            folder,
        })
    }

    /// When it was begun or last resumed.
    pub fn started(&self) -> Option<SystemTime> {
        let file = if self.kind == Kind::Run { CONFIG_FILE } else { JOURNAL_FILE };
        self.folder.join(file).metadata().and_then(|file| file.modified()).ok()
    }

    pub fn has_model(&self) -> bool {
        self.state != State::Damaged && self.folder.join(MODEL_FILE).exists()
    }
}

fn layers(config: &Config) -> String {
    let hidden = config.hidden.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    match (config.conv.is_empty(), hidden.is_empty()) {
        (true, true) => "linear".into(),
        (true, false) => hidden,
        (false, true) => ConvLayers(config.conv.clone()).to_string(),
        (false, false) => format!("{} + {hidden}", ConvLayers(config.conv.clone())),
    }
}

/// Whether it has finished, and its results so far.
fn of_run(folder: &Path) -> Result<(bool, Results)> {
    let (config, file) = (stored_config(folder)?, folder.join(SUMMARY_FILE));
    let plan = Results {
        layers: Some(layers(&config)),
        data: Some(config.data_name()),
        planned: Some(config.epochs),
        is_fine_tuned: config.init.is_some(),
        ..Results::default()
    };
    if file.exists() {
        let Summary {
            epochs,
            validation_accuracy,
            test_accuracy,
            train_seconds,
            validation_samples,
            test_samples,
            original_test,
            ..
        } = files::read_json(&file)?;
        let (done, train_seconds) = (Some(epochs), Some(train_seconds));
        return Ok((
            true,
            Results {
                done,
                validation_accuracy,
                test_accuracy,
                train_seconds,
                validation_samples,
                test_samples,
                original_test_accuracy: original_test.map(|scores| scores.accuracy_after),
                ..plan
            },
        ));
    }
    let history = Live::read(folder)?.history;
    let (done, train_seconds) = (Some(history.epochs.len()), Some(history.seconds));
    let validation_accuracy = history.best().map(|(_, best)| best.accuracy());
    let validation_samples = history.best().map(|(_, best)| best.samples);
    Ok((false, Results { done, validation_accuracy, validation_samples, train_seconds, ..plan }))
}

fn of_sweep(folder: &Path) -> Result<(bool, Results)> {
    let journal = Journal::read(folder)?;
    let (done, train_seconds) = journal.progress();
    let mut results = Results {
        data: Some(journal.settings[0].config.data_name()),
        done: Some(done),
        planned: Some(journal.total()),
        train_seconds: Some(train_seconds),
        ..Results::default()
    };
    let is_finished = done == journal.total();
    if let Some((config, accuracy)) = journal.winner().filter(|_| is_finished) {
        let rows = files::read_json::<serde_json::Value>(&folder.join("results.json"));
        results.test_accuracy = rows.ok().and_then(|rows| rows[0]["test_accuracy"].as_f64());
        (results.layers, results.validation_accuracy) = (Some(layers(config)), accuracy);
    }
    Ok((is_finished, results))
}
