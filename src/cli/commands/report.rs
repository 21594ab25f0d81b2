use clap::Args;

use super::{
    Answer, Result,
    args::ServerFlags,
    convert::ReportFiles,
    terminal::{self, Output, Tone},
};
use crate::{
    client::Client,
    wire::{self, Policy, ReportReply, UsageReport},
};

/// Send files to a server as a usage report
///
/// The report replaces the cluster's nodes, unless it is partial.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll report cluster.json --cluster prod --server http://127.0.0.1:8080
  plimsoll report nodes.csv workloads.csv --cluster lon-1 --failure-domain rack")]
pub struct Report {
    /// Touch only the nodes that the files list
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: ReportFiles,
    #[command(flatten)]
    server: ServerFlags,
}

impl Report {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let reading =
            self.input.reading.read_clusters(&self.input.files, self.input.cluster.as_ref(), &self.input.policy)?;
        terminal::warn(&reading.warnings);
        terminal::note(&reading.assumptions());
        for mut report in reading.clusters.into_iter().map(|cluster| cluster.report) {
            if report.cluster_id.is_empty() {
                return Err("the files do not name their cluster; give --cluster NAME".into());
            }
            terminal::warn(&self.input.complete(&mut report));
            report.partial = self.partial.then_some(true).or(report.partial);
            let reply = self.send(&client, &report)?;
            terminal::warn(&reply.warnings);
            self.output.show(&reply, |page| {
                let (tone, state) = match reply.redundant {
                    _ if report.nodes.is_none() => (Tone::Plain, "it gives totals only"),
                    None => (Tone::Plain, "`plimsoll check` gives its verdict"),
                    Some(true) => (Tone::Good, "it is redundant"),
                    Some(false) => (Tone::Bad, "it is not redundant; see `plimsoll check`"),
                };
                let ReportReply { cluster, pool, revision, .. } = &reply;
                let detail = format!("cluster {cluster} in pool {pool}, revision {revision}; {state}");
                page.verdict(tone, "REPORTED", detail);
            })?;
        }
        Ok(Answer::Yes)
    }

    /// A server reads a policy only from a cluster's first report, but flags are meant every time.
    fn send(&self, client: &Client, report: &UsageReport) -> Result<ReportReply> {
        let _progress = terminal::progress("Sending", None);
        let mut reply: ReportReply = client.post(&["usage-reports"], report)?;
        if !self.input.policy.are_given() {
            return Ok(reply);
        }
        let path = ["clusters", &report.cluster_id, "policy"];
        let current: Policy = client.get(&path)?;
        let mut wanted = current.clone();
        self.input.policy.apply(&mut wanted, report.nodes.as_deref().unwrap_or_default());
        if serde_json::json!(wanted) != serde_json::json!(current) {
            let changed: Policy = client.put(&path, &wanted)?;
            let cluster: wire::Cluster = client.get(&path[..2])?;
            (reply.revision, reply.redundant) = (cluster.revision, Some(cluster.standing.redundant));
            reply.warnings.extend(changed.warnings.into_iter().flatten());
        }
        Ok(reply)
    }
}
