//! Reads the files that people already have into usage reports: kubectl dumps, hypervisors' exports, spreadsheets,
//! Ganeti dumps, and reports as JSON or YAML. A file is recognised by its content.

pub mod amount;
mod cluster;
mod document;
mod inventory;
pub mod kubernetes;
pub mod notation;
mod source;
mod table;
pub mod width;

pub use cluster::Cluster;
pub use inventory::Reading;
pub use source::Source;
pub use table::TableOptions;

use self::{
    document::Document,
    inventory::Inventory,
    kubernetes::Manifests,
    table::{Listing, Table},
};
use crate::{
    ganeti,
    wire::{AllocationRequest, WorkloadRequest, name_a_few},
};

/// A fault in a file, or a warning about one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{file}{}: {cause}", .line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<usize>,
    cause: String,
}

enum Content<'a> {
    Documents(Vec<Document<'a>>),
    GanetiDump,
    Tables(Vec<Table>),
}

fn recognise<'a>(source: &'a Source, options: &TableOptions) -> Result<Content<'a>, Error> {
    let start = source.text.trim_start();
    if let Some(bytes) = &source.workbook {
        table::workbook::tables(source, bytes, options).map(Content::Tables)
    } else if start.trim_start_matches(['[', ' ', '\t', '\n']).starts_with('{') {
        document::read_json(source).map(Content::Documents)
    } else if ganeti::is_surely_text_dump(&source.text) {
        // Looking for a table's heading in it would take longer than all the rest.
        Ok(Content::GanetiDump)
    } else if let tables = table::text::tables(source, options)?
        && !tables.is_empty()
    {
        Ok(Content::Tables(tables))
    } else if start.starts_with('[') {
        document::read_json(source).map(Content::Documents)
    } else if ganeti::is_text_dump(&source.text) {
        Ok(Content::GanetiDump)
    } else if document::looks_like_yaml(start) {
        document::read_yaml(source).map(Content::Documents)
    } else {
        Err(table::text::explain_missing_header(source))
    }
}

/// For a file that can only be JSON or YAML.
fn documents(source: &Source) -> Result<Vec<Document<'_>>, Error> {
    if source.text.trim_start().starts_with(['{', '[']) {
        document::read_json(source)
    } else {
        document::read_yaml(source)
    }
}

/// Reads files that together describe a cluster. Reports, and tables with a column for it, can name more than one.
pub fn read_clusters(sources: &[Source], options: &TableOptions) -> Result<Reading, Error> {
    let mut inventory = Inventory::default();
    for source in sources {
        match recognise(source, options)? {
            Content::Tables(tables) => inventory.tables.add(tables, options)?,
            Content::GanetiDump => add_ganeti(source, &source.text, &mut inventory)?,
            Content::Documents(documents) => {
                for document in &documents {
                    add_document(document, options, &mut inventory)?;
                }
            }
        }
    }
    inventory.finish(sources)
}

fn add_document(document: &Document, options: &TableOptions, inventory: &mut Inventory) -> Result<(), Error> {
    match document.kind() {
        Ok(document::Kind::Kubernetes) => inventory.kubernetes.add(document),
        Ok(document::Kind::Allocator) => add_ganeti(document.source, &document.json, inventory),
        Ok(document::Kind::Report) => {
            let report = document.usage_report(&mut inventory.warnings)?;
            inventory.add_report(document.source, report)
        }
        kind @ (Ok(document::Kind::Workloads) | Err(_)) => {
            let tables = table::records::tables(document.source, &document.json, options)?;
            if !tables.is_empty() {
                return inventory.tables.add(tables, options);
            }
            let cause = match kind.map(|_| document.json.starts_with('['))? {
                true => format!("this list describes no cluster: {}", table::HEADER_ADVICE),
                false => "this is a list of workloads to place, not a cluster".into(),
            };
            Err(document.fault("", cause))
        }
    }
}

fn add_ganeti(source: &Source, text: &str, inventory: &mut Inventory) -> Result<(), Error> {
    let (report, warnings) = ganeti::to_usage_report(text).map_err(|error| match error {
        ganeti::Error::Line { line, cause } => source.fault(line, cause),
        other => source.fault(None, other),
    })?;
    inventory.warnings.extend(warnings.iter().map(|warning| source.fault(None, warning).to_string()));
    inventory.add_report(source, report)
}

/// Reads workloads to place, in the file's order, with any warnings. Where they run now is ignored.
pub fn read_workloads(
    source: &Source,
    options: &TableOptions,
    context: &kubernetes::Context,
) -> Result<(AllocationRequest, Vec<String>), Error> {
    let (mut request, mut warnings) = (AllocationRequest::default(), Vec::new());
    let workloads;
    match recognise(source, options)? {
        Content::Tables(tables) if tables.iter().all(Table::is_plain) => {
            workloads = Listing::requests(tables, options)?
        }
        Content::Tables(_) | Content::GanetiDump => workloads = residents(source, options, &mut warnings)?,
        Content::Documents(documents) => {
            let kinds = documents.iter().map(Document::kind).collect::<Result<Vec<_>, _>>()?;
            let stranger = kinds.iter().position(|kind| !matches!(kind, document::Kind::Kubernetes));
            match (kinds.as_slice(), stranger) {
                (_, None) => {
                    workloads = kubernetes::requests(Manifests::read(&documents, context, None)?, &mut warnings)
                }
                ([document::Kind::Workloads], _) => {
                    request = documents[0].allocation_request()?;
                    workloads = request.workloads.take().unwrap_or_default();
                }
                ([_], _) => workloads = residents(source, options, &mut warnings)?,
                (_, Some(at)) => {
                    return Err(documents[at].fault("", "only Kubernetes manifests can share a file of workloads"));
                }
            }
        }
    }
    if workloads.is_empty() {
        return Err(source.fault(None, "there is no workload in it: no Pod, Deployment or the like, and no table row"));
    }
    Ok((AllocationRequest { workloads: Some(workloads), ..request }, warnings))
}

fn residents(
    source: &Source,
    options: &TableOptions,
    warnings: &mut Vec<String>,
) -> Result<Vec<WorkloadRequest>, Error> {
    let reading = read_clusters(std::slice::from_ref(source), options)?;
    warnings.extend(reading.warnings);
    let nodes = reading.clusters.into_iter().flat_map(|cluster| cluster.report.nodes.unwrap_or_default());
    Ok(nodes
        .flat_map(|node| node.workloads.unwrap_or_default())
        .map(|workload| WorkloadRequest::like(workload, 1))
        .collect())
}

/// A value as messages show it: quoted, escaped, and cut if it is long.
fn quoted(value: &str) -> String {
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &value[..end]),
        None => format!("{value:?}"),
    }
}
