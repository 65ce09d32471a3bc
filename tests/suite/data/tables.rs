//! CSV and its relatives.

use mnist_gpu::internal::Dataset;

use super::{assert_refused, assert_told, digits, load, load_with};
use crate::support::{MNIST, Sandbox, csv, gzip, patterns};

crate::tests! {
    Nothing: csv_in_every_layout, csv_as_spreadsheets_save_it, faulty_csv_names_the_line, kaggles_folder_trains_and_predicts,
        the_label_is_found_in_sorted_and_unbalanced_tables, an_unclear_label_is_settled_by_the_flag, extra_columns_are_left_out,
        missing_labels_are_refused, spellings_of_one_class_are_merged, class_names_in_every_encoding, spaces_units_and_single_pixels,
        files_that_differ_in_their_numbers_are_one_set, a_submission_keeps_the_tables_ids;
}

fn rows(set: &Dataset, row: impl Fn(usize, u32, String) -> String) -> String {
    (0..set.len())
        .map(|sample| {
            row(
                sample,
                set.labels[sample],
                set.image(sample).iter().map(u8::to_string).collect::<Vec<_>>().join(","),
            ) + "\n"
        })
        .collect()
}

fn as_fractions(set: &Dataset) -> String {
    rows(set, |sample, label, _| {
        format!(
            "{label}.0,{}",
            set.image(sample)
                .iter()
                .map(|&grey| format!("{:.4}", f64::from(grey) / 255.0))
                .collect::<Vec<_>>()
                .join(",")
        )
    })
}

fn csv_in_every_layout() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let names = |name: fn(usize) -> String| (0..784).map(name).collect::<Vec<_>>().join(",");
    let (first, last) = (
        rows(&set, |_, label, pixels| format!("{label},{pixels}")),
        rows(&set, |_, label, pixels| format!("{pixels},{label}")),
    );
    let indexed = rows(&set, |sample, label, pixels| format!("{sample},{label},{pixels}"));
    let layouts = [
        csv(&set),
        format!("label,{}\n{first}", names(|at| format!("{}x{}", at / 28 + 1, at % 28 + 1))),
        format!("{},class\n{last}", names(|at| format!("pixel{}", at + 1))),
        format!(",label,{}\n{indexed}", names(|at| format!("pixel{at}"))),
        format!(",{},784\n{indexed}", names(|at| at.to_string())),
        format!("{},784\n{last}", names(|at| at.to_string())),
        csv(&set).lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect(),
        as_fractions(&set),
        first,
        last,
    ];
    for (index, text) in layouts.iter().enumerate() {
        assert!(load(&sandbox.write("data.txt", text)).train == set, "layout {index}");
    }
    assert!(load(&sandbox.write("data.csv", gzip(csv(&set).as_bytes()))).train == set);
}

fn csv_as_spreadsheets_save_it() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let clean = csv(&set);
    let each_line = |change: fn(&str) -> String| clean.lines().map(change).collect::<String>();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let forms: [Vec<u8>; 12] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        utf16(&clean.replace(',', "\t"), u16::to_le_bytes),
        utf16(&clean, u16::to_be_bytes),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        as_fractions(&set).replace(',', ";").replace('.', ",").into(),
        each_line(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).into(),
        each_line(|line| format!("{line},,\n\n,,,\n")).into(),
        each_line(|line| format!("{}\n", line.replace(',', ", "))).into(),
        [b"Donn\xe9es export\xe9es,2024,,\n\n", clean.as_bytes()].concat(),
        clean.trim_end().into(),
    ];
    for (index, bytes) in forms.iter().enumerate() {
        assert!(load(&sandbox.write("data.csv", bytes)).train == set, "form {index}");
    }
}

fn faulty_csv_names_the_line() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let faults: [(fn(&str) -> _, _); 8] = [
        (|line| line[..line.len() - 2].to_string(), "784 cells"),
        (|line| line.replacen(",0,", ",,", 1), "column 2"),
        (|line| line.replacen(",0,", ",#N/A,", 1), "`#N/A`"),
        (|line| line.replacen(",0,", ",300,", 1), "300"),
        (|line| line.replacen(",0,", ",-1,", 1), "-1"),
        (|line| line[1..].to_string(), "no label"),
        (|line| format!("0.{line}"), "not a whole number"),
        (|line| format!("o{line}"), "all others are numbers"),
    ];
    for (fault, phrase) in faults {
        let text: String = csv(&set)
            .lines()
            .zip(1..)
            .map(
                |(line, number)| {
                    if number == 4 { format!("\r\n{}\r\n", fault(line)) } else { format!("{line}\r\n") }
                },
            )
            .collect();
        assert_refused(&sandbox.write("data.csv", text), &["data.csv, line 5", phrase]);
    }
    assert_refused(
        &sandbox.write("data.csv", "1,7,7,7,2\n2,7,7,7,1\n"),
        &["first or its last column", "`label`"],
    );
    assert_refused(
        &sandbox.write(
            "data.csv",
            as_fractions(&set) + &rows(&set, |_, label, pixels| format!("{label},{pixels}")),
        ),
        &["line 31", "0 to 1"],
    );
}

fn kaggles_folder_trains_and_predicts() {
    let (sandbox, set) = (Sandbox::new(), patterns(300, [6, 6], 4));
    sandbox.write("kaggle/train.csv", csv(&set));
    sandbox.write(
        "kaggle/test.csv",
        csv(&set.select(0..4))
            .lines()
            .map(|line| format!("{}\n", line.split_once(',').unwrap().1))
            .collect::<String>(),
    );
    sandbox.write("kaggle/sample_submission.csv", "ImageId,Label\n1,0\n");
    assert!(
        sandbox
            .succeeds("train --data kaggle --backend cpu --hidden 12 --batch-size 16 --out run")
            .stderr
            .contains("test.csv has no labels")
    );
    sandbox.fails("train --data kaggle/test.csv --backend cpu", 1, &["no labels", "predict"]);
    sandbox.succeeds("predict run kaggle/test.csv --csv out.csv");
    assert_eq!(sandbox.text("out.csv"), "ImageId,Label\n1,0\n2,1\n3,2\n4,3\n");
    sandbox.fails("predict run kaggle/test.csv --csv kaggle/train.csv", 2, &["train.csv exists"]);
    assert!(
        sandbox
            .json("train --data kaggle/train.csv --test-data kaggle/train.csv --backend cpu --preset quick")
            ["test_accuracy"]
            .is_number()
    );
}

fn with_names(names: &[&str]) -> Dataset {
    Dataset { classes: names.iter().map(|&name| name.into()).collect(), ..patterns(60, [3, 3], names.len()) }
}

/// In noise, and where nearly all are of class 0, a corner pixel looks more like a label than the label.
fn the_label_is_found_in_sorted_and_unbalanced_tables() {
    let sandbox = Sandbox::new();
    let sorted = |set: &Dataset| {
        let mut order: Vec<usize> = (0..set.len()).collect();
        order.sort_by_key(|&sample| set.labels[sample]);
        set.select(order.into_iter())
    };
    let unbalanced = |set: &Dataset| {
        let rare = (0..set.len()).filter(|&sample| set.labels[sample] == 1).take(8);
        let kept = set.select((0..set.len()).filter(|&sample| set.labels[sample] == 0).chain(rare));
        Dataset { classes: set.classes[..2].into(), ..kept }
    };
    let (noisy, handwritten) = (patterns(9000, [4, 4], 3), MNIST.train.select(0..1500));
    for (index, set) in [sorted(&noisy), unbalanced(&noisy), sorted(&handwritten), unbalanced(&handwritten)]
        .iter()
        .enumerate()
    {
        for (end, text) in [
            ("first", rows(set, |_, label, pixels| format!("{label},{pixels}"))),
            ("last", rows(set, |_, label, pixels| format!("{pixels},{label}"))),
        ] {
            let data = load(&sandbox.write("data.csv", text));
            assert!(data.train == *set, "set {index}, {end}");
            assert_told(&data.notes.notices, &format!("the label is the {end} column"));
        }
    }
}

fn an_unclear_label_is_settled_by_the_flag() {
    let sandbox = Sandbox::new();
    let labels = |path: &std::path::Path, column: &str| {
        load_with(path, |config| config.label_column = Some(column.into()))
            .map(|data| data.train.labels.to_vec())
    };
    let bare = sandbox.write("bare.csv", "1,7,7,7,2\n2,7,7,7,1\n");
    assert_refused(&bare, &["--label-column"]);
    assert_eq!([labels(&bare, "first"), labels(&bare, "last")], [Ok(vec![0, 1]), Ok(vec![1, 0])]);
    let named = sandbox.write("named.csv", "writer,p0,p1,p2,p3,Kind\n1,7,7,7,7,2\n2,7,7,7,7,1\n");
    assert_refused(&named, &["`writer`", "`kind`", "--label-column"]);
    assert_eq!(labels(&named, "Kind"), Ok(vec![1, 0]));
    assert!(labels(&named, "sort").unwrap_err().contains("no column `sort`"));
}

fn extra_columns_are_left_out() {
    let (sandbox, set) = (Sandbox::new(), digits());
    for name in ["id", "writer"] {
        let cell = |number: usize| if number == 0 { name.into() } else { number.to_string() };
        let text: String =
            csv(&set).lines().zip(0..).map(|(line, number)| format!("{line},{}\n", cell(number))).collect();
        let data = load(&sandbox.write("data.csv", text));
        assert!(data.train == set);
        assert_told(&data.notes.notices, &format!("left out of the pixels: column 786 (`{name}`)"));
    }
}

fn missing_labels_are_refused() {
    let sandbox = Sandbox::new();
    for missing in ["nan", "NaN", "NA", "?", "None"] {
        assert_refused(
            &sandbox.write("data.csv", csv(&with_names(&["0", "1", missing]))),
            &["line 4", missing],
        );
    }
    assert_refused(
        &sandbox.write("data.csv", csv(&with_names(&["cat", "dog", "nan"]))),
        &["line 4", "no label"],
    );
}

fn spellings_of_one_class_are_merged() {
    let sandbox = Sandbox::new();
    for names in [["cat", "dog", "Cat"], ["caf\u{e9}", "tea", "cafe\u{301}"]] {
        let set = with_names(&names);
        let file = sandbox.write("data.csv", csv(&set));
        let data = super::load_with(&file, |config| config.label_case = mnist_gpu::LabelCase::Fold).unwrap();
        assert!(data.train.labels.iter().copied().eq(set.labels.iter().map(|label| label % 2)), "{names:?}");
        assert_told(&data.notes.warnings, "merged");
    }
    let file = sandbox.write("data.csv", csv(&with_names(&["cat", "dog", "Cat"])));
    assert_refused(&file, &["Cat, cat", "--label-case"]);
    let kept = super::load_with(&file, |config| config.label_case = mnist_gpu::LabelCase::Keep).unwrap();
    assert_eq!(kept.train.classes, ["Cat", "cat", "dog"]);
    assert_eq!(load(&sandbox.write("data.csv", csv(&with_names(&["A", "a"])))).train.classes, ["A", "a"]);
}

fn class_names_in_every_encoding() {
    let sandbox = Sandbox::new();
    for (encoding, names) in [
        (encoding_rs::WINDOWS_1252, ["f\u{fc}nf", "z\u{e9}ro"]),
        (encoding_rs::WINDOWS_1251, ["восемь", "четыре"]),
        (encoding_rs::UTF_8, ["お", "き"]),
    ] {
        let set = with_names(&names);
        assert_eq!(load(&sandbox.write("data.csv", encoding.encode(&csv(&set)).0)).train, set);
    }
}

fn spaces_units_and_single_pixels() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let scientific = |label: u32, pixels: String| {
        let numbers = std::iter::once(label).chain(pixels.split(',').map(|grey| grey.parse().unwrap()));
        numbers.map(|number| format!("{:.18e}", f64::from(number))).collect::<Vec<_>>().join(" ")
    };
    for text in [
        rows(&set, |_, label, pixels| scientific(label, pixels)),
        rows(&set, |_, label, pixels| format!("  {label} {}", pixels.replace(',', "  "))),
        csv(&set).replacen('\n', &format!("\nclass{}\n", ",grey".repeat(784)), 1),
    ] {
        assert!(load(&sandbox.write("data.txt", text)).train == set);
    }
    let dots = patterns(12, [1, 1], 3);
    assert!(load(&sandbox.write("data.csv", csv(&dots))).train == dots);
}

fn files_that_differ_in_their_numbers_are_one_set() {
    let (sandbox, train, test) = (Sandbox::new(), digits(), MNIST.train.select(30..60));
    sandbox.write("mnist_train_100.csv", csv(&train));
    sandbox.write("mnist_test_10.csv", csv(&test));
    let data = load(&sandbox.path(""));
    assert!(data.train == train && data.test.as_ref() == Some(&test));
    sandbox.write("other.csv", csv(&test));
    assert_refused(&sandbox.path(""), &["--split mnist-100"]);
    assert!(super::load_split(&sandbox.path(""), Some("mnist-100")).unwrap().train == train);
}

fn a_submission_keeps_the_tables_ids() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {} --backend cpu --out run", crate::support::TINY));
    let set =
        Dataset { classes: ["0", "007", "=x", "12"].map(String::from).into(), ..patterns(4, [6, 6], 4) };
    sandbox.write("test.csv", csv(&set).replacen("label", "id", 1));
    sandbox.succeeds("predict run test.csv --csv out.csv");
    assert_eq!(sandbox.text("out.csv"), "ImageId,Label\n0,0\n007,1\n'=x,2\n12,3\n");
}
