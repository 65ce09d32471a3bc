//! The pictures and pages of runs and predictions.

pub mod pictures;
pub mod preview;
pub mod run;
pub mod samples;
