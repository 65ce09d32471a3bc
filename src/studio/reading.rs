//! What a model makes of a drawing or a photo.

use std::path::Path;
use std::sync::Mutex;

use base64::prelude::*;
use serde_json::{Value, json};

use super::lock;
use super::models::Opened;
use super::reply::{picture, pictures};
use crate::config::Prepare;
use crate::network::Model;
use crate::pictures::{Page, file};
use crate::report::activity;
use crate::report::pictures::{grey, weights};
use crate::scoring::predict::Answer;
use crate::text::{count, counted};
use crate::{Error, Result};

const MOST_DIGITS: usize = 400;
const MOST_LAYERS: usize = 12;

/// A sample as a picture, and as bytes that the page can send back.
pub fn sample(model: &Model, pixels: &[u8], caption: String) -> Result<Value> {
    let mut shown = picture(&(grey(pixels, model.image_size()), caption))?;
    shown["sample"] = BASE64_STANDARD.encode(pixels).into();
    Ok(shown)
}

pub fn caption(model: &Model, answer: &Answer) -> String {
    format!("{} ({:.0}%)", model.classes[answer.class], answer.confidence * 100.0)
}

pub fn check_sample(model: &Model, pixels: &[u8]) -> Result<()> {
    let [height, width] = model.image_size();
    if pixels.len() == height * width {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the model takes {height}×{width} images, and this has {}",
        counted(pixels.len(), "pixel")
    )))
}

impl Opened {
    /// A picture can unpack to half a gigabyte, so one is read at a time. `name` is for messages.
    pub fn page(&self, name: &str, bytes: &[u8]) -> Result<Page> {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        if image::guess_format(bytes).is_err() {
            return Err(Error::new(format!("{name} is not a PNG, JPEG, BMP, WebP or PGM picture"))
                .fix("Save it as one of those."));
        }
        // The name is not a path here, so it is only put in front of the message.
        let named = |why: Error| Error { cause: format!("{name}{}", why.cause), ..why };
        let picture = file::decode(Path::new(""), bytes).map_err(named)?;
        Ok(self.model.preparation(Prepare::Auto).read(&picture.image, self.model.image_size()))
    }

    /// Every digit in a picture, and the first one explained.
    pub fn read(&self, name: &str, bytes: &[u8]) -> Result<Value> {
        let Page { mut digits, marks, .. } = self.page(name, bytes)?;
        let Some(first) = digits.first() else {
            return Err(Error::new(format!("no digit found in {name}"))
                .fix("Write larger or darker, or crop the picture."));
        };
        let (explained, mut notes) = (self.explain(&first.sample)?, Vec::new());
        if digits.len() > MOST_DIGITS {
            notes.push(format!(
                "These are the first {MOST_DIGITS} of {} digits; `predict` reads them all.",
                count(digits.len())
            ));
            digits.truncate(MOST_DIGITS);
        }
        if !marks.is_empty() {
            notes.push(format!("Left out: {}, such as a point or a minus.", counted(marks.len(), "mark")));
        }
        if digits.iter().any(|digit| digit.doubtful) {
            notes.push("Some ink may be more or less than one digit.".into());
        }
        let answers =
            self.explainer.answers(digits.iter().flat_map(|digit| digit.sample.clone()).collect())?;
        let mut rows = vec![Vec::new(); digits[digits.len() - 1].row + 1];
        for (digit, answer) in digits.iter().zip(&answers) {
            rows[digit.row].push(sample(&self.model, &digit.sample, caption(&self.model, answer))?);
        }
        Ok(json!({ "rows": rows, "notes": notes, "first": explained }))
    }

    pub fn explain(&self, pixels: &[u8]) -> Result<Value> {
        let (model, explainer) = (&self.model, &self.explainer);
        check_sample(model, pixels)?;
        let answer = explainer.answers(pixels.into())?.remove(0);
        let (evidence, outputs) =
            rayon::join(|| explainer.attributions(pixels, &answer), || explainer.activity(pixels));
        let layers = model.network.layers.iter().zip(outputs?).take(MOST_LAYERS);
        let layers: Vec<_> = layers.map(|(&layer, outputs)| activity::picture(layer, &outputs)).collect();
        let [label, runner_up] = [answer.class, answer.runner_up].map(|class| &model.classes[class]);
        let ([height, width], sides) = (
            model.image_size(),
            format!("Orange ink spoke for {label}, and blue against it, for {runner_up}"),
        );
        Ok(json!({
            "classes": model.classes,
            "probabilities": answer.probabilities,
            "answer": answer.class,
            "uncertain": answer.is_weak(),
            "given": sample(model, pixels, format!("What the network was given, {height}×{width}"))?,
            "evidence": picture(&(weights(&evidence?, model.image_size()), sides))?,
            "layers": pictures(&layers)?,
        }))
    }
}
