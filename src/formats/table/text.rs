//! Tables in text: with a separator between cells, or with ruled lines.

use super::{
    HEADER_ADVICE, Table, TableOptions, gather,
    row::{Cell, Counting, Origin, Row},
};
use crate::formats::{Error, Source, quoted};

const SEPARATORS: [u8; 4] = *b",;\t|";
const BARS: [char; 4] = ['|', '│', '┃', '║'];
/// How far down a header is looked for.
const HEAD_BYTES: usize = 64 << 10;

/// None, if no line is a header.
pub fn tables(source: &Source, options: &TableOptions) -> Result<Vec<Table>, Error> {
    let (text, origin) = (&source.text, Origin::new(&source.name, None, Counting::Lines));
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let is_header = |row: &Row| Table::under(row, &origin, options).is_some();
    if head.lines().any(is_rule) && ruled_rows(head).any(|row| is_header(&row)) {
        return gather(&origin, ruled_rows(text).map(Ok), options);
    }
    let header_line = |separator| Some((separated_rows(head, separator).find(is_header)?.number, separator));
    let Some((_, separator)) = SEPARATORS.into_iter().filter_map(header_line).min() else { return Ok(Vec::new()) };
    let mut rows = separated_rows(text, separator).peekable();
    let checked = std::iter::from_fn(|| {
        let row = rows.next()?;
        // A quote that is never closed would swallow the rest of the file into one cell.
        let is_last_and_long = rows.peek().is_none() && row.filled().any(|cell| cell.contains('\n'));
        Some(match is_last_and_long && source.text_from(row.number).matches('"').count() % 2 == 1 {
            true => {
                Err(source.fault(row.number, format!("a quote in {} is never closed", source.excerpt(row.number, 0))))
            }
            false => Ok(row),
        })
    });
    gather(&origin, checked, options)
}

fn separated_rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    // A space before a quote keeps the parser from seeing it as one.
    let cell = |text: &str| Cell::typed(unwrapped(text.trim(), "\""));
    // Flexible records from valid text in memory cannot fail.
    let rows = reader.into_records().flatten().filter_map(move |record| {
        let position = record.position()?;
        // The position is that of the blank lines before the record.
        let blank_lines = text.bytes().skip(position.byte() as usize).take_while(|byte| *byte == b'\n').count();
        Some(Row { number: position.line() as usize + blank_lines, cells: record.iter().map(cell).collect() })
    });
    rows.filter(|row| match row.cells.as_slice() {
        [only] => !(only.text.is_empty() || only.text.starts_with("# ") || only.text.starts_with("```")),
        _ => row.filled().next().is_some(),
    })
}

/// `+---+---+`, `|:--|--:|` or `├───┼───┤`.
fn is_rule(line: &str) -> bool {
    let is_drawing = |c: char| ('\u{2500}'..='\u{257f}').contains(&c);
    let is_stroke = |c: char| "-=".contains(c) || (is_drawing(c) && !BARS.contains(&c));
    line.chars().all(|c| c.is_whitespace() || "+-=|:".contains(c) || is_drawing(c))
        && line.contains(is_stroke)
        && line.contains(|c| "+|".contains(c) || is_drawing(c))
}

/// Lines without a bar are the prose around the table.
fn ruled_rows(text: &str) -> impl Iterator<Item = Row> {
    let lines = text.lines().zip(1..).filter(|(line, _)| line.contains(BARS) && !is_rule(line));
    let rows = lines.map(|(line, number)| {
        let line = line.trim().replace("\\|", "\0");
        let cells = line.strip_prefix(BARS).unwrap_or(&line).split(BARS);
        let cell = |text: &str| Cell::typed(&unwrapped(unwrapped(text.trim(), "**"), "`").replace('\0', "|"));
        Row { number, cells: cells.map(cell).collect() }
    });
    rows.filter(|row| row.filled().next().is_some())
}

fn unwrapped<'a>(text: &'a str, mark: &str) -> &'a str {
    text.strip_prefix(mark).and_then(|rest| rest.strip_suffix(mark)).unwrap_or(text)
}

pub fn explain_missing_header(source: &Source) -> Error {
    let lines = || source.text.lines().zip(1..).take(50).filter(|(line, _)| !line.trim().is_empty());
    let (first, first_number) = lines().next().unwrap_or(("", 1));
    let is_tabular = |(line, _): &(&str, usize)| {
        !is_rule(line) && (line.contains(BARS) || line.bytes().any(|byte| SEPARATORS.contains(&byte)))
    };
    if first.starts_with("NAME  ") || first.starts_with("NAMESPACE  ") {
        source.fault(first_number, "this is kubectl's table, which lacks the amounts; add `-o json`")
    } else if first.starts_with("NODE  ") && first.contains("CPU REQUESTS") {
        source.fault(first_number, "this is kube-capacity's table, which lacks the capacities; add `--pods -o csv`")
    } else if let Some((line, number)) = lines().find(is_tabular).filter(|_| !first.starts_with(['`', '/'])) {
        source.fault(number, format!("{} is not a header: {HEADER_ADVICE}", quoted(line)))
    } else {
        source.fault(first_number, format!("{} does not begin JSON, YAML, a table or a Ganeti dump", quoted(first)))
    }
}
