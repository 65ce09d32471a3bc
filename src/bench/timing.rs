//! Timing on a device that works behind the host's back.

use std::time::Instant;

use crate::Result;

/// A timed round should last this long, so that the wait at its end is lost in it.
const ROUND_SECONDS: f64 = 0.02;
const ROUNDS: usize = 5;

/// The median of several measurements, and half their range.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub median: f64,
    pub half_range: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let (count, last) = (values.len(), values.len() - 1);
        Self {
            median: (values[last / 2] + values[count / 2]) / 2.0,
            half_range: (values[last] - values[0]) / 2.0,
        }
    }
}

/// Seconds for one `launch`, which must have run before. `sync` waits for the device.
pub fn time(mut launch: impl FnMut() -> Result<()>, sync: impl Fn() -> Result<()>) -> Result<Spread> {
    let mut round = |repeats: usize| -> Result<f64> {
        sync()?;
        let start = Instant::now();
        (0..repeats).try_for_each(|_| launch())?;
        sync()?;
        Ok(start.elapsed().as_secs_f64() / repeats as f64)
    };
    let first = round(1)?;
    let (repeats, rounds) =
        ((ROUND_SECONDS / first).clamp(1.0, 2000.0) as usize, if first > 0.5 { 1 } else { ROUNDS });
    Ok(Spread::of((0..rounds).map(|_| round(repeats)).collect::<Result<_>>()?))
}
