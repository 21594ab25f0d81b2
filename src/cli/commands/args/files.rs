use std::path::{Path, PathBuf};

use clap::Args;
use encoding_rs::Encoding;

use crate::{
    cli::commands::{Result, terminal},
    formats::{
        self, Reading, Source, TableOptions,
        amount::{DecimalMark, Unit},
        name_a_few, notation,
    },
    model::DEFAULT,
    wire::{AllocationRequest, Name, UsageReport},
};

/// Columns are named by their headers, in any letter case.
#[derive(Args)]
#[command(next_help_heading = "Reading files", about = None, long_about = None)]
pub struct FileFlags {
    /// Read this CSV column as a resource
    #[arg(long, alias = "resource-columns", value_name = "COLUMN", value_delimiter = ',')]
    resource_column: Vec<String>,
    /// Read this CSV column as a label
    #[arg(long, alias = "label-columns", value_name = "COLUMN", value_delimiter = ',')]
    label_column: Vec<String>,
    /// Skip this CSV column
    #[arg(long, alias = "ignore-columns", value_name = "COLUMN", value_delimiter = ',')]
    ignore_column: Vec<String>,
    /// Read a CSV column as if it had another header, as in server=name
    #[arg(long, alias = "column", value_name = "OLD=NEW", value_parser = renaming)]
    rename_column: Vec<(String, String)>,
    /// The unit of a CSV column's bare numbers, as in memory=GiB
    #[arg(long, value_name = "COLUMN=UNIT", value_delimiter = ',', value_parser = column_unit)]
    unit: Vec<(String, Unit)>,
    /// The decimal mark, point or comma, for a CSV file in which 1,200 could mean either
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// The encoding of files that have no byte-order mark, as in windows-1252 [default: utf-8]
    #[arg(long, value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn renaming(text: &str) -> std::result::Result<(String, String), String> {
    notation::pair(text).map(|(old, new)| (old.to_string(), new.to_string()))
}

fn column_unit(text: &str) -> std::result::Result<(String, Unit), String> {
    let (column, unit) = notation::pair(text)?;
    Ok((column.to_lowercase(), unit.parse()?))
}

fn encoding(label: &str) -> std::result::Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("write a name such as windows-1252, gbk or utf-16le")
}

impl FileFlags {
    fn table_options(&self) -> TableOptions {
        TableOptions {
            resources: self.resource_column.clone(),
            labels: self.label_column.clone(),
            ignored: self.ignore_column.clone(),
            renamed: self.rename_column.clone(),
            units: self.unit.clone(),
            decimal: self.decimal,
        }
    }

    /// `cluster` picks one of several clusters, or names the only one.
    pub fn read_clusters(&self, paths: &[PathBuf], cluster: Option<&Name>) -> Result<Reading> {
        let sources = paths.iter().map(|path| Source::open(path, self.encoding));
        let sources = sources.collect::<std::result::Result<Vec<_>, _>>()?;
        let progress = terminal::progress("Reading", None);
        let mut reading = formats::read_clusters(&sources, &self.table_options())?;
        drop(progress);
        match (cluster, reading.reports.as_mut_slice()) {
            (None, _) => {}
            (Some(name), [only]) => only.cluster_id = name.clone(),
            (Some(name), _) => reading.reports.retain(|report| report.cluster_id == *name),
        }
        if reading.reports.is_empty() {
            return Err("none of the files reports the cluster that --cluster names".into());
        }
        Ok(reading)
    }

    pub fn read_cluster(&self, paths: &[PathBuf], cluster: Option<&Name>) -> Result<(UsageReport, Vec<String>)> {
        let Reading { mut reports, warnings } = self.read_clusters(paths, cluster)?;
        if reports.len() > 1 {
            let names: Vec<_> = reports.iter().map(|report| &*report.cluster_id).collect();
            return Err(
                format!("the files hold several clusters ({}); pick one with --cluster", name_a_few(&names)).into()
            );
        }
        let mut report = reports.remove(0);
        if report.cluster_id.is_empty() {
            report.cluster_id = Name(DEFAULT);
        }
        Ok((report, warnings))
    }

    /// Prints any warnings. There is at least one workload.
    pub fn read_workloads(&self, path: &Path) -> Result<AllocationRequest> {
        let (request, warnings) = formats::read_workloads(&Source::open(path, self.encoding)?, &self.table_options())?;
        terminal::warn(&warnings);
        Ok(request)
    }
}
