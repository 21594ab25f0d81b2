//! The verdict's one word and its one sentence. The command line, the metrics and the dashboard all show these.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scalar::wire_enum;
use crate::{
    model::{self, FailureDomain, Time},
    pool::{Cause, ClusterState, Judgement, Sight},
};

wire_enum!(Verdict for model::Verdict {
    Down = "down",
    AtRisk = "at_risk",
    Unknown = "unknown",
    Unchecked = "unchecked",
    Likely = "likely",
    Safe = "safe",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub verdict: Verdict,
    /// One sentence for a person.
    pub summary: String,
    /// False for `down`, `at_risk` and `unknown`.
    pub redundant: bool,
    pub uncovered_count: usize,
    /// It stands in for a verdict that takes a search.
    #[serde(skip)]
    pub is_provisional: bool,
}

/// "a, b, c and 4 more".
pub fn name_a_few<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

pub(super) fn owners_of<'a>(workloads: impl IntoIterator<Item = &'a std::sync::Arc<model::Workload>>) -> String {
    name_a_few(&workloads.into_iter().map(|workload| workload.owner_or_name()).unique().collect_vec())
}

impl Standing {
    /// `judgement` is what the caller may see of it.
    pub fn of(cluster: &ClusterState, judgement: &Judgement, sight: &Sight, now: Time) -> Self {
        let verdict = cluster.verdict(judgement, cluster.workload_count(sight), now);
        let (summary, uncovered_count) = (summary(cluster, judgement, verdict, now), judgement.exposures.len());
        Self {
            verdict: verdict.into(),
            summary,
            redundant: verdict.is_redundant(),
            uncovered_count,
            is_provisional: false,
        }
    }

    pub fn without_search(cluster: &ClusterState, sight: &Sight, now: Time) -> Self {
        cluster.judgement().map(|it| Self::of(cluster, &it.within(sight), sight, now)).unwrap_or_else(|| Self {
            verdict: Verdict::Unknown,
            summary: "The service is too busy to work out the verdict; ask again.".into(),
            redundant: false,
            uncovered_count: 0,
            is_provisional: true,
        })
    }
}

fn summary(cluster: &ClusterState, judgement: &Judgement, verdict: model::Verdict, now: Time) -> String {
    use model::Verdict::*;
    let (policy, failures) = (&cluster.engine().policy().failure_domain, cluster.engine().policy().failures);
    let (domain, own) = (policy.name(), judgement.exposures.iter().filter(|it| it.cause.verdict() == verdict));
    let (owners, first) = (owners_of(own.clone().map(|it| &it.workload)), own.clone().next());
    match (verdict, first) {
        (Down, _) => match own.count() {
            1 => format!("1 workload is not running now: {owners}."),
            count => format!("{count} workloads are not running now: {owners}."),
        },
        (AtRisk, Some(_)) => {
            let losses = name_a_few(&own.filter_map(|it| it.loss.as_ref()).sorted_unstable().dedup().collect_vec());
            format!("A loss ({losses}) would leave {owners} with no node to go to.")
        }
        (AtRisk, None) if judgement.is_about_several => {
            let (owners, loss) = (owners_of(&judgement.at_risk[0].workloads), &judgement.at_risk[0].loss);
            format!("Losing {loss} together would leave {owners} with no node to go to.")
        }
        (AtRisk, None) => {
            let owners = owners_of(judgement.at_risk.iter().flat_map(|it| &it.workloads));
            let losses = name_a_few(&judgement.at_risk.iter().map(|it| &it.loss).collect_vec());
            format!("After a loss ({losses}), the scheduler's order can leave {owners} with no node to go to.")
        }
        (Unknown, _) if cluster.is_stale(now) => {
            format!("The last report came {} s ago; send a fresh one.", (now - cluster.reported_at()) / 1000)
        }
        (Unknown, _) if cluster.lacks_domain_label() => {
            let labels = cluster.engine().nodes().flat_map(|node| node.labels.names()).unique();
            let distance = |label: &str| {
                let last = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
                (strsim::levenshtein(&last(label), &last(domain)), strsim::levenshtein(label, domain))
            };
            let nearest = labels.take(1000).min_by_key(|label| distance(label));
            let advice = nearest.map_or("label them, or check by node".into(), |it| format!("the nearest is {it}"));
            format!("No node has the label {domain} that names failure domains; {advice}.")
        }
        (Unknown, _) if !cluster.silent_nodes().is_empty() => {
            format!(
                "No report has listed {} for too long; have each report, or mark it offline.",
                name_a_few(&cluster.silent_nodes())
            )
        }
        (Unknown, None) if judgement.is_about_several && judgement.is_by_scheduler => {
            format!(
                "It survives one loss. What a scheduler makes of {failures} at once is not simulated; run the extender."
            )
        }
        (Unknown, None) if judgement.is_about_several => {
            format!("It survives one loss, and the search for {failures} at once gave up; more room would settle it.")
        }
        (Unknown, Some(first)) if first.cause == Cause::Unmodelled => {
            let rules = name_a_few(&own.flat_map(|it| &it.workload.shape.unmodelled).unique().collect_vec());
            format!("Not everything could be checked for {owners}: {rules}.")
        }
        (Unknown, Some(_)) => format!("The search for a plan for {owners} gave up; more room would settle it."),
        (Unknown, None) => "The simulation of the scheduler ran out of its budget; more room would settle it.".into(),
        (Unchecked, _) if *policy == FailureDomain::None => "The failure domain is none, so nothing is checked.".into(),
        (Unchecked, _) => "No workloads are tracked, so there is nothing to check.".into(),
        (Likely | Safe, _) => {
            let accepted = match judgement.accepted.as_slice() {
                [] => String::new(),
                all => format!(", with fewer replicas of {}, as accepted", owners_of(all)),
            };
            let doubt = if verdict == Likely { ", in every simulated order; that is no proof" } else { "" };
            let loss =
                if failures > 1 { format!("{failures} domains ({domain}) at once") } else { format!("one {domain}") };
            format!("It survives the loss of any {loss}{accepted}{doubt}.")
        }
    }
}
