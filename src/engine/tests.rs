use super::{
    state::{Assumptions, Bindings},
    *,
};
use crate::{
    model::{Resources, Shape, Status},
    quantity::Amount,
};

fn memory(amount: i128) -> Resources {
    Resources::from_iter([(Name::from("memory"), Amount::from_milli(amount))])
}

fn three_nodes(bind: fn(&Shape) -> Bindings) -> Cluster {
    let mut cluster = Cluster(State::new(Policy::default(), bind));
    ["a", "b", "c"].into_iter().for_each(|name| cluster.put_node(Arc::new(Node::new(name.into(), memory(10)))));
    cluster
}

fn gang(count: usize) -> Vec<Member> {
    let shape = Arc::new(Shape { resources: memory(4), ..Shape::default() });
    let workload = |index| Arc::new(Workload::new(format!("w{index}").into(), shape.clone(), Status::Reserved));
    (0..count).map(|index| Member::new(workload(index), None)).collect()
}

#[test]
fn a_rule_that_allows_no_assumption_gets_the_same_room_and_no_proof() {
    let wary = |shape: &Shape| Bindings {
        assumptions: Assumptions { cached: false, monotone: false, symmetric: false, independent: false },
        ..rules::bind(shape)
    };
    for (mut cluster, is_proven) in [(three_nodes(rules::bind), true), (three_nodes(wary), false)] {
        assert_eq!(cluster.place(&gang(5), Strategy::Balanced).unwrap_err().proven, is_proven);
        assert_eq!(cluster.place(&gang(4), Strategy::Balanced).unwrap().len(), 4);
    }
}

#[test]
fn rolling_back_undoes_edits_of_nodes_and_of_the_policy() {
    let mut cluster = three_nodes(rules::bind);
    cluster.place(&gang(2), Strategy::Balanced).unwrap();
    let mut untouched = cluster.clone();
    let mark = cluster.mark();
    cluster.put_node(Arc::new(Node::new("a".into(), memory(1))));
    cluster.put_node(Arc::new(Node::new("d".into(), memory(50))));
    cluster.remove_node("c");
    cluster.set_policy(Policy { soft_on_failover: vec!["memory".into()], ..Policy::default() });
    cluster.settle(Effort::Thorough);
    cluster.roll_back(mark);
    let [after, expected] = [&mut cluster, &mut untouched].map(|it| {
        let spots = [&gang(5)[2..], &gang(4)[2..]].map(|members| it.place(members, Strategy::Balanced));
        (it.nodes().cloned().collect::<Vec<_>>(), it.workloads().collect::<Vec<_>>(), spots)
    });
    assert_eq!(after, expected);
}
