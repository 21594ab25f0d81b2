//! What a question is about: files, or a cluster on a server.

use std::{io::IsTerminal, path::PathBuf};

use clap::Args;

use itertools::Itertools;

use super::{FileFlags, Loaded, PolicyFlags, ServerFlags, choose_cluster};
use crate::{
    cli::commands::{
        Result,
        local::Local,
        terminal::{self, Output},
    },
    client::Client,
    formats::kubernetes::Context,
    model::DEFAULT,
    wire::{self, Name, Node, UsageReport, name_a_few},
};

#[derive(Args)]
pub struct Target {
    /// kubectl dumps, hypervisors' exports, tables, usage reports or Ganeti dumps; - is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The cluster to ask about, if the server or the files have several
    #[arg(short, long)]
    cluster: Option<Name>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten)]
    pub reading: FileFlags,
}

pub enum Subject {
    Local(Box<Local>),
    Remote(Client, Name),
}

impl Target {
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn names_only_a_server(&self) -> bool {
        self.files.is_empty() && self.server.address().is_some()
    }

    pub fn default_to(&mut self, cluster: Option<Name>) {
        self.cluster = self.cluster.take().or(cluster);
    }

    /// Takes the last file for another use, unless the cluster needs it.
    pub fn take_spare_file(&mut self) -> Option<PathBuf> {
        let has_server = self.server.has_flag() || self.server.address().is_some();
        if self.files.len() > 1 || has_server { self.files.pop() } else { None }
    }

    /// A server answers for itself, unless flags suppose another policy; then its snapshot is asked here.
    pub fn open(&self) -> Result<Subject> {
        match self.remote()? {
            Some((client, cluster)) if !self.policy.are_given() => Ok(Subject::Remote(client, cluster)),
            remote => Ok(Subject::Local(Box::new(self.load(remote)?))),
        }
    }

    /// The cluster in this process, wherever it comes from.
    pub fn open_local(&self) -> Result<Local> {
        self.load(self.remote()?)
    }

    pub fn reads_standard_input(&self) -> bool {
        self.files.iter().any(|path| path.as_os_str() == "-")
            || (self.files.is_empty() && self.server.address().is_none())
    }

    fn paths(&self) -> Vec<PathBuf> {
        if self.files.is_empty() { vec!["-".into()] } else { self.files.clone() }
    }

    /// With the policy that flags give.
    pub fn download(&self, client: &Client, cluster: &Name) -> Result<Loaded> {
        let mut report = fresh_snapshot(client, cluster)?;
        self.policy.apply(report.policy.get_or_insert_default(), report.nodes.as_deref().unwrap_or_default());
        Ok(Loaded { report, ..Loaded::default() })
    }

    /// Each cluster of the files by itself, and what was assumed of them.
    pub fn read_each(&self) -> Result<(Vec<Loaded>, Vec<String>)> {
        let mut reading = self.reading.read_clusters(&self.paths(), self.cluster.as_ref(), &self.policy)?;
        let nodes = reading.clusters.iter().flat_map(|cluster| cluster.report.nodes.iter().flatten());
        if reading.clusters.iter().all(|it| it.is_tabular)
            && nodes.flat_map(|node| node.workloads.iter().flatten()).next().is_none()
        {
            return Err(
                "the tables hold no workloads, so there is nothing to check; add a table of them with a `node` column"
                    .into(),
            );
        }
        let assumptions = reading.assumptions();
        let each = std::mem::take(&mut reading.clusters).into_iter().map(|mut cluster| {
            if cluster.report.cluster_id.is_empty() {
                cluster.report.cluster_id = Name(DEFAULT);
            }
            let (warnings, context) = (std::mem::take(&mut reading.warnings), std::mem::take(&mut reading.context));
            Loaded { report: cluster.report, warnings, context }
        });
        Ok((each.collect(), assumptions))
    }

    fn load(&self, remote: Option<(Client, Name)>) -> Result<Local> {
        let local = Local::load(match remote {
            Some((client, cluster)) => self.download(&client, &cluster)?,
            None => self.reading.read_cluster(&self.paths(), self.cluster.as_ref(), &self.policy)?,
        })?;
        terminal::warn(&local.warnings);
        Ok(local)
    }

    pub fn remote(&self) -> Result<Option<(Client, Name)>> {
        let cluster = match self.files.as_slice() {
            [] if self.server.address().is_some() => self.cluster.clone(),
            [] if !std::io::stdin().is_terminal() && self.cluster.is_none() => return Ok(None),
            [] if self.cluster.is_none() => {
                return Err("give files (- is standard input), or --server URL; see --help for examples".into());
            }
            [] => self.cluster.clone(),
            _ if !self.server.has_flag() => return Ok(None),
            [name] if self.cluster.is_none() && !name.is_file() && name.as_os_str() != "-" => {
                Some(name.to_string_lossy().parse()?)
            }
            _ => {
                return Err("give either files or --server, not both; `plimsoll report` sends files to a server".into());
            }
        };
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, cluster.as_ref())?;
        Ok(Some((client, cluster)))
    }
}

/// For commands whose answer has no verdict to carry the doubt.
pub fn unchecked_rules(nodes: &[Node]) -> Vec<String> {
    let workloads = nodes.iter().flat_map(|node| node.workloads.iter().flatten());
    let (names, rules): (Vec<_>, Vec<_>) =
        workloads.flat_map(|it| it.unmodelled.iter().flatten().map(|rule| (&*it.name, &**rule))).unzip();
    let few = |all: Vec<&str>| name_a_few(&all.into_iter().unique().collect_vec());
    Vec::from_iter((!names.is_empty()).then(|| format!("not checked for {}: {}", few(names), few(rules))))
}

impl Subject {
    /// What manifests may refer to. A server does not keep it.
    pub fn context(&self) -> Option<&Context> {
        if let Self::Local(local) = self { Some(&local.context) } else { None }
    }
    /// The cluster's state as a usage report.
    pub fn snapshot(&self) -> Result<UsageReport> {
        match self {
            Self::Local(local) => Ok(local.snapshot()?.into()),
            Self::Remote(client, cluster) => fresh_snapshot(client, cluster),
        }
    }
}

/// What a stale cluster last said proves nothing about it now.
fn fresh_snapshot(client: &Client, cluster: &Name) -> Result<UsageReport> {
    let summary: wire::Cluster = client.get(&["clusters", cluster])?;
    if summary.stale {
        let age = terminal::age(summary.report_age_seconds);
        return Err(
            format!("cluster {cluster} is stale: its last report came {age} ago, so its state is unknown").into()
        );
    }
    Ok(client.get(&["clusters", cluster, "snapshot"])?)
}
