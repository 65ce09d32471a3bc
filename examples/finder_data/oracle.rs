//! A judge that knows who owns each pixel, and keeps the windows that it is asked about.

use std::sync::Mutex;

use mnist_gpu::internal::pictures::finder::{CLASSES, Judge, Kind, Verdict};
use mnist_gpu::internal::pictures::scene::{Scene, Window, turned};
use mnist_gpu::internal::pictures::{Ink, Patch};

use crate::dice::Dice;
use crate::page::{BACKGROUND, Page};

/// A page gives at most so many samples of background.
const BACKGROUND_SAMPLES: usize = 16;

pub struct Oracle {
    page: Page,
    /// How many pixels of each owner the reader can see.
    totals: [f32; 256],
    seed: u32,
    samples: Mutex<Vec<(Window, u8)>>,
}

impl Oracle {
    pub fn new(mut page: Page, ink: &Ink, seed: u32) -> Self {
        let (mut totals, faint) = ([0.0; 256], ink.pen().map_or(0.0, |pen| ink.faint(pen)));
        for (owner, &contrast) in page.owners.iter_mut().zip(ink.contrast.iter()) {
            totals[usize::from(*owner)] += f32::from(contrast > faint);
        }
        Self { page, totals, seed, samples: Mutex::default() }
    }

    /// They are sorted, since threads ask in any order.
    pub fn into_samples(self) -> Vec<(Window, u8)> {
        let mut samples = self.samples.into_inner().expect("no thread panicked");
        samples.sort();
        samples.dedup();
        // A dashed line would otherwise give hundreds of samples that are all alike.
        let is_background = |sample: &(Window, u8)| sample.1 == Kind::Background as u8;
        let (background, rest): (Vec<_>, Vec<_>) = samples.into_iter().partition(is_background);
        let step = background.len() / BACKGROUND_SAMPLES + 1;
        rest.into_iter().chain(background.into_iter().step_by(step)).collect()
    }

    /// The class of a piece, and whether that is beyond dispute.
    fn truth(&self, parts: &[&Patch]) -> (u8, bool) {
        let mut counts = [0.0; 256];
        for &[x, y] in parts.iter().flat_map(|part| &part.pixels) {
            counts[usize::from(self.page.owners[(x, y)][0])] += 1.0;
        }
        let (glyphs, background) = (1..=self.page.classes.len(), counts[usize::from(BACKGROUND)]);
        let cover = |glyph: usize| counts[glyph] / self.totals[glyph].max(1.0);
        let written: f32 = glyphs.clone().map(|glyph| counts[glyph]).sum();
        let main = glyphs.clone().max_by(|&a, &b| counts[a].total_cmp(&counts[b])).unwrap_or(1);
        if written <= 0.3 * background && cover(main) < 0.5 {
            return (Kind::Background as u8, written <= 0.2 * background && background > 0.0);
        }
        let foreign = (written - counts[main]) / written;
        let other_cover = glyphs.filter(|&glyph| glyph != main).map(cover).fold(0.0, f32::max);
        if foreign > 0.17 || other_cover > 0.5 {
            let is_clear = foreign > 0.22 || other_cover > 0.7;
            return (Kind::Several as u8, is_clear);
        }
        if cover(main) < 0.82 {
            return (Kind::Part as u8, cover(main) < 0.76 && self.page.classes[main - 1].is_some());
        }
        if background > 0.8 * written {
            return (Kind::Several as u8, background > 1.5 * written);
        }
        match self.page.classes[main - 1] {
            Some(class) => (class, cover(main) > 0.86 && foreign < 0.13 && background < 0.4 * written),
            None => (Kind::Other as u8, false),
        }
    }
}

impl Judge for Oracle {
    fn judge(&self, scene: &Scene, parts: &[&Patch]) -> Verdict {
        let (class, is_clear) = self.truth(parts);
        let numbers = parts.iter().flat_map(|part| [part.from[0], part.from[1], part.pixels.len() as u32]);
        let mut dice =
            Dice::new(numbers.fold(self.seed, |hash, number| hash.wrapping_mul(1_000_003) ^ number));
        // Most questions are about wrong cuts, and few of those are needed.
        let are_apart = matches!(parts, [a, b] if a.gap(b, 0).max(a.gap(b, 1)) > 1.0);
        let share = match class {
            _ if class == Kind::Background as u8 && parts[0].longest_side() > 40.0 => 0.9,
            _ if class == Kind::Background as u8 => 0.35,
            _ if class == Kind::Several as u8 && (are_apart || parts.len() == 1) => 0.6,
            _ if class >= Kind::Part as u8 && parts.len() == 1 => 0.2,
            _ if class >= Kind::Part as u8 => 0.06,
            _ => 1.0,
        };
        if is_clear && dice.chance(share) {
            let (mut window, mut label) = (scene.window(parts), class);
            // A digit on its side is no digit, except for 0. Upside down, 6, 8 and 9 still are digits.
            if (2..10).contains(&class) && dice.chance(0.05) {
                let turns =
                    if [2, 3, 4, 5, 7].contains(&class) { 1 + dice.below(3) } else { dice.pick(&[1, 3]) };
                (0..turns).for_each(|_| window = turned(&window));
                label = Kind::Other as u8;
            }
            self.samples.lock().expect("no thread panicked").push((window, label));
        }

        // Some doubt makes the reader try what it would try for a real finder.
        let mut verdict = [0.0; CLASSES];
        verdict[Kind::Several as usize] = if dice.chance(0.08) { 0.1 } else { 0.0 };
        verdict[Kind::Part as usize] =
            if dice.chance(if class == 1 { 0.7 } else { 0.3 }) { 0.1 } else { 0.0 };
        let overlooks_a_line = class == Kind::Background as u8 && dice.chance(0.04);
        verdict[if overlooks_a_line { Kind::Other as usize } else { class.into() }] +=
            1.0 - verdict.iter().sum::<f32>();
        Verdict(verdict)
    }
}
