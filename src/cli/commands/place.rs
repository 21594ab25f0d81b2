use std::path::PathBuf;

use clap::Args;

use super::{
    Answer, Result,
    args::{FileFlags, Scope, ServerFlags, ShapeFlags},
    terminal::{self, Output, Page, Table, Tone, count},
};
use crate::{
    formats::notation,
    wire::{AllocationReply, AllocationRequest, Name, Strategy, Text, WorkloadRequest},
};

/// Place workloads, all or none, each with a failover node
///
/// Exits with 0 if they are placed, 1 if they are refused, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll place web --count 3 --cpu 500m --memory 1GiB --cluster lon-1 --queue shop
  plimsoll place -f deployment.yaml --dry-run")]
pub struct Place {
    /// The workload's name [default: one that the service makes]
    #[arg(value_name = "NAME", conflicts_with = "name")]
    workload: Option<Name>,
    /// The same as NAME
    #[arg(long, hide = true)]
    name: Option<Name>,
    /// Take the workloads from manifests, a CSV table, or an allocation request
    #[arg(short, long, aliases = ["manifest", "from", "filename", "workloads"])]
    file: Option<PathBuf>,
    /// How many; their names get -0, -1, ... appended
    #[arg(short = 'n', long, alias = "replicas")]
    count: Option<u64>,
    #[command(flatten)]
    scope: Scope,
    /// The queue to charge
    #[arg(short, long)]
    queue: Option<Name>,
    /// Place only on these nodes
    #[arg(long, alias = "nodes", value_delimiter = ',')]
    node: Vec<Name>,
    /// A label of the workload
    #[arg(short, long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = notation::pair)]
    label: Vec<(Text, Text)>,
    /// balanced, packed or distributed [default: the cluster's]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// Say where they would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip the failover promise, for an emergency
    #[arg(long)]
    ignore_failover: bool,
    /// How long the reservation outlives reports that lack it; 0 is for ever [default: 600]
    #[arg(long, alias = "ttl-seconds", value_name = "SECONDS")]
    ttl: Option<u32>,
    /// Running the command again with the same key returns the first answer
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    shape: ShapeFlags,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    reading: FileFlags,
}

impl Place {
    pub fn run(mut self) -> Result {
        // A name alone asks for nothing, so it can only be meant as a file.
        if self.file.is_none() && !self.shape.has_resources() {
            let path = self.workload.take().map(|name| PathBuf::from(&*name));
            self.file = path.filter(|path| path.is_file() || path.as_os_str() == "-");
        }
        let mut request = self.request()?;
        let client = self.server.connect()?;
        let scope = match self.scope {
            Scope { cluster: None, pool: None } => Scope { cluster: request.cluster, pool: request.pool },
            given => given,
        };
        Scope { cluster: request.cluster, pool: request.pool } = scope.or_only_pool(&client);
        let reply = client.create::<AllocationReply>(&["allocations"], &request, self.idempotency_key.as_deref());
        let Some(reply) = self.output.unless_refused(reply)? else { return Ok(Answer::No) };
        terminal::warn(&reply.warnings);
        self.output.done(&reply, |page| draw(page, &reply))
    }

    /// What the file says, with the flags laid over it.
    fn request(&self) -> Result<AllocationRequest> {
        let mut request = match &self.file {
            Some(path) => self.reading.read_workloads(path, &Default::default())?,
            None if self.shape.has_resources() => AllocationRequest::default(),
            None => return Err("say what to place: --cpu, --memory or --resource NAME=AMOUNT, or --file FILE".into()),
        };
        let workloads = request.workloads.get_or_insert_with(|| vec![WorkloadRequest::default()]);
        self.shape.apply(workloads)?;
        for workload in workloads {
            workload.name = self.workload.clone().or(self.name.clone()).or(workload.name.take());
            workload.count = self.count.or(workload.count);
            workload.queue = self.queue.clone().or(workload.queue.take());
            workload.nodes = Some(self.node.clone()).filter(|nodes| !nodes.is_empty()).or(workload.nodes.take());
            for (key, value) in &self.label {
                workload.labels.get_or_insert_default().0.insert(key.0.clone(), value.0.clone());
            }
        }
        request.strategy = self.strategy.or(request.strategy);
        request.dry_run = self.dry_run.then_some(true).or(request.dry_run);
        request.ignore_failover = self.ignore_failover.then_some(true).or(request.ignore_failover);
        request.ttl_seconds = self.ttl.or(request.ttl_seconds);
        Ok(request)
    }
}

fn draw(page: &mut Page, reply: &AllocationReply) {
    let workloads = count(reply.placements.len(), "workload");
    match &reply.id {
        Some(id) => page.verdict(Tone::Good, "PLACED", format!("{workloads} as allocation {id}")),
        None => page.verdict(Tone::Good, "WOULD FIT", format!("{workloads}; nothing has changed")),
    }
    let mut table = Table::new(["workload", "cluster", "node", "failover node"]);
    for each in &reply.placements {
        let failover = each.failover_node.as_deref().unwrap_or("-");
        table.row([(&each.workload).into(), (&each.cluster).into(), (&each.node).into(), failover.into()]);
    }
    page.table(table);
}
