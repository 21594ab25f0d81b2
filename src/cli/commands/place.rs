use std::path::PathBuf;

use clap::Args;

use super::{
    Answer, Result,
    args::{FileFlags, Scope, ServerFlags, ShapeFlags},
    terminal::{self, Output, Page, Table, Tone, count},
};
use crate::{
    formats::notation,
    wire::{
        Allocation, AllocationReply, AllocationRequest, AllocationStatus, Name, Strategy, Text, WorkloadRequest,
        name_a_few,
    },
};

/// Place workloads, all or none, each with a failover node
///
/// Exits with 0 if they are placed or wait, 1 if they are refused, and 2 on an error.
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
    /// They may use any free room, the failover reserve too, and give way
    #[arg(long)]
    preemptible: bool,
    /// Higher ones get room first, and are evicted last [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Evict preemptible workloads if nothing else fits
    #[arg(long)]
    preempt: bool,
    /// Join the queue's line if they do not fit now
    #[arg(long)]
    wait: bool,
    /// Start them again if reports stop listing them, as suits VMs
    #[arg(long, alias = "keep")]
    keep_until_released: bool,
    /// Text for whoever starts them
    #[arg(long, value_name = "KEY=VALUE", value_parser = notation::pair)]
    annotation: Vec<(Text, Text)>,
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
            workload.preemptible = self.preemptible.then_some(true).or(workload.preemptible);
            workload.recovery = workload.recovery.filter(|_| !self.preemptible);
            workload.priority = self.priority.or(workload.priority);
            for (key, value) in &self.annotation {
                workload.annotations.get_or_insert_default().0.insert(key.0.clone(), value.0.clone());
            }
            for (key, value) in &self.label {
                workload.labels.get_or_insert_default().0.insert(key.0.clone(), value.0.clone());
            }
        }
        request.strategy = self.strategy.or(request.strategy);
        request.dry_run = self.dry_run.then_some(true).or(request.dry_run);
        request.ignore_failover = self.ignore_failover.then_some(true).or(request.ignore_failover);
        request.preempt = self.preempt.then_some(true).or(request.preempt);
        request.wait = self.wait.then_some(true).or(request.wait);
        request.keep_until_released = self.keep_until_released.then_some(true).or(request.keep_until_released);
        request.ttl_seconds = self.ttl.or(request.ttl_seconds);
        Ok(request)
    }
}

fn draw(page: &mut Page, reply: &AllocationReply) {
    let workloads = count(reply.placements.len(), "workload");
    match &reply.id {
        Some(id) if reply.status == AllocationStatus::Waiting => {
            return page.verdict(
                Tone::Doubtful,
                "WAITING",
                format!("as allocation {id}; see `plimsoll allocations {id}`"),
            );
        }
        Some(id) => page.verdict(Tone::Good, "PLACED", format!("{workloads} as allocation {id}")),
        None => page.verdict(Tone::Good, "WOULD FIT", format!("{workloads}; nothing has changed")),
    }
    let mut table = Table::new(["workload", "cluster", "node", "failover node"]);
    for each in &reply.placements {
        let failover = each.failover_node.as_deref().unwrap_or("-");
        table.row([(&each.workload).into(), (&each.cluster).into(), (&each.node).into(), failover.into()]);
    }
    page.table(table);
    page.list("Evicted", &reply.evicted.iter().map(ToString::to_string).collect::<Vec<_>>());
}

/// Show allocations: where their workloads are, or their place in line and what they lack
#[derive(Args)]
#[command(alias = "allocation", after_help = "Examples:\n  plimsoll allocations --waiting\n  plimsoll allocations ID")]
pub struct Allocations {
    /// Only this one
    id: Option<Name>,
    /// Only those that wait
    #[arg(long, conflicts_with = "id")]
    waiting: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Allocations {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let draw = |page: &mut Page, all: &[Allocation]| {
            let mut table = Table::new(["allocation", "status", "where"]);
            for it in all {
                let spots =
                    it.placements.iter().map(|it| format!("{} on {}", it.workload, it.node)).collect::<Vec<_>>();
                let place =
                    it.position.zip(it.queue.as_ref()).map(|(position, queue)| format!("number {position} in {queue}"));
                table.row([
                    (&it.id).into(),
                    it.status.to_string().into(),
                    place.unwrap_or_else(|| name_a_few(&spots)).into(),
                ]);
            }
            page.table(table);
            all.iter().filter_map(|it| it.lacks.as_ref()).for_each(|lack| page.line(&lack.detail));
        };
        if let Some(id) = &self.id {
            let one: Allocation = client.get(&["allocations", id])?;
            return self.output.done(&one, |page| draw(page, std::slice::from_ref(&one)));
        }
        let mut all = crate::wire::Page { items: client.list::<Allocation>(&["allocations"])?, next: None };
        all.items.retain(|it| !self.waiting || it.status == AllocationStatus::Waiting);
        self.output.done(&all, |page| draw(page, &all.items))
    }
}
