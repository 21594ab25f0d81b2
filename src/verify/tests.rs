//! The judge of every other test, judged: each fault that it can name is planted alone, and must be all that it finds.

use std::sync::Arc;

use super::audit;
use crate::{
    model::{
        AntiAffinity, Cover, Expression, FailureDomain, Gap, HostPort, Lifecycle, Node, NodeState, Operator, PeerTerm,
        Placed, Policy, Protocol, Recovery, Resources, Scheduling, Selector, Shape, Snapshot, Spread, Status, Taint,
        TaintEffect, Workload,
    },
    quantity::Amount,
};

fn cpu(cores: i64) -> Resources {
    Resources::from_iter([("cpu", Amount::from_units(cores))])
}

/// Nodes `a`, `b` and `c` of 8 cpu, in racks of their own. `x` on `a` and `y` on `b` take 4 and fail over to `c`.
struct Planted(Snapshot);

impl Planted {
    fn new() -> Self {
        let node = |name: &str| Node {
            labels: [("rack", name.into())].into_iter().collect(),
            ..Node::new(name.into(), cpu(8))
        };
        let workloads = [("x", "a"), ("y", "b")].map(|(name, node)| Placed {
            devices: Default::default(),
            failover_devices: Default::default(),
            workload: Arc::new(Workload::new(
                name.into(),
                Arc::new(Shape { resources: cpu(4), ..Shape::default() }),
                Status::Running,
            )),
            node: node.into(),
            failover: Some("c".into()),
            cover: Cover::Covered,
        });
        Self(Snapshot {
            cluster: "c".into(),
            pool: "p".into(),
            revision: 1,
            policy: Policy { failure_domain: FailureDomain::Label("rack".into()), ..Policy::default() },
            totals: None,
            outlook: Arc::default(),
            nodes: ["a", "b", "c"].map(|name| Arc::new(node(name))).into(),
            workloads: workloads.into(),
        })
    }

    fn node(&mut self, index: usize) -> &mut Node {
        Arc::make_mut(&mut self.0.nodes[index])
    }

    fn x(&mut self) -> &mut Placed {
        &mut self.0.workloads[0]
    }

    fn shape(&mut self, index: usize) -> &mut Shape {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0.workloads[index].workload).shape)
    }

    fn keep_apart(&mut self) {
        (0..2).for_each(|index| {
            self.shape(index).anti_affinity = vec![AntiAffinity { key: "k".into(), topology_key: None }]
        });
    }

    fn scheduling(&mut self, index: usize) -> &mut Scheduling {
        let blank = || Arc::new(Scheduling { namespace: crate::model::DEFAULT, ..Scheduling::default() });
        Arc::make_mut(self.shape(index).scheduling.get_or_insert_with(blank))
    }

    /// Labels these workloads, and returns the term that picks them.
    fn peers(&mut self, indices: &[usize]) -> PeerTerm {
        let labels: crate::model::Labels = [("app", "web".into())].into_iter().collect();
        for index in indices {
            Arc::make_mut(&mut self.0.workloads[*index].workload).edit_details(|it| it.labels = labels.clone());
        }
        let selector = Selector { labels, expressions: Vec::new() };
        PeerTerm { selector, namespaces: Vec::new(), topology_key: Some("rack".into()) }
    }

    /// `x` is spread with `y`, and fails over to the node of `y`.
    fn spread(&mut self, honors_taints: bool, min_domains: u32) {
        let PeerTerm { selector, topology_key, .. } = self.peers(&[0, 1]);
        let spread = Spread { selector, topology_key, max_skew: 1, min_domains, honors_affinity: true, honors_taints };
        self.scheduling(0).spread = vec![spread];
        self.node(2).labels.insert("rack".into(), "b".into());
        self.uncover_y();
    }

    /// `x` is released, on a node that has no room for it.
    fn stop_x(&mut self, preemptible: bool) {
        self.node(0).baseline = cpu(5);
        (self.shape(0).preemptible, self.shape(0).recovery) = (preemptible, Recovery::None);
        (self.x().failover, self.x().cover) = (None, Cover::Exempt);
        Arc::make_mut(&mut self.x().workload).edit_details(|it| it.released = true);
    }

    /// Leaves `x` alone with a plan.
    fn uncover_y(&mut self) {
        (self.0.workloads[1].failover, self.0.workloads[1].cover) = (None, Cover::Uncovered(Gap::Unknown));
    }
}

macro_rules! finds {
    ($($test:ident: $broken:expr, $overloads:expr, $plant:expr;)+) => {$(
        #[test]
        fn $test() {
            let (mut planted, plant): (_, fn(&mut Planted)) = (Planted::new(), $plant);
            plant(&mut planted);
            let (findings, expected): (_, [&[&str]; 2]) = (audit(&planted.0), [&$broken, &$overloads]);
            assert_eq!([findings.broken_promises, findings.overloads], expected);
        }
    )+};
}

const X_CANNOT: [&str; 1] = ["x cannot fail over from a to c"];
const X_IS_REPELLED: [&str; 1] = ["losing a makes x break pod anti-affinity"];
const X_SKEWS: [&str; 1] = ["losing a makes x break its spread"];
const A_OVERFILLS: [&str; 1] = ["losing a overfills c in cpu"];

finds! {
    nothing_in_a_sound_cluster: [], [], |_| {};
    nothing_in_an_exact_fit: [], [], |it| it.node(2).baseline = cpu(4);
    an_unknown_node: ["x names a node that does not exist"], [], |it| it.x().node = "gone".into();
    an_unknown_failover_node: ["x names a node that does not exist"], [], |it| it.x().failover = Some("gone".into());
    a_name_listed_twice: ["x is listed twice"], [], |it| it.0.workloads[1].workload = it.x().workload.clone();
    cover_without_a_node: ["x has no failover node"], [], |it| it.x().failover = None;
    an_exemption_that_is_not_due: ["x is neither covered nor listed as uncovered"], [], |it| it.x().cover = Cover::Exempt;
    a_reservation_against_its_rules: [], ["x may not run on a"], |it| {
        Arc::make_mut(&mut it.x().workload).status = Status::Reserved;
        it.shape(0).rules.node_selector.insert("rack".into(), "c".into());
    };
    a_node_over_capacity: [], ["a is over capacity in cpu"], |it| it.node(0).baseline = cpu(5);
    a_released_workload_without_room: [], ["a is over capacity in cpu"], |it| it.stop_x(false);
    a_released_preemptible_one_without_room: [], ["a is over capacity in cpu"], |it| it.stop_x(true);
    a_node_over_its_pod_slots: [], ["a is over capacity in pods"], |it| it.node(0).capacity.insert("pods".into(), Amount::ZERO);
    anti_affinity_broken_today: [], ["x and y break anti-affinity k in a"], |it| {
        it.keep_apart();
        it.uncover_y();
        it.0.workloads[1].node = "a".into();
    };
    a_cordoned_failover_node: X_CANNOT, [], |it| {
        it.uncover_y();
        it.node(2).state = NodeState::Cordoned;
    };
    a_failover_node_in_another_group: X_CANNOT, [], |it| it.node(0).group = "annex".into();
    a_failover_node_in_the_same_domain: X_CANNOT, [], |it| it.node(0).labels.insert("rack".into(), "c".into());
    a_failover_node_outside_the_selector: X_CANNOT, [], |it| it.shape(0).rules.node_selector.insert("rack".into(), "a".into());
    a_failover_node_outside_the_affinity: X_CANNOT, [], |it| {
        let values = ["c".into()].into_iter().collect();
        it.shape(0).rules.node_affinity = vec![vec![Expression { key: "rack".into(), operator: Operator::NotIn, values }]];
    };
    a_tainted_failover_node: X_CANNOT, [], |it| {
        it.uncover_y();
        it.node(2).taints = vec![Taint { key: "k".into(), value: "".into(), effect: TaintEffect::NoExecute }];
    };
    cover_for_work_that_is_down: X_CANNOT, [], |it| {
        it.node(0).state = NodeState::Offline;
        it.node(2).capacity = cpu(12);
    };
    a_failover_beside_a_workload_that_stays: ["losing a makes x break anti-affinity k"], [], |it| {
        it.keep_apart();
        it.x().failover = Some("b".into());
    };
    two_failovers_into_one_seat: ["losing a makes y break anti-affinity k"], [], |it| {
        it.keep_apart();
        it.node(1).labels.insert("rack".into(), "a".into());
    };
    a_failover_node_out_of_a_volumes_reach: X_CANNOT, [], |it| {
        let values = ["a".into()].into_iter().collect();
        it.shape(0).rules.volumes = vec![vec![vec![Expression { key: "rack".into(), operator: Operator::In, values }]]];
    };
    nothing_in_a_failover_within_the_domain_if_only_the_node_is_asked: [], [], |it| {
        it.node(0).labels.insert("rack".into(), "c".into());
        it.shape(0).node_only = true;
    };
    a_failover_onto_a_port_in_use: ["losing a makes x break host port 80"], [], |it| {
        (0..2).for_each(|index| it.scheduling(index).host_ports = vec![HostPort { protocol: Protocol::Tcp, port: 80 }]);
        it.x().failover = Some("b".into());
    };
    a_failover_beside_a_pod_that_it_avoids: X_IS_REPELLED, [], |it| {
        it.scheduling(0).anti_affinity = vec![it.peers(&[1])];
        it.x().failover = Some("b".into());
    };
    a_failover_beside_a_pod_that_avoids_it: X_IS_REPELLED, [], |it| {
        it.scheduling(1).anti_affinity = vec![it.peers(&[0])];
        it.x().failover = Some("b".into());
    };
    a_failover_beside_its_own_dead_pod: X_IS_REPELLED, [], |it| {
        it.scheduling(0).anti_affinity = vec![it.peers(&[0])];
        it.node(0).labels.insert("rack".into(), "c".into());
        it.shape(0).node_only = true;
    };
    nothing_beside_its_own_fenced_pod: [], [], |it| {
        it.scheduling(0).anti_affinity = vec![it.peers(&[0])];
        it.node(0).labels.insert("rack".into(), "c".into());
        (it.shape(0).node_only, it.scheduling(0).lifecycle) = (true, Some(Lifecycle::Fenced));
    };
    a_reservation_beside_a_pod_that_it_avoids: [], ["x breaks pod anti-affinity on a"], |it| {
        it.scheduling(0).anti_affinity = vec![it.peers(&[1])];
        it.uncover_y();
        it.0.workloads[1].node = "a".into();
        Arc::make_mut(&mut it.x().workload).status = Status::Reserved;
    };
    a_failover_away_from_the_pod_that_it_needs: ["losing a makes x break pod affinity"], [], |it| {
        it.scheduling(0).affinity = vec![it.peers(&[1])];
    };
    a_spread_that_a_dead_domain_caps: X_SKEWS, [], |it| it.spread(false, 1);
    nothing_in_a_spread_that_leaves_dead_nodes_out: [], [], |it| it.spread(true, 1);
    a_spread_with_too_few_domains_left: X_SKEWS, [], |it| it.spread(true, 2);
    a_failover_that_overfills: A_OVERFILLS, [], |it| {
        it.uncover_y();
        it.node(2).baseline = cpu(5);
    };
    failovers_that_overfill_together: A_OVERFILLS, [], |it| {
        it.node(1).labels.insert("rack".into(), "a".into());
        it.node(2).baseline = cpu(1);
    };
    a_failover_into_a_replicas_room: A_OVERFILLS, [], |it| {
        (it.shape(1).recovery, it.shape(1).replicated) = (Recovery::Mirrored, Some(vec!["cpu".into()]));
        it.node(2).baseline = cpu(1);
    };
    a_failover_into_room_kept_for_displaced_work: A_OVERFILLS, [], |it| {
        (it.node(1).state, it.0.workloads[1].cover) = (NodeState::Offline, Cover::DISPLACED);
        it.node(2).baseline = cpu(1);
    };
}
