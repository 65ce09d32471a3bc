//! From ink to pieces that are each one thing: lines are erased, and strokes are judged, cut and joined.

use rayon::prelude::*;

use super::filters::above;
use super::finder::{Judge, Piece};
use super::ink::Ink;
use super::scene::Scene;
use super::strokes::{Patch, connected};
use super::{Alphabet, cuts, joins, lines};
use crate::text::count;
use crate::{Error, Result, limits};

/// A stroke with less than this share of the pen's contrast is not read. Most are the paper's own.
const UNSEEN: f32 = 0.25;
/// The finder hardly knows letters, so with other classes than digits only a piece this wide is cut.
const WIDER_THAN_A_LETTER: f32 = 1.6;

/// The ink of a picture without its lines, stroke by stroke.
pub struct Strokes {
    pub strokes: Vec<Piece>,
    /// Strokes that are too pale to be read, but have the size of the writing, such as pencil beside ink.
    pub pale: Vec<Patch>,
    pub scene: Scene,
    /// The pixels that were erased.
    pub lines: Vec<[u32; 2]>,
}

impl Strokes {
    /// `None` if the picture is blank. The error continues a sentence that the picture's name begins.
    pub fn find(ink: &mut Ink, judge: &dyn Judge) -> Result<Option<Self>> {
        let Some(pen) = ink.pen() else { return Ok(None) };
        let scene = Scene::new(ink, pen);
        let lines = lines::erase(ink, pen, &scene, judge);
        // The lines may have been darker than the writing.
        let Some(own_pen) = ink.pen() else { return Ok(None) };
        let least_contrast = (UNSEEN * own_pen).max(4.5 * ink.noise).min(0.6 * own_pen);
        let all = connected(&above(&ink.contrast, ink.faint(own_pen)));
        let (patches, mut pale): (Vec<_>, Vec<_>) = all
            .into_iter()
            .filter(|stroke| stroke.area() >= 3.0)
            .partition(|stroke| stroke.pen(ink) > least_contrast);
        if patches.len() > limits::STROKES {
            let (found, limit) = (count(patches.len()), count(limits::STROKES));
            return Err(Error::new(format!("has {found} separate strokes, and the limit is {limit}"))
                .fix("Crop it to the writing, or cut it into several pictures."));
        }
        let height = usual_height(&patches);
        pale.retain(|stroke| {
            ink.stands_out(stroke.pen(ink)) && (0.6..1.6).contains(&(stroke.height() / height))
        });
        let scene = scene.after_erasing(ink, height);
        let judged = |patch: Patch| Piece { verdict: judge.judge(&scene, &[&patch]), patch };
        Ok(Some(Self { strokes: patches.into_par_iter().map(judged).collect(), pale, scene, lines }))
    }

    pub fn pieces(&self, alphabet: Alphabet, judge: &dyn Judge) -> Vec<Piece> {
        let may_be_several = |patch: &Patch| {
            alphabet == Alphabet::Digits || patch.width() > WIDER_THAN_A_LETTER * patch.height()
        };
        // Joining comes first too, or a broken digit's larger stroke could be cut up before it met the rest.
        let whole = joins::joined(self.strokes.clone(), &self.scene, judge);
        joins::joined(cuts::parted(whole, may_be_several, &self.scene, judge), &self.scene, judge)
    }
}

/// The median height of the strokes, where each counts by its height, so that specks hardly do.
fn usual_height(strokes: &[Patch]) -> f32 {
    let mut heights: Vec<f32> = strokes.iter().map(Patch::height).collect();
    heights.sort_by(f32::total_cmp);
    let mut below = heights.iter().sum::<f32>() / 2.0;
    let is_past_the_middle = |height: &f32| {
        below -= height;
        below <= 0.0
    };
    heights.into_iter().find(is_past_the_middle).unwrap_or(0.0)
}
