//! Rows of cells, whatever kind of file they come from, and where each is found in it.

use std::{fmt::Display, rc::Rc};

use itertools::Itertools;
use smol_str::SmolStr;
use unicode_normalization::UnicodeNormalization;

use crate::formats::{Error, quoted};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Cell {
    pub text: SmolStr,
    /// The file stores it as a number, so its point is a decimal point and says nothing of typed cells.
    pub is_number: bool,
}

impl Cell {
    pub fn typed(text: &str) -> Self {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}');
        // macOS stores accents apart from their letters, and names must still match between files.
        Self { text: if text.is_ascii() { text.into() } else { text.nfc().collect() }, is_number: false }
    }

    /// To the 15 digits that a spreadsheet shows. Amounts round up, so 0.1 + 0.2 would otherwise be 0.301.
    pub fn number(value: f64) -> Self {
        let shown = if value.fract() == 0.0 { value } else { format!("{value:.14e}").parse().unwrap_or(value) };
        Self { text: smol_str::format_smolstr!("{shown}"), is_number: true }
    }
}

pub struct Row {
    /// Counted from 1.
    pub number: usize,
    pub cells: Vec<Cell>,
}

impl Row {
    /// Empty if the row ends before it.
    pub fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| &cell.text)
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().map(|cell| cell.text.as_str()).filter(|text| !text.is_empty())
    }

    /// A header has no cell that begins with a digit, and a row of sizes has.
    pub fn has_numbers(&self) -> bool {
        self.filled().any(|text| text.starts_with(char::is_numeric))
    }

    pub fn quoted(&self) -> String {
        quoted(&self.filled().join(", "))
    }
}

/// What the rows of a file are counted in.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub enum Counting {
    #[display("line")]
    Lines,
    #[display("row")]
    Rows,
    #[display("entry")]
    Entries,
}

/// A file, or one sheet of it.
pub struct Origin {
    pub file: String,
    pub sheet: Option<String>,
    pub counting: Counting,
}

impl Origin {
    pub fn new(file: &str, sheet: Option<&str>, counting: Counting) -> Rc<Self> {
        Rc::new(Self { file: file.into(), sheet: sheet.map(Into::into), counting })
    }

    /// Row 0 is the whole of it.
    pub fn fault(&self, row: usize, cause: impl Display) -> Error {
        let sheet = self.sheet.as_ref().map(|sheet| format!("sheet {}", quoted(sheet)));
        let row = (row > 0).then(|| format!("{} {row}", self.counting));
        Error {
            file: [Some(self.file.clone()), sheet, row].iter().flatten().join(", "),
            line: None,
            cause: cause.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Place {
    pub origin: Rc<Origin>,
    pub row: usize,
}

impl Place {
    pub fn fault(&self, cause: impl Display) -> Error {
        self.origin.fault(self.row, cause)
    }
}

/// A header or a keyword without its letter case, spaces and punctuation. `#` and `%` tell columns apart, and stay.
pub fn key(text: &str) -> String {
    text.nfkc().flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric() || "#%".contains(*c)).collect()
}

/// In lower case. `MemoryTotalGB` has three.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in [' '].into_iter().chain(text.nfkc()).tuple_windows() {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Whether a list of words with spaces between them has this one.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
