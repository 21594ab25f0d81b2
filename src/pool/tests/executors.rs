//! A model of hosts that do as the ledger says, and whose reports come late, twice and out of order. No workload may
//! vanish, run twice, or come back from a release.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{one_in, pick},
    simulation::seeds,
};
use crate::{
    model::{DEFAULT, Name, Placed, Status},
    pool::{Error, Pool, Selection, withdrawals::STARTING_MS},
    store::{decode_effects, encode_effects},
    wire::Timestamp,
};

const HOSTS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Default)]
struct Host {
    is_dead: bool,
    has_ever_died: bool,
    running: BTreeSet<Name>,
    /// Sent, and not yet delivered for the last time.
    reports: Vec<Value>,
}

struct World {
    fleet: Fleet,
    rng: Rng,
    hosts: BTreeMap<&'static str, Host>,
    /// The allocation of each workload that its user still wants.
    wanted: BTreeMap<Name, Name>,
    /// Those of them that the ledger has seen running.
    confirmed: BTreeSet<Name>,
    released: BTreeSet<Name>,
    story: Vec<String>,
}

fn entry(host: &str, running: &BTreeSet<Name>) -> Value {
    let lines = Vec::from_iter(running.iter().map(|name| json!({"name": name, "resources": {"cpu": 1}})));
    json!({"name": host, "state": "ready", "capacity": {"cpu": 12}, "workloads": lines})
}

impl World {
    fn new(seed: u64) -> Self {
        let mut fleet = Fleet::new(json!({}), HOSTS.map(|host| entry(host, &BTreeSet::new())).into());
        fleet.now = 1_000_000_000;
        let (wanted, confirmed, released, story) = Default::default();
        let hosts = HOSTS.map(|host| (host, Host::default())).into();
        Self { fleet, rng: Rng::with_seed(seed), hosts, wanted, confirmed, released, story }
    }

    fn ledger(&self) -> BTreeMap<Name, Placed> {
        self.fleet.snapshot().workloads.into_iter().map(|placed| (placed.workload.name.clone(), placed)).collect()
    }

    fn runs_on(&self, name: &Name) -> Option<&'static str> {
        self.hosts.iter().find(|(_, host)| host.running.contains(name)).map(|(host, _)| *host)
    }

    fn stamped(&self, nodes: Vec<Value>) -> Value {
        json!({"partial": true, "reportTime": Timestamp::at(self.fleet.now), "nodes": nodes})
    }

    fn deliver(&mut self, report: Value) {
        self.story.push(format!("report of {} {}", report["reportTime"], report["nodes"]));
        let result = self.fleet.report(report);
        assert!(matches!(result, Ok(()) | Err(Error::StaleReport { .. })), "{result:?}");
    }

    /// The host stops what was released, and starts or fetches what is reserved on it.
    fn obey(&mut self, host: &'static str) {
        let ledger = self.ledger();
        let stops = |name: &Name| ledger.get(name).is_none_or(|placed| placed.workload.details().released);
        self.hosts.get_mut(host).unwrap().running.retain(|name| !stops(name));
        for (name, Placed { workload, .. }) in ledger.iter().filter(|(_, placed)| placed.node == host) {
            let is_moving = workload.details().moving.is_some();
            let is_late = !is_moving && workload.expires_at.is_some_and(|end| self.fleet.now >= end);
            if workload.status == Status::Running || is_late {
                continue;
            }
            if let Some(other) = self.runs_on(name) {
                assert!(other == host || is_moving, "{name} would run on {other} and {host}");
                self.hosts.get_mut(other).unwrap().running.remove(name);
            }
            self.hosts.get_mut(host).unwrap().running.insert(name.clone());
        }
        self.story.push(format!("{host} obeys, and runs {:?}", self.hosts[host].running));
    }

    fn place(&mut self) {
        let name = Name::from(format!("vm{}", self.rng.u32(..8)));
        let request =
            json!({"queue": "shop", "ttlSeconds": 30, "workloads": [{"name": name, "resources": {"cpu": 1}}]});
        // A controller uses a name again only once its last bearer has stopped.
        if self.runs_on(&name).is_none()
            && let Ok(allocated) = self.fleet.allocate(&request)
        {
            self.story.push(format!("place {name} on {}", allocated.placements[0].node));
            self.released.remove(&name);
            self.confirmed.remove(&name);
            self.wanted.insert(name, allocated.id);
        }
    }

    fn release(&mut self) {
        let name = Name::from(format!("vm{}", self.rng.u32(..8)));
        if let Some(id) = self.wanted.remove(&name) {
            self.story.push(format!("release {name}"));
            self.fleet.pool.release(&id, self.fleet.now).unwrap();
            self.released.insert(name);
        }
    }

    /// A host that dies is marked offline at once. It returns empty, once its work has been moved.
    fn die_or_return(&mut self, host: &'static str) {
        if !self.hosts[host].is_dead {
            let lost = std::mem::take(&mut self.hosts.get_mut(host).unwrap().running);
            let offline = pick(&mut self.rng, &[json!({"name": host}), entry(host, &lost)]);
            let dying = self.hosts.get_mut(host).unwrap();
            (dying.is_dead, dying.has_ever_died) = (true, true);
            let mut report = self.stamped(vec![offline]);
            report["nodes"][0]["state"] = json!("offline");
            self.deliver(report);
        } else if self.ledger().values().all(|placed| placed.node != host) {
            self.story.push(format!("{host} returns"));
            self.hosts.get_mut(host).unwrap().is_dead = false;
            // What died there unknown to the ledger is lost as with any reboot.
            let ledger = self.ledger();
            self.confirmed = (self.confirmed.iter())
                .filter(|name| {
                    self.runs_on(name).is_some()
                        || ledger.get(*name).is_some_and(|it| it.workload.status == Status::Reserved)
                })
                .cloned()
                .collect();
        }
    }

    fn step(&mut self) {
        self.fleet.now += 1000;
        let (host, now) = (pick(&mut self.rng, &HOSTS), self.fleet.now);
        let is_alive = !self.hosts[host].is_dead;
        match self.rng.u32(..40) {
            0..=3 => self.place(),
            4 | 5 => self.release(),
            6..=13 if is_alive => self.obey(host),
            14..=20 if is_alive => {
                let report = self.stamped(vec![entry(host, &self.hosts[host].running)]);
                self.hosts.get_mut(host).unwrap().reports.push(report);
            }
            21..=29 if !self.hosts[host].reports.is_empty() => {
                let reports = &mut self.hosts.get_mut(host).unwrap().reports;
                let index = self.rng.u32(..reports.len() as u32) as usize;
                let report = if one_in(&mut self.rng, 4) { reports[index].clone() } else { reports.remove(index) };
                self.deliver(report);
            }
            30..=32 => {
                let remove = Selection { nodes: vec![host.into()], ..Selection::default() };
                let moves = self
                    .fleet
                    .pool
                    .evacuate(
                        &CLUSTER,
                        &crate::pool::Evacuation { remove: remove.clone(), partial: true, ..Default::default() },
                        &self.fleet.context(),
                    )
                    .unwrap()
                    .moves;
                self.story.push(format!("evacuate {host}: {moves:?}"));
                assert!(moves.iter().all(|it| !self.released.contains(&it.workload)), "a released workload is moved");
            }
            33..=37 => {
                self.story.push(format!("uncordon {host}"));
                self.fleet.pool.uncordon(&CLUSTER, host, now).unwrap();
            }
            38 if !is_alive || one_in(&mut self.rng, 2) => self.die_or_return(host),
            39 => {
                let (state, revision) = (encode_effects(self.fleet.pool.dump()), self.fleet.pool.revision());
                self.fleet.pool = Pool::new(DEFAULT);
                self.fleet.pool.replay(decode_effects(&state).unwrap(), revision, now).unwrap();
                self.fleet.pool.cordon(&CLUSTER, host, now).unwrap();
                self.story.push(format!("restart, and cordon {host}"));
            }
            _ => {}
        }
    }

    fn check(&mut self) {
        let ledger = self.ledger();
        for (name, Placed { workload, .. }) in &ledger {
            assert_eq!(workload.queue, "shop", "{name} has lost its queue");
            if self.released.contains(name) {
                assert!(
                    workload.details().released && workload.status == Status::Running,
                    "{name} is back from its release"
                );
            } else {
                assert_eq!(workload.allocation.as_ref(), self.wanted.get(name), "{name} has lost its allocation");
                assert!(!workload.details().released, "{name} is taken for released");
            }
            if workload.status == Status::Running && self.runs_on(name).is_some() {
                self.confirmed.insert(name.clone());
            }
        }
        let gone: Vec<_> = self.wanted.keys().filter(|name| !ledger.contains_key(*name)).cloned().collect();
        for name in gone {
            assert!(self.runs_on(&name).is_none() && !self.confirmed.contains(&name), "{name} has vanished");
            // Its reservation expired, and a late report may still show that it ran for a while.
            self.wanted.remove(&name);
            self.hosts.values_mut().for_each(|host| host.reports.retain(|it| !it.to_string().contains(&*name)));
        }
    }

    /// Once all hosts have obeyed and been heard, the ledger is what runs. Only work that a cancelled move may have
    /// taken to a host that died can be `in_doubt`, until no other host can still be starting it.
    fn come_to_rest(&mut self, in_doubt: bool) {
        let alive: Vec<_> = HOSTS.into_iter().filter(|host| !self.hosts[host].is_dead).collect();
        for host in alive.iter().cycle().take(4 * alive.len()) {
            self.fleet.now += 1000;
            self.obey(host);
            self.deliver(self.stamped(vec![entry(host, &self.hosts[host].running)]));
            self.check();
        }
        let (ledger, withdrawals) = (self.ledger(), &self.fleet.pool.cluster(&CLUSTER).unwrap().withdrawals);
        let is_in_doubt = |name: &Name| {
            in_doubt
                && self.runs_on(name).is_none()
                && withdrawals.former_destinations(name).any(|host| self.hosts[host.as_str()].has_ever_died)
        };
        for host in alive {
            let here = ledger.iter().filter(|(_, it)| it.node == host && it.workload.status == Status::Running);
            let here = here.map(|(name, _)| name).filter(|name| !is_in_doubt(name));
            // A move to a host that has died waits for the next evacuation.
            let waits = |name: &&Name| ledger.get(*name).is_some_and(|placed| self.hosts[&*placed.node].is_dead);
            let running = self.hosts[host].running.iter().filter(|name| !waits(name));
            assert_eq!(Vec::from_iter(here), Vec::from_iter(running));
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.story.join("\n"));
        }
    }
}

#[test]
fn no_workload_vanishes_runs_twice_or_returns_from_a_release() {
    let mut stories = String::new();
    for seed in 0..5 * seeds() {
        let mut world = World::new(seed);
        world.story.push(format!("seed {seed}"));
        for _ in 0..40 + seed % 160 {
            world.step();
            world.check();
        }
        world.come_to_rest(true);
        world.fleet.now += STARTING_MS;
        world.come_to_rest(false);
        stories.extend(world.story.drain(..).filter(|_| seed < 200));
    }
    for event in ["Transfer", "release", "returns", "offline"] {
        assert!(stories.matches(event).count() > 20, "too few of: {event}");
    }
}
