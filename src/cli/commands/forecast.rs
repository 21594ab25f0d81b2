use std::path::PathBuf;

use clap::Args;

use super::{
    Result,
    args::{self, ShapeFlags, Subject, Target, named_amount},
    local::NOW,
    terminal::{self, Page, Table, Tone, bar, count, share},
};
use crate::{
    formats::kubernetes::Context,
    pool::Sight,
    quantity::Amount,
    wire::{self, ForecastRequest, Name, Resources, Strategy, Tiered, WorkloadRequest, name_a_few},
};

/// With `--tiered` alone, these shrink by quarters.
const DIVISIBLE: [&str; 3] = ["cpu", "memory", "disk"];
const PROGRESS_EVERY: usize = 512;

/// Count how many more of a workload fit, with failover room kept for all
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll forecast cluster.json --cpu 2 --memory 8GiB
  plimsoll forecast cluster.json --manifest deployment.yaml
  plimsoll forecast nodes.csv --cpu 8 --memory 32Gi --min cpu=1,memory=4Gi --step cpu=1,memory=1Gi
  plimsoll forecast --server http://127.0.0.1:8080 --pool batch --queue ml --gpu 1")]
pub struct Forecast {
    /// Take the workload from a Pod, Deployment or similar manifest
    #[arg(short = 'f', long, aliases = ["from", "file", "filename", "pod", "deployment"], value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// When no more fit, shrink the resource that blocks and go on [default: by quarters]
    #[arg(long)]
    tiered: bool,
    /// The smallest tier; implies --tiered
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = named_amount)]
    min: Vec<(Name, String)>,
    /// What each tier takes off; implies --tiered
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = named_amount)]
    step: Vec<(Name, String)>,
    /// Stop at this count
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Count raw room, with none kept for failover
    #[arg(long)]
    ignore_failover: bool,
    /// Suppose these nodes added first, as for what-if
    #[arg(long, value_name = "KEY=VALUE,...", conflicts_with = "pool")]
    add: Vec<String>,
    /// Suppose this node, or those with this KEY=VALUE label, removed first
    #[arg(long, value_name = "NODE", value_delimiter = ',', conflicts_with = "pool")]
    remove: Vec<String>,
    /// balanced, packed or distributed [default: the cluster's]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// The queue whose quota counts
    #[arg(short, long)]
    queue: Option<Name>,
    /// Count over all clusters of this pool on the server
    #[arg(long, conflicts_with = "cluster")]
    pool: Option<Name>,
    /// Put the state at the end in the JSON
    #[arg(long)]
    include_snapshot: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    shape: ShapeFlags,
}

impl Forecast {
    pub fn run(mut self) -> Result {
        if self.manifest.is_none() && !self.shape.has_resources() {
            let advice = "say what to count: --cpu, --memory or --resource NAME=AMOUNT, or --manifest FILE";
            self.manifest = Some(self.target.take_spare_file().ok_or(advice)?);
        }
        if self.pool.is_some() && (self.target.has_files() || self.target.policy.are_given()) {
            return Err("--pool asks a server as it stands, so it takes neither files nor policy flags".into());
        }
        let subject = self.pool.is_none().then(|| self.target.open()).transpose()?;
        let workload = self.workload(subject.as_ref().and_then(Subject::context).unwrap_or(&Context::default()))?;
        let size = workload.resources.clone().unwrap_or_default();
        let is_changed = !self.add.is_empty() || !self.remove.is_empty();
        let nodes = subject
            .as_ref()
            .filter(|_| is_changed)
            .map(Subject::snapshot)
            .transpose()?
            .and_then(|it| it.nodes)
            .unwrap_or_default();
        let add = self
            .add
            .iter()
            .map(|text| super::what_if::added_nodes(text, &nodes).map_err(|cause| format!("--add {text}: {cause}")));
        let request = ForecastRequest {
            add: Some(add.collect::<std::result::Result<_, _>>()?),
            remove: (!self.remove.is_empty()).then(|| super::args::removal(&self.remove, &[])).transpose()?,
            cluster: None,
            pool: self.pool.clone(),
            queue: self.queue.clone(),
            strategy: self.strategy,
            tiered: self.tiers(&size)?,
            workload,
            limit: self.limit,
            ignore_failover: Some(self.ignore_failover),
            include_snapshot: Some(self.include_snapshot),
        };
        request.clone().into_model()?;
        let forecast = self.ask(subject, request)?;
        self.target.output.done(&forecast, |page| draw(page, &forecast, &size, self.ignore_failover))
    }

    fn workload(&self, context: &Context) -> Result<WorkloadRequest> {
        let mut workloads = match &self.manifest {
            Some(path) => self.target.reading.read_workloads(path, context)?.workloads.unwrap_or_default(),
            None => vec![WorkloadRequest::default()],
        };
        if workloads.len() > 1 {
            let names: Vec<_> =
                workloads.iter().map(|workload| workload.name.as_deref().unwrap_or("(no name)")).collect();
            let advice = "give its size by flags or in a manifest of its own, or use `replay` for a list";
            return Err(
                format!("a forecast counts one workload, but there are {}; {advice}", name_a_few(&names)).into()
            );
        }
        self.shape.apply(&mut workloads)?;
        let workload = workloads.remove(0);
        Ok(WorkloadRequest {
            name: None,
            count: None,
            queue: self.queue.clone().or(workload.queue.clone()),
            ..workload
        })
    }

    fn tiers(&self, size: &Resources) -> Result<Option<Tiered>> {
        if !self.min.is_empty() || !self.step.is_empty() {
            return Ok(Some(Tiered {
                min: Some(args::resources(&self.min)?),
                step: Some(args::resources(&self.step)?),
            }));
        }
        let divisible = size.0.positive().filter(|(name, _)| DIVISIBLE.contains(&name.as_str()));
        let quarters = divisible.map(|(name, amount)| (name.clone(), Amount::from_milli((amount.milli() + 3) / 4)));
        Ok(self.tiered.then(|| Tiered { min: None, step: Some(Resources(quarters.collect())) }))
    }

    fn ask(&self, subject: Option<Subject>, mut request: ForecastRequest) -> Result<wire::Forecast> {
        let client = match subject {
            None => self.target.server.connect()?,
            Some(Subject::Remote(client, cluster)) => {
                warn_if_exposed(client.get::<wire::Cluster>(&["clusters", &cluster])?.standing.uncovered_count);
                request.cluster = Some(cluster);
                client
            }
            Some(Subject::Local(local)) => {
                warn_if_exposed(local.cluster()?.engine().uncovered_count());
                local.bind(&mut request.workload);
                let progress = terminal::progress("Filling", request.limit.map(|limit| limit as u64));
                let forecast = local.fork()?.forecast(&request.into_model()?, Sight::ALL, NOW, |placed| {
                    if placed % PROGRESS_EVERY == 0 {
                        progress.set_position(placed as u64);
                        progress.set_message(format!("Filling: {placed} placed"));
                    }
                    true
                });
                return Ok(forecast?.into());
            }
        };
        let _progress = terminal::progress("Filling", None);
        Ok(client.post(&["forecasts"], &request)?)
    }
}

fn warn_if_exposed(uncovered: usize) {
    if uncovered > 0 {
        let workloads = count(uncovered, "uncovered workload");
        terminal::warn(&[format!(
            "the cluster has {workloads}, for which this count keeps no room; see `plimsoll check`"
        )]);
    }
}

fn draw(page: &mut Page, forecast: &wire::Forecast, size: &Resources, ignores_failover: bool) {
    let is_tiered = forecast.tiers.iter().any(|tier| tier.resources != *size);
    let what = format!("{}{}", size.0.in_words(), if is_tiered { " or smaller" } else { "" });
    let terms = if ignores_failover { "with no room kept for failover" } else { "with failover room kept" };
    let headline = format!("{}{} MORE FIT", if forecast.complete { "" } else { "AT LEAST " }, forecast.count);
    page.verdict(if forecast.count == 0 { Tone::Bad } else { Tone::Good }, &headline, format!("{what}, {terms}"));
    match &forecast.refusal {
        Some(refusal) => page.line(format!("Then {}", refusal.detail)),
        None => page.line(format!("The fill was stopped at {}.", count(forecast.count, "workload"))),
    }
    let mut tiers = Table::new([">count", "size"]);
    for tier in forecast.tiers.iter().filter(|_| is_tiered) {
        tiers.row([tier.count.into(), tier.resources.0.in_words().into()]);
    }
    page.table(tiers);
    let (before, after) = (&forecast.before, &forecast.after);
    let mut table = Table::new(["resource", ">load line", ">now", ">filled", "of load line", ">left free", ">reserve"]);
    for (name, _) in after.available.0.positive() {
        let shown = |resources: &Resources| resources.0.amount(name).in_words(name).into();
        table.row([
            name.into(),
            shown(&after.load_line),
            shown(&before.allocated),
            shown(&after.allocated),
            bar(share(after.allocated.0.amount(name), after.load_line.0.amount(name))),
            shown(&after.free),
            shown(&after.failover_reserve),
        ]);
    }
    page.table(table);
}
