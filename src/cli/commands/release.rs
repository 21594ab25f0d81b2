use clap::Args;
use reqwest::Method;
use serde_json::Value;

use super::{
    Answer, Result,
    args::{ServerFlags, choose_cluster},
    terminal::{Output, Tone},
};
use crate::{
    client::{self, Client},
    wire::Name,
};

/// Release allocations or claims, or forget workloads
///
/// A running workload of a released allocation stays charged until a report drops it.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll release ID
  plimsoll release --workload web-0 --cluster lon-1")]
pub struct Release {
    /// The id that `place` or `claim` gave
    #[arg(value_name = "ID", required_unless_present_any = ["claim", "workload"])]
    ids: Vec<Name>,
    /// A claim's id
    #[arg(long, hide = true)]
    claim: Vec<Name>,
    /// Forget this workload at once; a report that lists it brings it back
    #[arg(long, value_name = "NAME")]
    workload: Vec<Name>,
    /// The workload's cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Release {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let show =
            |reply: &Value, what: String| self.output.show(reply, |page| page.verdict(Tone::Good, "RELEASED", what));
        for id in self.ids.iter().chain(&self.claim) {
            let (kind, reply) = release(&client, id)?;
            show(&reply, format!("{kind} {id}"))?;
        }
        for name in &self.workload {
            let cluster = choose_cluster(&client, self.cluster.as_ref())?;
            let reply = client.change(Method::DELETE, &["clusters", &cluster, "workloads", name])?;
            show(&reply, format!("workload {name} of cluster {cluster}"))?;
        }
        Ok(Answer::Yes)
    }
}

fn release(client: &Client, id: &str) -> Result<(&'static str, Value)> {
    for (kind, route) in [("allocation", "allocations"), ("claim", "claims")] {
        match client.change(Method::DELETE, &[route, id]) {
            Err(client::Error::Problem(problem)) if problem.status == 404 => {}
            reply => return Ok((kind, reply?)),
        }
    }
    Err(format!("there is no allocation or claim {id:?}; for a workload's name, use --workload").into())
}
