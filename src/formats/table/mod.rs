//! Inventories in tables. `text`, `workbook` and `records` make rows of a file; this module finds the headers among
//! them; `columns` and `platforms` say what each column means; `listing` and `join` make clusters of the rows.

mod columns;
mod doubts;
mod heading;
mod join;
mod listing;
mod platforms;
pub(super) mod records;
mod row;
mod rows;
mod states;
pub(super) mod text;
mod totals;
pub(super) mod workbook;

use std::{fmt::Display, rc::Rc};

use self::{
    columns::Role,
    heading::Heading,
    platforms::Layout,
    row::{Origin, Row, is_among, key},
};
pub(super) use self::{join::Joined, listing::Listing, platforms::Platform};
use super::{
    Error,
    amount::{DecimalMark, Unit},
    quoted,
};
use crate::model::limits;

pub(super) const HEADER_ADVICE: &str = "a table needs a `name` column and a resource such as `cpu` or `memory`; \
                             --rename-column and --resource-column say which they are";
const MOST_ROWS_ABOVE_HEADER: usize = 1000;

/// What flags say about tables. A column is named by its header, in any letter case.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub resources: Vec<String>,
    pub labels: Vec<String>,
    pub ignored: Vec<String>,
    pub renamed: Vec<(String, String)>,
    pub units: Vec<(String, Unit)>,
    pub decimal: Option<DecimalMark>,
    /// None is all that hold a table.
    pub sheets: Vec<String>,
    /// A column of this name is a label, since its loss is what is asked about.
    pub failure_domain: Option<String>,
}

impl TableOptions {
    fn is_domain(&self, heading: &Heading) -> bool {
        self.failure_domain.as_ref().is_some_and(|domain| heading.text == domain.to_lowercase())
    }
}

pub struct Table {
    origin: Rc<Origin>,
    header_row: usize,
    headings: Vec<Heading>,
    /// None for a plain table.
    platform: Option<&'static Platform>,
    layouts: Vec<&'static Layout>,
    /// Which of the file's columns it keeps. Most of an export's are of no use, and would be most of its memory.
    is_kept: Vec<bool>,
    rows: Vec<Row>,
}

/// Each header starts a table. What stands above the first is a title.
fn gather(
    origin: &Rc<Origin>,
    rows: impl Iterator<Item = Result<Row, Error>>,
    options: &TableOptions,
) -> Result<Vec<Table>, Error> {
    let mut tables = Vec::<Table>::new();
    for (index, row) in rows.enumerate() {
        let row = row?;
        let may_be_header = tables.is_empty() || !row.has_numbers();
        match (may_be_header.then(|| Table::under(&row, origin, options)).flatten(), tables.last_mut()) {
            (Some(next), Some(last)) if next.has_same_columns(last) => {}
            (Some(next), last) => {
                let is_title = |row: &mut Row| row.filled().count() == 1;
                last.and_then(|last| last.rows.pop_if(is_title));
                if next.is_kept.len() > limits::LABELS {
                    return Err(next.header_fault(format!("there are more than {} columns", limits::LABELS)));
                }
                tables.push(next);
            }
            (None, Some(last)) => last.push(row)?,
            (None, None) if index >= MOST_ROWS_ABOVE_HEADER => break,
            (None, None) => {}
        }
    }
    Ok(tables)
}

impl Table {
    /// An empty table, if the row is a header.
    fn under(header: &Row, origin: &Rc<Origin>, options: &TableOptions) -> Option<Self> {
        let width = header.cells.iter().rposition(|cell| !cell.text.is_empty())? + 1;
        // One stray cell can put thousands of empty ones in a row, and they say nothing.
        let filled = Vec::from_iter(header.filled().map(|text| Heading::new(text, options)));
        let has = |keys: &&str| filled.iter().any(|heading| is_among(&heading.key, keys));
        let fitting =
            |platform: &'static Platform| platform.layouts.iter().filter(|layout| layout.marks.iter().all(has));
        let platform = platforms::ALL.into_iter().find(|platform| fitting(platform).next().is_some());
        let layouts = Vec::from_iter(platform.into_iter().flat_map(fitting));
        if platform.is_none() && !columns::is_header(&filled) {
            return None;
        }
        let mut headings = Vec::from_iter(header.cells[..width].iter().map(|cell| Heading::new(&cell.text, options)));
        let is_used = |heading: &Heading, layout: &Layout| {
            columns::in_layout(heading, layout, options).0 != Role::Ignored
                || layout.marks.iter().chain(layout.needs.0).any(|keys| is_among(&heading.key, keys))
                || is_among(&heading.key, layout.selects_by)
        };
        let keeps = |heading| layouts.is_empty() || layouts.iter().any(|layout| is_used(heading, layout));
        let is_kept = Vec::from_iter(headings.iter().map(keeps));
        keep(&mut headings, &is_kept);
        let (origin, header_row) = (origin.clone(), header.number);
        Some(Self { origin, header_row, headings, platform, layouts, is_kept, rows: Vec::new() })
    }

    pub fn is_plain(&self) -> bool {
        self.platform.is_none()
    }

    fn has_same_columns(&self, other: &Self) -> bool {
        self.is_kept == other.is_kept && self.headings.iter().zip(&other.headings).all(|(a, b)| a.text == b.text)
    }

    fn push(&mut self, mut row: Row) -> Result<(), Error> {
        if let Some(extra) = row.cells.iter().skip(self.is_kept.len()).find(|cell| !cell.text.is_empty()) {
            let advice = "give its column a header, or quote any value that holds the separator";
            return Err(self
                .origin
                .fault(row.number, format!("{} is beyond the last column; {advice}", quoted(&extra.text))));
        }
        keep(&mut row.cells, &self.is_kept);
        let unit = |text: &str| text.trim_matches(['(', ')', '[', ']']).parse::<Unit>().ok();
        if self.rows.is_empty() && row.filled().all(|text| unit(text).is_some() || key(text).is_empty()) {
            for (index, heading) in self.headings.iter_mut().enumerate() {
                heading.unit = unit(row.text(index)).or(heading.unit);
            }
        } else {
            self.rows.push(row);
        }
        Ok(())
    }

    /// The cells that hold something, with their rows' numbers.
    fn column(&self, index: usize) -> impl Iterator<Item = (usize, &str)> {
        self.rows.iter().map(move |row| (row.number, row.text(index))).filter(|(_, text)| !text.is_empty())
    }

    fn header_fault(&self, cause: impl Display) -> Error {
        self.origin.fault(self.header_row, cause)
    }
}

fn keep<T>(items: &mut Vec<T>, is_kept: &[bool]) {
    let mut is_kept = is_kept.iter();
    items.retain(|_| is_kept.next() == Some(&true));
    items.shrink_to_fit();
}
