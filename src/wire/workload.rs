//! A workload as it is reported, asked for and shown.

use std::sync::Arc;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    AntiAffinity, Devices, Invalid, Labels, Name, Resources, Scheduling, Term, Text, Toleration, Volume, each,
    json::{long_list, short_list},
    non_empty,
    scalar::wire_enum,
};
use crate::model::{self, Description, Placed, Port, RarelyReported, ReportedWorkload, Template, limits};

wire_enum!(Recovery for model::Recovery { Restart = "restart", Mirrored = "mirrored", None = "none" });
wire_enum!(Status for model::Status { Reserved = "reserved", Running = "running" });

wire_enum!(OwnDomain { Node = "node", Policy = "policy" });

/// Makes a workload claimable. In a report, a field that is left out keeps the value that it had.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Server {
    /// Any string. `Ready` can be claimed, and `Allocated` is in use.
    pub state: Option<Text>,
    pub address: Option<Text>,
    /// Any JSON values. They are handed on as they are.
    #[serde(default, deserialize_with = "super::loose::values")]
    pub ports: Option<Vec<serde_json::Value>>,
    pub deleting: Option<bool>,
    /// Seats, by name. In a reply, a count includes the seats that claims have taken since the last report.
    #[serde(default, deserialize_with = "counters")]
    pub counters: Option<BTreeMap<String, Counter>>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Counter {
    pub count: Option<u32>,
    pub capacity: Option<u32>,
}

fn counters<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<BTreeMap<String, Counter>>, D::Error> {
    #[derive(Deserialize)]
    struct Counters(#[serde(deserialize_with = "read")] model::SortedMap<Counter>);

    fn read<'de, D: serde::Deserializer<'de>>(input: D) -> Result<model::SortedMap<Counter>, D::Error> {
        super::scalar::read_map::<_, Name, _, _>(input, limits::COUNTERS, |counter: Counter| counter)
    }
    Ok(Option::<Counters>::deserialize(input)?
        .map(|all| all.0.iter().map(|(name, it)| (name.to_string(), *it)).collect()))
}

/// Serde's `flatten` would hide unknown keys, so the fields that reports and requests share come from here.
macro_rules! with_workload_fields {
    ($(#[$doc:meta])* pub struct $type:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[skip_serializing_none]
        #[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $type {
            $($own)*
            /// What it is promised.
            pub resources: Option<Resources>,
            pub queue: Option<Name>,
            pub labels: Option<Labels>,
            /// Measured use. It is shown, and never decides a fit.
            #[serde(alias = "resources_used")]
            pub resources_used: Option<Resources>,
            pub recovery: Option<Recovery>,
            /// What a mirror's secondary holds all the time. The default is `disk`.
            #[serde(default, deserialize_with = "short_list")]
            pub replicated: Option<Vec<Name>>,
            #[serde(alias = "node_selector")]
            pub node_selector: Option<Labels>,
            #[serde(default, alias = "node_affinity", deserialize_with = "short_list")]
            pub node_affinity: Option<Vec<Term>>,
            #[serde(default, deserialize_with = "short_list")]
            pub tolerations: Option<Vec<Toleration>>,
            #[serde(default, alias = "anti_affinity", deserialize_with = "short_list")]
            pub anti_affinity: Option<Vec<AntiAffinity>>,
            #[serde(default, deserialize_with = "short_list")]
            pub volumes: Option<Vec<Volume>>,
            #[schema(value_type = Option<Scheduling>)]
            pub scheduling: Option<Arc<Scheduling>>,
            /// What it is a replica of, such as its Deployment. Empty is nothing.
            pub owner: Option<Text>,
            /// `node` asks only to survive the loss of its node, in a cluster that is checked by rack or zone.
            #[serde(alias = "failure_domain")]
            pub failure_domain: Option<OwnDomain>,
            pub server: Option<Box<Server>>,
            /// It may use any free room, the failover reserve too, and gives way. It implies `recovery: none`.
            pub preemptible: Option<bool>,
            /// Higher ones get cover and room first, and are evicted last. The default is 0.
            pub priority: Option<i32>,
            /// Text that is kept for whoever starts it, and never read.
            pub annotations: Option<Labels>,
        }

        impl $type {
            /// Takes the shared fields out.
            fn take_description(&mut self) -> Result<Description, Invalid> {
                Ok(Description {
                    rare: self.take_rare()?,
                    resources: self.resources.take().map(|resources| resources.0),
                    queue: self.queue.take().map(|queue| queue.0),
                    labels: self.labels.take().map(|labels| labels.0),
                    resources_used: self.resources_used.take().map(|resources| resources.0),
                    recovery: self.recovery.map(Into::into),
                    server: self.server.take().map(|server| server.into_model().map(Box::new)).transpose()?,
                    ..Description::default()
                })
            }

            fn take_rare(&mut self) -> Result<Option<Box<RarelyReported>>, Invalid> {
                let of_volumes = self.volumes.iter().flatten().flat_map(|volume| &volume.node_affinity);
                let terms = self.node_affinity.iter().chain(of_volumes).flatten();
                if terms.flat_map(|term| &term.match_expressions).map(Vec::len).sum::<usize>() > limits::EXPRESSIONS {
                    return Err(Invalid::new("nodeAffinity", format!("more than {} expressions in all", limits::EXPRESSIONS)));
                }
                let scheduling = self.scheduling.take().map(|it| Arc::unwrap_or_clone(it).into_model(self.labels.as_ref().map(|it| &it.0)));
                if self.preemptible == Some(true) && self.recovery.is_some_and(|recovery| recovery != Recovery::None) {
                    return Err(Invalid::new("recovery", "a preemptible workload is not recovered; leave this out, or say `none`"));
                }
                let rare = RarelyReported {
                    preemptible: self.preemptible,
                    priority: self.priority,
                    annotations: self.annotations.take().map(|annotations| annotations.0),
                    owner: self.owner.take().map(|owner| owner.0),
                    volumes: self.volumes.take().map(|volumes| each("volumes", volumes, Volume::into_model)).transpose()?,
                    scheduling: scheduling.transpose().map_err(|fault| fault.within("scheduling"))?.map(Arc::new),
                    node_only: self.failure_domain.map(|domain| domain == OwnDomain::Node),
                    replicated: self.replicated.take().map(|names| names.into_iter().map(Into::into).collect()),
                    node_selector: self.node_selector.take().map(|labels| labels.0),
                    node_affinity: self.node_affinity.take().map(|terms| each("nodeAffinity", terms, Term::into_model)).transpose()?,
                    tolerations: self.tolerations.take().map(|list| list.into_iter().filter_map(Toleration::into_model).collect()),
                    anti_affinity: self.anti_affinity.take().map(AntiAffinity::normalise),
                    ..RarelyReported::default()
                };
                Ok((rare != RarelyReported::default()).then(|| Box::new(rare)))
            }
        }
    };
}

with_workload_fields! {
    /// A workload in a report or a reply. In a report, a field that is left out keeps the value that it had.
    pub struct Workload {
        pub name: Name,
        /// Set by the service.
        pub node: Option<Name>,
        /// Where it runs if its failure domain is lost. A report must give it for a mirror; otherwise it is a hint.
        #[serde(alias = "failover_node")]
        pub failover_node: Option<Name>,
        /// Read only from the report that creates the cluster.
        pub status: Option<Status>,
        /// Hard rules that its reader saw and could not express. With any, nothing is promised for it.
        #[serde(default, deserialize_with = "short_list")]
        pub unmodelled: Option<Vec<Text>>,
        /// The devices that it is on. A report may give them; otherwise the service chooses.
        pub devices: Option<Box<Devices>>,
        /// Whether the promise holds for it. Set by the service, as is the rest.
        pub covered: Option<bool>,
        pub allocation: Option<Name>,
        /// Its newest claim.
        pub claim: Option<Name>,
        /// What its claims have given, the newer over the older.
        #[serde(default, deserialize_with = "super::loose::value")]
        pub metadata: Option<serde_json::Value>,
        #[serde(alias = "failover_devices")]
        pub failover_devices: Option<Box<Devices>>,
        pub keep_until_released: Option<bool>,
        /// It was released to make room.
        pub evicted: Option<bool>,
        /// Its allocation was released, and it stays charged until its node stops listing it.
        pub released: Option<bool>,
        /// The node that it is moving from.
        pub moving_from: Option<Name>,
        /// The size that was asked for and that no report has shown yet.
        pub resizing_to: Option<Resources>,
    }
}

with_workload_fields! {
    /// One or more equal workloads to place.
    pub struct WorkloadRequest {
        /// The service makes one if it is left out. With `count` above 1, `-0`, `-1`, ... are appended.
        pub name: Option<Name>,
        #[schema(minimum = 1, maximum = 100_000)]
        pub count: Option<u64>,
        /// Restricts where it is placed now. A `restart` workload may still fail over anywhere.
        #[serde(default, deserialize_with = "long_list")]
        pub nodes: Option<Vec<Name>>,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResizeRequest {
    /// Resources that are left out keep their values.
    pub resources: Resources,
}

impl Server {
    fn into_model(self) -> Result<model::ReportedServer, Invalid> {
        let ports = self.ports.map(|ports| Vec::from_iter(ports.iter().map(|port| Port(port.to_string().into()))));
        if let Some(index) = ports.iter().flatten().position(|port| port.0.len() > limits::TEXT_CHARS) {
            let detail = format!("longer than {} bytes", limits::TEXT_CHARS);
            return Err(Invalid::new(format!("server.ports[{index}]"), detail));
        }
        let (state, address) = (self.state.map(Into::into), self.address.map(Into::into));
        let counters = self.counters.into_iter().flatten().map(|(name, it)| (name, (it.count, it.capacity))).collect();
        Ok(model::ReportedServer { counters, state, address, ports, deleting: self.deleting })
    }
}

pub(super) fn ports(ports: &[Port]) -> Vec<serde_json::Value> {
    ports.iter().map(|port| serde_json::from_str(&port.0).unwrap_or_default()).collect()
}

impl Workload {
    pub fn into_model(mut self) -> Result<ReportedWorkload, Invalid> {
        self.take_line(Arc::new)
    }

    pub(super) fn take_line(&mut self, keep: fn(Description) -> Arc<Description>) -> Result<ReportedWorkload, Invalid> {
        let mut description = Description {
            evicted: self.evicted.unwrap_or(false),
            is_kept: self.keep_until_released.unwrap_or(false),
            status: self.status.map(Into::into),
            covered: self.covered,
            released: self.released.unwrap_or(false),
            ..self.take_description()?
        };
        if let Some(rules) = self.unmodelled.take() {
            description.rare.get_or_insert_default().unmodelled = Some(rules.into_iter().map(Into::into).collect());
        }
        if self.devices.is_some() || self.failover_devices.is_some() {
            let rare = description.rare.get_or_insert_default();
            [rare.devices, rare.failover_devices] =
                [self.devices.take(), self.failover_devices.take()].map(|it| it.map(|it| it.into_model()));
        }
        let (name, failover) = (std::mem::take(&mut self.name).0, self.failover_node.take().map(Into::into));
        Ok(ReportedWorkload { name, failover, description: keep(description) })
    }
}

impl From<&Placed> for Workload {
    fn from(placed: &Placed) -> Self {
        Self {
            node: Some((&placed.node).into()),
            failover_node: placed.failover.as_ref().map(Into::into),
            status: Some(placed.workload.status.into()),
            covered: Some(placed.is_covered()),
            devices: Devices::unless_empty(&placed.devices).map(Box::new),
            failover_devices: Devices::unless_empty(&placed.failover_devices).map(Box::new),
            ..Self::from(&*placed.workload)
        }
    }
}

impl From<&model::Workload> for Workload {
    fn from(workload: &model::Workload) -> Self {
        let (shape, details, (node, failover_node, status, covered)) =
            (&workload.shape, workload.details(), Default::default());
        Self {
            name: (&workload.name).into(),
            node,
            failover_node,
            status,
            covered,
            unmodelled: non_empty(shape.unmodelled.iter().map(Into::into)),
            volumes: non_empty(shape.rules.volumes.iter().map(Volume::of)),
            scheduling: shape.scheduling.as_deref().map(|scheduling| Arc::new(scheduling.into())),
            owner: details.owner.as_ref().map(Into::into),
            failure_domain: shape.node_only.then_some(OwnDomain::Node),
            allocation: workload.allocation.as_ref().map(Into::into),
            claim: details.claims.last().map(|claim| (&claim.id).into()),
            metadata: super::claim::metadata(&details.claims),
            devices: None,
            failover_devices: None,
            keep_until_released: details.is_kept.then_some(true),
            evicted: details.evicted.then_some(true),
            preemptible: shape.preemptible.then_some(true),
            priority: (shape.priority != 0).then_some(shape.priority),
            annotations: Labels::unless_empty(&details.annotations),
            released: details.released.then_some(true),
            moving_from: details.moving.as_ref().and_then(|moving| moving.from.as_ref()).map(Into::into),
            resizing_to: details.resizing_to.clone().map(Resources),
            resources: Some(Resources(shape.resources.clone())),
            queue: Some((&workload.queue).into()),
            labels: Labels::unless_empty(&details.labels),
            resources_used: (!details.resources_used.is_empty()).then(|| Resources(details.resources_used.clone())),
            recovery: Some(shape.recovery.into()),
            replicated: shape.replicated.as_ref().map(|names| names.iter().map(Into::into).collect()),
            node_selector: Labels::unless_empty(&shape.rules.node_selector),
            node_affinity: non_empty(shape.rules.node_affinity.iter().map(|term| Term::of(term))),
            tolerations: non_empty(shape.rules.tolerations.iter().map(Into::into)),
            anti_affinity: non_empty(shape.anti_affinity.iter().map(Into::into)),
            server: details.server.as_ref().map(|server| {
                Box::new(Server {
                    state: Some((&server.state).into()),
                    address: server.address.as_ref().map(Into::into),
                    ports: non_empty(ports(&server.ports)),
                    deleting: Some(server.deleting),
                    counters: (!server.counters.is_empty()).then(|| {
                        let all =
                            server.counters.names().filter_map(|name| Some((name.to_string(), details.counter(name)?)));
                        all.map(|(name, it)| (name, Counter { count: Some(it.count), capacity: Some(it.capacity) }))
                            .collect()
                    }),
                })
            }),
        }
    }
}

impl WorkloadRequest {
    /// Where the workload runs now is left out.
    pub fn like(workload: Workload, count: u64) -> Self {
        Self {
            name: Some(workload.name),
            count: Some(count),
            nodes: None,
            resources: workload.resources,
            queue: workload.queue,
            labels: workload.labels,
            resources_used: None,
            recovery: workload.recovery,
            replicated: workload.replicated,
            node_selector: workload.node_selector,
            node_affinity: workload.node_affinity,
            tolerations: workload.tolerations,
            anti_affinity: workload.anti_affinity,
            volumes: workload.volumes,
            scheduling: workload.scheduling,
            owner: workload.owner,
            failure_domain: workload.failure_domain,
            server: workload.server,
            preemptible: workload.preemptible,
            priority: workload.priority,
            annotations: workload.annotations,
        }
    }
    /// `queue` is the request's, which the workload's own overrides.
    pub(super) fn into_model(mut self, queue: &model::Name) -> Result<Template, Invalid> {
        let count =
            usize::try_from(self.count.unwrap_or(1)).ok().filter(|count| (1..=limits::GANG_SIZE).contains(count));
        let count = count.ok_or_else(|| Invalid::new("count", format!("must be from 1 to {}", limits::GANG_SIZE)))?;
        if let Some(name) = self.name.as_ref().filter(|_| count > 1) {
            format!("{name}-{}", count - 1)
                .parse::<Name>()
                .map_err(|fault| Invalid::new("name", format!("with its suffix, {fault}")))?;
        }
        let workload = self.take_description()?.into_workload(Default::default(), queue);
        Ok(Template {
            name: self.name.map(Into::into),
            count,
            workload,
            nodes: self.nodes.map(|names| names.into_iter().map(Into::into).collect()),
        })
    }
}
