//! The integration tests, but for the kernels', in one binary, since each binary links all of Burn.
//!
//! `MNIST_GPU_TEST_BACKEND` picks the GPU: `wgpu` (the default, which takes a software adapter) or
//! `cuda`. A test whose needs that device cannot meet is ignored, with the reason in its name;
//! `MNIST_GPU_REQUIRE_GPU=1` makes a missing device a failure instead.

mod checkpoints;
mod cli;
mod convolutions;
mod data;
mod engines;
mod evaluation;
mod fine_tuning;
mod fuzz;
mod groups;
mod growth;
mod imported_cnns;
mod imports;
mod interchange;
mod library;
mod losses;
mod machines;
mod norms;
mod on_chip;
mod ops;
mod pages;
mod pictures;
mod resident;
mod results;
mod runs;
mod steps;
mod structure;
mod studio;
mod support;
mod sweeps;
mod terminal;
mod training;
mod units;

use libtest_mimic::{Arguments, Trial};
use support::Test;

/// Lists test functions, each with what it needs.
#[macro_export]
macro_rules! tests {
    ($($needs:ident: $($name:ident),+;)+) => {
        pub const TESTS: &[$crate::support::Test] = &[$($($crate::support::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: $crate::support::Needs::$needs,
            run: $name,
        },)+)+];
    };
}

fn main() -> std::process::ExitCode {
    let all = [
        units::TESTS,
        engines::TESTS,
        convolutions::TESTS,
        norms::TESTS,
        resident::TESTS,
        groups::TESTS,
        on_chip::TESTS,
        ops::TESTS,
        library::TESTS,
        training::TESTS,
        fine_tuning::TESTS,
        interchange::TESTS,
        imports::TESTS,
        imported_cnns::TESTS,
        sweeps::TESTS,
        losses::TESTS,
        structure::TESTS,
        cli::TESTS,
        runs::TESTS,
        results::TESTS,
        evaluation::TESTS,
        studio::TESTS,
        studio::guards::TESTS,
        studio::browser::TESTS,
        checkpoints::TESTS,
        data::TESTS,
        data::arrays::TESTS,
        data::tables::TESTS,
        data::folders::TESTS,
        data::labelled::TESTS,
        data::parquet::TESTS,
        data::doubts::TESTS,
        growth::TESTS,
        pictures::TESTS,
        pictures::pages::TESTS,
        pictures::layouts::TESTS,
        pictures::numbers::TESTS,
        pictures::preparation::TESTS,
        fuzz::TESTS,
        pages::TESTS,
        terminal::TESTS,
        machines::cards::TESTS,
        machines::faults::TESTS,
    ];
    let required = std::env::var_os("MNIST_GPU_REQUIRE_GPU").is_some();
    let trial = |&Test { name, needs, run }: &Test| {
        let name = name.trim_start_matches("suite::");
        match needs.unmet() {
            None => Trial::test(name, move || {
                run();
                Ok(())
            }),
            Some(why) => Trial::test(format!("{name} ({why})"), move || Err(why.into()))
                .with_ignored_flag(!(required && needs.is_any_gpu() && support::gpu().is_err())),
        }
    };
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().map(trial).collect()).exit_code()
}
