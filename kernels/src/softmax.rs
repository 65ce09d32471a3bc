//! Softmax with cross-entropy and its gradient, one cube a row, for any number of classes.
//!
//! `layer::Head` does the same for few classes, fused with the products around it.

use cubecl::prelude::*;

use crate::Recorder;
use crate::batch::NO_LABEL;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_at_least};
use crate::gpu::units;
use crate::narrow::narrow_one_dithered;
use crate::reduce::{Operation, Team, across_team};
use crate::step::{Slot, Step};
use crate::{Buffer, Element, Gpu, Matrix, Quad};

/// What the rows of a batch are scored against, and where the results go.
#[derive(Clone, Copy)]
pub struct Loss<'a> {
    /// A class for each row. Rows with [`NO_LABEL`] count for nothing. If there are fewer labels than
    /// rows, they repeat: the models of a group share batches.
    pub labels: &'a Buffer,
    pub classes: usize,
    /// What the gradient of a row is multiplied by, for each label.
    pub class_weights: Option<&'a Buffer>,
    /// Multiplies the gradient, which lifts it clear of f16's underflow.
    pub scale: f32,
    /// Gets four numbers a row: smoothed cross-entropy, 1 if the largest logit is right, plain
    /// cross-entropy, and 1 if the row has a label.
    pub outcomes: &'a Buffer,
    /// Gets `scale` times the gradient of each row's smoothed loss by its logits.
    pub delta: &'a Matrix,
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Target {
    pub labels: Box<[u32]>,
    class_weights: ComptimeOption<Box<[f32]>>,
    pub outcomes: Box<[Quad<f32>]>,
    pub classes: usize,
    /// Padded classes.
    pub cols: usize,
    /// The rows of all models together.
    pub rows: usize,
    /// The rows of one model.
    pub model_rows: usize,
    /// The rows that have labels of their own, which models may share.
    label_rows: usize,
    scale: f32,
}

/// What one row's probabilities should be, and how much that counts.
#[derive(CubeType)]
pub(crate) struct Wanted {
    pub label: u32,
    pub smoothing: f32,
    pub weight: f32,
}

#[cube]
impl Target {
    pub(crate) fn wanted(&self, row: usize, smoothing: f32) -> Wanted {
        self.wanted_at(row % self.label_rows, smoothing)
    }

    /// For the label with this index.
    pub(crate) fn wanted_at(&self, index: usize, smoothing: f32) -> Wanted {
        let label = self.labels[index];
        #[comptime]
        let weight = match &self.class_weights {
            ComptimeOption::Some(weights) => weights[(label as usize).min(self.classes - 1)] * self.scale,
            ComptimeOption::None => self.scale,
        };
        Wanted { label, smoothing, weight }
    }

    pub(crate) fn gradient(&self, wanted: &Wanted, class: usize, probability: f32) -> f32 {
        let right = select(class as u32 == wanted.label, 1.0f32 - wanted.smoothing, 0.0f32);
        let share = right + wanted.smoothing / f32::cast_from(self.classes);
        select(wanted.label != NO_LABEL, (probability - share) * wanted.weight, 0.0f32)
    }

    /// `log_sum` is the log of the softmax's denominator; `ahead` counts the classes that beat the label.
    pub(crate) fn record(
        &mut self,
        row: usize,
        wanted: &Wanted,
        log_sum: f32,
        label_logit: f32,
        logit_sum: f32,
        ahead: f32,
    ) {
        let mut outcome = Quad::new(0.0f32);
        if wanted.label != NO_LABEL {
            let (plain, spread) = (log_sum - label_logit, log_sum - logit_sum / f32::cast_from(self.classes));
            outcome.insert(0usize, plain + wanted.smoothing * (spread - plain));
            outcome.insert(1usize, f32::cast_from(ahead == 0.0f32));
            outcome.insert(2usize, plain);
            outcome.insert(3usize, 1.0f32);
        }
        self.outcomes[row] = outcome;
    }
}

/// 1 if `class` is predicted in preference to the label. A tie goes to the lower class.
#[cube]
pub(crate) fn beats(logit: f32, class: usize, label_logit: f32, label: u32) -> f32 {
    f32::cast_from(logit > label_logit || (logit == label_logit && (class as u32) < label))
}

#[cube(launch_unchecked)]
fn softmax_kernel<E: Float>(
    logits: &[f32],
    delta: &mut [E],
    mut target: Target,
    step: Step,
    #[comptime] team: Team,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    if CUBE_POS < target.rows {
        let (row, unit) = (CUBE_POS * target.cols, UNIT_POS_X as usize);
        let wanted = target.wanted(CUBE_POS, step.regularisation(CUBE_POS / target.model_rows).smoothing);
        let label = wanted.label;
        let label_logit = logits[row + (label as usize).min(target.classes - 1)];

        // Subtracting the largest logit keeps the exponentials finite.
        let mut largest = label_logit;
        for class in range_stepped(unit, target.classes, team.units) {
            largest = largest.max(logits[row + class]);
        }
        let largest = across_team(Quad::new(largest), team, Operation::Max).extract(0usize);

        let mut sums = Quad::new(0.0f32);
        for class in range_stepped(unit, target.classes, team.units) {
            let logit = logits[row + class];
            let mut terms = Quad::new((logit - largest).exp());
            terms.insert(1usize, logit);
            terms.insert(2usize, beats(logit, class, label_logit, label));
            sums += terms;
        }
        let sums = across_team(sums, team, Operation::Sum);
        let log_sum = largest + sums.extract(0usize).ln();

        for class in range_stepped(unit, target.cols, team.units) {
            let gradient = target.gradient(&wanted, class, (logits[row + class] - log_sum).exp());
            delta[row + class] = narrow_one_dithered::<E>(
                select(class < target.classes, gradient, 0.0f32),
                CUBE_POS % target.model_rows,
            );
        }
        if unit == 0 {
            target.record(
                CUBE_POS,
                &wanted,
                log_sum,
                label_logit,
                sums.extract(1usize),
                sums.extract(2usize),
            );
        }
    }
}

impl TargetLaunch<Recorder> {
    /// For a kernel that has no logits in memory, and works out its rows itself.
    pub(crate) fn of_rows(
        labels: &Buffer,
        class_weights: Option<&Buffer>,
        outcomes: &Buffer,
        classes: usize,
    ) -> Self {
        Self::new(
            labels.arg(),
            class_weights.map(Buffer::arg).into(),
            outcomes.arg(),
            classes,
            0,
            0,
            0,
            0,
            1.0,
        )
    }
}

impl Loss<'_> {
    pub(crate) fn target(&self, logits: &Matrix) -> Result<TargetLaunch<Recorder>> {
        let shape @ [models, rows, cols] = self.delta.shape();
        logits.expect("logits", Element::F32, shape)?;
        self.delta.expect("delta", self.delta.element(), shape)?;
        expect_at_least("classes", 1, self.classes)?;
        expect_at_least("columns of the logits", self.classes, cols)?;
        self.labels.expect("labels", Element::U32, rows)?;
        self.outcomes.expect("outcomes", Element::F32, models * rows * 4)?;
        self.class_weights
            .iter()
            .try_for_each(|weights| weights.expect("class weights", Element::F32, self.classes))?;
        Ok(TargetLaunch::new(
            self.labels.arg(),
            self.class_weights.map(Buffer::arg).into(),
            self.outcomes.arg(),
            self.classes,
            cols,
            models * rows,
            rows,
            self.labels.len(),
            self.scale,
        ))
    }

    /// Scores `logits`, overwriting `outcomes` and all of `delta`.
    pub fn launch(&self, gpu: &Gpu, logits: &Matrix, step: Slot) -> Result<()> {
        let (target, step, team) =
            (self.target(logits)?, step.arg(logits.count())?, Team::new(&gpu.capabilities, self.classes));
        let (grid, element) = (gpu.grid(logits.count() * logits.rows()), self.delta.element().storage());
        // SAFETY: `target` checked every buffer against the rows, and labels are clamped.
        unsafe {
            softmax_kernel::launch_unchecked(
                &gpu.client,
                grid,
                units(team.units),
                logits.arg(),
                self.delta.arg(),
                target,
                step,
                team,
                element,
            )
        };
        Ok(())
    }
}
