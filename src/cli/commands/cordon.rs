use clap::Args;
use reqwest::Method;
use serde_json::Value;

use super::{
    Answer, Result,
    args::{ServerFlags, choose_cluster},
    terminal::{self, Output, Tone, count},
};
use crate::wire::{self, Name};

#[derive(Args)]
pub struct Cordon {
    /// The nodes' names
    #[arg(value_name = "NODE", required_unless_present = "node")]
    nodes: Vec<Name>,
    /// The same as NODE
    #[arg(long, hide = true)]
    node: Vec<Name>,
    /// The cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Cordon {
    pub fn run(self) -> Result {
        self.change(Method::PUT, "CORDONED")
    }

    pub fn undo(self) -> Result {
        self.change(Method::DELETE, "UNCORDONED")
    }

    fn change(self, method: Method, headline: &str) -> Result {
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, self.cluster.as_ref())?;
        for node in self.nodes.iter().chain(&self.node) {
            let reply: Value = client.change(method.clone(), &["clusters", &cluster, "nodes", node, "cordon"])?;
            self.output
                .show(&reply, |page| page.verdict(Tone::Plain, headline, format!("{node} of cluster {cluster}")))?;
        }
        // The change is made, so a failure to look at its outcome is no error.
        if let Ok(wire::Standing { uncovered_count: uncovered @ 1.., .. }) = client.get(&["clusters", &cluster]) {
            let uncovered = count(uncovered, "uncovered workload");
            terminal::warn(&[format!("cluster {cluster} has {uncovered}; see `plimsoll check`")]);
        }
        Ok(Answer::Yes)
    }
}
