//! What one line of a report makes of a workload. Fields that the line leaves out keep their values.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::claims::claims_after_report;
use crate::{
    engine::Cluster,
    model::{
        Cover, DEFAULT_TTL_SECONDS, Details, Gap, Move, Name, Placed, Policy, Recovery, ReportedWorkload, Resources,
        Shape, Status, Stray, Time, Workload, deadline,
    },
};

pub(super) struct Merger<'a> {
    engine: &'a Cluster,
    /// When the report was taken.
    now: Time,
    /// Only the report that creates a cluster may say that a workload is reserved.
    reads_status: bool,
    shapes: HashSet<Arc<Shape>>,
    blank: Workload,
    /// By their lines' kinship, the first new workloads that restart.
    firsts: HashMap<usize, Arc<Workload>>,
}

/// Why a line cannot stand: what is wrong with its `failoverNode`.
pub(super) struct BadSecondary(pub &'static str);

impl<'a> Merger<'a> {
    pub fn new(engine: &'a Cluster, now: Time, reads_status: bool) -> Self {
        let blank = Workload::new(Name::default(), Arc::default(), Status::Running);
        Self { engine, now, reads_status, shapes: HashSet::default(), blank, firsts: HashMap::default() }
    }

    /// The workload as it runs on `node`. If nothing is new, its record is the very same one.
    pub fn merge(
        &mut self,
        former: Option<&Placed>,
        line: &ReportedWorkload,
        node: &Name,
        is_node: impl Fn(&Name) -> bool,
    ) -> Result<Placed, BadSecondary> {
        let kinship = line.kinship().filter(|_| former.is_none());
        let (workload, secondary) = match kinship.and_then(|kinship| self.firsts.get(&kinship)) {
            Some(first) => (Arc::new(first.named(line.name.clone())), None),
            None => self.describe(former, line, node)?,
        };
        let failover = match workload.shape.recovery {
            Recovery::Restart => {
                kinship.inspect(|kinship| _ = self.firsts.entry(*kinship).or_insert_with(|| workload.clone()));
                match former {
                    Some(placed) => placed.failover.clone(),
                    None => line.failover.clone().filter(|hint| is_node(hint)),
                }
            }
            Recovery::Mirrored | Recovery::None => secondary,
        };
        let same_plan = former.filter(|placed| placed.failover == failover);
        // A snapshot's plans are taken as they are, and checked like any other, so that the same workloads keep
        // their cover where not all can have it.
        let is_planned = self.reads_status && line.covered == Some(true) && failover.is_some();
        let fresh = if is_planned { Cover::Covered } else { Cover::Uncovered(Gap::Unknown) };
        let cover = same_plan.map_or(fresh, |placed| placed.cover);
        let rare = line.rare.as_deref();
        let known = former.filter(|placed| placed.node == *node).map(|placed| &placed.devices);
        let devices = rare.and_then(|rare| rare.devices.as_ref()).or(known).cloned().unwrap_or_default();
        let planned = rare.and_then(|rare| rare.failover_devices.as_ref()).filter(|_| is_planned);
        let failover_devices =
            same_plan.map(|placed| &placed.failover_devices).or(planned).cloned().unwrap_or_default();
        Ok(Placed { workload, node: node.clone(), failover, cover, devices, failover_devices })
    }

    /// Its record, and a mirror's secondary.
    fn describe(
        &mut self,
        former: Option<&Placed>,
        line: &ReportedWorkload,
        node: &Name,
    ) -> Result<(Arc<Workload>, Option<Name>), BadSecondary> {
        let old = former.map_or(&self.blank, |placed| &placed.workload);
        let mut details = details(old.details(), line, self.now, self.reads_status);
        let queue = line.queue.as_ref().unwrap_or(&old.queue);
        let shape = match shape(&old.shape, line, &details, queue, self.engine.policy()) {
            None => old.shape.clone(),
            Some(shape) => self.shapes.get(&shape).cloned().unwrap_or_else(|| {
                let shared = self.engine.share(&Arc::new(shape));
                self.shapes.insert(shared.clone());
                shared
            }),
        };
        if shape.preemptible && !old.shape.preemptible {
            details.born = self.now;
        }
        let secondary = match shape.recovery {
            Recovery::Mirrored => secondary(former, line, node, &mut details)?,
            Recovery::Restart | Recovery::None => None,
        };
        let status = line.status.filter(|_| self.reads_status).unwrap_or(Status::Running);
        let unchanged =
            former.filter(|_| (&shape, status, queue, &details) == (&old.shape, old.status, &old.queue, old.details()));
        let workload = unchanged.map(|placed| placed.workload.clone()).unwrap_or_else(|| {
            let mut workload = Workload::new(line.name.clone(), shape, status);
            (workload.queue, workload.allocation) = (queue.clone(), old.allocation.clone());
            workload.expires_at =
                deadline(self.now, DEFAULT_TTL_SECONDS).filter(|_| status == Status::Reserved && !details.is_kept);
            workload.set_details(details);
            Arc::new(workload)
        });
        Ok((workload, secondary))
    }

    /// Whether [`Self::merge`] would keep this record and its plan, at any time and under any policy.
    pub fn leaves_alone(old: &Workload, line: &ReportedWorkload, policy: &Policy) -> bool {
        let names_a_place = line.failover.is_some() || line.rare.as_ref().is_some_and(|rare| rare.devices.is_some());
        !names_a_place
            && old.status == Status::Running
            && old.shape.recovery != Recovery::Mirrored
            && old.details().claims.is_empty()
            && line.queue.as_ref().is_none_or(|queue| *queue == old.queue)
            && shape(&old.shape, line, old.details(), &old.queue, policy).is_none()
            && (says_nothing_of(old.details(), line) || details(old.details(), line, 0, false) == *old.details())
    }
}

/// Saves making a copy of the details only to compare it.
fn says_nothing_of(old: &Details, line: &ReportedWorkload) -> bool {
    let is_settled = old.moving.is_none() && old.resizing_to.is_none();
    is_settled && line.labels.is_none() && line.resources_used.is_none() && line.server.is_none() && line.rare.is_none()
}

fn details(old: &Details, line: &ReportedWorkload, now: Time, reads_status: bool) -> Details {
    let server = line.server.as_ref().map(|given| given.over(old.server.as_ref()));
    let claims = match server.as_ref().zip(line.server.as_ref()) {
        Some((server, given)) => claims_after_report(old, server, given.state.is_some(), now),
        None => old.claims.clone(),
    };
    let is_shown =
        |size: &Resources| line.resources.as_ref().is_some_and(|reported| reported.positive().eq(size.positive()));
    Details {
        labels: line.labels.as_ref().unwrap_or(&old.labels).clone(),
        owner: line.owner_over(old.owner.as_ref()),
        resources_used: line.resources_used.as_ref().unwrap_or(&old.resources_used).clone(),
        server: server.or_else(|| old.server.clone()),
        claims,
        annotations: line.rare.as_ref().and_then(|it| it.annotations.as_ref()).unwrap_or(&old.annotations).clone(),
        is_kept: old.is_kept || (reads_status && line.is_kept),
        born: old.born,
        evicted: old.evicted || (reads_status && line.evicted),
        moving: None,
        resizing_to: old.resizing_to.clone().filter(|size| !is_shown(size)),
        released: old.released || (reads_status && line.released),
    }
}

/// The workload once its copy on `node` is the only one: as that copy's line said, with what the service itself
/// knows of it.
pub(super) fn take_over(former: &Placed, stray: &Stray, node: &Name, is_node: impl Fn(&Name) -> bool) -> Placed {
    let (said, old) = (stray.takeover.as_ref().unwrap_or(former), former.workload.details());
    let mut workload = Workload::clone(&said.workload);
    // The copy may be from before a resize.
    let own_size = &former.workload.shape.resources;
    let is_outdated = old.is_kept && !own_size.positive().eq(stray.resources.positive());
    let wanted = old.resizing_to.clone().or_else(|| is_outdated.then(|| own_size.clone()));
    let size = wanted.as_ref().map_or_else(|| stray.resources.clone(), |size| stray.resources.union_max(size));
    (workload.shape, workload.allocation) = (workload.shape.with_resources(size), former.workload.allocation.clone());
    workload.status = Status::Running;
    workload.edit_details(|details| {
        details.moving = None;
        (details.claims, details.resizing_to, details.released) = (old.claims.clone(), wanted, old.released);
    });
    let failover = said.failover.clone().filter(|failover| failover != node && is_node(failover));
    Placed { devices: stray.devices.clone(), ..Placed::unplanned(Arc::new(workload), node.clone(), failover) }
}

/// `None` if the line changes nothing in it.
fn shape(old: &Shape, line: &ReportedWorkload, details: &Details, queue: &Name, policy: &Policy) -> Option<Shape> {
    fn differs<T: PartialEq>(given: &Option<T>, old: &T) -> bool {
        given.as_ref().is_some_and(|given| given != old)
    }
    let changes = differs(&line.resources, &old.resources)
        || differs(&line.recovery, &old.recovery)
        || line.rare.as_deref().is_some_and(|rare| {
            (rare.replicated.is_some() && rare.replicated != old.replicated)
                || differs(&rare.node_selector, &old.rules.node_selector)
                || differs(&rare.node_affinity, &old.rules.node_affinity)
                || differs(&rare.tolerations, &old.rules.tolerations)
                || differs(&rare.anti_affinity, &old.anti_affinity)
                || differs(&rare.volumes, &old.rules.volumes)
                || (rare.scheduling.is_some() && rare.scheduling != old.scheduling)
                || differs(&rare.node_only, &old.node_only)
                || differs(&rare.preemptible, &old.preemptible)
                || differs(&rare.priority, &old.priority)
                || differs(&rare.unmodelled, &old.unmodelled)
        });
    changes.then(|| {
        let mut shape = line.shape_over(old, queue);
        policy.round_devices(&mut shape.resources);
        if let Some(size) = &details.resizing_to {
            shape.resources = shape.resources.union_max(size);
        }
        shape
    })
}

/// A mirror's secondary. One that an evacuation chose stands while reports still name the node that it replaces.
fn secondary(
    former: Option<&Placed>,
    line: &ReportedWorkload,
    node: &Name,
    details: &mut Details,
) -> Result<Option<Name>, BadSecondary> {
    if line.failover.as_ref() == Some(node) {
        return Err(BadSecondary("a mirrored workload's failoverNode must be another node than its own"));
    }
    let Some(former) = former.filter(|placed| placed.workload.shape.recovery == Recovery::Mirrored) else {
        return match (&line.failover, line.covered) {
            (None, None | Some(true)) => Err(BadSecondary("a mirrored workload needs failoverNode: its secondary")),
            (given, _) => Ok(given.clone()),
        };
    };
    let kept = former.failover.clone().filter(|secondary| secondary != node);
    let moving = former.workload.details().moving.as_ref();
    let vacated = moving.and_then(|moving| moving.from.as_ref().or(moving.former_secondary.as_ref()));
    if kept.is_some() && vacated.is_some() && line.failover.as_ref().is_none_or(|given| Some(given) == vacated) {
        details.moving = Some(Move::new(None, vacated.cloned(), Status::Running));
        return Ok(kept);
    }
    Ok(line.failover.clone().or(kept))
}
