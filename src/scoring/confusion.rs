//! The confusion matrix. Only the cells that are not zero are kept, so it grows with the samples.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::limits;

/// Up to this many classes, it is stored as plain rows.
const DENSE_CLASSES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Confusion {
    /// By the true and the predicted class.
    cells: BTreeMap<[usize; 2], usize>,
    /// The samples of each class, and those taken for it.
    actual: Vec<usize>,
    predicted: Vec<usize>,
}

impl Confusion {
    pub fn new(classes: usize) -> Self {
        Self { cells: BTreeMap::new(), actual: vec![0; classes], predicted: vec![0; classes] }
    }

    pub fn add(&mut self, label: usize, predicted: usize, samples: usize) {
        *self.cells.entry([label, predicted]).or_default() += samples;
        self.actual[label] += samples;
        self.predicted[predicted] += samples;
    }

    pub fn classes(&self) -> usize {
        self.actual.len()
    }

    pub fn count(&self, label: usize, predicted: usize) -> usize {
        self.cells.get(&[label, predicted]).copied().unwrap_or(0)
    }

    /// How the samples of a class were classified.
    pub fn row(&self, label: usize) -> Vec<usize> {
        let mut row = vec![0; self.classes()];
        self.cells.range([label, 0]..[label + 1, 0]).for_each(|(cell, &count)| row[cell[1]] = count);
        row
    }

    pub fn samples(&self, class: usize) -> usize {
        self.actual[class]
    }

    /// So many classes, in order: those with the most samples that were taken for another.
    pub fn most_missed(&self, count: usize) -> Vec<usize> {
        let mut classes: Vec<usize> = (0..self.classes()).collect();
        classes.sort_by_cached_key(|&class| std::cmp::Reverse(self.actual[class] - self.count(class, class)));
        classes.truncate(count);
        classes.sort_unstable();
        classes
    }

    /// The share of this class's predictions that were right; `None` if it was never predicted.
    pub fn precision(&self, class: usize) -> Option<f64> {
        share(self.count(class, class), self.predicted[class])
    }

    /// The share of this class's samples that were found; `None` if there were none.
    pub fn recall(&self, class: usize) -> Option<f64> {
        share(self.count(class, class), self.actual[class])
    }

    /// The harmonic mean of the two; `None` if the class neither occurs nor was predicted.
    pub fn f1(&self, class: usize) -> Option<f64> {
        share(2 * self.count(class, class), self.actual[class] + self.predicted[class])
    }

    /// The mean recall of the classes that occur: the accuracy if all were equally common.
    pub fn balanced_accuracy(&self) -> f64 {
        let recalls: Vec<f64> = (0..self.classes()).filter_map(|class| self.recall(class)).collect();
        recalls.iter().sum::<f64>() / recalls.len().max(1) as f64
    }

    /// The whole matrix, one row at a time.
    pub fn serialize_rows<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.classes()).map(|label| self.row(label)))
    }
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Rows(Vec<Vec<usize>>),
    /// A cell is the true class, the predicted class, and the count.
    Cells {
        classes: usize,
        cells: Vec<[usize; 3]>,
    },
}

impl From<Confusion> for Stored {
    fn from(matrix: Confusion) -> Self {
        let classes = matrix.classes();
        if classes <= DENSE_CLASSES {
            return Self::Rows((0..classes).map(|label| matrix.row(label)).collect());
        }
        let cells = matrix.cells.into_iter().map(|([label, predicted], count)| [label, predicted, count]);
        Self::Cells { classes, cells: cells.collect() }
    }
}

impl TryFrom<Stored> for Confusion {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let (classes, cells) = match stored {
            Stored::Cells { classes, cells } => (classes, cells),
            Stored::Rows(rows) => {
                let cells = rows.iter().enumerate().flat_map(|(label, row)| {
                    row.iter().enumerate().map(move |(predicted, &count)| [label, predicted, count])
                });
                (rows.len(), cells.filter(|cell| cell[2] > 0).collect())
            }
        };
        let fits = |&[label, predicted, count]: &[usize; 3]| {
            label.max(predicted) < classes && count <= limits::SAMPLES
        };
        if classes > limits::CLASSES || !cells.iter().all(fits) {
            return Err("its confusion matrix does not fit its classes");
        }
        let mut matrix = Self::new(classes);
        cells.into_iter().for_each(|[label, predicted, count]| matrix.add(label, predicted, count));
        Ok(matrix)
    }
}
