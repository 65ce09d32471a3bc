//! The files that `predict` is given, as samples for a model.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::describe_preparation;
use super::transcript::{self, Place};
use crate::config::DataFlags;
use crate::data::{self, Notes, Options, Wanted, warnings};
use crate::formats::{Format, sniff};
use crate::network::Model;
use crate::pictures::Page;
use crate::pictures::file::{self, Picture};
use crate::{Error, Result};

/// The samples of one file.
pub struct Input {
    pub path: PathBuf,
    pub pixels: Vec<u8>,
    pub layout: Layout,
    pub notes: Notes,
}

pub enum Layout {
    /// The samples of a data set, with what it calls them.
    Samples { ids: Option<Vec<String>> },
    /// The glyphs of one picture, which has this name among the others.
    Picture { name: String, places: Vec<Place> },
}

/// Reads files and folders. Each file stands or falls alone.
pub fn read_all(paths: &[PathBuf], model: &Model, flags: &DataFlags) -> Vec<Result<Input>> {
    let expand = |path: &PathBuf| match path.is_dir().then(|| data::pictures_in(path)) {
        Some(Ok(mut files)) if !files.is_empty() => {
            alphanumeric_sort::sort_path_slice(&mut files);
            let named = |file: PathBuf| Ok((file.strip_prefix(path).unwrap_or(&file).to_owned(), file));
            files.into_iter().map(named).collect()
        }
        Some(Err(error)) => vec![Err(error)],
        _ => vec![Ok((path.file_name().unwrap_or_default().into(), path.clone()))],
    };
    let files: Vec<Result<(PathBuf, PathBuf)>> = paths.iter().flat_map(expand).collect();
    let mut seen = HashSet::new();
    let are_distinct = files.iter().flatten().all(|(name, _)| seen.insert(name));
    let read = |file: Result<(PathBuf, PathBuf)>| {
        let (short, path) = file?;
        let mut input = Input::read(&path, model, flags)?;
        if let (true, Layout::Picture { name, .. }) = (are_distinct, &mut input.layout) {
            *name = short.display().to_string();
        }
        Ok(input)
    };
    files.into_par_iter().map(read).collect()
}

/// A picture, and what is found in it.
pub fn read_page(path: &Path, model: &Model, flags: &DataFlags) -> Result<(Picture, Page)> {
    let picture = file::decode(path, &file::read(path)?)?;
    let page = model.read_page(&picture.image, flags.prepare.unwrap_or_default());
    Ok((picture, page.map_err(|why| why.about(path.display()))?))
}

impl Input {
    pub fn read(path: &Path, model: &Model, flags: &DataFlags) -> Result<Self> {
        if path.is_dir() || sniff(path)? != Format::Picture {
            return Self::read_set(path, model, flags);
        }
        let (picture, page) = read_page(path, model, flags)?;
        if page.digits.is_empty() {
            return Err(Error::new(format!("no digit found in {}", path.display()))
                .fix("Write larger or darker, or crop the picture. --prepare raw takes it as it is."));
        }
        let mut notes = Notes::default();
        notes.tell(describe_preparation(model, flags.prepare.unwrap_or_default()));
        for remark in transcript::remarks(&page) {
            notes.warn(format!("{} {remark}; --preview shows more", path.display()));
        }
        let places = transcript::places(&page, picture.shrunk_by);
        let layout = Layout::Picture { name: path.display().to_string(), places };
        let pixels = page.digits.into_iter().flat_map(|digit| digit.sample).collect();
        Ok(Self { path: path.into(), pixels, layout, notes })
    }

    /// The test part of a data set, or all of it.
    pub fn read_set(path: &Path, model: &Model, flags: &DataFlags) -> Result<Self> {
        let (options, wanted) = (Options::of(flags), flags.prepare.unwrap_or_default());
        let (samples, mut notes) = data::read(Some(path), &options, Wanted::Test)?.test_part()?;
        options.report_unused(&mut notes);
        match samples.pictures() {
            Some(_) => notes.tell(describe_preparation(model, wanted)),
            None if flags.prepare.is_some() => notes.warn("--prepare is ignored for tables and arrays"),
            None => {}
        }
        let mut images = samples.prepare(model.preparation(wanted), model.image_size(), model.alphabet())?;
        notes.gather(&mut images.notes);
        // An array of [height, width] looks like a table with a row for each image.
        if [images.count(), images.size[0] * images.size[1]] == model.image_size() && images.labels.is_none()
        {
            images.size = model.image_size();
        }
        model
            .check_image_size(images.size)
            .map_err(|why| Error::new(format!("the checkpoint does not fit {}: {why}", path.display())))?;
        let mean = images.pixels.iter().map(|&grey| u64::from(grey)).sum::<u64>() as f32
            / images.pixels.len() as f32;
        if model.measured_mean().is_some_and(|own| warnings::is_inverted(own, mean / 255.0)) {
            notes.warn(format!("{} looks inverted against the model's training set", path.display()));
        }
        Ok(Self {
            path: path.into(),
            pixels: images.pixels,
            layout: Layout::Samples { ids: images.ids },
            notes,
        })
    }
}
