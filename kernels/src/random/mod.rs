//! Counter-based random numbers: a draw is a pure function of a key and a counter.
//!
//! There is no generator state to store or to share between units, so any unit can make any draw,
//! and a resumed run draws what an unbroken one would.

mod device;
pub mod host;

pub(crate) use device::*;
