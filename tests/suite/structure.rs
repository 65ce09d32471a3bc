//! What docs/architecture.md and docs/commands.md promise of the source.

use std::path::Path;

use mnist_gpu::{Config, Preset};

use crate::support::Sandbox;

crate::tests! {
    Nothing: imports_point_down, the_documented_presets_are_the_real_ones, help_shows_the_defaults;
}

/// A module may use those of the rows below its own. Those of the last row may use only each other.
const LEVELS: [&[&str]; 14] = [
    &["cli", "api"],
    &["studio"],
    &["runs"],
    &["sweep", "bench"],
    &["train", "eval"],
    &["report"],
    &["interchange", "document"],
    &["checkpoint"],
    &["scoring"],
    &["engine"],
    &["network", "ops"],
    &["data"],
    &["pictures", "device"],
    &["config", "error", "files", "formats", "text", "limits"],
];

fn imports_point_down() {
    let level = |module: &str| LEVELS.iter().position(|level| level.contains(&module));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in walkdir::WalkDir::new(&source)
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
    {
        let first = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let (module, text) = (
            Path::new(first).file_stem().unwrap().to_str().unwrap(),
            std::fs::read_to_string(&file).unwrap(),
        );
        assert!(!text.contains("reference::"), "{} uses the tests' reference", file.display());
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let paths = code.flat_map(|line| line.split("crate::").skip(1));
        let names = paths.flat_map(|path| match path.strip_prefix('{') {
            Some(several) => several.split([',', ' ', '}']).collect(),
            None => Vec::from_iter(path.split(|c: char| !c.is_alphanumeric()).next()),
        });
        for used in names.filter(|&used| used != module && level(used).is_some()) {
            let is_bottom = level(used) == Some(LEVELS.len() - 1);
            assert!(
                is_bottom || level(used) > Some(level(module).unwrap()),
                "{} uses {used}",
                file.display()
            );
            assert!(!(["data", "pictures"].contains(&module) && used == "device"), "{}", file.display());
        }
    }
}

fn the_documented_presets_are_the_real_ones() {
    let presets =
        [Preset::Quick, Preset::Default, Preset::Record, Preset::Lenet, Preset::Cnn, Preset::CnnRecord]
            .map(|preset| toml::Table::try_from(Config::preset(preset)).unwrap());
    let table = include_str!("../../docs/commands.md")
        .split("| | `quick` |")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    for row in table.lines().skip(2) {
        let cells: Vec<&str> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        for (cell, preset) in cells[2..8].iter().zip(&presets) {
            let value = preset
                .get(cells[1].trim_start_matches('-'))
                .map_or(String::new(), |value| value.to_string().replace(['"', '[', ']', ' '], ""));
            assert_eq!(*cell, value, "{row}");
        }
    }
}

fn help_shows_the_defaults() {
    let help = Sandbox::new().succeeds("train -h").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in
        ["training set [default: 10]", "`none` [default: 1024,512]", "[default: 0.004; 0.1 for sgd]"]
    {
        assert!(help.contains(phrase), "{phrase} is not in {help}");
    }
    // A state dict's activation is found by trial, so it has no default.
    assert!(!Sandbox::new().succeeds("eval -h").stdout.contains("default: relu"));
    let studio = Sandbox::new().succeeds("studio -h").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(studio.contains("another backend [default: auto] [possible"), "{studio}");
}
