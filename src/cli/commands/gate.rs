//! `check --apply`: the cluster before and after a deploy.

use std::collections::BTreeSet;

use serde::Serialize;
use smol_str::format_smolstr;

use super::{
    Result,
    args::Loaded,
    local::{Local, NOW},
    terminal::{Page, Tone},
    verdict::Checked,
};
use crate::{
    formats::kubernetes::Applied,
    pool::{self, Context},
    wire::{AllocationRequest, Verdict, Workload, WorkloadRequest, name_a_few},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deploy {
    verdict_before: Verdict,
    changes: Vec<String>,
    /// Pods without cover that have no room. One with cover makes the verdict `down`.
    pub misfits: Vec<String>,
}

pub fn judge(before: Loaded, mut after: Loaded, applied: Applied) -> Result<(Checked, Deploy)> {
    let before = Checked::of(&mut Local::load(before)?, None)?;
    after.warnings.extend(applied.warnings);
    let mut misfits = place_unprotected(&mut after, applied.unprotected)?;
    let checked = Checked::of(&mut Local::load(after)?, None)?;
    // A DaemonSet's pods are put on their nodes whatever is there.
    let known = BTreeSet::from_iter(&before.overloads);
    misfits.extend(checked.overloads.iter().filter(|it| !known.contains(it)).cloned());
    Ok((checked, Deploy { verdict_before: before.reply.standing.verdict, changes: applied.changes, misfits }))
}

/// The verdict passes over pending work that needs no cover, so these get their nodes first.
fn place_unprotected(cluster: &mut Loaded, workloads: Vec<Workload>) -> Result<Vec<String>> {
    if workloads.is_empty() {
        return Ok(Vec::new());
    }
    let (mut pool, mut misfits) = (Local::load(cluster.clone())?.fork()?, Vec::new());
    for (index, workload) in workloads.into_iter().enumerate() {
        let workloads = Some(vec![WorkloadRequest::like(workload.clone(), 1)]);
        let request = AllocationRequest { workloads, ignore_failover: Some(true), ..AllocationRequest::default() };
        match pool.allocate(&request.into_model()?, &Context::new(NOW, format_smolstr!("apply-{index}"))) {
            Ok(_) => {
                let node =
                    pool.cluster(&cluster.report.cluster_id)?.engine().workload(&workload.name).map(|it| it.node);
                let home = cluster.report.nodes.iter_mut().flatten().find(|it| Some(&it.name.0) == node.as_ref());
                home.into_iter().for_each(|home| home.workloads.get_or_insert_default().push(workload.clone()));
            }
            Err(pool::Error::Refused(_)) => misfits.push(format!("{} fits on no node", workload.name)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(misfits)
}

impl Deploy {
    pub fn draw_misfits(&self, page: &mut Page) {
        if !self.misfits.is_empty() {
            page.verdict(Tone::Bad, "DOES NOT FIT", name_a_few(&self.misfits));
        }
    }

    pub fn draw_changes(&self, page: &mut Page) {
        let unchanged = self.changes.is_empty().then(|| "No pod changes.".to_owned());
        let before = format!("Without the manifests the verdict is {}.", self.verdict_before);
        page.list("What changes", &Vec::from_iter(self.changes.iter().cloned().chain(unchanged).chain([before])));
    }
}
