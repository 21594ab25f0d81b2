use clap::Args;

use super::{
    Result,
    args::ServerFlags,
    terminal::{self, Output, Page, Table, bar, share},
};
use crate::{
    model,
    wire::{self, Load, Name},
};

/// Show a server's clusters, and how close each is to its load line
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll status --server http://127.0.0.1:8080
  plimsoll status lon-1 -o json")]
pub struct Status {
    /// Only this cluster
    #[arg(value_name = "CLUSTER", conflicts_with_all = ["cluster", "pool"])]
    name: Option<Name>,
    /// Only this cluster
    #[arg(short, long, conflicts_with = "pool")]
    cluster: Option<Name>,
    /// Only this pool
    #[arg(long)]
    pool: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Status {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        if let Some(name) = self.name.or(self.cluster) {
            let cluster: wire::Cluster = client.get(&["clusters", &name])?;
            self.output.done(&cluster, |page| draw(page, [&cluster], &cluster.load, &cluster.idle))
        } else if let Some(name) = self.pool {
            let pool: wire::Pool = client.get(&["pools", &name])?;
            self.output.done(&pool, |page| draw(page, &pool.clusters, &pool.load, &pool.idle))
        } else {
            let fleet: wire::Capacity = client.get(&["capacity"])?;
            let clusters = fleet.pools.iter().flat_map(|pool| &pool.clusters);
            self.output.done(&fleet, |page| draw(page, clusters, &fleet.load, &fleet.idle))
        }
    }
}

fn draw<'a>(page: &mut Page, clusters: impl IntoIterator<Item = &'a wire::Cluster>, load: &Load, idle: &wire::Idle) {
    let mut clusters = clusters.into_iter().peekable();
    if clusters.peek().is_none() {
        return page.line("No cluster has reported yet; send one with `plimsoll report`.");
    }
    let headings =
        ["cluster", "pool", "verdict", "domain", ">nodes", ">workloads", "tightest", "of load line", ">reported"];
    let mut table = Table::new(headings);
    for cluster in clusters {
        let word = cluster.standing.verdict;
        let verdict = super::verdict::tone(word).on(match cluster.standing.uncovered_count {
            _ if cluster.stale => format!("{word} (stale)"),
            _ if cluster.node_count == 0 => format!("{word} (totals only)"),
            0 => word.to_string(),
            uncovered => format!("{word} ({uncovered} uncovered)"),
        });
        let (resource, share) = tightest(&cluster.load).unzip();
        table.row([
            (&cluster.name).into(),
            (&cluster.pool).into(),
            verdict,
            (&cluster.failure_domain).into(),
            cluster.node_count.into(),
            cluster.workload_count.into(),
            resource.map_or("-", |name| name).into(),
            bar(share.unwrap_or_default()),
            format!("{} ago", terminal::age(cluster.report_age_seconds)).into(),
        ]);
    }
    page.table(table);
    page.table(load_table(load));
    if !idle.preemptible.0.is_empty() {
        let [held, in_use, reserve] =
            [&idle.preemptible, &idle.reserve_in_use, &idle.failover_reserve].map(|it| it.0.in_words());
        page.line(format!("Preemptible work holds {held}. Of the failover reserve ({reserve}) it uses {in_use}."));
    }
    for (name, it) in idle.stranded.iter().filter(|(_, it)| !it.total.0.is_zero()) {
        let causes =
            it.out_of.0.iter().map(|(cause, amount)| format!(", {} on nodes out of {cause}", amount.in_words(name)));
        page.line(format!(
            "{} {name} is stranded: {} in slivers{}.",
            it.total.0.in_words(name),
            it.slivers.0.in_words(name),
            causes.collect::<String>()
        ));
    }
}

/// The resource of which the largest share of the load line is allocated, and that share.
pub fn tightest(Load { allocated, load_line, .. }: &Load) -> Option<(&model::Name, f64)> {
    let shares = allocated.0.positive().map(|(name, amount)| (name, share(amount, load_line.0.amount(name))));
    shares.min_by(|a, b| b.1.total_cmp(&a.1))
}

pub fn load_table(load: &Load) -> Table {
    let mut table = Table::new(["resource", ">capacity", ">available", ">load line", ">allocated", "of load line"]);
    for (name, _) in load.capacity.0.union_max(&load.allocated.0).positive() {
        let shown = [&load.capacity, &load.available, &load.load_line, &load.allocated];
        let amounts = shown.map(|resources| resources.0.amount(name).in_words(name).into());
        let used = bar(share(load.allocated.0.amount(name), load.load_line.0.amount(name)));
        table.row([name.into()].into_iter().chain(amounts).chain([used]));
    }
    table
}
