//! What a model makes of a drawing or a photo.

use std::path::Path;
use std::sync::Mutex;

use base64::prelude::*;
use serde_json::{Value, json};

use super::lock;
use super::models::Opened;
use super::reply::{picture, pictures};
use crate::config::Prepare;
use crate::eval::transcript::{self, Place, TextRow, Transcript};
use crate::network::Model;
use crate::pictures::{Page, Sign, file};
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
        self.model.read_page(&picture.image, Prepare::Auto).map_err(|why| why.about(name))
    }

    /// Every row of a picture as text and as samples, and its first digit explained.
    pub fn read(&self, name: &str, bytes: &[u8]) -> Result<Value> {
        let page = self.page(name, bytes)?;
        let Some(first) = page.digits.first() else {
            return Err(Error::new(format!("no digit found in {name}"))
                .fix("Write larger or darker, or crop the picture."));
        };
        let explained = self.explain(&first.sample)?;
        let mut notes: Vec<String> =
            transcript::remarks(&page).iter().map(|remark| format!("It {remark}.")).collect();
        if page.digits.len() > MOST_DIGITS {
            notes.push(format!(
                "The first {MOST_DIGITS} of its {} digits are shown.",
                count(page.digits.len())
            ));
        }
        let answers =
            self.explainer.answers(page.digits.iter().flat_map(|digit| digit.sample.clone()).collect())?;
        let (transcript, places) =
            (Transcript { classes: &self.model.classes, answers: &answers }, transcript::places(&page, 1.0));
        let pictured = |place: &Place| match place.sign {
            Sign::Digit(digit @ ..MOST_DIGITS) => {
                let shown =
                    sample(&self.model, &page.digits[digit].sample, caption(&self.model, &answers[digit]));
                Some(
                    shown.map(
                        |sample| json!({ "sample": sample, "uncertain": transcript.is_uncertain(place) }),
                    ),
                )
            }
            _ => None,
        };
        let row = |(TextRow { text, uncertain }, places): (TextRow, &[Place])| {
            let digits: Vec<Value> = places.iter().filter_map(pictured).collect::<Result<_>>()?;
            Ok(json!({ "text": text, "uncertain": uncertain, "digits": digits }))
        };
        let rows = transcript.rows(&places).into_iter().zip(places.chunk_by(|a, b| a.row == b.row));
        Ok(json!({ "rows": rows.map(row).collect::<Result<Vec<_>>>()?, "notes": notes, "first": explained }))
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
        let ([height, width], sides) =
            (model.image_size(), format!("Orange pixels favour {label}, and blue ones favour {runner_up}"));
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
