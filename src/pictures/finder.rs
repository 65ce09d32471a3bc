//! The built-in network that judges what a piece of ink is. `scripts/train_finder.sh` makes its weights.
//!
//! It runs on one window at a time, in plain Rust and in a fixed order, so that a picture gives the same
//! samples whatever the backend and the number of threads.

use std::sync::LazyLock;

use safetensors::SafeTensors;

use super::scene::{Scene, WINDOW, Window};
use super::strokes::Patch;

pub const WEIGHTS: &[u8] = include_bytes!("finder.safetensors");
/// For each convolution, whether a pool follows it.
const POOLED: [bool; 4] = [true, true, false, true];
const KERNEL: usize = 3;

/// The classes that follow the ten digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Point = 10,
    Minus,
    /// A letter, another sign or a doodle.
    Other,
    /// A line, a speck, an edge, or what is left of a neighbouring row.
    Background,
    /// Less than one glyph.
    Part,
    /// More than one glyph.
    Several,
}

pub const CLASSES: usize = Kind::Several as usize + 1;

/// The probability of each class.
#[derive(Clone, Copy)]
pub struct Verdict(pub [f32; CLASSES]);

impl Verdict {
    pub fn of(&self, kind: Kind) -> f32 {
        self.0[kind as usize]
    }

    /// The probability of any digit.
    pub fn digit(&self) -> f32 {
        self.0[..10].iter().sum()
    }

    /// Whether a straight stroke is a ruled line. A long one that meets other ink may also pass for several things.
    pub fn is_a_line(&self) -> bool {
        let background = self.of(Kind::Background);
        background > 0.25 && background > 2.0 * (1.0 - background - self.of(Kind::Several))
    }

    /// What it costs to take the piece as one whole thing. Cuts and joins make the sum of these least.
    pub fn cost(&self) -> f32 {
        -(self.merit_as_writing() + self.of(Kind::Background)).ln()
    }

    /// The cost if it may not be background, so that no join can turn writing into background.
    pub fn cost_as_writing(&self) -> f32 {
        -self.merit_as_writing().ln()
    }

    /// A part can still be joined to others, and a digit is a better explanation than a doodle.
    fn merit_as_writing(&self) -> f32 {
        let glyph = self.digit() + self.of(Kind::Point) + self.of(Kind::Minus);
        glyph + 0.5 * self.of(Kind::Other) + 0.03 * self.of(Kind::Part) + 0.002 * self.of(Kind::Several)
    }
}

/// The reader asks this. The finder's training data come from a judge that knows the answers.
pub trait Judge: Sync {
    /// Takes the patches as one piece.
    fn judge(&self, scene: &Scene, parts: &[&Patch]) -> Verdict;
}

/// A piece of ink and what it is taken for.
#[derive(Clone)]
pub struct Piece {
    pub patch: Patch,
    pub verdict: Verdict,
}

pub struct Finder {
    mean: f32,
    std: f32,
    layers: Vec<Layer>,
}

struct Layer {
    /// The weights of one input to all outputs lie together, so that an input of zero is skipped at once.
    /// Inputs are ordered by place and then by channel.
    weights: Vec<f32>,
    bias: Vec<f32>,
}

pub static FINDER: LazyLock<Finder> =
    LazyLock::new(|| Finder::parse(WEIGHTS).expect("the finder's weights are whole"));

impl Judge for Finder {
    fn judge(&self, scene: &Scene, parts: &[&Patch]) -> Verdict {
        self.classify(&scene.window(parts))
    }
}

impl Finder {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (tensors, header) =
            (SafeTensors::deserialize(bytes).ok()?, SafeTensors::read_metadata(bytes).ok()?.1);
        let number = |key: &str| header.metadata().as_ref()?.get(key)?.parse().ok();
        let floats = |name: String| -> Option<Vec<f32>> {
            Some(
                tensors
                    .tensor(&name)
                    .ok()?
                    .data()
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(f32::from_le_bytes)
                    .collect(),
            )
        };
        let mut layers: Vec<Layer> = Vec::new();
        for depth in 0..tensors.len() / 2 {
            let (stored, bias) =
                (floats(format!("layers.{depth}.weight"))?, floats(format!("layers.{depth}.bias"))?);
            let (inputs, channels) =
                (stored.len() / bias.len(), layers.last().map_or(1, |below| below.bias.len()));
            let weight = |at: usize| {
                let (input, output) = (at / bias.len(), at % bias.len());
                stored[output * inputs + input % channels * (inputs / channels) + input / channels]
            };
            layers.push(Layer { weights: (0..stored.len()).map(weight).collect(), bias });
        }
        Some(Self { mean: number("input_mean")?, std: number("input_std")?, layers })
    }

    pub fn classify(&self, window: &Window) -> Verdict {
        let mut values: Vec<f32> =
            window.iter().map(|&grey| (f32::from(grey) / 255.0 - self.mean) / self.std).collect();
        let (mut size, (convolutions, dense)) = (WINDOW, self.layers.split_at(POOLED.len()));
        for (layer, is_pooled) in convolutions.iter().zip(POOLED) {
            values = layer.convolved(&positive(&values, size != WINDOW), size);
            if is_pooled {
                (values, size) = (pooled(&values, size), size.map(|side| side / 2));
            }
        }
        for layer in dense {
            let inputs = positive(&values, true);
            values = layer.bias.clone();
            layer.add(&inputs, 0, &mut values);
        }
        let most = values.iter().copied().fold(f32::MIN, f32::max);
        let odds: [f32; CLASSES] = std::array::from_fn(|class| (values[class] - most).exp());
        Verdict(odds.map(|odd| odd / odds.iter().sum::<f32>()))
    }
}

impl Layer {
    /// Adds the effect of these inputs, with their numbers counted from `first`.
    fn add(&self, inputs: &[(usize, f32)], first: usize, outputs: &mut [f32]) {
        // Sums of a fixed length stay in registers.
        const LANES: usize = 16;
        let (weights, blocks) = (self.weights.as_chunks::<LANES>().0, self.bias.len() / LANES);
        for (block, outputs) in outputs.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let mut sums = *outputs;
            for &(input, value) in inputs {
                let weights = &weights[first.wrapping_add(input) * blocks + block];
                // Without LTO a `zip` is not inlined, and would double the time of this loop.
                for lane in 0..LANES {
                    sums[lane] += value * weights[lane];
                }
            }
            *outputs = sums;
        }
    }

    fn convolved(&self, inputs: &[(usize, f32)], [height, width]: [usize; 2]) -> Vec<f32> {
        let channels = self.weights.len() / self.bias.len() / (KERNEL * KERNEL);
        let starts: Vec<usize> = (0..=height * width)
            .map(|place| inputs.partition_point(|input| input.0 < place * channels))
            .collect();
        let mut outputs = self.bias.repeat(height * width);
        for (place, outputs) in outputs.chunks_mut(self.bias.len()).enumerate() {
            let (y, x) = (place / width, place % width);
            for row in y.saturating_sub(1)..height.min(y + 2) {
                let (from, to) = (row * width + x.saturating_sub(1), row * width + width.min(x + 2));
                // The input above and to the left of this place meets the first weights.
                let first = ((row + 1 - y) * KERNEL + 1).wrapping_sub(row * width + x).wrapping_mul(channels);
                self.add(&inputs[starts[from]..starts[to]], first, outputs);
            }
        }
        outputs
    }
}

/// The values with their numbers. If they are `rectified`, only those that a ReLU lets through.
fn positive(values: &[f32], rectified: bool) -> Vec<(usize, f32)> {
    // Every value is written and only some are kept, since a branch here could not be predicted.
    let (mut kept, mut count) = (vec![(0, 0.0); values.len()], 0);
    for (number, &value) in values.iter().enumerate() {
        kept[count] = (number, value);
        count += usize::from(value > 0.0 || !rectified);
    }
    kept.truncate(count);
    kept
}

fn pooled(values: &[f32], [height, width]: [usize; 2]) -> Vec<f32> {
    let channels = values.len() / (height * width);
    let mut maxima = vec![f32::MIN; values.len() / 4];
    for (place, values) in values.chunks(channels).enumerate() {
        let first = (place / width / 2 * (width / 2) + place % width / 2) * channels;
        maxima[first..].iter_mut().zip(values).for_each(|(most, value)| *most = most.max(*value));
    }
    maxima
}
