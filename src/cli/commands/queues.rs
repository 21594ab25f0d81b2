use clap::Args;
use reqwest::Method;
use serde_json::Value;

use super::{
    Result,
    args::{self, Scope, ServerFlags, named_amount},
    terminal::{Output, Page, Table, Tone, bar, percent},
};
use crate::{
    client::{self, Client},
    model::DEFAULT,
    wire::{self, Name, Queue, QueueRequest},
};

/// Show what each queue holds and may still take, or set a queue's limits
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll queues --pool batch
  plimsoll queues ml --max cpu=200,memory=1TiB --weight 2 --parent research")]
pub struct Queues {
    /// Only this queue
    queue: Option<Name>,
    #[command(flatten)]
    scope: Scope,
    /// Set a limit; the others stay
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = named_amount, requires = "queue")]
    max: Vec<(Name, String)>,
    /// Set a guarantee, which it may take back from others' preemptible work
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = named_amount, requires = "queue")]
    min: Vec<(Name, String)>,
    /// Set how many allocations may wait in it
    #[arg(long, value_name = "N", requires = "queue")]
    max_waiting: Option<u32>,
    /// Set its weight among its siblings
    #[arg(long, requires = "queue")]
    weight: Option<f64>,
    /// Set its parent
    #[arg(long, requires = "queue")]
    parent: Option<Name>,
    /// Remove its limits, weight and parent; its workloads stay
    #[arg(long, requires = "queue", conflicts_with_all = ["max", "min", "max_waiting", "weight", "parent"])]
    delete: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Queues {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let cluster = self.scope.cluster.as_ref().map(|name| client.get::<wire::Cluster>(&["clusters", name]));
        let cluster = cluster.transpose()?;
        if let Some(name) = &self.queue {
            let pool = cluster.map(|cluster| cluster.pool).or(self.scope.pool.clone());
            let pool = Scope { cluster: None, pool }.or_only_pool(&client).pool.unwrap_or(Name(DEFAULT));
            return self.run_on_one(&client, &pool, name);
        }
        let pools = match (cluster, &self.scope.pool) {
            (Some(cluster), _) => vec![(cluster.pool, cluster.queues)],
            (None, Some(name)) => vec![(name.clone(), client.get::<wire::Pool>(&["pools", name])?.queues)],
            (None, None) => {
                client.list::<wire::Pool>(&["pools"])?.into_iter().map(|pool| (pool.name, pool.queues)).collect()
            }
        };
        let rows = pools.iter().flat_map(|(pool, queues)| queues.iter().map(move |queue| (pool, queue)));
        let items = rows.clone().map(|(_, queue)| queue).collect();
        self.output.done(&wire::Page { items, next: None }, |page| draw(page, rows.collect()))
    }

    fn run_on_one(&self, client: &Client, pool: &Name, name: &Name) -> Result {
        let path = ["pools", pool, "queues", name];
        if self.delete {
            let reply: Value = client.change(Method::DELETE, &path)?;
            return self
                .output
                .done(&reply, |page| page.verdict(Tone::Good, "DELETED", format!("the settings of queue {name}")));
        }
        let current = client.get::<Queue>(&path);
        if self.max.is_empty()
            && self.min.is_empty()
            && self.max_waiting.is_none()
            && self.weight.is_none()
            && self.parent.is_none()
        {
            let queue = current?;
            return self.output.done(&queue, |page| draw(page, vec![(pool, &queue)]));
        }
        let mut request = match current {
            Ok(queue) => QueueRequest {
                parent: queue.parent,
                weight: Some(queue.weight),
                max: Some(queue.max),
                min: Some(queue.min),
                max_waiting: Some(queue.max_waiting),
            },
            Err(client::Error::Problem(problem)) if problem.status == 404 => QueueRequest::default(),
            Err(error) => return Err(error.into()),
        };
        if self.weight.is_some_and(|weight| !weight.is_finite()) {
            return Err("--weight must be a positive number".into());
        }
        (request.parent, request.weight) = (self.parent.clone().or(request.parent), self.weight.or(request.weight));
        request.max_waiting = self.max_waiting.or(request.max_waiting);
        for (typed, setting) in [(&self.max, &mut request.max), (&self.min, &mut request.min)] {
            args::resources(typed)?
                .0
                .iter()
                .for_each(|(name, amount)| setting.get_or_insert_default().0.insert(name.clone(), *amount));
        }
        let reply: wire::WithRevision<Queue> = client.put(&path, &request)?;
        self.output.done(&reply, |page| draw(page, vec![(pool, &reply.value)]))
    }
}

fn draw(page: &mut Page, queues: Vec<(&Name, &Queue)>) {
    if queues.is_empty() {
        return page.line("No queue holds work or has settings.");
    }
    let has_more = queues.iter().any(|(_, queue)| queue.waiting > 0 || !queue.min.0.is_empty());
    let headings = ["pool", "queue", "parent", "share", ">fair", "allocated", "max", "headroom", "min", ">waiting"];
    let mut table = Table::new(&headings[..if has_more { 10 } else { 8 }]);
    for (pool, queue) in &queues {
        let names = [&***pool, &*queue.name, queue.parent.as_deref().unwrap_or("-")].map(Into::into);
        let shares = [bar(queue.share), percent(queue.fair_share).into()];
        let resources = [&queue.allocated, &queue.max, &queue.headroom].map(|resources| resources.0.in_words().into());
        let more = [queue.min.0.in_words().into(), queue.waiting.into()].into_iter().filter(|_| has_more);
        table.row(names.into_iter().chain(shares).chain(resources).chain(more));
    }
    page.table(table);
    let unmet = queues.iter().map(|(_, queue)| queue).filter(|queue| !queue.min_shortfall.0.is_empty());
    let unmet = unmet.map(|queue| {
        format!("{}: it and its peers are promised {} too much", queue.name, queue.min_shortfall.0.in_words())
    });
    page.list("Guarantees that cannot all be honoured", &unmet.collect::<Vec<_>>());
}
