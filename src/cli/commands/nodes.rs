use std::collections::BTreeSet;

use clap::Args;

use super::{
    Result,
    args::{ServerFlags, choose_cluster},
    terminal::{Output, Page, Table, Tone, bar, share},
};
use crate::{
    formats::notation,
    model,
    wire::{self, Name, NodeLedger, NodeState, Text},
};

/// Show a cluster's nodes and how full each is
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll nodes lon-1 -l rack=r1
  plimsoll nodes lon-1 --node n1")]
pub struct Nodes {
    /// The cluster, if the server has several
    #[arg(value_name = "CLUSTER", conflicts_with = "cluster")]
    name: Option<Name>,
    /// The same as CLUSTER
    #[arg(short, long)]
    cluster: Option<Name>,
    /// Show this node's whole ledger
    #[arg(long, conflicts_with = "selector")]
    node: Option<Name>,
    /// Only the nodes that have these labels
    #[arg(short = 'l', long, alias = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = notation::pair)]
    selector: Vec<(Text, Text)>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Nodes {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, self.name.or(self.cluster).as_ref())?;
        if let Some(name) = &self.node {
            let node: NodeLedger = client.get(&["clusters", &cluster, "nodes", name])?;
            return self.output.done(&node, |page| {
                draw_list(page, std::slice::from_ref(&node));
                draw_ledger(page, &node);
                for (name, held) in &node.devices {
                    page.line(format!(
                        "Each {name} holds: {}",
                        held.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
                    ));
                }
            });
        }
        let selector = model::Selector { labels: notation::labels(self.selector)?.0, expressions: Vec::new() };
        let mut items: Vec<NodeLedger> = client.list(&["clusters", &cluster, "nodes"])?;
        items.retain(|node| selector.matches(&node.labels.0));
        let nodes = wire::Page { items, next: None };
        self.output.done(&nodes, |page| draw_list(page, &nodes.items))
    }
}

fn draw_list(page: &mut Page, nodes: &[NodeLedger]) {
    if nodes.is_empty() {
        return page.line("There are no such nodes.");
    }
    let resources: BTreeSet<_> = nodes.iter().flat_map(|node| node.used.0.names()).collect();
    let headings = ["node", "state", "domain", ">workloads", ">uncovered"];
    let mut table = Table::new(headings.into_iter().chain(resources.iter().map(|name| name.as_str())));
    for node in nodes {
        let tone = match node.state {
            NodeState::Ready => Tone::Plain,
            NodeState::Cordoned => Tone::Doubtful,
            NodeState::Offline => Tone::Bad,
        };
        let uncovered = if node.uncovered_count == 0 { Tone::Plain } else { Tone::Bad }.on(node.uncovered_count);
        let bars = resources.iter().map(|name| match (node.used.0.amount(name), node.limit.0.amount(name)) {
            (used, limit) if used.is_zero() && limit.is_zero() => "-".into(),
            (used, limit) => bar(share(used, limit)),
        });
        let facts = [
            (&node.name).into(),
            if node.silent { Tone::Bad.on("silent") } else { tone.on(node.state) },
            (&node.domain).into(),
            node.workload_count.into(),
            uncovered,
        ];
        table.row(facts.into_iter().chain(bars));
    }
    page.table(table);
}

fn draw_ledger(page: &mut Page, node: &NodeLedger) {
    let mut table =
        Table::new(["resource", ">capacity", ">baseline", ">workloads", ">used", ">free", ">failover reserve"]);
    for name in node.capacity.0.union_max(&node.used.0).names() {
        let shown =
            [&node.capacity, &node.baseline, &node.workload_total, &node.used, &node.free, &node.failover_reserve];
        table.row([name.into()].into_iter().chain(shown.map(|it| it.0.amount(name).in_words(name).into())));
    }
    page.table(table);
}
