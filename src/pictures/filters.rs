//! A grid of numbers, and the few filters that finding ink needs.

#[derive(Clone)]
pub struct Plane {
    pub width: usize,
    pub height: usize,
    pub values: Vec<f32>,
}

impl Plane {
    pub fn from_fn(width: usize, height: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let value = &value;
        Self {
            width,
            height,
            values: (0..height).flat_map(|y| (0..width).map(move |x| value(x, y))).collect(),
        }
    }

    pub fn at(&self, x: usize, y: usize) -> f32 {
        self.values[y * self.width + x]
    }

    /// Zero outside the grid.
    pub fn get(&self, x: isize, y: isize) -> f32 {
        if (x as usize) < self.width && (y as usize) < self.height {
            self.at(x as usize, y as usize)
        } else {
            0.0
        }
    }

    pub fn combine(&self, other: &Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self {
            values: self.values.iter().zip(&other.values).map(|(&a, &b)| combine(a, b)).collect(),
            ..*self
        }
    }

    pub fn map(&self, map: impl Fn(f32) -> f32) -> Self {
        self.combine(self, |value, _| map(value))
    }

    /// The value that this share of all values lies below.
    pub fn quantile(&self, share: f32) -> f32 {
        let mut values = self.values.clone();
        let rank = ((values.len() - 1) as f32 * share) as usize;
        *values.select_nth_unstable_by(rank, f32::total_cmp).1
    }

    /// The mean of the square around each value.
    pub fn blurred(&self, radius: usize) -> Self {
        self.extended(radius).shrunk(|line| {
            let sums: Vec<f64> = std::iter::once(0.0)
                .chain(line.iter().scan(0.0, |sum, &value| {
                    *sum += f64::from(value);
                    Some(*sum)
                }))
                .collect();
            let window = 2 * radius + 1;
            sums.iter()
                .zip(&sums[window..])
                .map(|(before, after)| ((after - before) / window as f64) as f32)
                .collect()
        })
    }

    /// Fills in every valley narrower than the square, and leaves slopes and steps as they are.
    pub fn closed(&self, radius: usize) -> Self {
        let window = 2 * radius + 1;
        self.extended(2 * radius)
            .shrunk(|line| sliding(line, window, f32::max))
            .shrunk(|line| sliding(line, window, f32::min))
    }

    /// With the edge repeated on all sides.
    fn extended(&self, margin: usize) -> Self {
        let inner = |at: usize, len: usize| at.saturating_sub(margin).min(len - 1);
        Self::from_fn(self.width + 2 * margin, self.height + 2 * margin, |x, y| {
            self.at(inner(x, self.width), inner(y, self.height))
        })
    }

    /// Applies a filter that shortens a line to the rows, then to the columns.
    fn shrunk(&self, filter: impl Fn(&[f32]) -> Vec<f32>) -> Self {
        let turned = |plane: &Self| {
            let rows: Vec<Vec<f32>> = plane.values.chunks(plane.width).map(&filter).collect();
            Self::from_fn(plane.height, rows[0].len(), |x, y| rows[x][y])
        };
        turned(&turned(self))
    }
}

/// The extreme of each whole window. Each pass doubles the span that a value covers.
fn sliding(line: &[f32], window: usize, extreme: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let (mut values, mut span) = (line.to_vec(), 1);
    while span < window {
        let step = span.min(window - span);
        values = values.iter().zip(&values[step..]).map(|(&a, &b)| extreme(a, b)).collect();
        span += step;
    }
    values
}
