//! A cluster, its nodes and its workloads.

use std::sync::Arc;

use super::Pages;
use crate::{
    model::{self, Name, Placed, RecoveryBy, Report, Resources},
    pool::{Preview, Sight},
    service::{Error, Scope, Service},
    wire::{Cluster, NodeLedger, Page, Paging, Policy, ReportReply, Search, WithRevision, Workload, WorkloadFilter},
};

pub enum NodeChange {
    Cordon,
    Uncordon,
    ForgetWorkloads,
}

impl Service {
    pub async fn report(&self, report: Report, mut preview: Preview, sight: Sight) -> Result<ReportReply, Error> {
        sight.require_cluster(&report.cluster)?;
        let kept = Arc::new(report);
        // A part at a time, so that other reads get their turn. Whatever fails here is left to the keeper.
        while let Some(first) = preview.next_node(&kept) {
            let (report, scope) = (kept.clone(), Scope::Pool(kept.pool.clone()));
            let finding = Box::pin(self.read(&scope, move |pool, _| Ok(pool.find_repeats(&report, first))));
            let Ok(Some(repeats)) = finding.await else { break };
            preview.add(repeats);
        }
        let preview = Arc::new(preview);
        let (report, previewed) = (kept.clone(), preview.clone());
        let reporting = self.create(&kept.pool, Some(kept.cluster.clone()), move |pool, now| {
            // Browsers and HTTP libraries drop such a segment from a path, however it is encoded.
            for (field, name) in [("clusterId", &report.cluster), ("pool", &report.pool)] {
                if [".", ".."].contains(&name.as_str()) && pool.cluster(&report.cluster).is_err() {
                    return Err(crate::pool::Error::invalid(
                        field,
                        format!("the name {name:?} cannot be written in a URL"),
                    ));
                }
            }
            let reported = pool.report_previewed((&report, &previewed), &sight, now)?;
            let reply = ReportReply {
                cluster: (&report.cluster).into(),
                pool: pool.name().into(),
                revision: pool.revision(),
                redundant: reported.redundant,
                warnings: reported.warnings,
            };
            Ok((reply, pool.cluster(&report.cluster)?.outlook().recovery_by))
        });
        let mut reply = reporting.await;
        if let Ok((reply @ ReportReply { redundant: None, .. }, RecoveryBy::Plan)) = &mut reply {
            let standing = self.standing(kept.cluster.clone(), Sight::ALL.clone()).await;
            reply.redundant = standing.ok().map(|standing| standing.redundant);
        }
        // Freeing a large report takes tens of milliseconds, for which neither the reply nor an async thread should wait.
        if kept.nodes.iter().flatten().take(2).count() > 1 || kept.totals.is_some() {
            tokio::task::spawn_blocking(move || drop((kept, preview)));
        }
        reply.map(|(reply, _)| reply)
    }

    pub async fn clusters(&self, paging: Paging, sight: Sight) -> Pages<Cluster> {
        let own = sight.clone();
        let reading = self.read_all(None, move |pool, now| {
            let view = pool.view(&own, now);
            paging.page(view.clusters().map(|it| Cluster::of(&view, it)), |cluster| &cluster.name)
        });
        let mut pages = reading.await?;
        self.fill_verdicts(pages.iter_mut().flat_map(|page| &mut page.items).collect(), &sight).await;
        Ok(pages)
    }

    pub async fn cluster(&self, name: Name, sight: Sight) -> Result<Cluster, Error> {
        let own = sight.clone();
        let mut cluster =
            self.read_cluster(name, move |pool, it, now| Ok(Cluster::of(&pool.view(&own, now), it))).await?;
        self.fill_verdicts(vec![&mut cluster], &sight).await;
        Ok(cluster)
    }

    pub async fn delete_cluster(&self, name: Name) -> Result<u64, Error> {
        self.write_cluster(name, |pool, name, now| pool.delete_cluster(name, now)).await
    }

    pub async fn policy(&self, cluster: Name) -> Result<Policy, Error> {
        self.read_cluster(cluster, |_, cluster, _| Ok(Policy::from(cluster.engine().policy()))).await
    }

    pub async fn set_policy(&self, cluster: Name, policy: model::Policy) -> Result<Policy, Error> {
        self.write_cluster(cluster, move |pool, name, now| {
            let revision = Some(pool.set_policy(name, &policy, now)?);
            let cluster = pool.cluster(name)?;
            let uncovered = cluster.judgement().map(|it| it.exposures.len()).filter(|count| *count > 0);
            let exposure = uncovered
                .map(|count| format!("the cluster is not redundant under this policy; uncovered workloads: {count}"));
            let warnings = Some(cluster.label_warning().into_iter().chain(exposure).collect());
            Ok(Policy { revision, warnings, ..Policy::from(&policy) })
        })
        .await
    }

    pub async fn nodes(
        &self,
        cluster: Name,
        search: Search,
        paging: Paging,
        sight: Sight,
    ) -> Result<Page<NodeLedger>, Error> {
        let matches = search.matcher();
        self.read_cluster(cluster, move |_, cluster, _| {
            let nodes = cluster.engine().nodes_after(paging.after()).filter(|node| matches(&node.name));
            Ok(paging.page(nodes.filter_map(|node| NodeLedger::of(cluster, &node.name, &sight).ok()), |it| &it.name))
        })
        .await
    }

    pub async fn node(&self, cluster: Name, node: Name, sight: Sight) -> Result<NodeLedger, Error> {
        self.read_cluster(cluster, move |_, cluster, _| NodeLedger::of(cluster, &node, &sight)).await
    }

    pub async fn change_node(
        &self,
        (cluster, node): (Name, Name),
        change: NodeChange,
        sight: Sight,
    ) -> Result<WithRevision<NodeLedger>, Error> {
        sight.require_all_queues()?;
        self.write_cluster(cluster, move |pool, cluster, now| {
            let revision = match change {
                NodeChange::Cordon => pool.cordon(cluster, &node, now)?,
                NodeChange::Uncordon => pool.uncordon(cluster, &node, now)?,
                NodeChange::ForgetWorkloads => pool.clear_node(cluster, &node, now)?,
            };
            Ok(WithRevision { value: NodeLedger::of(pool.cluster(cluster)?, &node, &sight)?, revision })
        })
        .await
    }

    pub async fn set_node_state(
        &self,
        (cluster, node): (Name, Name),
        state: model::NodeState,
        sight: Sight,
    ) -> Result<crate::wire::WithWarnings<NodeLedger>, Error> {
        sight.require_all_queues()?;
        sight.require_node(&node)?;
        self.write_cluster(cluster, move |pool, cluster, now| {
            let warnings = pool.set_node_state(cluster, &node, state, now)?.warnings;
            Ok(crate::wire::WithWarnings {
                value: NodeLedger::of(pool.cluster(cluster)?, &node, &sight)?,
                revision: pool.revision(),
                warnings,
            })
        })
        .await
    }

    pub async fn retire_node(&self, cluster: Name, node: Name) -> Result<u64, Error> {
        self.write_cluster(cluster, move |pool, cluster, now| pool.retire_node(cluster, &node, now)).await
    }

    pub async fn servers(
        &self,
        cluster: Name,
        selector: model::Selector,
        sight: Sight,
    ) -> Result<crate::wire::ServerCounts, Error> {
        self.read_cluster(cluster, move |pool, it, _| {
            Ok(crate::wire::ServerCounts::of(it.count_servers(&selector, &sight), pool.revision()))
        })
        .await
    }

    pub async fn workloads(
        &self,
        cluster: Name,
        (filter, search): (WorkloadFilter, Search),
        paging: Paging,
        sight: Sight,
    ) -> Result<Page<Placed>, Error> {
        let matches = search.matcher();
        self.read_cluster(cluster, move |_, cluster, _| {
            let engine = cluster.engine();
            let is_shown = |it: &Placed| sight.has(it) && filter.admits(it) && matches(&it.workload.name);
            let mut few = match (&filter.node, &filter.failover_node) {
                (Some(node), _) => engine.workloads_on(node).collect(),
                (None, Some(node)) => engine.workloads_relying_on(node),
                (None, None) => {
                    let all = engine.workloads_after(paging.after());
                    return Ok(paging.page(all.filter(is_shown), |placed| &placed.workload.name));
                }
            };
            few.sort_unstable_by(|a, b| a.workload.name.cmp(&b.workload.name));
            Ok(paging.page(few.into_iter().filter(is_shown), |placed| &placed.workload.name))
        })
        .await
    }

    pub async fn workload(&self, cluster: Name, name: Name, sight: Sight) -> Result<Workload, Error> {
        self.read_cluster(cluster, move |_, cluster, _| Ok(Workload::from(&sight.workload(cluster, &name)?))).await
    }

    pub async fn resize_workload(
        &self,
        (cluster, name): (Name, Name),
        changes: Resources,
        sight: Sight,
    ) -> Result<WithRevision<Workload>, Error> {
        self.write_cluster(cluster, move |pool, cluster, now| {
            let revision = pool.resize(cluster, &name, &changes, &sight, now)?;
            Ok(WithRevision { value: Workload::from(&pool.cluster(cluster)?.workload(&name)?), revision })
        })
        .await
    }

    pub async fn forget_workload(&self, cluster: Name, name: Name, sight: Sight) -> Result<u64, Error> {
        self.write_cluster(cluster, move |pool, cluster, now| {
            sight.workload(pool.cluster(cluster)?, &name)?;
            pool.forget_workload(cluster, &name, now)
        })
        .await
    }
}
