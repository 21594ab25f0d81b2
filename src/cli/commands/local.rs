//! A cluster in this process, on the state machine that the server runs.

use super::{Result, args::Loaded, terminal};
use crate::{
    formats::{kubernetes::Context, width},
    model::{self, Snapshot, Time},
    pool::{ClusterState, Judgement, Pool, Sight},
    verify,
    wire::{UsageReport, WorkloadRequest, name_a_few},
};

/// No time passes, so nothing goes stale or expires.
pub const NOW: Time = 0;

pub struct Local {
    pool: Pool,
    pub name: model::Name,
    pub warnings: Vec<String>,
    pub context: Context,
    limits_width: bool,
}

impl Local {
    pub fn load(Loaded { report, mut warnings, context }: Loaded) -> Result<Self> {
        let _progress = terminal::progress("Planning failovers", None);
        let limits_width = width::binds(report.nodes.as_deref().unwrap_or_default());
        let report = UsageReport { report_time: None, partial: None, ..report }.into_model(&model::Policy::default())?;
        if report.nodes.as_ref().is_none_or(Vec::is_empty) {
            return Err(
                format!("cluster {} has no nodes, and totals cannot show what fits where", report.cluster).into()
            );
        }
        let mut pool = Pool::unrecorded(report.pool.clone());
        warnings.extend(pool.report(&report, Sight::ALL, NOW)?.warnings);
        Ok(Self { pool, name: report.cluster, warnings, context, limits_width })
    }

    pub fn judge(&mut self) -> Result<std::sync::Arc<Judgement>> {
        let _progress = terminal::progress("Rehearsing losses", None);
        Ok(self.pool.judge(&self.name)?)
    }

    pub fn cluster(&self) -> Result<&ClusterState> {
        Ok(self.pool.cluster(&self.name)?)
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.pool.snapshot_of(self.cluster()?))
    }

    /// Puts a new workload under the rules that reading the files gave to those in them.
    pub fn bind(&self, workload: &mut WorkloadRequest) {
        if self.limits_width {
            width::require(&mut workload.node_affinity, workload.resources.as_ref());
        }
    }

    /// A copy to change.
    pub fn fork(&self) -> Result<Pool> {
        Ok(self.pool.fork(Some(&self.name), Sight::ALL)?)
    }
}

/// Has the independent verifier go over the plans. Returns what is wrong even before any failure.
pub fn audit(snapshot: &Snapshot) -> Result<Vec<String>> {
    let findings = verify::audit(snapshot);
    if findings.broken_promises.is_empty() {
        return Ok(findings.overloads);
    }
    let faults = name_a_few(&findings.broken_promises);
    Err(format!("the verifier rejects the failover plan, which is a bug in Plimsoll: {faults}").into())
}
