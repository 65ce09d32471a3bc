//! Pools as PyTorch has them. Our engines run only those that halve a feature map with 2×2 windows.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub struct Pool {
    pub is_average: bool,
    pub window: Window,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Window {
    Sliding {
        size: usize,
        stride: usize,
        padding: usize,
    },
    /// It has 2×2 pixels, and keeps the edge of an odd side, as with `ceil_mode=True`.
    RoundedUp,
    /// It is as large as it must be to leave this many rows and columns.
    Adaptive(usize),
}

impl Window {
    pub const HALVING: Self = Self::Sliding { size: 2, stride: 2, padding: 0 };

    /// For each row of the output, the rows of the input that it covers. Columns are alike.
    fn spans(self, side: usize) -> Vec<Range<usize>> {
        match self {
            Self::Sliding { size, stride, padding } => (0..(side + 2 * padding + 1).saturating_sub(size))
                .step_by(stride)
                .map(|start| start.saturating_sub(padding)..side.min(start + size - padding))
                .collect(),
            Self::RoundedUp => (0..side).step_by(2).map(|start| start..side.min(start + 2)).collect(),
            Self::Adaptive(rows) => {
                (0..rows).map(|row| row * side / rows..((row + 1) * side).div_ceil(rows)).collect()
            }
        }
    }

    pub fn output(self, size: [usize; 2]) -> [usize; 2] {
        size.map(|side| self.spans(side).len())
    }

    /// Combines the values of each window. It combines whole rows first, because that vectorises.
    fn reduce(
        self,
        maps: &[f32],
        [height, width]: [usize; 2],
        combine: impl Fn(f32, f32) -> f32,
    ) -> Vec<f32> {
        let (all_rows, all_columns) = (self.spans(height), self.spans(width));
        let (mut pooled, mut line) = (Vec::new(), vec![0.0; width]);
        for map in maps.chunks(height * width) {
            for rows in &all_rows {
                line.copy_from_slice(&map[rows.start * width..][..width]);
                for row in rows.start + 1..rows.end {
                    line.iter_mut()
                        .zip(&map[row * width..])
                        .for_each(|(own, &value)| *own = combine(*own, value));
                }
                if self == Self::HALVING {
                    pooled.extend(line.as_chunks().0.iter().map(|&[left, right]| combine(left, right)));
                } else {
                    pooled.extend(
                        all_columns
                            .iter()
                            .filter_map(|columns| line[columns.clone()].iter().copied().reduce(&combine)),
                    );
                }
            }
        }
        pooled
    }
}

impl Pool {
    pub const MAXIMUM: Self = Self::maximum(Window::HALVING);
    pub const AVERAGE: Self = Self { is_average: true, window: Window::HALVING };

    pub const fn maximum(window: Window) -> Self {
        Self { is_average: false, window }
    }

    /// Its name, unless our engines can run it.
    pub fn obstacle(self) -> Option<String> {
        let kind = if self.is_average { "average" } else { "max" };
        Some(match self.window {
            Window::HALVING => return None,
            Window::Sliding { size, stride, padding } => {
                format!("{size}×{size} {kind} pooling with stride {stride} and padding {padding}")
            }
            Window::RoundedUp => format!("{kind} pooling with ceil_mode"),
            Window::Adaptive(1) => format!("global {kind} pooling"),
            Window::Adaptive(_) => format!("adaptive {kind} pooling"),
        })
    }

    /// Pools feature maps of this size that lie one after the other.
    pub fn apply(self, maps: &[f32], size @ [height, width]: [usize; 2]) -> Vec<f32> {
        if !self.is_average {
            return self.window.reduce(maps, size, |a, b| if a > b { a } else { b });
        }
        let areas = self.window.reduce(&vec![1.0; height * width], size, |a, b| a + b);
        let sums = self.window.reduce(maps, size, |a, b| a + b);
        sums.iter().zip(areas.iter().cycle()).map(|(sum, area)| sum / area).collect()
    }
}
