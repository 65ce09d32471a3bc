//! What the name of a file, a folder or an array says: which part it is, and of which set.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Train,
    Test,
    Validation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Images,
    Labels,
}

pub struct Name {
    pub part: Option<Part>,
    pub role: Option<Role>,
    /// What is left of it. Files of one data set have the same.
    pub set: String,
}

/// In lower case. A capital after a small letter begins a word, as in `trainingSet`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The runs of digits in a name, to sort `layer2` before `layer10`.
pub fn numbers_in(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

fn part(word: &str) -> Option<Part> {
    let bare = ["set", "data"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
    match bare {
        "train" | "training" => Some(Part::Train),
        "test" | "testing" | "t10k" => Some(Part::Test),
        "val" | "valid" | "validation" => Some(Part::Validation),
        _ => None,
    }
}

fn role(word: &str) -> Option<Role> {
    let starts = |starts: &[&str]| starts.iter().any(|start| word.starts_with(start));
    if starts(&["label", "lbl", "target"]) || ["y", "idx1"].contains(&word) {
        Some(Role::Labels)
    } else {
        (starts(&["image", "img"]) || ["x", "data", "features"].contains(&word)).then_some(Role::Images)
    }
}

fn says_nothing(word: &str) -> bool {
    word.starts_with("idx")
        || ["ubyte", "gz", "int", "csv", "tsv", "txt", "npy", "npz", "parquet", "raw", "set"].contains(&word)
}

impl Name {
    /// Reads the name of a path whose separator is `/`.
    pub fn of(path: &str) -> Self {
        let mut steps: Vec<Vec<String>> = path.split('/').map(words).collect();
        let own = steps.last().into_iter().flatten();
        let (is_label, role) = (
            own.clone().any(|word| role(word) == Some(Role::Labels)),
            own.clone().find_map(|word| role(word)),
        );
        let part = steps.iter().flatten().rev().find_map(|word| part(word));
        for step in &mut steps {
            // Shards are numbered as in `train-00000-of-00002-1a2b3c`.
            step.truncate(shard(step).map_or(usize::MAX, |(at, _)| at));
            step.retain(|word| {
                self::part(word).is_none() && self::role(word).is_none() && !says_nothing(word)
            });
        }
        let mut set: Vec<String> =
            steps.iter().filter(|step| !step.is_empty()).map(|step| step.join("-")).collect();
        set.dedup();
        Self { part, role: if is_label { Some(Role::Labels) } else { role }, set: set.join("/") }
    }
}

/// Where the words begin that number a shard, and how many shards there are.
pub fn shard(words: &[String]) -> Option<(usize, usize)> {
    let numbering = |(at, three): (usize, &[String])| {
        (three[1] == "of" && three[0].parse::<usize>().is_ok()).then_some((at, three[2].parse().ok()?))
    };
    words.windows(3).enumerate().find_map(numbering)
}
