//! Parquet files, and the names that they give to their classes.

use std::sync::Arc;

use mnist_gpu::internal::Dataset;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int32Type, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::{assert_told, load};
use crate::support::{MNIST, Sandbox, csv, patterns, png};

crate::tests! {
    Nothing: hugging_faces_parquet, pixels_in_lists_or_columns, classes_are_matched_by_their_names;
}

/// As the `datasets` library writes it.
pub fn parquet(set: &Dataset, names: &[String]) -> Vec<u8> {
    let schema = "message schema { optional group image { optional binary bytes; optional binary path (UTF8); } optional int64 label; }";
    let about = serde_json::json!({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}});
    let properties = WriterProperties::builder()
        .set_compression(parquet::basic::Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![KeyValue::new("huggingface".into(), about.to_string())]));
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build())).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let pictures: Vec<ByteArray> =
        (0..set.len()).map(|sample| png(set.image(sample), set.size).into()).collect();
    for (values, depth) in [(&pictures[..], 2), (&[], 1)] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(values, Some(&vec![depth; set.len()]), None).unwrap();
        column.close().unwrap();
    }
    let (mut column, labels) =
        (group.next_column().unwrap().unwrap(), set.labels.iter().map(|&label| label.into()));
    column
        .typed::<Int64Type>()
        .write_batch(&labels.collect::<Vec<_>>(), Some(&vec![1; set.len()]), None)
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn hugging_faces_parquet() {
    let (sandbox, train, test) = (Sandbox::new(), MNIST.train.select(0..60), MNIST.train.select(60..90));
    sandbox.write("mnist/train-00000-of-00002.parquet", parquet(&train.select(0..30), &train.classes));
    sandbox.write("mnist/train-00001-of-00002.parquet", parquet(&train.select(30..60), &train.classes));
    let file = sandbox.write("mnist/test-00000-of-00001.parquet", parquet(&test, &train.classes));
    let data = load(&sandbox.path(""));
    assert!(data.train == train && data.test.as_ref() == Some(&test));
    assert_told(&load(&sandbox.path("mnist/train-00000-of-00002.parquet")).notes.warnings, "one of 2 shards");

    let (set, names) = (patterns(9, [5, 7], 3), ["shirt", "bag", "coat"].map(String::from));
    assert!(
        load(&sandbox.write("named.parquet", parquet(&set, &names))).train
            == Dataset { classes: names.into(), ..set }
    );
    std::fs::write(&file, &std::fs::read(&file).unwrap()[..900]).unwrap();
    sandbox.fails("train --backend cpu --data mnist", 1, &["test-00000-of-00001.parquet", "cut-off"]);
}

/// A file whose columns are all numbers. Each has its values, and their repetition levels if it is a list.
fn of_numbers(fields: &str, columns: Vec<(Vec<i32>, Vec<i16>)>, compression: Compression) -> Vec<u8> {
    let schema =
        parquet::schema::parser::parse_message_type(&format!("message schema {{ {fields} }}")).unwrap();
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), properties).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for (values, repetition) in columns {
        let mut column = group.next_column().unwrap().unwrap();
        let definition = repetition.iter().max().map(|&depth| vec![depth; values.len()]);
        let repetition = Some(&repetition[..]).filter(|levels| !levels.is_empty());
        column.typed::<Int32Type>().write_batch(&values, definition.as_deref(), repetition).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn pixels_in_lists_or_columns() {
    let (sandbox, set) = (Sandbox::new(), patterns(9, [4, 4], 3));
    let labels = (set.labels.iter().map(|&label| label as i32).collect::<Vec<_>>(), Vec::new());
    let pixels: Vec<i32> = set.pixels.iter().map(|&grey| grey.into()).collect();
    let read = |fields: &str, mut columns: Vec<_>, compression| {
        columns.push(labels.clone());
        load(&sandbox.write(
            "data.parquet",
            of_numbers(&format!("{fields} required int32 label;"), columns, compression),
        ))
        .train
    };
    let levels = |level: fn(usize) -> i16| (pixels.clone(), (0..pixels.len()).map(level).collect());
    let zstd = Compression::ZSTD(Default::default());
    assert!(read("repeated int32 image;", vec![levels(|at| (at % 16 > 0).into())], zstd) == set);
    let rows = levels(|at| i16::from(at % 16 > 0) + i16::from(at % 8 > 0));
    let nested = read(
        "repeated group image { repeated int32 row; }",
        vec![rows],
        Compression::GZIP(Default::default()),
    );
    assert!(nested == Dataset { size: [2, 8], ..set.clone() });
    let fields: String = (0..16).rev().map(|at| format!("required int32 pixel{at};")).collect();
    let columns = (0..16).rev().map(|at| (pixels[at..].iter().step_by(16).copied().collect(), Vec::new()));
    assert!(read(&fields, columns.collect(), zstd) == set);
}

fn classes_are_matched_by_their_names() {
    let (sandbox, set) = (Sandbox::new(), patterns(60, [5, 5], 2));
    let swapped = Dataset {
        labels: set.labels.iter().map(|label| 1 - label).collect::<Vec<_>>().into(),
        ..set.clone()
    };
    let names = |names: [&str; 2]| names.map(String::from);
    sandbox
        .write("data/train-00000-of-00002.parquet", parquet(&set.select(0..20), &names(["ring", "stick"])));
    sandbox.write(
        "data/train-00001-of-00002.parquet",
        parquet(&swapped.select(20..40), &names(["stick", "ring"])),
    );
    sandbox.write("data/test.parquet", parquet(&swapped.select(40..60), &names(["stick", "ring"])));
    let data = load(&sandbox.path("data"));
    assert!(data.train.labels[..] == set.labels[..40] && data.test.unwrap().labels[..] == set.labels[40..]);

    sandbox.succeeds("train --data data --hidden 8 --batch-size 8 --augment none --backend cpu --out run");
    sandbox.write("pets.parquet", parquet(&set, &names(["cat", "dog"])));
    sandbox.write("swapped.csv", csv(&swapped));
    for data in ["data/test.parquet", "swapped.csv --class-names stick,ring"] {
        assert_eq!(
            sandbox.json(&format!("eval run --backend cpu --data {data}"))[0]["accuracy"],
            1.0,
            "{data}"
        );
    }
    for data in ["pets.parquet", "swapped.csv --class-names cat,dog"] {
        sandbox.fails(&format!("eval run --backend cpu --data {data}"), 1, &["ring, stick", "cat, dog"]);
    }
}
