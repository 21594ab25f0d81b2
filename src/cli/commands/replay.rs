use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use smol_str::format_smolstr;

use super::{
    Result,
    args::Target,
    local::{self, Local, NOW},
    terminal::{self, Page, Table, count, share},
};
use crate::{
    pool::{self, Context},
    wire::{AllocationRequest, Name, Resources, Strategy},
};

/// Offer a list of workloads to a cluster, one by one, and compare the strategies
///
/// Changes nothing. With --server it works on a copy of the cluster, without queue quotas.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll replay nodes.csv --workloads jobs.csv --failure-domain rack
  plimsoll replay openb_node_list_all_node.csv openb_pod_list_default.csv --strategy packed")]
pub struct Replay {
    /// A table, manifests, a dump of pods, or a JSON or YAML list [default: the last FILE]
    #[arg(short, long, short_alias = 'f', aliases = ["pods", "trace", "manifest"], value_name = "FILE")]
    workloads: Option<PathBuf>,
    /// The strategies to compare
    #[arg(long, alias = "strategies", value_delimiter = ',', default_value = "balanced,packed,distributed")]
    strategy: Vec<Strategy>,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison {
    offered: usize,
    available: Resources,
    load_line: Resources,
    strategies: Vec<Run>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    strategy: Strategy,
    admitted: usize,
    refused: usize,
    redundant: bool,
    /// With what the cluster held before.
    allocated: Resources,
    first_refusal: Option<FirstRefusal>,
}

#[derive(Serialize)]
struct FirstRefusal {
    /// Counted from 1.
    position: usize,
    workload: Option<Name>,
}

/// A request for one workload, and how many times it is made.
struct Offer {
    name: Option<Name>,
    request: crate::model::AllocationRequest,
    times: usize,
}

impl Replay {
    pub fn run(mut self) -> Result {
        let list = self.workloads.take().or_else(|| self.target.take_spare_file());
        let list = list.ok_or("give the cluster's files, and the workloads to offer with --workloads FILE")?;
        let local = self.target.open_local()?;
        let mut list = self.target.reading.read_workloads(&list, &local.context)?;
        list.workloads.iter_mut().flatten().for_each(|workload| local.bind(workload));
        let offers = offers(list)?;
        let load = local.cluster()?.load();
        let offered = offers.iter().map(|offer| offer.times).sum();
        let progress = terminal::progress("Placing", Some((offered * self.strategy.len()) as u64));
        let runs = self.strategy.iter().map(|strategy| run(&local, &offers, *strategy, || progress.inc(1)));
        let comparison = Comparison {
            offered,
            available: Resources::total(load.available),
            load_line: Resources::total(load.load_line),
            strategies: runs.collect::<Result<_>>()?,
        };
        drop(progress);
        self.target.output.done(&comparison, |page| draw(page, &comparison))
    }
}

fn offers(list: AllocationRequest) -> Result<Vec<Offer>> {
    let workloads = list.workloads.into_iter().flatten().filter(|workload| workload.count != Some(0));
    let offers = workloads.map(|mut workload| {
        // Nameless, so that a list may repeat a name or share one with the cluster.
        let name = workload.name.take();
        let single = AllocationRequest { workloads: Some(vec![workload]), ..AllocationRequest::default() };
        let mut request = single
            .into_model()
            .map_err(|fault| format!("workload {}: {}", name.as_deref().unwrap_or("without a name"), fault.detail))?;
        let times = std::mem::replace(&mut request.workloads[0].count, 1);
        Ok(Offer { name, request, times })
    });
    offers.collect()
}

fn run(local: &Local, offers: &[Offer], strategy: Strategy, advance: impl Fn()) -> Result<Run> {
    let mut pool = local.fork()?;
    let (mut admitted, mut refused, mut first_refusal) = (0, 0, None);
    for offer in offers {
        let request = crate::model::AllocationRequest { strategy: Some(strategy.into()), ..offer.request.clone() };
        for _ in 0..offer.times {
            let position = admitted + refused + 1;
            let context = Context::new(NOW, format_smolstr!("replay-{position}"));
            match pool.allocate(&request, &context) {
                Ok(_) => admitted += 1,
                Err(pool::Error::Refused(_)) => {
                    refused += 1;
                    first_refusal.get_or_insert_with(|| FirstRefusal { position, workload: offer.name.clone() });
                }
                Err(error) => return Err(error.into()),
            }
            advance();
        }
    }
    let judgement = pool.judge(&local.name)?;
    let cluster = pool.cluster(&local.name)?;
    local::audit(&pool.snapshot_of(cluster))?;
    let (redundant, allocated) =
        (cluster.verdict(&judgement, 1, NOW).is_redundant(), Resources::total(cluster.load().allocated));
    Ok(Run { strategy, admitted, refused, redundant, allocated, first_refusal })
}

fn draw(page: &mut Page, comparison: &Comparison) {
    page.line(format!("Offered {}. The bars are shares of what is available.", count(comparison.offered, "workload")));
    let available = &comparison.available.0;
    let is_used = |name: &&_| comparison.strategies.iter().any(|run| run.allocated.0.names().any(|used| used == *name));
    let resources: Vec<_> = available.names().filter(is_used).collect();
    let headings = ["strategy", ">admitted", ">refused", ">first refusal", "redundant"];
    let mut table = Table::new(headings.into_iter().chain(resources.iter().map(|name| name.as_str())));
    for run in &comparison.strategies {
        let first = run.first_refusal.as_ref().map_or("-".into(), |first| format!("#{}", first.position));
        let redundant = if run.redundant { "yes" } else { "no" };
        let bars =
            resources.iter().map(|name| terminal::bar(share(run.allocated.0.amount(name), available.amount(name))));
        let counts = [run.strategy.into(), run.admitted.into(), run.refused.into(), first.into(), redundant.into()];
        table.row(counts.into_iter().chain(bars));
    }
    page.table(table);
}
