//! Small functions of the library, each on its own.

use mnist_gpu::Schedule;
use mnist_gpu::internal::units::*;
use mnist_gpu::internal::{History, Plan};
use serde_json::{from_value, json};

use crate::steps::config;
use crate::support::{assert_close, patterns};

crate::tests! {
    Nothing: the_highest_tick_of_a_perfect_score_is_100,
        close_accuracies_get_ticks_that_differ,
        a_heavy_class_lowers_the_scale_of_f16_gradients,
        a_rising_loss_is_no_overfitting_while_every_answer_is_right,
        commands_are_quoted_for_the_systems_shell,
        groups_are_even_and_hold_whole_settings,
        a_long_wait_is_told_in_minutes_or_hours,
        windows_is_never_advised_to_install_cuda_12,
        a_wrong_product_is_told_where_it_is_wrong,
        a_slow_product_is_cut_into_short_launches,
        schedules_warm_up_and_decay;
}

/// The figures from 50 up in a chart of two accuracies, which are its vertical axis's.
fn ticks(accuracies: [f64; 2]) -> Vec<f64> {
    let series = vec![Series::new("run", [1.0, 2.0].into_iter().zip(accuracies).collect())];
    let chart = svg(&[Chart::lines("title", Lines { series, ..Lines::of_accuracy("epoch") })]).unwrap();
    chart.lines().filter_map(|line| line.parse().ok()).filter(|&tick| tick >= 50.0).collect()
}

fn the_highest_tick_of_a_perfect_score_is_100() {
    assert_eq!(ticks([100.0, 100.0]).last(), Some(&100.0));
}

fn close_accuracies_get_ticks_that_differ() {
    for accuracies in [[99.99, 100.0], [99.04, 99.05]] {
        let ticks = ticks(accuracies);
        assert!(ticks.len() > 1 && ticks.is_sorted_by(|low, high| low < high), "{ticks:?}");
    }
}

fn a_heavy_class_lowers_the_scale_of_f16_gradients() {
    assert_eq!(
        [1.5, 300.0, 1e6].map(|heaviest| f16_gradient_scale(&[0.5, heaviest])),
        [256.0, 4.0, 1.0 / 512.0]
    );
}

fn a_rising_loss_is_no_overfitting_while_every_answer_is_right() {
    let judged = |correct| {
        let tally = |loss_sum| Tally { loss_sum, correct, samples: 100 };
        let epoch = |(train, validation)| json!({"step": 0, "last_rate": 0.0, "train": tally(train), "validation": tally(validation)});
        let mut history = History::default();
        history.epochs = from_value([(50.0, 20.0), (5.0, 40.0)].map(epoch).into()).unwrap();
        overfitting(&history)
    };
    assert!(judged(99).unwrap().contains("lowest after epoch 1, and has since risen by 100%"));
    assert_eq!(judged(100), None);
}

fn commands_are_quoted_for_the_systems_shell() {
    assert_eq!(quoted_for(r"reports\runs\first", true), r"reports\runs\first");
    assert_eq!(quoted_for(r"C:\My runs\first\", true), r#""C:\My runs\first""#);
    assert_eq!(quoted_for("my runs/first", false), "'my runs/first'");
}

fn groups_are_even_and_hold_whole_settings() {
    let sizes = [(60, 5, 77), (60, 5, 49), (60, 5, 4), (256, 64, 200), (6, 3, 1), (2, 5, 9)];
    assert_eq!(sizes.map(|(trials, seeds, most)| group_size(trials, seeds, most)), [60, 30, 4, 128, 1, 5]);
}

fn a_long_wait_is_told_in_minutes_or_hours() {
    let told = [42.0, 1500.0, 10_800.0].map(time_left);
    assert_eq!(told, ["42 s left", "25 minutes left", "3 hours left"]);
}

fn windows_is_never_advised_to_install_cuda_12() {
    assert!(install_advice(&[12, 13], false).starts_with("Install CUDA 12 or 13 and"));
    assert!(install_advice(&[12, 13], true).starts_with("Install CUDA 13 and"));
    assert!(install_advice(&[12], true).starts_with("With this card, use --backend wgpu"));
}

fn a_wrong_product_is_told_where_it_is_wrong() {
    let problem = Problem::new([4, 8, 16]);
    let mut got: Vec<f32> = problem.wanted.iter().map(|&value| value as f32).collect();
    got[21] += 1.0;
    assert!(problem.diagnose(&got).starts_with("At row 2, column 5"));
    got[24..].fill(f32::NAN);
    assert!(
        problem
            .diagnose(&got)
            .starts_with("8 of C's 32 elements are not finite, the first at row 3, column 0")
    );
}

fn a_slow_product_is_cut_into_short_launches() {
    assert_eq!([0.001, 0.2, 1.0].map(|seconds| band_rows(seconds, 4096)), [4096, 512, 256]);
}

fn schedules_warm_up_and_decay() {
    let rates = |schedule| {
        let plan = Plan::new(
            &config(|c| (c.schedule, c.lr, c.epochs) = (schedule, 1.0, 100)),
            &patterns(100, [2, 2], 2),
        )
        .unwrap();
        [0, 9, 40, 99].map(|step| plan.rate(step))
    };
    assert_close(&rates(Schedule::Linear), &[0.1, 1.0, 2.0 / 3.0, 1.0 / 90.0], 1e-9, "linear");
    assert_close(&rates(Schedule::Cosine), &[0.1, 1.0, 0.75, 3.046e-4], 1e-6, "cosine");
    assert_eq!(rates(Schedule::Constant), [1.0; 4]);
}
