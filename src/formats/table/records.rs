//! A JSON list of objects as a table: each key is a column.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Table, TableOptions, gather,
    row::{Cell, Counting, Origin, Row, key},
};
use crate::{
    formats::{Error, Source},
    model::limits,
};

/// The reply of Proxmox's API, or of Nova's.
#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow, alias = "hypervisors")]
    data: Vec<&'a RawValue>,
}

/// None, if it is no such list or its keys make no header.
pub fn tables(source: &Source, json: &str, options: &TableOptions) -> Result<Vec<Table>, Error> {
    let entries = match json.starts_with('[') {
        true => serde_json::from_str(json),
        false => serde_json::from_str(json).map(|reply: Reply| reply.data),
    };
    let (origin, entries) = (Origin::new(&source.name, None, Counting::Entries), entries.unwrap_or_default());
    let (mut header, mut columns) = (Row { number: 0, cells: Vec::new() }, HashMap::default());
    let mut rows = Vec::new();
    for (entry, number) in entries.into_iter().zip(1..) {
        let Ok(fields) = serde_json::from_str::<BTreeMap<String, Value>>(entry.get()) else { return Ok(Vec::new()) };
        let mut cells = Vec::new();
        for (name, value) in fields {
            let column = *columns.entry(key(&name)).or_insert_with(|| {
                header.cells.push(Cell::typed(&name));
                header.cells.len() - 1
            });
            cells.push((column, cell(value)));
        }
        if columns.len() > limits::LABELS {
            return Err(origin.fault(number, format!("the entries have more than {} keys", limits::LABELS)));
        }
        rows.push((number, cells));
    }
    if Table::under(&header, &origin, options).is_none() {
        return Ok(Vec::new());
    }
    let rows = rows.into_iter().map(|(number, filled)| {
        let mut cells = vec![Cell::default(); filled.iter().map(|(column, _)| column + 1).max().unwrap_or(0)];
        filled.into_iter().for_each(|(column, cell)| cells[column] = cell);
        Row { number, cells }
    });
    gather(&origin, [header].into_iter().chain(rows).map(Ok), options)
}

fn cell(value: Value) -> Cell {
    match value {
        Value::Null => Cell::default(),
        Value::String(text) => Cell::typed(&text),
        other => Cell { is_number: other.is_number(), text: other.to_string().into() },
    }
}
