//! Snapshots of a network as it learns, to watch live or go back through.

use serde::Serialize;
use serde_json::{Value, json};

use super::reading::{caption, sample};
use super::reply::pictures;
use crate::Result;
use crate::data::Dataset;
use crate::engine::Plan;
use crate::network::Model;
use crate::report::first_layer::{Choice, FirstLayer};
use crate::scoring::explain::Explainer;
use crate::scoring::predict::Answer;

const NEURONS_SHOWN: usize = 24;
const SAMPLES_SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Frame {
    pub step: usize,
    weights: Value,
    samples: Vec<Value>,
    /// While fine-tuning.
    pub scores: Option<Scores>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Scores {
    pub drawings: f64,
    pub test: Option<f64>,
}

/// The steps before the last to take a frame at: about `count`, evenly, and more at the start, where most happens.
pub fn schedule(plan: &Plan, count: usize, with_start: bool) -> Vec<usize> {
    let total = plan.total_steps();
    let early = std::iter::successors(Some(1), |step| Some(step * 3))
        .take_while(|step| with_start && step * 2 < total / count);
    let mut steps: Vec<usize> = (0..count).map(|nth| nth * total / count).chain(early).collect();
    steps.sort_unstable();
    steps.dedup();
    steps
}

/// A few samples from all over a set, of as many classes as can be.
pub fn gallery(set: &Dataset) -> Dataset {
    let mut seen = vec![0; set.classes.len()];
    let rank = |sample: usize| {
        let class = set.labels[sample] as usize;
        seen[class] += 1;
        (seen[class], class, sample)
    };
    let mut ranked: Vec<_> = (0..set.len()).map(rank).collect();
    ranked.sort_unstable();
    set.select(ranked.into_iter().take(SAMPLES_SHOWN).map(|(.., sample)| sample))
}

impl Frame {
    pub fn of(model: &Model, step: usize, gallery: &Dataset, scores: Option<Scores>) -> Result<Self> {
        let answers = Explainer::new(model).answers(gallery.pixels.to_vec())?;
        let show = |(at, answer): (usize, &Answer)| {
            let mut shown = sample(model, gallery.image(at), caption(model, answer))?;
            shown["is_wrong"] = (answer.class != gallery.labels[at] as usize).into();
            Ok(shown)
        };
        let FirstLayer { title, about, pictures: weights } =
            FirstLayer::of(model, Choice::First(NEURONS_SHOWN));
        Ok(Self {
            step,
            weights: json!({ "title": title, "about": about, "pictures": pictures(&weights)? }),
            samples: answers.iter().enumerate().map(show).collect::<Result<_>>()?,
            scores,
        })
    }
}
