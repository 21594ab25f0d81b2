//! One node's assignments, its state, and its retirement.

use clap::Args;
use reqwest::Method;

use super::{
    Answer, Result,
    args::{ServerFlags, choose_cluster},
    terminal::{self, Output, Table, Tone},
};
use crate::{
    client::Client,
    wire::{self, Name, NodeLedger, NodeState, StateRequest, WithWarnings},
};

#[derive(Args)]
pub struct Host {
    node: Name,
    /// The cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Host {
    fn connect(&self) -> Result<(Client, Name)> {
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, self.cluster.as_ref())?;
        Ok((client, cluster))
    }

    pub fn retire(self) -> Result {
        let (client, cluster) = self.connect()?;
        let reply: wire::Revision = client.change(Method::DELETE, &["clusters", &cluster, "nodes", &self.node])?;
        self.output.done(&reply, |page| page.verdict(Tone::Good, "RETIRED", format!("node {}", self.node)))
    }
}

/// Show what a node must start, stop, resize or migrate
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll assignments n1 --cluster lon-1
  plimsoll assignments n1 --after 41 --wait 60 -o json")]
pub struct Assignments {
    #[command(flatten)]
    host: Host,
    /// Wait until it has something to do that it did not have at this revision
    #[arg(long, value_name = "REVISION")]
    after: Option<u64>,
    /// For at most this long, which must be less than --timeout [default: 30]
    #[arg(long, alias = "wait-seconds", value_name = "SECONDS", requires = "after")]
    wait: Option<u32>,
}

impl Assignments {
    pub fn run(self) -> Result {
        let (client, cluster) = self.host.connect()?;
        let wait =
            [("after", self.after.map(|it| it.to_string())), ("waitSeconds", self.wait.map(|it| it.to_string()))];
        let todo: wire::Assignments =
            client.query(&["clusters", &cluster, "nodes", &self.host.node, "assignments"], &wait)?;
        self.host.output.done(&todo, |page| {
            let size = |size: &wire::Resources| size.0.in_words();
            let rows = (todo.stop.iter().map(|it| ("stop", &it.workload, it.reason.to_string())))
                .chain(todo.migrate.iter().map(|it| ("migrate", &it.workload, format!("to {}", it.to))))
                .chain(todo.resize.iter().map(|it| ("resize", &it.workload, size(&it.resources))))
                .chain(todo.start.iter().map(|it| ("start", &it.name, it.resources.iter().map(size).collect())));
            let (mut table, rows) = (Table::new(["action", "workload", "detail"]), rows.collect::<Vec<_>>());
            let state = if todo.report {
                "must report"
            } else if rows.is_empty() {
                "has nothing to do"
            } else {
                "has work to do"
            };
            page.line(format!("At revision {}, {} {state}.", todo.revision, self.host.node));
            rows.into_iter().for_each(|(action, name, detail)| table.row([action.into(), name.into(), detail.into()]));
            page.table(table);
        })
    }
}

/// Set a node's state, until a report next lists it
///
/// To mark a node offline is to give your word that nothing runs there. Its work may be started elsewhere at once.
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll mark n1 offline --cluster lon-1")]
pub struct Mark {
    #[command(flatten)]
    host: Host,
    /// ready, cordoned or offline
    state: NodeState,
}

impl Mark {
    pub fn run(self) -> Result<Answer> {
        let (client, cluster) = self.host.connect()?;
        let path = ["clusters", &cluster, "nodes", &self.host.node, "state"];
        let reply: WithWarnings<NodeLedger> = client.put(&path, &StateRequest { state: self.state })?;
        terminal::warn(&reply.warnings);
        self.host.output.done(&reply, |page| {
            let (node, left) = (&reply.value.name, terminal::count(reply.value.workload_count, "workload"));
            page.verdict(Tone::Good, "MARKED", format!("{node} is {}, and holds {left}", reply.value.state));
        })
    }
}
