//! A table of text.

#[derive(Clone, Debug)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// A heading, and what a row shows under it.
pub type Column<'a, Row> = (&'a str, fn(&Row) -> String);

impl Table {
    pub fn of<Row>(rows: &[Row], columns: &[Column<Row>]) -> Self {
        let cells = |row| columns.iter().map(|(_, cell)| cell(row)).collect();
        Self::new(columns.iter().map(|(heading, _)| heading), rows.iter().map(cells))
    }

    pub fn new(
        header: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            header: header.into_iter().map(|name| name.to_string()).collect(),
            rows: rows.into_iter().collect(),
        }
    }

    /// Whether a column holds figures, which line up on the right.
    pub fn is_numeric(&self, column: usize) -> bool {
        let mut cells = self
            .rows
            .iter()
            .filter_map(|row| row.get(column))
            .filter(|cell| !["", "–"].contains(&cell.as_str()))
            .peekable();
        cells.peek().is_some()
            && cells.all(|cell| cell.starts_with(|c: char| c.is_ascii_digit() || "±-".contains(c)))
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
        let escaped = |cells: &Vec<String>| line(cells.iter().map(|cell| escape_markdown(cell)).collect());
        let rule = (0..self.header.len())
            .map(|column| if self.is_numeric(column) { "---:" } else { "---" }.into())
            .collect();
        [escaped(&self.header), line(rule)]
            .into_iter()
            .chain(self.rows.iter().map(escaped))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

pub fn escape_markdown(text: &str) -> String {
    text.chars()
        .flat_map(|c| {
            "\\|<>[]*`".contains(c).then_some('\\').into_iter().chain([if c.is_control() { ' ' } else { c }])
        })
        .collect()
}
