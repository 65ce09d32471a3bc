//! The weights of a `Linear` layer, or of a convolution with each filter as a row.

#[derive(Clone)]
pub struct Linear {
    /// [outputs, inputs].
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Linear {
    pub fn identity(width: usize) -> Self {
        Self {
            weight: (0..width * width).map(|at| f32::from(at / width == at % width)).collect(),
            bias: vec![0.0; width],
        }
    }

    /// Filters of this kernel size, with a row and a column of zeros between any two of theirs.
    pub fn dilated(&self, kernel: usize) -> Self {
        let side = 2 * kernel - 1;
        let mut weight = vec![0.0; self.weight.len() / (kernel * kernel) * side * side];
        for (wide, narrow) in weight.chunks_mut(side * side).zip(self.weight.chunks(kernel * kernel)) {
            for (at, &value) in narrow.iter().enumerate() {
                wide[2 * (at / kernel * side + at % kernel)] = value;
            }
        }
        Self { weight, bias: self.bias.clone() }
    }

    pub fn inputs(&self) -> usize {
        self.weight.len() / self.bias.len()
    }

    /// The one layer that does what `self` and then `next` do.
    pub fn then(&self, next: &Self) -> Self {
        let inputs = self.inputs();
        let (mut weight, mut bias) = (Vec::new(), Vec::new());
        for (row, &own_bias) in next.weight.chunks(self.bias.len()).zip(&next.bias) {
            let (mut sums, mut shift) = (vec![0.0; inputs], f64::from(own_bias));
            for ((&factor, below), &below_bias) in row.iter().zip(self.weight.chunks(inputs)).zip(&self.bias)
            {
                sums.iter_mut()
                    .zip(below)
                    .for_each(|(sum, &value)| *sum += f64::from(factor) * f64::from(value));
                shift += f64::from(factor) * f64::from(below_bias);
            }
            weight.extend(sums.into_iter().map(|sum: f64| sum as f32));
            bias.push(shift as f32);
        }
        Self { weight, bias }
    }
}
