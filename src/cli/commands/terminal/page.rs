//! What a command has to show, apart from whether it goes to a terminal, a spreadsheet or a browser.

use super::percent;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Doubtful,
    Bad,
}

#[derive(Default)]
pub struct Page(pub(super) Vec<Block>);

pub(super) enum Block {
    Heading(String),
    Verdict(Tone, String, String),
    Line(String),
    Item(String),
    Gap,
    Table(Table),
}

impl Page {
    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.0.push(Block::Heading(text.as_ref().into()));
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0.push(Block::Line(text.as_ref().into()));
    }

    /// Under a heading, unless there are none.
    pub fn list(&mut self, heading: &str, items: &[String]) {
        if !items.is_empty() {
            self.heading(heading);
            self.0.extend(items.iter().cloned().map(Block::Item));
        }
    }

    pub fn verdict(&mut self, tone: Tone, word: &str, detail: impl AsRef<str>) {
        self.0.push(Block::Verdict(tone, word.into(), detail.as_ref().into()));
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push(Block::Gap);
        }
    }

    /// Draws it after a gap, unless it has no rows.
    pub fn table(&mut self, table: Table) {
        if !table.rows.is_empty() {
            self.gap();
            self.0.push(Block::Table(table));
        }
    }
}

pub struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) rows: Vec<Vec<Field>>,
}

pub(super) struct Column {
    pub heading: String,
    pub is_numeric: bool,
}

/// What a table's cell shows.
pub struct Field {
    pub(super) text: String,
    pub(super) tone: Tone,
    /// How full its bar is, from 0 to 1.
    pub(super) bar: Option<f64>,
}

impl<T: std::fmt::Display> From<T> for Field {
    fn from(value: T) -> Self {
        Tone::Plain.on(value)
    }
}

impl Tone {
    pub fn on(self, text: impl ToString) -> Field {
        Field { text: text.to_string(), tone: self, bar: None }
    }
}

impl Table {
    /// A heading that begins with `>` is of a column of numbers, which are aligned to the right.
    pub fn new<T: AsRef<str>>(headings: impl IntoIterator<Item = T>) -> Self {
        let column = |heading: &str| Column {
            heading: heading.trim_start_matches('>').into(),
            is_numeric: heading.starts_with('>'),
        };
        Self { columns: headings.into_iter().map(|heading| column(heading.as_ref())).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, fields: impl IntoIterator<Item = Field>) {
        self.rows.push(fields.into_iter().collect());
    }
}

/// A utilisation bar with its percentage.
pub fn bar(share: f64) -> Field {
    let tone = match share {
        ..0.85 => Tone::Good,
        ..=1.0 => Tone::Doubtful,
        _ => Tone::Bad,
    };
    Field { bar: Some(share.min(1.0)), ..tone.on(percent(share)) }
}
