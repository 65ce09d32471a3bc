//! The pictures and pages of runs and predictions.

pub mod activity;
pub mod first_layer;
mod overlay;
pub mod pictures;
pub mod preview;
mod record;
pub mod results;
mod run;
pub mod samples;
pub mod training;

pub use overlay::overlay;
pub use record::Record;
pub use results::original_test;
