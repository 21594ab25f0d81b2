//! Lines and aligned tables, with colour where the terminal and `NO_COLOR` allow it.

use comfy_table::{Cell, CellAlignment, Color, presets};
use console::style;

use super::{inert, percent};

const BAR_WIDTH: usize = 10;

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Doubtful,
    Bad,
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub(super) fn text(&self) -> &str {
        &self.0
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += &inert(text.as_ref());
        self.0.push('\n');
    }

    pub fn verdict(&mut self, tone: Tone, word: &str, detail: impl AsRef<str>) {
        let word = match tone {
            Tone::Plain => style(word),
            Tone::Good => style(word).green(),
            Tone::Doubtful => style(word).yellow(),
            Tone::Bad => style(word).red(),
        };
        self.0 += &format!("{}: ", word.bold());
        self.line(detail);
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    /// Draws it after a gap, unless it has no rows.
    pub fn table(&mut self, Table(table): Table) {
        if !table.is_empty() {
            self.gap();
            self.0 += &table.trim_fmt();
            self.0.push('\n');
        }
    }
}

pub struct Table(comfy_table::Table);

/// What a table's cell shows.
pub struct Field(String, Tone);

impl<T: std::fmt::Display> From<T> for Field {
    fn from(value: T) -> Self {
        Self(value.to_string(), Tone::Plain)
    }
}

impl Tone {
    pub fn on(self, text: impl ToString) -> Field {
        Field(text.to_string(), self)
    }
}

impl Table {
    /// A heading that begins with `>` is of a column of numbers, which are aligned to the right.
    pub fn new<T: AsRef<str>>(headings: impl IntoIterator<Item = T>) -> Self {
        let headings: Vec<_> = headings.into_iter().map(|heading| inert(heading.as_ref())).collect();
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).force_no_tty();
        if console::colors_enabled() {
            table.enforce_styling().style_text_only();
        }
        table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>').to_uppercase()));
        for (column, heading) in table.column_iter_mut().zip(&headings) {
            column.set_padding((0, 2));
            column.set_cell_alignment(if heading.starts_with('>') {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        Self(table)
    }

    pub fn row(&mut self, fields: impl IntoIterator<Item = Field>) {
        let cells = fields.into_iter().map(|Field(text, tone)| {
            let cell = Cell::new(inert(&text));
            match tone {
                Tone::Plain => cell,
                Tone::Good => cell.fg(Color::DarkGreen),
                Tone::Doubtful => cell.fg(Color::DarkYellow),
                Tone::Bad => cell.fg(Color::DarkRed),
            }
        });
        self.0.add_row(cells.collect::<Vec<_>>());
    }
}

/// A utilisation bar with its percentage.
pub fn bar(share: f64) -> Field {
    let filled = ((share * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
    let tone = match share {
        ..0.85 => Tone::Good,
        ..=1.0 => Tone::Doubtful,
        _ => Tone::Bad,
    };
    tone.on(format!("{}{} {:>4}", "█".repeat(filled), "░".repeat(BAR_WIDTH - filled), percent(share)))
}
