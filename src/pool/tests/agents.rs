//! Hosts that do as their assignments say: report until that is acknowledged, read, obey, and start again. Reports are
//! delayed, repeated and lost, and so are replies. Nothing may run twice or overfill a host, and in the end all that is
//! wanted runs.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{one_in, pick},
    read,
    simulation::seeds,
};
use crate::{
    model::{DEFAULT, Name, NodeState, Status},
    pool::{Error, Evacuation, Pool, Selection, Sight},
    store::{decode_effects, encode_effects},
    wire::{self, Timestamp},
};

const HOSTS: [&str; 4] = ["a", "b", "c", "d"];
const CPUS: i128 = 8;

#[derive(Clone, Debug, PartialEq)]
struct Vm {
    cpu: i128,
    /// A device, and thousandths of it.
    gpu: Option<(u16, i128)>,
    /// It outlived its host's death, and does not run until the host has obeyed once.
    is_paused: bool,
}

#[derive(Clone, Debug)]
enum Order {
    Stop(Name),
    Migrate(Name, Name, Option<u16>),
    Resize(Name, i128),
    Start(Name, Vm),
}

#[derive(Default)]
enum Phase {
    #[default]
    Reporting,
    /// For the acknowledgement of the report with this time.
    Awaiting(Value),
    Reading,
    Obeying(Vec<Order>),
    Dead,
}

#[derive(Default)]
struct Host {
    phase: Phase,
    vms: BTreeMap<Name, Vm>,
    /// By how much its clock is behind.
    lag: i64,
}

struct World {
    fleet: Fleet,
    rng: Rng,
    hosts: BTreeMap<Name, Host>,
    network: Vec<Value>,
    /// Each with its allocation and the size that was last asked for.
    wanted: BTreeMap<Name, (Name, i128)>,
    story: Vec<String>,
}

fn entry(host: &str, vms: &BTreeMap<Name, Vm>) -> Value {
    let lines = vms.iter().map(|(name, vm)| {
        let (device, share) = vm.gpu.unzip();
        let size = json!({"cpu": vm.cpu as u64, "gpu": format!("{}m", share.unwrap_or(0))});
        json!({"name": name, "resources": size, "devices": {"gpu": Vec::from_iter(device)}})
    });
    json!({"name": host, "capacity": {"cpu": CPUS as u64, "gpu": 2}, "workloads": Vec::from_iter(lines)})
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let policy = json!({"autoFailover": true, "maxAutoFailoverDomains": 1 + seed % 2});
        let mut fleet = Fleet::new(policy, HOSTS.map(|host| entry(host, &BTreeMap::new())).into());
        fleet.now = 1_000_000_001;
        let hosts =
            HOSTS.map(|host| (host.into(), Host { lag: pick(&mut rng, &[0, 0, 2_500]), ..Host::default() })).into();
        Self { fleet, rng, hosts, network: Vec::new(), wanted: BTreeMap::new(), story: vec![format!("seed {seed}")] }
    }

    fn deliver(&mut self, report: Value, is_acknowledged: bool) {
        let (result, name) = (self.fleet.report(report.clone()), report["nodes"][0]["name"].as_str().unwrap());
        self.story.push(format!(
            "{} arrives of {name} at {}: {}",
            result.is_ok(),
            report["reportTime"],
            report["nodes"][0]["workloads"]
        ));
        assert!(matches!(result, Ok(()) | Err(Error::StaleReport { .. })), "{result:?}");
        let host = self.hosts.get_mut(name).unwrap();
        if is_acknowledged
            && result.is_ok()
            && matches!(&host.phase, Phase::Awaiting(time) if *time == report["reportTime"])
        {
            host.phase = Phase::Reading;
        }
    }

    fn orders(&self, host: &Name) -> Vec<Order> {
        let todo = self.fleet.pool.cluster(&CLUSTER).unwrap().assignments(host).unwrap();
        let todo = wire::Assignments::of(&todo, 0);
        let device = |devices: Option<&wire::Devices>| devices.map(|it| it.0["gpu"][0]);
        let starts = todo.start.iter().map(|it| {
            let size = &it.resources.as_ref().unwrap().0;
            let gpu = device(it.devices.as_deref()).map(|device| (device, size.amount("gpu").milli()));
            Order::Start(it.name.0.clone(), Vm { cpu: size.amount("cpu").milli() / 1000, gpu, is_paused: false })
        });
        (todo.stop.iter().map(|it| Order::Stop(it.workload.0.clone())))
            .chain(
                todo.migrate
                    .iter()
                    .map(|it| Order::Migrate(it.workload.0.clone(), it.to.0.clone(), device(it.devices.as_ref()))),
            )
            .chain(
                todo.resize
                    .iter()
                    .map(|it| Order::Resize(it.workload.0.clone(), it.resources.0.amount("cpu").milli() / 1000)),
            )
            .chain(starts)
            .collect()
    }

    fn obey(&mut self, name: &Name, order: Order) {
        self.story.push(format!("{name} obeys {order:?}"));
        let takes = |host: &Host| !matches!(host.phase, Phase::Dead) && host.vms.values().all(|vm| !vm.is_paused);
        let is_open = matches!(&order, Order::Migrate(_, to, _) if takes(&self.hosts[to]));
        let vms = &mut self.hosts.get_mut(name).unwrap().vms;
        match order {
            Order::Stop(workload) => drop(vms.remove(&workload)),
            Order::Resize(workload, cpu) => vms.get_mut(&workload).into_iter().for_each(|vm| vm.cpu = cpu),
            Order::Start(workload, vm) => drop(vms.entry(workload).or_insert(vm)),
            // A host that cannot migrate it stops it.
            Order::Migrate(workload, to, device) => {
                if let Some(vm) =
                    vms.remove(&workload).filter(|vm| is_open && !vm.is_paused && !one_in(&mut self.rng, 3))
                {
                    let gpu = device.zip(vm.gpu).map(|(device, (_, share))| (device, share));
                    self.hosts.get_mut(&to).unwrap().vms.insert(workload, Vm { gpu, ..vm });
                }
            }
        }
    }

    /// One step of a host's loop.
    fn act(&mut self, name: &Name, is_reliable: bool) {
        let is_lucky = is_reliable || !one_in(&mut self.rng, 4);
        let host = self.hosts.get_mut(name).unwrap();
        match &mut host.phase {
            Phase::Reporting | Phase::Awaiting(_) => {
                let time = json!(Timestamp::at(self.fleet.now - host.lag));
                let report = json!({"partial": true, "reportTime": time, "nodes": [entry(name, &host.vms)]});
                host.phase = Phase::Awaiting(time);
                self.network.extend((!is_reliable && one_in(&mut self.rng, 3)).then(|| report.clone()));
                if is_lucky {
                    let is_acknowledged = is_reliable || !one_in(&mut self.rng, 5);
                    self.deliver(report, is_acknowledged);
                }
            }
            Phase::Reading if is_lucky => {
                let orders = self.orders(name);
                self.story.push(format!("{name} reads {orders:?}"));
                // A host that is still marked offline has not been heard, and goes on reporting.
                let is_heard = !self.fleet.pool.cluster(&CLUSTER).unwrap().is_offline(name);
                self.hosts.get_mut(name).unwrap().phase =
                    if is_heard { Phase::Obeying(orders) } else { Phase::Reporting };
            }
            Phase::Obeying(orders) if !orders.is_empty() => {
                let order = orders.remove(0);
                self.obey(name, order);
            }
            Phase::Obeying(_) => {
                host.vms.values_mut().for_each(|vm| vm.is_paused = false);
                host.phase = Phase::Reporting;
            }
            Phase::Reading | Phase::Dead => {}
        }
    }

    fn command(&mut self) {
        let (name, host) = (Name::from(format!("vm{}", self.rng.u32(..10))), Name::from(pick(&mut self.rng, &HOSTS)));
        let (now, context, cpu) = (self.fleet.now, self.fleet.context(), self.rng.i128(1..5));
        let outcome = match self.rng.u32(..16) {
            0..=4 => {
                let size = json!({"cpu": cpu as u64, "gpu": pick(&mut self.rng, &["0", "0", "400m", "600m"])});
                let workload = json!({"name": name, "resources": size, "preemptible": one_in(&mut self.rng, 4)});
                let placed =
                    self.fleet.allocate(&json!({"keepUntilReleased": true, "preempt": true, "workloads": [workload]}));
                placed.map(|it| {
                    self.wanted.insert(name.clone(), (it.id, cpu));
                    format!("place {workload} {:?} evicting {:?}", it.placements, it.evicted)
                })
            }
            5 | 6 => {
                let id = self.wanted.remove(&name).unwrap_or_default().0;
                self.fleet.pool.release(&id, now).map(|_| format!("release {name}"))
            }
            7 | 8 if self.wanted.contains_key(&name) => {
                let size = read::<wire::Resources>(&json!({"cpu": cpu as u64})).0;
                self.fleet.pool.resize(&CLUSTER, &name, &size, Sight::ALL, now).map(|_| {
                    self.wanted.get_mut(&name).unwrap().1 = cpu;
                    format!("resize {name} to {cpu}")
                })
            }
            9..=12 => {
                let (other, is_resized) = (format!("vm{}", self.rng.u32(..10)), one_in(&mut self.rng, 5));
                let mut moves = vec![
                    json!({"workload": name, "to": host, "resources": is_resized.then(|| json!({"cpu": cpu as u64}))}),
                ];
                moves.extend(self.rng.bool().then(|| json!({"workload": other})));
                let request = read::<wire::MovesRequest>(&json!({"moves": moves})).into_model().unwrap();
                self.fleet.pool.move_workloads(&CLUSTER, &request, &context).map(|it| {
                    self.wanted.get_mut(&name).into_iter().filter(|_| is_resized).for_each(|wanted| wanted.1 = cpu);
                    format!("move {moves:?} {:?}", it.moves)
                })
            }
            13 => {
                let remove = Selection { nodes: vec![host.clone()], ..Selection::default() };
                let request = Evacuation { remove, partial: true, moves_unprotected: true, ..Default::default() };
                self.fleet
                    .pool
                    .evacuate(&CLUSTER, &request, &context)
                    .map(|it| format!("evacuate {host}: {:?}", it.moves))
            }
            _ => self.fleet.pool.uncordon(&CLUSTER, &host, now).map(|_| format!("uncordon {host}")),
        };
        assert!(!matches!(outcome, Err(Error::Inconsistent(_))), "{outcome:?}");
        self.story.extend(outcome.ok());
    }

    fn die_or_return(&mut self, name: &Name) {
        let host = self.hosts.get_mut(name).unwrap();
        if !matches!(host.phase, Phase::Dead) {
            let keeps_them = self.rng.bool();
            host.vms.retain(|_, vm| (vm.is_paused = true, keeps_them).1);
            host.phase = Phase::Dead;
            self.story.push(format!("{name} dies, and keeps {:?}", host.vms.keys()));
        } else if self.rng.bool() {
            host.phase = Phase::Reporting;
            self.story.push(format!("{name} returns"));
        } else {
            let warnings =
                self.fleet.pool.set_node_state(&CLUSTER, name, NodeState::Offline, self.fleet.now).unwrap().warnings;
            self.story.push(format!("{name} is marked offline {warnings:?}"));
        }
    }

    fn step(&mut self) {
        let host = Name::from(pick(&mut self.rng, &HOSTS));
        match self.rng.u32(..100) {
            0..=24 => self.command(),
            25..=30 if !self.network.is_empty() => {
                let index = self.rng.usize(..self.network.len());
                let report =
                    if one_in(&mut self.rng, 4) { self.network[index].clone() } else { self.network.remove(index) };
                self.deliver(report, true);
            }
            31 => self.die_or_return(&host),
            32..=45 if matches!(self.hosts[&host].phase, Phase::Dead) => self.die_or_return(&host),
            46 => {
                let (state, revision) = (encode_effects(self.fleet.pool.dump()), self.fleet.pool.revision());
                self.fleet.pool = Pool::new(DEFAULT);
                self.fleet.pool.replay(decode_effects(&state).unwrap(), revision, self.fleet.now).unwrap();
                self.story.push("the server restarts".into());
            }
            _ => self.act(&host, false),
        }
    }

    fn check(&mut self) {
        self.fleet.now += 1000;
        let mut running = BTreeMap::new();
        for (name, host) in self.hosts.iter().filter(|(_, host)| !matches!(host.phase, Phase::Dead)) {
            let live = || host.vms.iter().filter(|(_, vm)| !vm.is_paused);
            assert!(live().map(|(_, vm)| vm.cpu).sum::<i128>() <= CPUS, "{name} is overfull: {:?}", host.vms);
            for device in 0..2 {
                let shares = live().filter_map(|(_, vm)| vm.gpu).filter(|(own, _)| *own == device);
                assert!(
                    shares.map(|(_, share)| share).sum::<i128>() <= 1000,
                    "a device of {name} is overfull: {:?}",
                    host.vms
                );
            }
            live().for_each(|(workload, _)| {
                assert_eq!(running.insert(workload, name), None, "{workload} runs on {name} too")
            });
        }
        let ledger = BTreeMap::from_iter(
            self.fleet.snapshot().workloads.into_iter().map(|it| (it.workload.name.clone(), it.workload)),
        );
        // What is preemptible may be evicted at any time, and nothing else may go.
        self.wanted.retain(|name, (id, _)| {
            let known = ledger.get(name).filter(|it| it.allocation.as_ref() == Some(id) && !it.details().released);
            let is_preemptible =
                |line: &String| line.starts_with("place") && line.contains(&format!("\"{name}\",\"preemptible\""));
            let placement = self.story.iter().rfind(|line| is_preemptible(line)).unwrap();
            assert!(known.is_some() || placement.contains("\"preemptible\":true"), "{name} has vanished");
            known.is_some()
        });
        self.fleet.pool.take_batch();
        let ledger = self.ledger_in_words();
        if self.story.iter().rfind(|line| line.starts_with("  ledger")) != Some(&ledger) {
            self.story.push(ledger);
        }
    }

    fn ledger_in_words(&self) -> String {
        let state = self.fleet.pool.cluster(&CLUSTER).unwrap();
        let mut hosts = self.hosts.keys().map(|host| {
            let own = state.engine.workloads_on(host).map(|it| {
                let (workload, source) = (&it.workload, it.source().map(|it| format!("<{it}")).unwrap_or_default());
                let mark = if workload.status == Status::Reserved { "?" } else { "" };
                format!("{}{mark}{source}={}", workload.name, workload.shape.resources.amount("cpu").milli() / 1000)
            });
            let strays = state.record(host).unwrap().strays.iter().map(|it| format!("({})", it.name));
            format!(
                "{host}{}: {}",
                if state.engine.is_overfull(host) { " OVER" } else { "" },
                own.chain(strays).join(" ")
            )
        });
        format!("  ledger {}", hosts.join(" | "))
    }

    fn come_to_rest(&mut self) {
        self.network.clear();
        self.hosts
            .values_mut()
            .filter(|host| matches!(host.phase, Phase::Dead))
            .for_each(|host| host.phase = Phase::Reporting);
        self.story.push("all is calm".into());
        let is_done = |world: &Self| {
            let running =
                world.hosts.values().flat_map(|host| &host.vms).map(|(name, vm)| (name, vm.cpu, vm.is_paused));
            itertools::sorted(running).eq(world.wanted.iter().map(|(name, (_, cpu))| (name, *cpu, false)))
                && world.hosts.keys().all(|host| world.orders(host).is_empty())
        };
        for round in 0.. {
            assert!(round < 120, "{:?} is wanted", self.wanted);
            for host in HOSTS {
                self.act(&host.into(), true);
            }
            self.check();
            if round >= 12 && is_done(self) {
                break;
            }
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
fn a_released_copy_is_stopped_and_not_taken_for_its_successor_of_the_same_name() {
    let (mut world, host) = (World::new(0), Name::from("a"));
    let place = |fleet: &mut Fleet, cpu: u8| {
        let workload = json!({"name": "vm", "resources": {"cpu": cpu}, "nodes": ["a"]});
        fleet.allocate(&json!({"keepUntilReleased": true, "workloads": [workload]})).unwrap().id
    };
    let first = place(&mut world.fleet, 1);
    let start = world.orders(&host).remove(0);
    world.fleet.pool.release(&first, world.fleet.now).unwrap();
    world.obey(&host, start);
    let second = place(&mut world.fleet, 4);
    world.story.push(r#"place {"name":"vm","preemptible":false}"#.into());
    world.wanted.insert("vm".into(), (second, 4));
    world.come_to_rest();
    assert!(world.story.contains(&r#"a obeys Stop("vm")"#.to_owned()));
}

#[test]
fn obedient_hosts_run_each_workload_once_and_never_overfill() {
    let mut stories = String::new();
    for seed in 0..2 * seeds() {
        let mut world = World::new(seed);
        for _ in 0..60 + seed * 37 % 400 {
            world.step();
            world.check();
        }
        world.come_to_rest();
        stories.extend(world.story.drain(..).filter(|_| seed < 80));
    }
    for event in ["obeys Migrate", "obeys Resize", "obeys Stop", "marked offline", "returns", "restarts", "evacuate"] {
        assert!(stories.matches(event).count() > 20, "too few of: {event}");
    }
}
