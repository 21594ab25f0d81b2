//! Reads the files that people already have into usage reports: kubectl dumps, spreadsheets, Ganeti dumps, and
//! reports as JSON or YAML. A file is recognised by its content.

pub mod amount;
mod document;
mod inventory;
pub mod kubernetes;
pub mod notation;
mod source;
mod table;

pub use inventory::Reading;
pub use source::Source;
pub use table::TableOptions;

use self::{document::Document, inventory::Inventory, table::Table};
use crate::{
    ganeti,
    wire::{AllocationRequest, Workload, WorkloadRequest},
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
    Table(Table<'a>),
}

fn recognise<'a>(source: &'a Source, options: &'a TableOptions) -> Result<Content<'a>, Error> {
    let start = source.text.trim_start();
    if start.starts_with('{') {
        document::read_json(source).map(Content::Documents)
    } else if let Some(table) = Table::find(source, options)? {
        Ok(Content::Table(table))
    } else if start.starts_with('[') {
        document::read_json(source).map(Content::Documents)
    } else if ganeti::is_text_dump(&source.text) {
        Ok(Content::GanetiDump)
    } else if document::looks_like_yaml(start) {
        document::read_yaml(source).map(Content::Documents)
    } else {
        Err(table::explain_missing_header(source))
    }
}

/// Reads files that together describe a cluster. Only usage reports can name more than one.
pub fn read_clusters(sources: &[Source], options: &TableOptions) -> Result<Reading, Error> {
    let mut inventory = Inventory::default();
    for source in sources {
        match recognise(source, options)? {
            Content::Table(table) => table.add_to(&mut inventory)?,
            Content::GanetiDump => add_ganeti(source, &source.text, &mut inventory)?,
            Content::Documents(documents) => {
                for document in &documents {
                    add_document(document, &mut inventory)?;
                }
            }
        }
    }
    inventory.finish(sources)
}

fn add_document<'a>(document: &Document<'a>, inventory: &mut Inventory<'a>) -> Result<(), Error> {
    match document.kind()? {
        document::Kind::Kubernetes => inventory.kubernetes.add(document, &mut inventory.warnings),
        document::Kind::Allocator => add_ganeti(document.source, &document.json, inventory),
        document::Kind::Report => {
            let report = document.usage_report(&mut inventory.warnings)?;
            inventory.add_report(document.source, report)
        }
        document::Kind::Workloads => Err(document.fault("", "this is a list of workloads to place, not a cluster")),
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
pub fn read_workloads(source: &Source, options: &TableOptions) -> Result<(AllocationRequest, Vec<String>), Error> {
    let (mut request, mut workloads, mut warnings) = (AllocationRequest::default(), Vec::new(), Vec::new());
    match recognise(source, options)? {
        Content::Table(table) => workloads = table.requests(&mut warnings)?,
        Content::GanetiDump => workloads = residents(source, options, &mut warnings)?,
        Content::Documents(documents) => {
            for document in &documents {
                match document.kind()? {
                    document::Kind::Kubernetes => workloads.extend(kubernetes::requests(document, &mut warnings)?),
                    document::Kind::Workloads if documents.len() == 1 => {
                        request = document.allocation_request()?;
                        workloads.extend(request.workloads.take().unwrap_or_default());
                    }
                    document::Kind::Report | document::Kind::Allocator if documents.len() == 1 => {
                        workloads = residents(source, options, &mut warnings)?;
                    }
                    _ => return Err(document.fault("", "only Kubernetes manifests can share a file of workloads")),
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
    let nodes = reading.reports.into_iter().flat_map(|report| report.nodes.unwrap_or_default());
    Ok(nodes.flat_map(|node| node.workloads.unwrap_or_default()).map(|workload| request_for(workload, 1)).collect())
}

fn request_for(workload: Workload, count: u64) -> WorkloadRequest {
    WorkloadRequest {
        name: Some(workload.name),
        count: Some(count),
        nodes: None,
        resources: workload.resources,
        queue: workload.queue,
        labels: workload.labels,
        resources_used: None,
        recovery: workload.recovery,
        replicated: workload.replicated,
        node_selector: workload.node_selector,
        node_affinity: workload.node_affinity,
        tolerations: workload.tolerations,
        anti_affinity: workload.anti_affinity,
        server: workload.server,
    }
}

/// "a, b, c and 4 more".
pub fn name_a_few<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

/// A value as messages show it: quoted, escaped, and cut if it is long.
fn quoted(value: &str) -> String {
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &value[..end]),
        None => format!("{value:?}"),
    }
}
