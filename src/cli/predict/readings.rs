//! The answers of `predict`, file by file: as JSON, as text, and as the lines of a submission.

use serde::{Serialize, Serializer};

use crate::document::{Table, percent};
use crate::eval::input::{Input, Layout};
use crate::eval::transcript::{Place, Transcript};
use crate::pictures::Sign;
use crate::scoring::predict::Answer;

pub struct Readings<'a> {
    pub files: Vec<Reading<'a>>,
}

pub struct Reading<'a> {
    pub input: &'a Input,
    source: String,
    transcript: Transcript<'a>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    source: &'a str,
    /// Which glyph of the picture, in reading order, or which sample of the file; from 1.
    pub position: usize,
    row: Option<usize>,
    word: Option<usize>,
    #[serde(rename = "box")]
    bounds: Option<[u32; 4]>,
    kind: &'static str,
    /// `None` for a mark, which the model is not asked about.
    #[serde(skip)]
    pub class: Option<usize>,
    pub label: &'a str,
    pub confidence: f64,
    pub uncertain: bool,
    #[serde(skip)]
    doubt: Option<String>,
    runner_up: Option<&'a str>,
    runner_up_confidence: Option<f64>,
    probabilities: &'a [f64],
}

impl Reading<'_> {
    /// `None` unless the file is one picture.
    pub fn places(&self) -> Option<&[Place]> {
        if let Layout::Picture { places, .. } = &self.input.layout { Some(places) } else { None }
    }

    pub fn name(&self) -> &str {
        if let Layout::Picture { name, .. } = &self.input.layout { name } else { &self.source }
    }

    fn id(&self, sample: usize) -> Option<&str> {
        if let Layout::Samples { ids: Some(ids) } = &self.input.layout { Some(&ids[sample]) } else { None }
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let Transcript { classes, answers } = self.transcript;
        (0..self.places().map_or(answers.len(), <[Place]>::len)).map(move |nth| {
            let place = self.places().map(|places| &places[nth]);
            let sign = place.map_or(Sign::Digit(nth), |place| place.sign);
            let (kind, answer, confidence) = match sign {
                Sign::Digit(digit) => ("digit", Some(&answers[digit]), answers[digit].confidence),
                Sign::Mark(_, chance) => ("mark", None, chance.into()),
            };
            Row {
                source: &self.source,
                position: nth + 1,
                row: place.map(|place| place.row),
                word: place.map(|place| place.word),
                bounds: place.map(|place| place.bounds),
                kind,
                class: answer.map(|answer| answer.class),
                label: self.transcript.label(sign),
                confidence,
                uncertain: place
                    .map_or_else(|| answers[nth].is_weak(), |place| self.transcript.is_uncertain(place)),
                doubt: place.and_then(|place| self.transcript.doubt(place)),
                runner_up: answer.map(|answer| classes[answer.runner_up].as_str()),
                runner_up_confidence: answer.map(|answer| answer.runner_up_confidence),
                probabilities: answer.map_or(&[], |answer| &answer.probabilities),
            }
        })
    }

    /// What a picture says, row by row.
    fn lines(&self) -> Vec<String> {
        self.transcript.rows(self.places().unwrap_or_default()).into_iter().map(|row| row.text).collect()
    }

    fn sentence(&self) -> String {
        let doubts: Vec<String> =
            self.rows().filter(|row| row.uncertain).map(|row| format!("#{}", row.position)).collect();
        let doubts =
            if doubts.is_empty() { String::new() } else { format!(" (uncertain: {})", doubts.join(", ")) };
        match &self.lines()[..] {
            [only] => format!("\n{} reads {only}{doubts}", self.source),
            lines => format!("\n{} reads{doubts}\n  {}", self.source, lines.join("\n  ")),
        }
    }
}

impl<'a> Readings<'a> {
    /// Each input has so many of the answers.
    pub fn new(
        classes: &'a [String],
        inputs: &'a [Input],
        lengths: &[usize],
        mut answers: &'a [Answer],
    ) -> Self {
        let file = |(input, &length): (&'a Input, &usize)| Reading {
            input,
            source: input.path.display().to_string(),
            transcript: Transcript { classes, answers: answers.split_off(..length).unwrap_or_default() },
        };
        Self { files: inputs.iter().zip(lengths).map(file).collect() }
    }

    /// A header, and an id and a label for each picture or sample. Samples without ids are counted from 1.
    /// If there are pictures, a third column says which lines are uncertain.
    pub fn submission(&self) -> impl Iterator<Item = Vec<String>> {
        let columns = if self.files.iter().any(|file| file.places().is_some()) { 3 } else { 2 };
        let lines = self.files.iter().flat_map(|file| {
            let whole = |_| (Some(file.name()), file.lines().join(" "), file.rows().any(|row| row.uncertain));
            let samples = file.rows().filter(|row| row.row.is_none());
            let samples = samples.map(|row| (file.id(row.position - 1), row.label.into(), row.uncertain));
            file.places().map(whole).into_iter().chain(samples)
        });
        let lines = lines.zip(1usize..).map(|((id, label, uncertain), number)| {
            [id.map_or_else(|| number.to_string(), String::from), label, uncertain.to_string()]
        });
        let header = ["ImageId", "Label", "Uncertain"].map(String::from);
        std::iter::once(header).chain(lines).map(move |cells| cells.into_iter().take(columns).collect())
    }

    pub fn text(&self, width: Option<usize>) -> String {
        let has_rows = self.files.iter().flat_map(|file| file.places()).flatten().any(|place| place.row > 1);
        let has_ids = self.files.iter().any(|file| file.id(0).is_some());
        let cells = self.files.iter().flat_map(|file| {
            file.rows().map(move |row| {
                vec![
                    row.source.into(),
                    row.position.to_string(),
                    file.id(row.position - 1).unwrap_or_default().into(),
                    row.row.filter(|_| has_rows).map_or(String::new(), |row| row.to_string()),
                    row.label.into(),
                    percent(row.confidence),
                    row.runner_up.unwrap_or_default().into(),
                    row.runner_up_confidence.map(percent).unwrap_or_default(),
                    match row.doubt {
                        Some(cause) => format!("uncertain: {cause}"),
                        None => if row.uncertain { "uncertain" } else { "" }.into(),
                    },
                ]
            })
        });
        // A column with neither a heading nor cells is not shown.
        let (id, row) = (if has_ids { "id" } else { "" }, if has_rows { "row" } else { "" });
        let table = Table::new(["source", "#", id, row, "class", "confidence", "runner-up", "", ""], cells);
        let pages = self.files.iter().filter(|file| file.places().is_some_and(|places| places.len() > 1));
        table.text(width) + &pages.map(Reading::sentence).collect::<String>()
    }
}

impl Serialize for Readings<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.files.iter().flat_map(Reading::rows))
    }
}
