//! Whether a cluster survives a loss, and what stands in the way. The command line and the dashboard show these words.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Name, Resources, Standing, Text, name_a_few, scalar::wire_enum, verdict::owners_of};
use crate::{
    engine::{Obstacle, about},
    model::{self, Gap, NodeState, Recovery, Time},
    pool::{Cause, ClusterState, Exposure, InLoss, Judgement, OwnerCase, Sight},
};

wire_enum!(Reason {
    NoEligibleNode = "no_eligible_node",
    NoRoom = "no_room",
    Unknown = "unknown",
    Displaced = "displaced",
    Pending = "pending",
    Unmodelled = "unmodelled",
});
wire_enum!(AnyOrder for model::AnyOrder { Proved = "proved", Likely = "likely", Fails = "fails" });

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Redundancy {
    #[serde(flatten)]
    pub standing: Standing,
    pub failure_domain: Name,
    /// What is wrong, by owner. The worst come first.
    pub risks: Vec<Risk>,
    /// Work that is down comes first.
    pub uncovered: Vec<Uncovered>,
    /// Only under `recoveryBy: scheduler`.
    pub any_order: Option<AnyOrder>,
    /// What the worst simulated order strands in each loss.
    pub at_risk: Vec<Affected>,
    /// What the scheduler would preempt to make room.
    pub casualties: Vec<Affected>,
    /// The owners that would lose replicas, and accept that.
    pub accepted: Vec<Text>,
    pub offline_nodes: Vec<Name>,
    /// The workloads with `recovery: none` on those.
    pub lost: Vec<Name>,
    /// What is good to know, and no fault.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    /// A workload that has no owner stands for itself.
    pub owner: Text,
    /// How many of its workloads are down, or would be in one loss or another.
    pub workloads: usize,
    /// The domains or nodes whose loss does it. Empty for work that is down now.
    pub domains: Vec<Text>,
    pub why: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    /// A domain, or one node of it.
    pub domain: Text,
    pub workloads: Vec<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Uncovered {
    pub workload: Name,
    /// Left out for pending work that fits nowhere.
    pub node: Option<Name>,
    pub owner: Option<Text>,
    pub reason: Reason,
    pub resources: Resources,
    /// For people.
    pub detail: String,
    /// What bars the nodes that come closest: `state`, `selector`, `taint`, `volume`, `port`, `anti_affinity`, `affinity`,
    /// `spread`, `no_other_domain`, `secondary` or `size`. In a long list of a large cluster, only the first entries have
    /// this and `shortfall`.
    pub rule: Option<String>,
    pub shortfall: Option<Shortfall>,
    /// What would help, for people.
    #[serde(default)]
    pub remedy: String,
}

/// What the closest node that the rules allow lacks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Shortfall {
    pub node: Name,
    pub resources: Resources,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub name: Text,
    pub replicas: usize,
    /// `null` unless it has declared that it accepts a loss.
    pub min_available: Option<u32>,
    /// The fewest replicas that run after any one loss and recovery.
    pub worst_case: usize,
}

impl From<OwnerCase> for Owner {
    fn from(OwnerCase { name, replicas, min_available, worst_case }: OwnerCase) -> Self {
        Self { name: Text(name), replicas, min_available, worst_case }
    }
}

impl Redundancy {
    /// With `uncovered` and `risks` of this workload alone, however far down the list it is.
    pub fn about(
        cluster: &ClusterState,
        judgement: Arc<Judgement>,
        (sight, now): (&Sight, Time),
        workload: &str,
    ) -> Self {
        let standing = Standing::of(cluster, &judgement.clone().within(sight), sight, now);
        let mut own = Arc::unwrap_or_clone(judgement);
        own.exposures.retain(|it| it.workload.name == workload);
        own.at_risk.iter_mut().for_each(|loss| loss.workloads.retain(|it| it.name == workload));
        own.at_risk.retain(|loss| !loss.workloads.is_empty());
        Self { standing, ..Self::of(cluster, Arc::new(own), (sight, now), 1) }
    }

    /// `limit` cuts the lists, and not the count.
    pub fn of(cluster: &ClusterState, judgement: Arc<Judgement>, (sight, now): (&Sight, Time), limit: usize) -> Self {
        let (engine, mut judgement) = (cluster.engine(), Arc::unwrap_or_clone(judgement.within(sight)));
        judgement.explain(engine, limit);
        let uncovered = Vec::from_iter(judgement.exposures.iter().take(limit).map(|it| Uncovered::of(it, sight)));
        let offline = || engine.nodes_after(None).filter(|node| node.state == NodeState::Offline);
        let lost = offline().flat_map(|node| engine.workloads_on(&node.name));
        let lost = lost.filter(|it| it.workload.shape.recovery == Recovery::None && sight.has(it));
        let affected = |losses: &[InLoss]| {
            let names = |it: &InLoss| it.workloads.iter().take(limit).map(|it| (&it.name).into()).collect();
            losses.iter().take(limit).map(|it| Affected { domain: (&it.loss).into(), workloads: names(it) }).collect()
        };
        Self {
            standing: Standing::of(cluster, &judgement, sight, now),
            failure_domain: Name(engine.policy().failure_domain.name().into()),
            risks: risks(&judgement, &uncovered, limit),
            uncovered,
            any_order: judgement.any_order().map(Into::into),
            at_risk: affected(&judgement.at_risk),
            casualties: affected(&judgement.casualties),
            accepted: judgement.accepted.iter().map(|workload| workload.owner_or_name().into()).collect(),
            offline_nodes: offline().map(|node| (&node.name).into()).collect(),
            lost: lost.map(|it| Name::from(&it.workload.name)).sorted_unstable().take(limit).collect(),
            notes: notes(cluster, &judgement, sight),
            warnings: warnings(cluster),
        }
    }
}

/// Where no node has the label, the verdict says so.
pub(super) fn warnings(cluster: &ClusterState) -> Vec<String> {
    cluster.label_warning().filter(|_| !cluster.lacks_domain_label()).into_iter().collect()
}

/// An owner's first uncovered workload speaks for it. One that has none may still be stranded by a scheduler.
fn risks(judgement: &Judgement, uncovered: &[Uncovered], limit: usize) -> Vec<Risk> {
    let verdict = |it: &Exposure| it.cause.verdict();
    let by_owner = judgement.exposures.iter().into_group_map_by(|it| (it.workload.owner_or_name(), verdict(it)));
    let stranded = judgement.at_risk.iter().flat_map(|it| it.workloads.iter().map(|workload| (workload, &it.loss)));
    let by_chance = stranded.into_group_map_by(|(workload, _)| workload.owner_or_name());
    let firsts = judgement.exposures.iter().zip(uncovered).unique_by(|(it, _)| it.workload.owner_or_name());
    let mut risks = Vec::from_iter(firsts.map(|(first, words)| {
        let all = &by_owner[&(first.workload.owner_or_name(), verdict(first))];
        let losses = all.iter().filter(|it| verdict(it) != model::Verdict::Down).filter_map(|it| it.loss.as_ref());
        let (why, remedy) = (words.detail.clone(), words.remedy.clone());
        let also = by_chance.get(first.workload.owner_or_name()).filter(|_| verdict(first) == model::Verdict::AtRisk);
        let also = also.into_iter().flatten().map(|(_, loss)| *loss);
        let domains = losses.sorted_unstable().chain(also).unique().map(Into::into).collect();
        (
            verdict(first),
            Risk { owner: first.workload.owner_or_name().into(), workloads: all.len(), domains, why, remedy },
        )
    }));
    let by_chance = by_chance.into_iter();
    let (why, remedy) = match judgement.is_about_several {
        true => ("what survives has no room for all of the lost work", "add nodes, or lower the policy's `failures`"),
        false => (
            "the scheduler can give the room that it needs to other work, or preempt it",
            "add a node that it can use, or give it a higher priority than the work that it competes with",
        ),
    };
    let is_told =
        |owner| [model::Verdict::Down, model::Verdict::AtRisk].iter().any(|it| by_owner.contains_key(&(owner, *it)));
    risks.extend(by_chance.filter(|(owner, _)| !is_told(*owner)).sorted_by_key(|(owner, _)| *owner).map(
        |(owner, all)| {
            let risk = Risk {
                owner: owner.into(),
                workloads: all.iter().map(|(workload, _)| &workload.name).unique().count(),
                domains: all.iter().map(|(_, loss)| *loss).dedup().map(Into::into).collect(),
                why: why.into(),
                remedy: remedy.into(),
            };
            (model::Verdict::AtRisk, risk)
        },
    ));
    risks.into_iter().sorted_by_key(|(verdict, _)| *verdict).take(limit).map(|(_, risk)| risk).collect()
}

fn notes(cluster: &ClusterState, judgement: &Judgement, sight: &Sight) -> Vec<String> {
    let pending = cluster.outlook().pending.iter().filter(|it| sight.has_queue(&it.queue));
    let (waiting, due): (Vec<_>, Vec<_>) = pending.partition(|it| it.shape.recovery == Recovery::None);
    let is_down = judgement.exposures.iter().any(|it| it.cause == Cause::Pending);
    let casualties = owners_of(judgement.casualties.iter().flat_map(|it| &it.workloads));
    let notes = [
        ("To make room after a loss, the scheduler would preempt", casualties),
        ("Nothing restarts these, as they have no controller", owners_of(&judgement.bare)),
        (
            "These come back only once their dead node is fenced, by deleting it or with the taint \
             node.kubernetes.io/out-of-service",
            owners_of(&judgement.fenced),
        ),
        ("Pending, and counted where they fit", owners_of(due.into_iter().filter(|_| !is_down))),
        (
            "Pending and only waiting their turn, so not counted",
            name_a_few(&waiting.iter().map(|it| &it.name).collect_vec()),
        ),
    ];
    notes.into_iter().filter(|(_, names)| !names.is_empty()).map(|(what, names)| format!("{what}: {names}.")).collect()
}

impl Uncovered {
    fn of(exposure: &Exposure, sight: &Sight) -> Self {
        const MORE_ROOM: &str = "add a node that it can use, or free room on one";
        let (Exposure { workload, cause, .. }, mut rule, mut shortfall) = (exposure, None, None);
        let (detail, remedy): (String, String) = match (&exposure.obstacle, cause) {
            (_, Cause::Silence) => (
                "its only room is on a node that has gone silent".into(),
                "have that node report, or mark it offline".into(),
            ),
            (_, Cause::Unmodelled) => {
                let rules = workload.shape.unmodelled.join("; ");
                (format!("not checked: {rules}"), "supply what is missing, or see to this rule yourself".into())
            }
            (_, Cause::Pending) => match exposure.refusal.as_ref().filter(|_| sight.queues.is_none()) {
                Some(refusal) => (format!("pending; of the nodes, {}", refusal.causes()), MORE_ROOM.into()),
                None => ("pending, and it fits on no node".into(), MORE_ROOM.into()),
            },
            (None, Cause::Gap(Gap::Displaced)) => ("its node is offline".into(), "evacuate its node".into()),
            (None, Cause::Gap(_)) => ("it has no failover node".into(), MORE_ROOM.into()),
            (Some(Obstacle::Displaced(Some(node))), _) => {
                (format!("its node is offline; room is kept on {node}"), "evacuate its node".into())
            }
            (Some(Obstacle::Displaced(None)), _) => {
                ("its node is offline, and no other has room".into(), MORE_ROOM.into())
            }
            (Some(Obstacle::NoSecondary), _) => {
                rule = Some("secondary");
                ("it has no secondary".into(), "give it a secondary".into())
            }
            (Some(Obstacle::Barred(rules, None)), _)
                if rules.last() == Some(&model::Rule::Selector) && workload.shape.rules.select_only_by_cpus() =>
            {
                rule = Some("size");
                let cpus = workload.shape.resources.amount("cpu").in_words("cpu");
                (
                    format!("no other node that it may use has {cpus} CPUs"),
                    "add a node that is large enough for it".into(),
                )
            }
            (Some(Obstacle::Barred(rules, secondary)), _) => {
                let last = about(rules.last().copied().unwrap_or(model::Rule::Domain));
                rule = Some(if secondary.is_some() { "secondary" } else { last.name });
                let subject = secondary.as_ref().map_or("every other node".into(), |node| format!("secondary {node}"));
                let causes = rules.iter().map(|rule| about(*rule).node_is).join(", or ");
                let detail =
                    if rules.is_empty() { "there is no other node".into() } else { format!("{subject} is {causes}") };
                (detail, if secondary.is_some() { "give it another secondary" } else { last.remedy }.into())
            }
            // What a node lacks follows from what the other queues hold there.
            (Some(Obstacle::Short(..)), _) if sight.queues.is_some() => {
                ("no node that it may use has room for it".into(), MORE_ROOM.into())
            }
            (Some(Obstacle::Short(node, missing, _)), _) if missing.is_empty() => {
                (format!("no plan was found, though {node} has room"), MORE_ROOM.into())
            }
            (Some(Obstacle::Short(node, missing, is_too_small)), _) => {
                shortfall = Some(Shortfall { node: node.into(), resources: Resources(missing.clone()) });
                rule = is_too_small.then_some("size");
                let (missing, larger) = (missing.in_words(), "add a node that is large enough for it".into());
                match is_too_small {
                    true => (format!("short of {missing} on {node}, which is too small"), larger),
                    false => {
                        (format!("short of {missing} on {node}"), format!("free that much on {node}, or add a node"))
                    }
                }
            }
        };
        Self {
            workload: (&workload.name).into(),
            node: exposure.node.as_ref().map(Into::into),
            owner: workload.details().owner.as_ref().map(Into::into),
            reason: match cause {
                Cause::Gap(Gap::NoEligibleNode) => Reason::NoEligibleNode,
                Cause::Gap(Gap::NoRoom) => Reason::NoRoom,
                Cause::Gap(Gap::Unknown) | Cause::Silence => Reason::Unknown,
                Cause::Gap(Gap::Displaced) => Reason::Displaced,
                Cause::Pending => Reason::Pending,
                Cause::Unmodelled => Reason::Unmodelled,
            },
            resources: Resources(workload.shape.resources.clone()),
            rule: rule.map(Into::into),
            detail,
            shortfall,
            remedy,
        }
    }
}
