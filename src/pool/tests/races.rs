//! Single races between a controller and its hosts. The simulations meet each of them too rarely to guard it.

use serde_json::{Value, json};

use super::{CLUSTER, Fleet, read};
use crate::{
    model::{Name, NodeState, Placed, Relocated, Status},
    pool::{Assignments, Error, Evacuation, Selection, Sight, StopReason, withdrawals::STARTING_MS},
    wire,
};

const HOSTS: [&str; 3] = ["a", "b", "c"];

fn entry(host: &str, running: &[(&str, u8)]) -> Value {
    let lines = running.iter().map(|(name, cpu)| json!({"name": name, "resources": {"cpu": cpu}}));
    json!({"name": host, "capacity": {"cpu": 8}, "workloads": Vec::from_iter(lines)})
}

fn hosts() -> Fleet {
    Fleet::new(json!({"autoFailover": true}), HOSTS.map(|host| entry(host, &[])).into())
}

impl Fleet {
    fn hear(&mut self, host: &str, running: &[(&str, u8)]) {
        self.now += 1000;
        self.report(json!({"partial": true, "nodes": [entry(host, running)]})).unwrap();
    }

    fn keep(&mut self, name: &str, cpu: u8, host: &str) -> Name {
        let workload = json!({"name": name, "resources": {"cpu": cpu}, "nodes": [host]});
        self.allocate(&json!({"keepUntilReleased": true, "workloads": [workload]})).unwrap().id
    }

    /// `vm` runs on `a`.
    fn with_vm(mut self, cpu: u8) -> Self {
        self.keep("vm", cpu, "a");
        self.hear("a", &[("vm", cpu)]);
        self
    }

    fn drain(&mut self, host: &str) -> Relocated {
        let remove = Selection { nodes: vec![host.into()], ..Selection::default() };
        self.pool.evacuate(&CLUSTER, &Evacuation { remove, ..Default::default() }, &self.context()).unwrap()
    }

    fn reopen(&mut self, host: &str) {
        self.pool.uncordon(&CLUSTER, host, self.now).unwrap();
    }

    fn shift(&mut self, moves: Value) -> Result<Relocated, Error> {
        let request = read::<wire::MovesRequest>(&json!({"moves": moves})).into_model().unwrap();
        self.pool.move_workloads(&CLUSTER, &request, &self.context())
    }

    fn resize_vm(&mut self, cpu: u8) {
        let size = read::<wire::Resources>(&json!({"cpu": cpu})).0;
        self.pool.resize(&CLUSTER, "vm", &size, Sight::ALL, self.now).unwrap();
    }

    fn fence(&mut self, host: &str) {
        self.pool.set_node_state(&CLUSTER, host, NodeState::Offline, self.now).unwrap();
    }

    fn find(&self, name: &str) -> Placed {
        self.snapshot().workloads.into_iter().find(|it| it.workload.name == name).unwrap()
    }

    fn todo(&self, host: &str) -> Assignments {
        self.pool.cluster(&CLUSTER).unwrap().assignments(&host.into()).unwrap()
    }

    fn starts(&self, host: &str) -> Vec<Name> {
        self.todo(host).start.iter().map(|it| it.workload.name.clone()).collect()
    }
}

#[test]
fn an_uncordon_brings_a_reservation_home_however_often_it_was_called_back() {
    let mut fleet = hosts();
    let home = fleet.place(&json!({"name": "vm", "resources": {"cpu": 1}})).unwrap().placements[0].node.clone();
    for host in HOSTS.iter().cycle().take(9).flat_map(|other| [home.as_str(), other]) {
        fleet.drain(host);
        fleet.reopen(host);
        assert_eq!(fleet.find("vm").node, home, "after {host}");
    }
}

#[test]
fn a_start_goes_elsewhere_when_a_cancelled_migration_lands_in_its_room() {
    let mut fleet = hosts().with_vm(5);
    let to = fleet.drain("a").moves[0].to.clone();
    fleet.reopen("a");
    fleet.keep("new", 4, &to);
    fleet.hear("a", &[]);
    fleet.hear(&to, &[("vm", 5)]);
    let other = fleet.find("new").node;
    assert_eq!((fleet.find("vm").node == to, other == to), (true, false));
    fleet.hear(&to, &[("vm", 5)]);
    fleet.hear(&other, &[]);
    assert_eq!(fleet.starts(&other), ["new"]);
}

#[test]
fn a_workload_that_may_have_died_with_a_former_destination_restarts_once_no_other_can_be_starting_it() {
    let mut fleet = hosts();
    fleet.place(&json!({"name": "vm", "resources": {"cpu": 1}, "nodes": ["a"]})).unwrap();
    fleet.hear("a", &[("vm", 1)]);
    let first = fleet.drain("a").moves[0].to.clone();
    let second = fleet.drain(&first).moves[0].to.clone();
    fleet.reopen("a");
    fleet.fence(&second);
    for (wait, status) in [(0, Status::Running), (STARTING_MS, Status::Reserved)] {
        fleet.now += wait;
        fleet.hear(&first, &[]);
        fleet.hear("a", &[]);
        let vm = fleet.find("vm");
        assert_eq!((vm.node.as_str(), vm.workload.status), ("a", status));
    }
}

#[test]
fn an_uncordon_does_not_take_a_late_report_of_a_namesake_for_a_start() {
    let mut fleet = hosts();
    let vm = json!({"name": "vm", "resources": {"cpu": 1}, "nodes": ["a"]});
    let first = fleet.place(&vm).unwrap().id;
    fleet.now += 1000;
    let late =
        json!({"partial": true, "reportTime": wire::Timestamp::at(fleet.now), "nodes": [entry("a", &[("vm", 1)])]});
    fleet.now += 1000;
    fleet.pool.release(&first, fleet.now).unwrap();
    fleet.place(&vm).unwrap();
    fleet.drain("a");
    fleet.report(late).unwrap();
    fleet.reopen("a");
    fleet.hear("a", &[]);
    let vm = fleet.find("vm");
    assert_eq!((vm.node.as_str(), vm.workload.status), ("a", Status::Reserved));
}

#[test]
fn an_uncordon_leaves_alone_a_move_that_no_longer_fits_at_home() {
    let mut fleet = hosts().with_vm(2);
    fleet.hear("a", &[("vm", 2), ("stranger", 1)]);
    fleet.drain("a");
    fleet.resize_vm(7);
    fleet.hear("a", &[("vm", 2), ("stranger", 1), ("daemon", 2)]);
    fleet.reopen("a");
    assert_ne!(fleet.find("vm").node, "a");
    assert_eq!(fleet.find("stranger").node, "a");
}

#[test]
fn room_that_is_taken_from_released_preemptible_work_is_recorded_and_waited_for() {
    let mut fleet = hosts();
    let batch = json!({"name": "batch", "resources": {"cpu": 6}, "preemptible": true, "nodes": ["a"]});
    let id = fleet.place(&batch).unwrap().id;
    fleet.hear("a", &[("batch", 6)]);
    fleet.pool.release(&id, fleet.now).unwrap();
    let vm = json!({"name": "vm", "resources": {"cpu": 4}, "nodes": ["a"]});
    assert!(fleet.allocate(&json!({"preempt": true, "workloads": [vm]})).unwrap().evicted.is_empty());
    assert_eq!(crate::verify::audit(&fleet.snapshot()).overloads, [] as [String; 0]);
    assert!(fleet.starts("a").is_empty());
    fleet.hear("a", &[]);
    assert_eq!(fleet.starts("a"), ["vm"]);
}

#[test]
fn a_shrink_does_not_wait_on_a_node_that_is_over_its_limit() {
    let mut fleet = hosts().with_vm(6);
    fleet.hear("a", &[("vm", 6), ("stranger", 4)]);
    fleet.resize_vm(5);
    assert!(fleet.todo("a").resize.contains_key("vm"));
}

#[test]
fn a_copy_that_outlived_its_host_is_stopped_when_the_workload_is_sent_back_to_it() {
    let mut fleet = hosts().with_vm(2);
    fleet.fence("a");
    let survivor = fleet.find("vm").node;
    assert_eq!(fleet.starts(&survivor), ["vm"]);
    fleet.hear("a", &[("vm", 2)]);
    fleet.shift(json!([{"workload": "vm", "to": "a"}])).unwrap();
    fleet.hear("a", &[("vm", 2)]);
    assert_eq!(fleet.todo("a").stop.get("vm"), Some(&StopReason::Duplicate));
}

#[test]
fn a_host_that_returns_does_not_take_over_what_another_was_told_to_start() {
    let mut fleet = hosts().with_vm(2);
    let to = fleet.drain("a").moves[0].to.clone();
    fleet.reopen("a");
    fleet.hear("a", &[]);
    fleet.fence(&to);
    assert_eq!(fleet.starts("a"), ["vm"]);
    fleet.hear(&to, &[("vm", 2)]);
    assert_eq!(fleet.find("vm").node, "a");
    assert_eq!(fleet.todo(&to).stop.get("vm"), Some(&StopReason::Duplicate));
}

#[test]
fn a_second_copy_is_stopped_before_the_workload_migrates_onto_its_node() {
    let mut fleet = hosts().with_vm(2);
    fleet.hear("b", &[("vm", 2)]);
    fleet.shift(json!([{"workload": "vm", "to": "b"}])).unwrap();
    fleet.hear("b", &[("vm", 2)]);
    assert!(fleet.todo("a").migrate.is_empty());
    assert_eq!(fleet.todo("b").stop.get("vm"), Some(&StopReason::Duplicate));
    fleet.hear("b", &[]);
    assert!(fleet.todo("a").migrate.contains_key("vm"));
}

#[test]
fn a_released_copy_is_not_taken_for_a_successor_that_is_moved_onto_its_node() {
    let mut fleet = hosts();
    let first = fleet.keep("vm", 2, "a");
    fleet.pool.release(&first, fleet.now).unwrap();
    fleet.keep("vm", 4, "b");
    fleet.shift(json!([{"workload": "vm", "to": "a"}])).unwrap();
    fleet.hear("a", &[("vm", 2)]);
    assert_eq!(fleet.todo("a").stop.get("vm"), Some(&StopReason::Released));
}

#[test]
fn a_size_that_is_asked_for_again_on_a_move_is_still_owed() {
    let mut fleet = hosts().with_vm(1);
    fleet.resize_vm(2);
    fleet.shift(json!([{"workload": "vm", "to": "b", "resources": {"cpu": 2}}])).unwrap();
    fleet.hear("b", &[("vm", 1)]);
    assert!(fleet.todo("b").resize.contains_key("vm"));
}

#[test]
fn a_workload_that_restarts_smaller_is_not_migrated_by_its_second_move() {
    let mut fleet = hosts().with_vm(4);
    fleet.hear("b", &[("stranger", 5)]);
    let moves = json!([{"workload": "vm", "to": "b", "resources": {"cpu": 1}}, {"workload": "vm", "to": "c"}]);
    fleet.shift(moves).unwrap();
    assert!(fleet.todo("a").migrate.is_empty());
    assert!(fleet.todo("a").stop.contains_key("vm"));
}

#[test]
fn moves_that_end_where_they_began_cannot_resize() {
    let mut fleet = hosts().with_vm(1);
    let before = fleet.snapshot().workloads;
    let moves = json!([{"workload": "vm", "to": "b"}, {"workload": "vm", "to": "a", "resources": {"cpu": 3}}]);
    let error = fleet.shift(moves).unwrap_err();
    assert!(error.to_string().contains("resize it in place"), "{error}");
    assert_eq!(fleet.snapshot().workloads, before);
}

#[test]
fn a_released_copy_holds_its_room_beside_a_smaller_successor() {
    let mut fleet = hosts();
    let first = fleet.keep("vm", 6, "a");
    fleet.pool.release(&first, fleet.now).unwrap();
    fleet.keep("vm", 1, "a");
    fleet.keep("new", 4, "a");
    assert!(fleet.starts("a").is_empty());
    fleet.hear("a", &[]);
    assert_eq!(fleet.starts("a"), ["new", "vm"]);
}

#[test]
fn a_leftover_does_not_take_over_while_a_cancelled_migration_may_have_landed() {
    let mut fleet = hosts().with_vm(2);
    fleet.hear("c", &[("vm", 2)]);
    fleet.shift(json!([{"workload": "vm", "to": "b"}])).unwrap();
    fleet.pool.cordon(&CLUSTER, "a", fleet.now).unwrap();
    fleet.reopen("a");
    fleet.hear("a", &[]);
    assert_eq!(fleet.todo("c").stop.get("vm"), Some(&StopReason::Duplicate));
}
