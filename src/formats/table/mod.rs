//! CSV inventories: finds the header and the rows under it, however the sheet was saved.

mod columns;
mod rows;

use unicode_normalization::UnicodeNormalization;

use self::columns::{Column, Subject};
use super::{
    Error, Source,
    amount::{DecimalMark, Unit},
    inventory::{Inventory, Located},
    name_a_few, quoted, request_for,
};
use crate::{
    model::limits,
    wire::{Name, Recovery, Workload, WorkloadRequest},
};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for.
const HEAD_BYTES: usize = 64 << 10;
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "subtotal", "sum"];

/// What flags say about columns. Each is named by its header, in any letter case.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub resources: Vec<String>,
    pub labels: Vec<String>,
    pub ignored: Vec<String>,
    pub renamed: Vec<(String, String)>,
    pub units: Vec<(String, Unit)>,
    pub decimal: Option<DecimalMark>,
}

struct Row {
    line: usize,
    cells: Vec<String>,
}

pub(super) struct Table<'a> {
    source: &'a Source,
    options: &'a TableOptions,
    separator: u8,
    header: Row,
    rows: Vec<Row>,
}

impl<'a> Table<'a> {
    /// The header is the first row that has a column of names and one of a resource.
    pub fn find(source: &'a Source, options: &'a TableOptions) -> Result<Option<Self>, Error> {
        let head = &source.text[..source.text.floor_char_boundary(HEAD_BYTES)];
        let headers = SEPARATORS.into_iter().filter_map(|separator| {
            Some((separator, read_rows(head, separator).find(|row| columns::is_header(&row.cells, options))?))
        });
        let Some((separator, header)) = headers.min_by_key(|(_, header)| header.line) else { return Ok(None) };
        let rows = read_rows(&source.text, separator).filter(|row| row.line > header.line && row.cells != header.cells);
        let rows: Vec<_> = rows.collect();
        // A quote that is never closed would swallow the rest of the file into one cell.
        if let Some(last) = rows.last().filter(|row| row.cells.iter().any(|cell| cell.contains('\n')))
            && source.text_from(last.line).matches('"').count() % 2 == 1
        {
            let cause = format!("a quote in {} is never closed", source.excerpt(last.line, 0));
            return Err(source.fault(last.line, cause));
        }
        Ok(Some(Self { source, options, separator, header, rows }))
    }

    pub fn add_to(self, inventory: &mut Inventory<'a>) -> Result<(), Error> {
        let (source, subject) = (self.source, columns::subject(&self.header.cells, self.options));
        let (mut reader, rows) = self.into_reader(subject, &mut inventory.warnings)?;
        let mut unplaced = Vec::new();
        for row in &rows {
            let line = row.line;
            if subject == Subject::Nodes {
                inventory.nodes.push(Located { value: reader.node(row)?, source, line });
                continue;
            }
            let (workload, count) = reader.workload(row)?;
            if workload.node.is_none() {
                unplaced.push(workload.name.to_string());
                continue;
            }
            inventory.weight += count as usize * row_weight(row);
            if inventory.workloads.len() + count as usize > limits::WORKLOADS_PER_CLUSTER
                || inventory.weight > limits::CLUSTER_WEIGHT
            {
                let (most, mib) = (limits::WORKLOADS_PER_CLUSTER, limits::CLUSTER_WEIGHT >> 20);
                let cause = format!(
                    "a cluster holds at most {most} workloads with {mib} MiB of labels and rules; check the counts"
                );
                return Err(source.fault(line, cause));
            }
            let copies = copies(workload, count).map_err(|cause| source.fault(line, cause))?;
            inventory.workloads.extend(copies.into_iter().map(|value| Located { value, source, line }));
        }
        if !unplaced.is_empty() {
            let cause = format!("left out for lack of a node: {}; `replay` can place them", name_a_few(&unplaced));
            inventory.warnings.push(source.fault(None, cause).to_string());
        }
        Ok(())
    }

    pub fn requests(self, warnings: &mut Vec<String>) -> Result<Vec<WorkloadRequest>, Error> {
        let (mut reader, rows) = self.into_reader(Subject::Workloads, warnings)?;
        rows.iter().map(|row| reader.workload(row).map(|(workload, count)| request_for(workload, count))).collect()
    }

    fn into_reader<'w>(
        mut self,
        subject: Subject,
        warnings: &'w mut Vec<String>,
    ) -> Result<(rows::Reader<'a, 'w>, Vec<Row>), Error> {
        let columns = columns::interpret(&self, subject, warnings)?;
        let name_index = columns.iter().position(Column::is_name).unwrap_or_default();
        self.rows.retain(|row| {
            let name = row.cells.get(name_index).filter(|name| !name.is_empty()).unwrap_or(&row.cells[0]);
            let is_total = TOTALS.iter().any(|total| name.trim_end_matches(':').eq_ignore_ascii_case(total));
            if is_total {
                let cause = format!("the row {} was taken for a total and left out", quoted(name));
                warnings.push(self.source.fault(row.line, cause).to_string());
            }
            !is_total
        });
        if self.rows.is_empty() {
            let fault = self.source.fault(self.header.line, "there are no rows under this header");
            match subject {
                Subject::Nodes => return Err(fault),
                Subject::Workloads => warnings.push(fault.to_string()),
            }
        }
        Ok((rows::Reader::new(&self, columns, warnings), self.rows))
    }
}

/// At least what one workload of the row takes: two letters of a cell can make a label or a rule.
fn row_weight(row: &Row) -> usize {
    row.cells.iter().map(|cell| cell.len() + 64 * cell.split([',', ';', ' ', '|']).count()).sum()
}

/// The workloads that a row with a node stands for.
fn copies(workload: Workload, count: u64) -> Result<Vec<Workload>, String> {
    let has_secondary = workload.failover_node.is_some() && workload.failover_node != workload.node;
    if workload.recovery == Some(Recovery::Mirrored) && !has_secondary {
        return Err(format!("{} is mirrored, so its failoverNode column must name another node", workload.name));
    }
    if count == 1 {
        return Ok(vec![workload]);
    }
    let names = (0..count).map(|number| format!("{}-{number}", workload.name).parse::<Name>());
    names.map(|name| Ok(Workload { name: name?, ..workload.clone() })).collect()
}

/// The rows that hold something, without their padding and comments.
fn read_rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    // Flexible records from valid text in memory cannot fail.
    let rows = reader.into_records().flatten().filter_map(|record| {
        let position = record.position()?;
        // The position is that of the blank lines before the record.
        let blank_lines = text.bytes().skip(position.byte() as usize).take_while(|byte| *byte == b'\n').count();
        Some(Row { line: position.line() as usize + blank_lines, cells: record.iter().map(tidy).collect() })
    });
    rows.filter(|row| match row.cells.as_slice() {
        [only] if only.starts_with("# ") || only.starts_with("```") => false,
        cells => cells.iter().any(|cell| !cell.is_empty()),
    })
}

/// macOS stores accents apart from their letters, and names must still match between files.
fn tidy(cell: &str) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}');
    // A space before a quote keeps the parser from seeing it as one.
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).nfc().collect()
}

pub(super) fn explain_missing_header(source: &Source) -> Error {
    let lines = || source.text.lines().zip(1..).take(50).filter(|(line, _)| !line.trim().is_empty());
    let (first, first_number) = lines().next().unwrap_or(("", 1));
    let is_tabular = |(line, _): &(&str, usize)| line.bytes().any(|byte| SEPARATORS.contains(&byte));
    if first.starts_with("NAME  ") || first.starts_with("NAMESPACE  ") {
        source.fault(first_number, "this is kubectl's table, which lacks the amounts; add `-o json`")
    } else if let Some((line, number)) = lines().find(is_tabular).filter(|_| !first.starts_with(['`', '/'])) {
        let wanted = "a table needs a `name` column and a resource such as `cpu` or `memory`";
        let advice = "--rename-column and --resource-column say which they are";
        source.fault(number, format!("{} is not a header: {wanted}; {advice}", quoted(line)))
    } else {
        source.fault(first_number, format!("{} does not begin JSON, YAML, a table or a Ganeti dump", quoted(first)))
    }
}
