//! The sheets of an `.xlsx` or `.ods` workbook as tables.

use std::{
    fmt::Display,
    io::{BufReader, Cursor, Read},
    rc::Rc,
};

use calamine::{Data, DataRef, Ods, Reader, SheetType, SheetVisible, Xlsx};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::{
    HEADER_ADVICE, Table, TableOptions, doubts, gather,
    platforms::RVTOOLS_SHEETS,
    row::{Cell, Counting, Origin, Row, is_among, key},
};
use crate::formats::{Error, Source, name_a_few, quoted};

const MOST_PART_BYTES: u64 = 512 << 20;
/// Sheets shrink to about a tenth, and to a hundredth if their rows are alike.
const MOST_PACKING: u64 = 250;
/// A small workbook may be packed in any ratio.
const HARMLESS_BYTES: u64 = 32 << 20;
/// Empty cells count if something follows them in their row, since they take room in it.
const MOST_CELLS: usize = 10_000_000;
const MOST_TEXT_BYTES: usize = 256 << 20;

/// A cell that holds something, with its row and column, counted from 0.
type Found = (u32, u32, Cell);

/// There is at least one.
pub fn tables(source: &Source, bytes: &[u8], options: &TableOptions) -> Result<Vec<Table>, Error> {
    let unreadable = |cause: &dyn Display| source.fault(None, format!("the workbook cannot be read: {cause}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| unreadable(&cause))?;
    check_packing(&archive, bytes.len()).map_err(|cause| source.fault(None, cause))?;
    let mut sheets = Sheets { source, options, size: Size::default(), tables: Vec::new() };
    if let Ok(content) = archive.by_name("content.xml") {
        check_ods_size(content).map_err(|cause| unreadable(&cause))?;
        let mut book = Ods::new(Cursor::new(bytes)).map_err(|cause| unreadable(&cause))?;
        for sheet in sheets.wanted(book.sheets_metadata())? {
            let range = book.worksheet_range(&sheet.name).map_err(|cause| unreadable(&cause))?;
            let (top, left) = range.start().unwrap_or_default();
            let cells =
                range.used_cells().map(|(row, column, data)| (top + row as u32, left + column as u32, cell(data)));
            sheets.add(&sheet, cells.map(Ok))?;
        }
    } else {
        let advice = |cause| format!("{cause}; if it is a zip archive of other files, unpack it");
        let mut book = Xlsx::new(Cursor::new(bytes)).map_err(|cause| unreadable(&advice(cause)))?;
        for sheet in sheets.wanted(book.sheets_metadata())? {
            // Cell by cell, because a range takes memory for every gap between its corners.
            let mut reader = book.worksheet_cells_reader(&sheet.name).map_err(|cause| unreadable(&cause))?;
            let cells = std::iter::from_fn(|| reader.next_cell().transpose()).map(|found| {
                let found = found.map_err(|cause| unreadable(&cause))?;
                let ((row, column), value) = (found.get_position(), found.get_value());
                Ok(match value {
                    DataRef::SharedString(text) => (row, column, Cell::typed(text)),
                    other => (row, column, cell(&other.clone().into())),
                })
            });
            sheets.add(&sheet, cells)?;
        }
    }
    if sheets.tables.is_empty() {
        return Err(source.fault(None, format!("no sheet has a header: {HEADER_ADVICE}")));
    }
    Ok(sheets.tables)
}

fn cell(data: &Data) -> Cell {
    match data {
        Data::Float(number) => Cell::number(*number),
        Data::String(text) => Cell::typed(text),
        // A spreadsheet turns 1.5 into the first of May, and its serial number would pass for an amount.
        Data::DateTime(time) => {
            let (year, month, day, ..) = time.to_ymd_hms_milli();
            Cell::typed(&format!("{year}-{month:02}-{day:02}"))
        }
        other => Cell::typed(&other.to_string()),
    }
}

struct Sheets<'a> {
    source: &'a Source,
    options: &'a TableOptions,
    size: Size,
    tables: Vec<Table>,
}

impl Sheets<'_> {
    fn wanted(&self, all: &[calamine::Sheet]) -> Result<Vec<calamine::Sheet>, Error> {
        let all = Vec::from_iter(all.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet));
        let is_rvtools = |name: &str| is_among(&key(name), RVTOOLS_SHEETS);
        let is_export = all.iter().filter(|sheet| is_rvtools(&sheet.name)).count() > 1;
        let is_wanted = |name: &str| match self.options.sheets.as_slice() {
            [] => !is_export || is_rvtools(name),
            named => named.iter().any(|named| key(named) == key(name)),
        };
        let wanted = Vec::from_iter(all.iter().copied().filter(|sheet| is_wanted(&sheet.name)).cloned());
        let is_missing = |named: &&String| !all.iter().any(|sheet| key(named) == key(&sheet.name));
        if let Some(missing) = self.options.sheets.iter().find(is_missing) {
            let names = name_a_few(&Vec::from_iter(all.iter().map(|sheet| quoted(&sheet.name))));
            return Err(self.source.fault(None, format!("it has no sheet {}, only {names}", quoted(missing))));
        }
        Ok(wanted)
    }

    /// A sheet of notes is passed over. One that may hold hosts or guests is read or refused.
    fn add(&mut self, sheet: &calamine::Sheet, cells: impl Iterator<Item = Result<Found, Error>>) -> Result<(), Error> {
        let origin = Origin::new(&self.source.name, Some(&sheet.name), Counting::Rows);
        let (is_named, mut near_header) = (!self.options.sheets.is_empty(), None);
        let rows = rows(&origin, cells, &mut self.size).inspect(|row| match row {
            Ok(row) if near_header.is_none() && (is_named || doubts::may_be_header(row)) => {
                near_header = Some((row.number, row.quoted()));
            }
            _ => {}
        });
        let tables = gather(&origin, rows, self.options)?;
        let advice = "--sheet names the sheets to read";
        match near_header {
            Some((row, text)) if tables.is_empty() => {
                return Err(origin.fault(row, format!("{text} is not a header: {HEADER_ADVICE}, and {advice}")));
            }
            _ if !tables.is_empty() && !is_named && sheet.visible != SheetVisible::Visible => {
                return Err(origin.fault(0, format!("it is hidden, so it may be out of date; {advice}")));
            }
            _ => self.tables.extend(tables),
        }
        Ok(())
    }
}

fn rows(
    origin: &Rc<Origin>,
    cells: impl Iterator<Item = Result<Found, Error>>,
    size: &mut Size,
) -> impl Iterator<Item = Result<Row, Error>> {
    let mut cells = cells.filter(|found| !found.as_ref().is_ok_and(|(.., cell)| cell.text.is_empty())).peekable();
    let mut next_row = move || {
        let Some(first) = cells.next() else { return Ok(None) };
        let mut row = Row { number: first.as_ref().map_or(0, |found| found.0 as usize + 1), cells: Vec::new() };
        let mut next = Some(first);
        while let Some((index, column, cell)) = next.transpose()? {
            let added = (column as usize + 1).saturating_sub(row.cells.len());
            size.add(added, cell.text.len()).map_err(|cause| origin.fault(row.number, cause))?;
            row.cells.resize(row.cells.len() + added, Cell::default());
            row.cells[column as usize] = cell;
            next = cells.next_if(|found| found.as_ref().map_or(true, |found| found.0 == index));
        }
        Ok(Some(row))
    };
    std::iter::from_fn(move || next_row().transpose())
}

#[derive(Clone, Copy, Default)]
struct Size {
    cells: usize,
    text_bytes: usize,
}

impl Size {
    fn add(&mut self, cells: usize, text_bytes: usize) -> Result<(), String> {
        *self =
            Self { cells: self.cells.saturating_add(cells), text_bytes: self.text_bytes.saturating_add(text_bytes) };
        if self.cells <= MOST_CELLS && self.text_bytes <= MOST_TEXT_BYTES {
            return Ok(());
        }
        let limit = format!("{MOST_CELLS} cells or {} MiB of text", MOST_TEXT_BYTES >> 20);
        Err(format!("the sheets span more than {limit}; delete what lies outside the tables, or save them as CSV"))
    }
}

/// The sizes that the archive declares can be relied on, because unpacking fails once a part passes its own.
fn check_packing(archive: &ZipArchive<Cursor<&[u8]>>, packed_bytes: usize) -> Result<(), String> {
    let sizes =
        Vec::from_iter((0..archive.len()).flat_map(|index| archive.by_index_data(index)).map(|part| part.size()));
    let total = sizes.iter().copied().fold(0, u64::saturating_add);
    let excess = if sizes.iter().any(|size| *size > MOST_PART_BYTES) {
        format!("a part of it unpacks to more than {} MiB", MOST_PART_BYTES >> 20)
    } else if total > HARMLESS_BYTES.max(MOST_PACKING * packed_bytes as u64) {
        format!("it unpacks to more than {MOST_PACKING} times its size")
    } else {
        return Ok(());
    };
    Err(format!("{excess}; save the sheets of hosts and guests as CSV"))
}

/// The library spells out all repeated rows and cells as it opens the file, so a few bytes could fill the memory.
fn check_ods_size(content: impl Read) -> Result<(), String> {
    let number = |tag: &BytesStart, name: &str| {
        tag.try_get_attribute(name).ok().flatten().and_then(|found| found.value.parse::<usize>().ok()).unwrap_or(1)
    };
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), Vec::new());
    let (mut size, mut area) = (Size::default(), 0_usize);
    let (mut rows, mut row_repeats, mut columns, mut copies, mut width) = (0_usize, 1, 0_usize, 0_usize, 0);
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(|cause| cause.to_string())?;
        let mut text_bytes = 0;
        match &event {
            Event::Start(tag) | Event::Empty(tag) => match tag.name().0 {
                "table:table" => (rows, width, area) = (0, 0, 0),
                "table:table-row" => {
                    row_repeats = number(tag, "table:number-rows-repeated").max(1);
                    (rows, columns, copies) = (rows.saturating_add(row_repeats), 0, 0);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let repeats = number(tag, "table:number-columns-repeated");
                    (columns, copies) = (columns.saturating_add(repeats), 0);
                    let mut names = tag.attributes().flatten().map(|attribute| attribute.key.0);
                    if names.any(|name| name.starts_with("office:") || name == "table:formula") {
                        (width, copies) = (columns.max(width), repeats.saturating_mul(row_repeats));
                        text_bytes = if copies > 1 { tag.len() } else { 0 };
                        size.add(rows.saturating_mul(width).saturating_sub(area), 0)?;
                        area = rows.saturating_mul(width);
                    }
                }
                "text:s" => text_bytes = number(tag, "text:c"),
                _ => text_bytes = 1,
            },
            Event::Text(text) => text_bytes = text.len(),
            Event::Eof => return Ok(()),
            _ => text_bytes = 1,
        }
        size.add(0, text_bytes.saturating_mul(copies))?;
    }
}
