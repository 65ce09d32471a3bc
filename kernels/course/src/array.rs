//! The buffers of a test case: what they hold before a launch, and what they must hold after it.

use cubecl::Runtime;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Result};

/// The bits that an output holds before the launch. As a float, they are a NaN that no arithmetic gives.
const POISON: u32 = 0x7fde_ad00;
const TOLERANCE: f64 = 1e-4;

/// The number at a row and a column.
type Values = Box<dyn Fn(usize, usize) -> f64>;

pub struct Array {
    pub name: &'static str,
    rows: usize,
    cols: usize,
    element: Element,
    initial: Option<Values>,
    expected: Option<Values>,
}

impl Array {
    pub fn input(
        name: &'static str,
        [rows, cols]: [usize; 2],
        values: impl Fn(usize, usize) -> f64 + 'static,
    ) -> Self {
        Self { name, rows, cols, element: Element::F32, initial: Some(Box::new(values)), expected: None }
    }

    pub fn output(
        name: &'static str,
        [rows, cols]: [usize; 2],
        values: impl Fn(usize, usize) -> f64 + 'static,
    ) -> Self {
        Self { name, rows, cols, element: Element::F32, initial: None, expected: Some(Box::new(values)) }
    }

    /// For an output that the kernel adds to.
    pub fn starting_from(self, values: impl Fn(usize, usize) -> f64 + 'static) -> Self {
        Self { initial: Some(Box::new(values)), ..self }
    }

    pub fn of_u32(self) -> Self {
        Self { element: Element::U32, ..self }
    }

    pub fn is_tiny(&self) -> bool {
        self.rows * self.cols <= 32
    }

    pub fn upload<R: Runtime>(&self, gpu: &Gpu<R>) -> Result<Buffer> {
        let word = |at: usize| match (&self.initial, self.element) {
            (None, _) => POISON,
            (Some(values), Element::U32) => values(at / self.cols, at % self.cols) as u32,
            (Some(values), _) => (values(at / self.cols, at % self.cols) as f32).to_bits(),
        };
        gpu.upload_words(&(0..self.rows * self.cols).map(word).collect::<Vec<_>>())
    }

    /// `None` if the word was never written.
    fn number(&self, word: u32) -> Option<f64> {
        (word != POISON)
            .then(|| if self.element == Element::U32 { word.into() } else { f32::from_bits(word).into() })
    }

    /// What is wrong with the words that a kernel left here.
    pub fn fault(&self, words: &[u32]) -> Option<String> {
        let expected = self.expected.as_ref()?;
        let wanted = |at: usize| expected(at / self.cols, at % self.cols);
        let tolerance = if self.element == Element::U32 { 0.0 } else { TOLERANCE };
        let is_right = |at: usize| {
            self.number(words[at])
                .is_some_and(|got| (got - wanted(at)).abs() <= tolerance * (1.0 + wanted(at).abs()))
        };
        let wrong: Vec<usize> = (0..words.len()).filter(|&at| !is_right(at)).collect();
        let (first, name) = (*wrong.first()?, self.name);
        let mut extent = format!("Wrong elements: {} of {}.", wrong.len(), words.len());
        if self.rows > 1 {
            extent = format!("That is row {}, column {}. {extent}", first / self.cols, first % self.cols);
        }
        Some(match self.number(words[first]) {
            None => format!("Never written: no unit wrote {name}[{first}]. {extent}"),
            Some(got) if !got.is_finite() => format!(
                "Not a number: {name}[{first}] is {got}. Did something overflow, or was an output read before it was written? {extent}"
            ),
            Some(got) => format!(
                "Wrong value: {name}[{first}] is {}, and should be {}. {extent}",
                short(got),
                short(wanted(first))
            ),
        })
    }

    /// The array as lines of text. An output's expected values stand beside those that it holds.
    pub fn show(&self, words: &[u32]) -> String {
        let cells = |row: usize, cell: &dyn Fn(usize) -> String| -> String {
            let width = if self.element == Element::U32 { 2 } else { 7 };
            (0..self.cols).map(|col| format!(" {:>width$}", cell(row * self.cols + col))).collect()
        };
        let got = |at: usize| self.number(words[at]).map_or("?".into(), short);
        let block = |label: String, cell: &dyn Fn(usize) -> String| -> String {
            (0..self.rows)
                .map(|row| format!("  {:<20}{}\n", if row == 0 { &label } else { "" }, cells(row, cell)))
                .collect()
        };
        let of = |values: &Values, label: String| {
            block(label, &|at| short(values(at / self.cols, at % self.cols)))
        };
        match (&self.initial, &self.expected) {
            (Some(initial), None) => of(initial, self.name.into()),
            (initial, expected) => {
                let before = initial.iter().map(|initial| of(initial, format!("{}, before", self.name)));
                let wanted = expected.iter().map(|expected| of(expected, format!("{}, expected", self.name)));
                before.chain(wanted).chain([block(format!("{}, yours", self.name), &got)]).collect()
            }
        }
    }
}

fn short(value: f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}
