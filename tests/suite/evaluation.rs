//! What `eval` says about several models, and about their robustness.

use std::process::Command;

use serde_json::Value;

use crate::support::{MNIST, Ran, Sandbox, assert_close, csv, python};

crate::tests! {
    Nothing: the_paired_test_matches_a_sum_of_binomials, models_on_different_samples_are_not_compared;
    Python: robustness_matches_scipys_distortions;
}

/// Two models of unequal skill, and 600 test digits.
fn two_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_idx("digits/t10k", &MNIST.test.as_ref().unwrap().select(0..600));
    for (name, limit) in [("weak", 2000), ("strong", 6000)] {
        sandbox.succeeds(&format!(
            "train --preset quick --hidden 32 --limit {limit} --backend cpu --out {name}"
        ));
    }
    sandbox
}

fn the_paired_test_matches_a_sum_of_binomials() {
    let sandbox = two_models();
    let labels = &MNIST.test.as_ref().unwrap().labels;
    let [weak, strong] = ["weak", "strong"].map(|model| {
        let answers = sandbox.json(&format!("predict {model} digits/t10k-images-idx3-ubyte"));
        let is_right = |(answer, label): (&Value, &u32)| answer["label"] == label.to_string().as_str();
        answers.as_array().unwrap().iter().zip(labels.iter()).map(is_right).collect::<Vec<_>>()
    });
    let only = |wrong: &[bool], right: &[bool]| (0..600).filter(|&at| !wrong[at] && right[at]).count();
    let (only_weak, only_strong) = (only(&weak, &strong), only(&strong, &weak));
    let tosses = only_weak + only_strong;
    let choose = |k: usize| (0..k).map(|at| (tosses - at) as f64 / (at + 1) as f64).product::<f64>();
    let p = 2.0 * (0..=only_strong).map(choose).sum::<f64>() / 2f64.powi(tosses as i32);

    let line = "eval weak strong weak --data digits --backend cpu";
    let rows = sandbox.json(line);
    let paired = &rows[1]["against_first"];
    assert!(paired["only_this_wrong"] == only_strong && paired["only_first_wrong"] == only_weak, "{paired}");
    assert_close(&[paired["p"].as_f64().unwrap() / p], &[1.0], 1e-8, "the p-value");
    assert!(rows[0].get("against_first").is_none() && rows[2]["against_first"]["p"] == 1.0);
    assert!(rows[0]["rank"] == 2 && rows[1]["rank"] == 1);

    let Ran { stdout: text, stderr, .. } = sandbox.succeeds(&format!("{line} --out both"));
    assert_eq!(stderr.matches("labels from").count(), 1, "{stderr}");
    let first_difference = (0..600).find(|&at| weak[at] != strong[at]).unwrap();
    let listed = text.split("gets right").nth(1).unwrap().lines().nth(3).unwrap();
    assert_eq!(listed.split_whitespace().next().unwrap(), (first_difference + 1).to_string(), "{text}");
    assert!(text.lines().nth(1).unwrap().contains("(2) strong"), "{text}");
    assert!(text.contains("strong is significantly more accurate than weak (McNemar's exact test"), "{text}");
    assert_eq!(sandbox.text("both/report.html").matches("<figure>").count(), tosses.min(120));
    sandbox.fails("compare weak strong", 2, &["eval weak strong"]);
}

fn models_on_different_samples_are_not_compared() {
    let sandbox = Sandbox::new();
    for (name, samples) in [("a", 0..200), ("b", 200..400)] {
        sandbox.write(&format!("{name}.csv"), csv(&MNIST.train.select(samples)));
        let flags = "--hidden 8 --epochs 1 --validation 50 --backend cpu";
        sandbox.succeeds(&format!("train --data {name}.csv {flags} --out {name}"));
    }
    let rows = sandbox.json("eval a b --backend cpu");
    assert!(rows[1].get("against_first").is_none() && rows[1]["rank"].is_null(), "{rows}");
    assert!(sandbox.succeeds("eval a b --backend cpu").stdout.contains("scored on different samples"));

    let flags = "--hidden 8 --epochs 1 --validation 50 --backend cpu --class-names fashion";
    sandbox.succeeds(&format!("train --data a.csv {flags} --out renamed"));
    assert!(sandbox.json("eval a renamed --backend cpu")[1]["against_first"]["p"].is_f64());
}

fn robustness_matches_scipys_distortions() {
    let (sandbox, test) = (two_models(), MNIST.test.as_ref().unwrap());
    sandbox.write_idx("clean/t10k", test);
    sandbox.write_idx("distorted/t10k", test);
    let rows = sandbox.json("eval strong weak --data clean --robustness --backend cpu --out page");
    let points = rows[0]["robustness"].as_array().unwrap();
    let cases = [
        ("rotation", 30.0),
        ("shift", -2.0),
        ("scale", 0.75),
        ("noise", 0.5),
        ("thickness", -1.0),
        ("thickness", 3.0),
    ];
    for (distortion, amount) in cases {
        let mut scipy = Command::new(python().unwrap());
        scipy.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/distort.py")).current_dir(sandbox.path(""));
        let [from, to] = ["clean", "distorted"].map(|folder| format!("{folder}/t10k-images-idx3-ubyte"));
        Ran::of(scipy.args([&from, distortion, &amount.to_string(), &to])).expect(0, &[]);
        let wanted =
            sandbox.json("eval strong --data distorted --backend cpu")[0]["accuracy"].as_f64().unwrap();
        let point = points
            .iter()
            .find(|point| point["distortion"] == distortion && point["amount"] == amount)
            .unwrap();
        let tolerance = if distortion == "noise" { 0.01 } else { 0.001 };
        assert!((point["accuracy"].as_f64().unwrap() - wanted).abs() < tolerance, "{point} and {wanted}");
        assert!(wanted < rows[0]["accuracy"].as_f64().unwrap() - 0.01, "{point} changes nothing");
    }
    assert!(
        sandbox.text("page/report.html").contains("Accuracy against thickness")
            && rows[1]["robustness"].is_array()
    );
}
