use std::path::{Path, PathBuf};

use clap::Args;
use encoding_rs::Encoding;
use itertools::Itertools;

use super::PolicyFlags;
use crate::{
    cli::commands::{Result, terminal},
    formats::{
        self, Cluster, Reading, Source, TableOptions,
        amount::{DecimalMark, Unit},
        kubernetes::{self, Applied, Context},
        notation,
    },
    model::DEFAULT,
    wire::{AllocationRequest, Name, UsageReport, name_a_few},
};

/// One cluster, from files or a server.
#[derive(Clone, Default)]
pub struct Loaded {
    pub report: UsageReport,
    pub warnings: Vec<String>,
    pub context: Context,
}

/// Columns are named by their headers, in any letter case.
#[derive(Args)]
#[command(next_help_heading = "Reading files", about = None, long_about = None)]
pub struct FileFlags {
    /// Read this column as a resource
    #[arg(long, alias = "resource-columns", value_name = "COLUMN", value_delimiter = ',')]
    resource_column: Vec<String>,
    /// Read this column as a label
    #[arg(long, alias = "label-columns", value_name = "COLUMN", value_delimiter = ',')]
    label_column: Vec<String>,
    /// Skip this column
    #[arg(long, alias = "ignore-columns", value_name = "COLUMN", value_delimiter = ',')]
    ignore_column: Vec<String>,
    /// Read a column as if it had another header, as in server=name
    #[arg(long, alias = "column", value_name = "OLD=NEW", value_parser = renaming)]
    rename_column: Vec<(String, String)>,
    /// The unit of a column's bare numbers, as in memory=GiB
    #[arg(long, value_name = "COLUMN=UNIT", value_delimiter = ',', value_parser = column_unit)]
    unit: Vec<(String, Unit)>,
    /// The decimal mark, point or comma, for a table in which 1,200 could mean either
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// Read only these sheets of a workbook
    #[arg(long, alias = "sheets", value_name = "NAME")]
    sheet: Vec<String>,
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
            sheets: self.sheet.clone(),
            failure_domain: None,
        }
    }

    fn open(&self, paths: &[PathBuf]) -> Result<Vec<Source>> {
        paths.iter().map(|path| Ok(Source::open(path, self.encoding)?)).collect()
    }

    /// A directory stands for the manifests in it, as it does for kubectl.
    pub fn apply(&self, paths: &[PathBuf], to: &mut Loaded, namespace: Option<&Name>) -> Result<Applied> {
        let is_manifest = |path: &PathBuf| {
            path.extension().is_some_and(|it| ["json", "yaml", "yml"].iter().any(|known| it == *known))
        };
        let mut files = Vec::new();
        for path in paths {
            let Ok(entries) = std::fs::read_dir(path) else {
                files.push(path.clone());
                continue;
            };
            let found = entries.flatten().map(|entry| entry.path()).filter(is_manifest).sorted().collect_vec();
            if found.is_empty() {
                return Err(format!("{}: there is no .yaml, .yml or .json file in it", path.display()).into());
            }
            files.extend(found);
        }
        Ok(kubernetes::apply(&mut to.report, &self.open(&files)?, &to.context, namespace)?)
    }

    /// `cluster` picks one of several clusters, or names the only one. Each has the policy that flags give.
    pub fn read_clusters(&self, paths: &[PathBuf], cluster: Option<&Name>, policy: &PolicyFlags) -> Result<Reading> {
        let sources = self.open(paths)?;
        let _progress = terminal::progress("Reading", None);
        let options = TableOptions { failure_domain: policy.failure_domain().map(Into::into), ..self.table_options() };
        let mut reading = formats::read_clusters(&sources, &options)?;
        match (cluster, reading.clusters.as_mut_slice()) {
            (None, _) => {}
            (Some(name), [only]) => only.report.cluster_id = name.clone(),
            (Some(name), all) if all.iter().all(|each| each.report.cluster_id != *name) => {
                return Err(format!("the files hold no cluster {name}, only {}", names(all)).into());
            }
            (Some(name), _) => reading.clusters.retain(|each| each.report.cluster_id == *name),
        }
        for cluster in &mut reading.clusters {
            let UsageReport { policy: own, nodes, .. } = &mut cluster.report;
            if policy.are_given() {
                policy.apply(own.get_or_insert_default(), nodes.as_deref().unwrap_or_default());
            }
            cluster.keep_guests_off_narrow_hosts();
        }
        Ok(reading)
    }

    /// Prints what was assumed.
    pub fn read_cluster(&self, paths: &[PathBuf], cluster: Option<&Name>, policy: &PolicyFlags) -> Result<Loaded> {
        let reading = self.read_clusters(paths, cluster, policy)?;
        let (mut notes, names) = (reading.assumptions(), names(&reading.clusters));
        if reading.clusters.len() > 1 {
            notes.push(format!(
                "The clusters {names} are groups of one, with no failover between them; --cluster picks one."
            ));
        }
        let mut report = Cluster::merge(reading.clusters)
            .ok_or_else(|| format!("the files hold several clusters ({names}); pick one with --cluster"))?;
        if report.cluster_id.is_empty() {
            report.cluster_id = Name(DEFAULT);
        }
        terminal::note(&notes);
        Ok(Loaded { report, warnings: reading.warnings, context: reading.context })
    }

    /// Prints any warnings. There is at least one workload.
    pub fn read_workloads(&self, path: &Path, context: &Context) -> Result<AllocationRequest> {
        let (request, warnings) =
            formats::read_workloads(&Source::open(path, self.encoding)?, &self.table_options(), context)?;
        terminal::warn(&warnings);
        Ok(request)
    }
}

fn names(clusters: &[Cluster]) -> String {
    name_a_few(&Vec::from_iter(clusters.iter().map(|cluster| &*cluster.report.cluster_id)))
}
