//! Owns up to what the short build costs stock Burn, wherever its times are shown.

use crate::config::Backend;

/// Whether this is the `fair` profile, in which Burn is fully optimised.
const IS_FAIR: bool = cfg!(fair_build);

/// For rows of Burn's own engines on these backends. docs/architecture.md has the measurement.
pub fn caveat(backends: impl IntoIterator<Item = Backend>) -> Option<String> {
    let on_gpu = backends.into_iter().map(|backend| backend != Backend::Cpu).max()?;
    (!IS_FAIR).then(|| {
        format!(
            "This build leaves parts of Burn unoptimised, so that it compiles faster. {} For fair times, run this command with `cargo run --profile fair` in place of `cargo run --release`.",
            if on_gpu { "On a GPU, that makes a step of Burn's engines about 1.25 times as long." } else { "On the CPU, that makes a step of stock Burn about 1.08 times as long." }
        )
    })
}
