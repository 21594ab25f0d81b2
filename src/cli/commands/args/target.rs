//! What a question is about: files, or a cluster on a server.

use std::{io::IsTerminal, path::PathBuf};

use clap::Args;

use super::{FileFlags, PolicyFlags, ServerFlags, choose_cluster};
use crate::{
    cli::commands::{
        Result,
        local::Local,
        terminal::{self, Output},
    },
    client::Client,
    formats::kubernetes,
    wire::{self, Name, UsageReport},
};

#[derive(Args)]
pub struct Target {
    /// kubectl dumps, CSV inventories, usage reports or Ganeti dumps; - is standard input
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

    fn load(&self, remote: Option<(Client, Name)>) -> Result<Local> {
        let (mut report, mut warnings) = match remote {
            Some((client, cluster)) => (fresh_snapshot(&client, &cluster)?, Vec::new()),
            None if self.files.is_empty() => self.reading.read_cluster(&["-".into()], self.cluster.as_ref(), &self.policy)?,
            None => self.reading.read_cluster(&self.files, self.cluster.as_ref(), &self.policy)?,
        };
        let nodes = report.nodes.as_deref().unwrap_or_default();
        self.policy.apply(report.policy.get_or_insert_default(), nodes);
        warnings.extend(kubernetes::unmodelled_rules(nodes));
        terminal::warn(&warnings);
        let mut local = Local::load(report)?;
        terminal::warn(&local.warnings);
        local.warnings.splice(0..0, warnings);
        Ok(local)
    }

    fn remote(&self) -> Result<Option<(Client, Name)>> {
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

impl Subject {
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
