//! `predict --crops`: the samples that the model was given, as pictures in a folder for each answer.

use std::path::Path;

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use super::readings::Readings;
use crate::data::Dataset;
use crate::{Error, Result, files};

/// Crops are never mixed with other files, so that the folder can be used as data.
pub fn check_folder(folder: &Path) -> Result<()> {
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::usage(format!("{} exists, and is not an empty folder", folder.display()))
            .fix("Give --crops a new folder."));
    }
    Ok(())
}

/// A file's name has the number of the sample, the name of its source, and its position there.
pub fn write(folder: &Path, readings: &Readings, set: &Dataset) -> Result<()> {
    let rows = readings.files.iter().flat_map(|file| file.rows().map(move |row| (file, row)));
    let digits = rows.filter_map(|(file, row)| Some((file, row.class?, row)));
    for (sample, (file, class, row)) in digits.enumerate() {
        let is_plain = row.label.chars().all(|letter| letter.is_alphanumeric() || "-_ ".contains(letter));
        let class = if is_plain { row.label.into() } else { format!("class-{class}") };
        let source = file.input.path.file_stem().unwrap_or_default().to_string_lossy();
        let path = folder.join(class).join(format!("{:05}-{source}-{}.png", sample + 1, row.position));
        let ([height, width], mut png) = (set.size.map(|side| side as u32), Vec::new());
        PngEncoder::new(&mut png)
            .write_image(set.image(sample), width, height, ExtendedColorType::L8)
            .map_err(|cause| Error::file(&path, format!("cannot be encoded: {cause}")))?;
        std::fs::create_dir_all(files::parent_of(&path)).map_err(|cause| Error::writing(&path, cause))?;
        files::write(&path, png)?;
    }
    Ok(())
}
