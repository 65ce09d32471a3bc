//! Pictures that a table labels.

use mnist_gpu::internal::Dataset;

use super::{assert_refused, assert_told, load, load_with};
use crate::support::{Sandbox, patterns, png};

crate::tests! {
    Nothing: a_table_names_its_pictures_in_any_way, kaggles_parts_are_labelled_by_their_tables, faults_of_a_table_are_named,
        folders_of_classes_yield_only_to_other_labels;
}

fn set() -> Dataset {
    patterns(12, [5, 7], 3)
}

/// Writes the pictures of [`set`], and gives a row for each.
fn rows(sandbox: &Sandbox, file: impl Fn(usize) -> String, row: impl Fn(usize, u32) -> String) -> String {
    let set = set();
    (0..set.len()).for_each(|sample| drop(sandbox.write(&file(sample), png(set.image(sample), set.size))));
    set.labels.iter().enumerate().map(|(sample, &label)| row(sample, label) + "\n").collect()
}

fn a_table_names_its_pictures_in_any_way() {
    type Row = fn(usize, u32) -> String;
    let layouts: [(&str, &str, Row); 5] = [
        ("labels.csv", "filename,label\n", |sample, label| format!("img_1_{sample}.png,{label}")),
        ("labels.txt", "", |sample, label| format!("img_1_{sample}.png {label}")),
        ("labels.csv", "My digits\nlabel;width;path\n", |sample, label| {
            format!("{label};7;C:\\work\\images\\IMG_1_{sample}.png")
        }),
        ("labels.csv", "id,digit\n", |sample, label| format!("img_1_{sample},{label}")),
        ("labels.csv", "writer,sample,value,name\n", |sample, label| {
            format!("1,{sample},{label},class {label}")
        }),
    ];
    for (table, header, row) in layouts {
        let sandbox = Sandbox::new();
        let text = rows(&sandbox, |sample| format!("images/img_1_{sample}.png"), row);
        let file = sandbox.write(table, format!("{header}{text}"));
        assert!(load(&sandbox.path("")).train == set() && load(&file).train == set(), "{header}{text}");
    }
}

fn kaggles_parts_are_labelled_by_their_tables() {
    let sandbox = Sandbox::new();
    let row = |sample, label| format!("{sample}.png,{label}");
    sandbox.write(
        "train.csv",
        format!("file,label\n{}", rows(&sandbox, |sample| format!("train_images/{sample}.png"), row)),
    );
    // The same names stand for other pictures in the other part.
    let reversed = |sample: usize| 11 - sample;
    let test = rows(
        &sandbox,
        |sample| format!("test_images/{}.png", reversed(sample)),
        |sample, label| row(reversed(sample), label),
    );
    sandbox.write("test.csv", format!("file,label\n{test}"));
    sandbox.write("sample_submission.csv", format!("file,label\n{test}"));
    let data = load(&sandbox.path(""));
    assert!(data.train == set() && data.test == Some(set()));

    sandbox.write("test.csv", "file\n11.png\n10.png\n");
    let data = load(&sandbox.path(""));
    assert!(data.train == set() && data.test.is_none());
    assert_told(&data.notes.warnings, "no table has a label for 10 pictures");
    sandbox.succeeds(
        "train --data . --hidden 8 --batch-size 4 --epochs 30 --augment none --backend cpu --out run",
    );
    sandbox.succeeds("predict run test.csv --csv answers.out");
    assert_eq!(sandbox.text("answers.out"), "ImageId,Label\n11.png,0\n10.png,1\n");
}

fn faults_of_a_table_are_named() {
    let sandbox = Sandbox::new();
    let text = rows(
        &sandbox,
        |sample| format!("{sample}.png"),
        |sample, label| format!("{sample}.png,{},{label}", sample % 2),
    );
    for (table, phrases) in [
        (format!("file,parity,kind\n{text}"), ["--label-column", "parity, kind"]),
        (format!("file,parity,label\n99.png,1,1\n{text}"), ["line 2", "no such picture"]),
        (format!("file,parity,label\n{text}3.png,1,0\n"), ["line 14", "earlier line"]),
    ] {
        sandbox.write("labels.csv", table);
        assert_refused(&sandbox.path(""), &phrases);
    }
    sandbox.write("labels.csv", format!("file,parity,kind\n{text}"));
    assert!(
        load_with(&sandbox.path(""), |config| config.label_column = Some("kind".into())).unwrap().train
            == set()
    );
}

fn folders_of_classes_yield_only_to_other_labels() {
    let sandbox = Sandbox::new();
    let file = |sample: usize| format!("batch{}/{sample}.png", sample % 2);
    let text = rows(&sandbox, file, |sample, label| format!("{},{label}", file(sample)));
    sandbox.write("about.csv", format!("file,writer\n{text}"));
    assert_eq!(load(&sandbox.path("")).train.classes, ["batch0", "batch1"]);
    sandbox.write("about.csv", format!("file,label\n{text}"));
    assert!(load(&sandbox.path("")).train == set());
}
