//! A page as CSV in which no cell is a formula.

use std::io;

use csv::{QuoteStyle, WriterBuilder};

use super::{
    inert,
    page::{Block, Field, Page},
};

/// Its tables, one under another, or its lines if it has none.
pub fn render(page: &Page) -> io::Result<String> {
    let has_table = page.0.iter().any(|block| matches!(block, Block::Table(_)));
    let mut out = WriterBuilder::new().flexible(true).quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    for block in &page.0 {
        match block {
            Block::Table(table) => {
                out.write_record(table.columns.iter().map(|column| as_text(&column.heading)))?;
                for row in &table.rows {
                    let cell = |index| row.get(index).map_or_else(String::new, |field: &Field| as_text(&field.text));
                    out.write_record((0..table.columns.len()).map(cell))?;
                }
            }
            Block::Verdict(_, word, detail) if !has_table => out.write_record([as_text(word), as_text(detail)])?,
            Block::Line(text) if !has_table => out.write_record([as_text(text)])?,
            _ => {}
        }
    }
    let text = String::from_utf8(out.into_inner().map_err(io::Error::other)?).map_err(io::Error::other)?;
    // Without a byte-order mark Excel reads the machine's own code page.
    Ok(if text.is_ascii() { text } else { format!("\u{feff}{text}") })
}

/// An apostrophe goes before whatever would start a formula. Where the separator of lists is a semicolon, Excel
/// starts a new cell at each, even between quotes.
fn as_text(text: &str) -> String {
    let guarded = |part: &str| match part.trim_start_matches(|c: char| c.is_whitespace() || c == '"') {
        start if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) => format!("'{part}"),
        _ => part.into(),
    };
    // Tables show a dash for nothing.
    if text == "-" { String::new() } else { inert(text).split_inclusive(';').map(guarded).collect() }
}
