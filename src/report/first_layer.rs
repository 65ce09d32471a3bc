//! The first layer's weights, which alone can be looked at as images.

use super::pictures::{self, Captioned, one_line};
use crate::network::{Kind, Model};
use crate::text::count;

const MOST_TEMPLATES: usize = 100;

/// Which neurons or filters to show, and how many.
#[derive(Clone, Copy)]
pub enum Choice {
    /// Those that training has left near zero show only noise.
    Strongest(usize),
    /// The first neurons, so that the same ones are shown at every step.
    First(usize),
}

pub struct FirstLayer {
    pub title: &'static str,
    pub about: String,
    pub pictures: Vec<Captioned>,
}

impl FirstLayer {
    pub fn of(model: &Model, choice: Choice) -> Self {
        let (kind, size) = match model.network.layers[0].kind {
            Kind::Conv { kernel, .. } => ("filter", [kernel; 2]),
            _ if model.network.layers.len() == 1 => return Self::templates(model),
            _ => ("neuron", model.image_size()),
        };
        let rows = rows(model, size);
        let mut shown: Vec<usize> = (0..rows.len()).collect();
        let which = match choice {
            Choice::Strongest(most) => {
                let strengths: Vec<f32> =
                    rows.iter().map(|row| row.iter().map(|weight| weight * weight).sum()).collect();
                shown.sort_by(|&a, &b| strengths[b].total_cmp(&strengths[a]));
                shown.truncate(most);
                "strongest"
            }
            Choice::First(most) => {
                shown.truncate(most);
                "first"
            }
        };
        let share = if shown.len() < rows.len() {
            format!("The {which} {} of its", shown.len())
        } else {
            "Its".into()
        };
        Self {
            title: "The first layer's weights",
            about: format!("{share} {} {kind}s. Orange is positive and blue is negative.", count(rows.len())),
            pictures: shown
                .iter()
                .map(|&at| (pictures::weights(rows[at], size), format!("{kind} {at}")))
                .collect(),
        }
    }

    /// With no hidden layer, a class's score is its weights times the image.
    fn templates(model: &Model) -> Self {
        let size = model.image_size();
        let classes = rows(model, size).into_iter().zip(&model.classes).take(MOST_TEMPLATES);
        let some = if model.classes.len() > MOST_TEMPLATES {
            format!(" These are the first {MOST_TEMPLATES}.")
        } else {
            String::new()
        };
        Self {
            title: "The class templates",
            about: format!(
                "A linear model compares an image with one template for each class. Ink on orange pixels raises the class's score, and ink on blue pixels lowers it.{some}"
            ),
            pictures: classes.map(|(row, class)| (pictures::weights(row, size), one_line(class))).collect(),
        }
    }
}

fn rows(model: &Model, [height, width]: [usize; 2]) -> Vec<&[f32]> {
    model.tensors()[0].values.chunks(height * width).collect()
}
