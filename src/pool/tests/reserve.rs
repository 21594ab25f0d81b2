//! Preemption, the line, seats and meters.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{CLUSTER, Fleet, count, random::pick, read, simulation::seeds};
use crate::{
    model::{DEFAULT, Meter, Name, Resources},
    pool::{Allocated, Error, Pool, Sight},
    quantity::Amount,
    store::{decode_effects, encode_effects},
    wire,
};

fn fleet(domain: &str, sizes: &[u32]) -> Fleet {
    let nodes = sizes
        .iter()
        .zip(0..)
        .map(|(cpu, index)| json!({"name": format!("n{index}"), "capacity": {"cpu": cpu, "disk": 9}}));
    Fleet::new(json!({"failureDomain": domain}), nodes.collect())
}

impl Fleet {
    fn ask(&mut self, queue: &str, mut workload: Value, flag: &str) -> Result<Allocated, Error> {
        workload["resources"] = json!({"cpu": workload["resources"]});
        self.now += 1;
        let result = self.allocate(&json!({"queue": queue, "workloads": [workload], flag: true}));
        self.pool.tick(self.now).unwrap();
        result
    }

    fn configure(&mut self, queue: &str, settings: Value) {
        self.pool
            .put_queue(&queue.into(), &read::<wire::QueueRequest>(&settings).into_model().unwrap(), self.now)
            .unwrap();
    }

    fn let_go(&mut self, id: &str) {
        self.pool.release(id, self.now).unwrap();
        self.pool.tick(self.now).unwrap();
    }

    fn held(&self, queue: &str) -> i128 {
        self.pool.view(Sight::ALL, 0).queue_summary(&queue.into()).unwrap().usage.allocated().amount("cpu").milli()
            / 1000
    }
}

const PLAIN: &str = "keepUntilReleased";

fn spot(cpu: u32, priority: i32) -> Value {
    json!({"resources": cpu, "preemptible": true, "priority": priority})
}

#[test]
fn the_lowest_and_then_the_newest_give_way_and_no_more_than_must() {
    let mut fleet = fleet("none", &[6, 4]);
    let on = |node: &str, mut workload: Value| (workload["nodes"] = json!([node]), workload).1;
    let lines = [("n0", 2, 1), ("n0", 2, 0), ("n0", 2, 0), ("n1", 4, 2)];
    let names = lines.map(|(node, cpu, priority)| {
        fleet.ask("q", on(node, spot(cpu, priority)), PLAIN).unwrap().placements[0].workload.clone()
    });
    assert!(fleet.ask("q", spot(2, 0), "preempt").is_err(), "an equal priority evicts nothing");
    let evicted = [2, 2, 2, 2].map(|cpu| fleet.ask("q", json!({"resources": cpu}), "preempt").unwrap().evicted);
    assert_eq!(evicted, [2, 1, 0, 3].map(|index| vec![names[index].clone()]));
}

#[test]
fn a_failover_goes_where_it_evicts_nothing_if_it_can() {
    let mut fleet = fleet("node", &[4, 4, 4]);
    let placed = fleet.ask("q", json!({"resources": 3}), PLAIN).unwrap().placements[0].clone();
    let workload = json!({"resources": 4, "preemptible": true, "nodes": [placed.failover]});
    fleet.ask("q", workload, PLAIN).unwrap();
    let answer = fleet.what_if(vec![placed.node.clone()]);
    assert_eq!((answer.moves.len(), answer.evicted.len()), (1, 0));
    fleet.ask("q", spot(4, -1), PLAIN).unwrap();
    assert_eq!(fleet.what_if(vec![placed.node]).evicted.len(), 1);
}

#[test]
fn queues_that_evict_each_other_come_to_rest_with_their_guarantees() {
    for seed in 0..seeds() {
        let (mut rng, mut fleet) = (Rng::with_seed(seed), fleet("none", &[24]));
        let queues = ["shop", "batch", "lab"].map(|queue| (queue, rng.u32(..9), rng.u32(1..4), rng.i32(0..3)));
        queues.iter().for_each(|(queue, min, ..)| fleet.configure(queue, json!({"min": {"cpu": min}})));
        let mut round = || {
            queues
                .iter()
                .filter(|(queue, _, cpu, priority)| fleet.ask(queue, spot(*cpu, *priority), "preempt").is_ok())
                .count()
        };
        assert!((0..100).any(|_| round() == 0), "seed {seed} goes round in circles");
        // What is above the others' guarantees may be too little for one more whole workload.
        let is_honoured = |(queue, min, ..): &(&str, u32, u32, i32)| fleet.held(queue) + 6 >= i128::from(*min);
        assert!(queues.iter().all(is_honoured), "seed {seed}");
    }
}

#[test]
fn guarantees_beyond_the_load_line_are_shown() {
    let mut fleet = fleet("node", &[8, 8]);
    ["shop", "lab"].iter().for_each(|queue| fleet.configure(queue, json!({"min": {"cpu": 5}})));
    let short = fleet.pool.view(Sight::ALL, 0).queue_summary(&"lab".into()).unwrap().min_shortfall;
    assert_eq!(short.amount("cpu"), Amount::from_units(2));
}

#[test]
fn a_gang_that_needs_cover_starts_however_small_jobs_churn() {
    for seed in 0..seeds() {
        let (mut rng, mut fleet) = (Rng::with_seed(seed), fleet("node", &[8; 5]));
        let small = |fleet: &mut Fleet, rng: &mut Rng| {
            fleet.ask(pick(rng, &["big", "small"]), json!({"resources": 1}), PLAIN).ok()
        };
        let mut held =
            std::collections::VecDeque::from_iter(std::iter::from_fn(|| small(&mut fleet, &mut rng)).map(|it| it.id));
        let gang = fleet.ask("big", json!({"resources": 8, "count": 2}), "wait").unwrap().id;
        assert!(fleet.place(&json!({"resources": {"disk": 1}})).is_ok(), "work that needs none of that room goes on");
        let starts = (0..2 * held.len()).any(|_| {
            fleet.let_go(&held.pop_front().unwrap());
            held.extend(std::iter::from_fn(|| small(&mut fleet, &mut rng)).map(|it| it.id));
            fleet.pool.waiting(&gang).is_none()
        });
        assert!(starts && fleet.is_redundant(), "seed {seed}");
    }
}

#[test]
fn busy_queues_get_room_by_weight_and_a_line_has_a_limit() {
    let mut fleet = fleet("none", &[60]);
    let blocker = fleet.ask("other", json!({"resources": 60}), PLAIN).unwrap().id;
    for (queue, weight) in [("one", 1), ("second", 2), ("triple", 3)] {
        fleet.configure(queue, json!({"weight": weight, "maxWaiting": 40}));
        (0..40).for_each(|_| drop(fleet.ask(queue, json!({"resources": 1}), "wait").unwrap()));
    }
    assert!(matches!(fleet.ask("one", json!({"resources": 1}), "wait"), Err(Error::LineFull(_))));
    fleet.let_go(&blocker);
    assert_eq!(["one", "second", "triple"].map(|queue| fleet.held(queue)), [10, 20, 30]);
    assert_eq!(count(&fleet.forecast(json!({"workload": {"resources": {"cpu": 1}}}))), 0);
}

#[test]
fn the_first_in_line_gathers_quota_too() {
    let mut fleet = fleet("none", &[60]);
    fleet.configure("q", json!({"max": {"cpu": 4}}));
    let held = [2, 2].map(|cpu| fleet.ask("q", json!({"resources": cpu}), PLAIN).unwrap().id);
    assert!(matches!(fleet.ask("q", json!({"resources": 5}), "wait"), Err(Error::QuotaExceeded(it)) if it.is_never));
    let large = fleet.ask("q", json!({"resources": 4}), "wait").unwrap().id;
    fleet.let_go(&held[0]);
    assert!(fleet.ask("q", json!({"resources": 2}), PLAIN).is_err());
    fleet.let_go(&held[1]);
    assert!(fleet.pool.allocation(&large).is_ok());
}

#[test]
fn a_meter_is_the_integral_at_every_moment_that_can_be_read() {
    for seed in 0..seeds() {
        let (mut rng, mut meter, mut changes, mut now) =
            (Rng::with_seed(seed), Meter::default(), Vec::new(), 1_700_000_000_000);
        for _ in 0..300 {
            now += pick(&mut rng, &[700, 30_000, 1_000_000, 50_000_000, 400_000_000]);
            let amount = rng.i128(1..5_000_000);
            meter.add(&Resources::from_iter([("cpu", Amount::from_milli(amount))]), 1, now);
            changes.push((now, amount));
        }
        for _ in 0..200 {
            let ago = pick(&mut rng, &[1, 7_000_000, 250_000_000, 30_000_000_000]);
            let time = Meter::readable(now - rng.i64(0..ago), now).unwrap();
            let exact: i128 = changes.iter().map(|(since, amount)| amount * i128::from(time - since).max(0)).sum();
            assert_eq!(meter.total(time, now).amount("cpu").milli(), exact / 1000, "seed {seed}");
        }
        assert!(meter.former.len() < 600);
    }
}

#[test]
fn a_parent_is_billed_for_the_time_that_it_had_a_child_and_a_checkpoint_keeps_that() {
    let mut fleet = fleet("none", &[60]);
    fleet.configure("org", json!({}));
    fleet.configure("team", json!({"parent": "org"}));
    fleet.now = 59_999;
    let id = fleet.ask("team", json!({"resources": 2}), PLAIN).unwrap().id;
    fleet.now = 70_000;
    fleet.configure("team", json!({}));
    let (stored, revision) = (encode_effects(fleet.pool.dump()), fleet.pool.revision());
    (fleet.pool, fleet.now) = (Pool::new(DEFAULT), 90_000);
    fleet.pool.replay(decode_effects(&stored).unwrap(), revision, 75_000).unwrap();
    fleet.let_go(&id);
    let bills = fleet.pool.statement((None, None), Sight::ALL, 500_000).unwrap().queues;
    let seconds =
        Vec::from_iter(bills.iter().map(|(queue, _, held)| (queue.clone(), held.amount("cpu").milli() / 1000)));
    assert_eq!(seconds, [(Name::from("org"), 20), ("team".into(), 60)]);
}

#[test]
fn seats_count_until_a_report_includes_them_or_their_claim_ends() {
    let server = |count: u32| {
        let line = json!({"name": "s", "recovery": "none", "server": {"state": "Allocated", "counters": {"seats": {"count": count, "capacity": 6}}}});
        json!({"name": "n", "capacity": {"cpu": 1}, "workloads": [line]})
    };
    let mut fleet = Fleet::new(json!({}), vec![server(1)]);
    let take = |fleet: &mut Fleet, seats: u32| {
        let request =
            json!({"take": {"seats": seats}, "selectors": [{"state": "Allocated"}], "metadata": {"party": seats}});
        fleet
            .pool
            .claim(&read::<wire::ClaimRequest>(&request).into_model().unwrap(), &fleet.context())
            .map(|held| held.id)
    };
    let shown =
        |fleet: &Fleet| json!(wire::Workload::from(&fleet.pool.cluster(&CLUSTER).unwrap().workload("s").unwrap()));
    let (first, second) = (take(&mut fleet, 2).unwrap(), take(&mut fleet, 3).unwrap());
    assert_eq!(shown(&fleet)["metadata"], json!({"party": 3}));
    fleet.report(json!({"nodes": [server(3)]})).unwrap();
    fleet.pool.release_claim(&first, 0).unwrap();
    assert!(take(&mut fleet, 1).is_err(), "the first claim's seats are in the count now");
    fleet.pool.release_claim(&second, 0).unwrap();
    assert_eq!(shown(&fleet)["server"]["counters"]["seats"]["count"], 3);
}
