use std::path::PathBuf;

use clap::Args;

use super::{
    Answer, Result,
    args::{FileFlags, Loaded, PolicyFlags},
    terminal::{self, Format},
};
use crate::wire::{Name, UsageReport};

/// Print files as one usage report
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll convert cluster.json --cluster prod > prod.json
  plimsoll convert nodes.csv workloads.csv --unit memory=GiB --resource-column licences")]
#[command(mut_arg("resource_column", |flag| flag.alias("resource")), mut_arg("label_column", |flag| flag.alias("label")))]
pub struct Convert {
    /// json or yaml
    #[arg(short, long, value_name = "FORMAT", default_value = "json", ignore_case = true, hide_possible_values = true)]
    output: Format,
    #[command(flatten)]
    input: ReportFiles,
}

// Files, and what flags add to the reports in them.
#[derive(Args)]
pub struct ReportFiles {
    /// kubectl dumps, hypervisors' exports, tables, usage reports or Ganeti dumps; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The cluster's name, in place of any that the files give
    #[arg(short, long, aliases = ["cluster-id", "name"])]
    pub cluster: Option<Name>,
    /// The pool that the cluster belongs to
    #[arg(long)]
    pool: Option<Name>,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub reading: FileFlags,
}

impl ReportFiles {
    /// Lays the flags over a report. Returns warnings of the rules in it that are not modelled.
    pub fn complete(&self, report: &mut UsageReport) -> Vec<String> {
        let nodes = report.nodes.as_deref().unwrap_or_default();
        report.pool = self.pool.clone().or(report.pool.take());
        super::args::unchecked_rules(nodes)
    }
}

impl Convert {
    pub fn run(self) -> Result {
        if self.output == Format::Csv {
            return Err("a usage report is not one table; give -o json or -o yaml".into());
        }
        let Loaded { mut report, warnings, .. } =
            self.input.reading.read_cluster(&self.input.files, self.input.cluster.as_ref(), &self.input.policy)?;
        terminal::warn(&[warnings, self.input.complete(&mut report)].concat());
        terminal::print_data(&report, self.output)?;
        Ok(Answer::Yes)
    }
}
