//! What cannot be brought about through HTTP: bugs, batches of a chosen make-up, and stored plans that are wrong.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
    mpsc,
};

use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::{Clock, Error, Intent, Scope, Service, inbox::SMALLEST_EARLY_BATCH, load_pool, new_id, workers::cores};
use crate::{
    config::History,
    model::{Cover, DEFAULT, Effect, Name, Policy, Time},
    pool::{self, Context, Pool, Sight},
    store::{self, Append, Appended, Entry, Head, Store, Turn, encode_effects},
    telemetry::Metrics,
    verify, wire,
};

static POOL: Scope = Scope::Pool(DEFAULT);

fn start(store: &Store, clock: Clock, waiting_requests: usize) -> Service {
    Service::new(store.clone(), Arc::new(Metrics::new()), clock, History::default(), waiting_requests)
}

/// With its pool loaded, and room for this many waiting requests.
async fn start_with_room(store: &Store, requests: usize) -> Service {
    let service = start(store, Clock::System, requests);
    service.read(&POOL, |_, _| Ok(())).await.unwrap();
    service
}

/// Cluster `c` has three nodes of 4 cpu, and a workload of 3 on each of `a` and `b`.
async fn reported() -> (Service, Store, TempDir) {
    reported_by(Clock::System).await
}

async fn reported_by(clock: Clock) -> (Service, Store, TempDir) {
    let (store, dir) = store::tests::sqlite().await;
    let service = start(&store, clock, 8);
    let node = |name: &str, cpu: u8| json!({"name": name, "capacity": {"cpu": 4}, "workloads": [{"name": name, "resources": {"cpu": cpu}}]});
    let text = json!({"clusterId": "c", "nodes": [node("a", 3), node("b", 3), node("spare", 0)]}).to_string();
    let report = wire::read_report::<wire::Node>(text.as_bytes()).unwrap().0.into_model(&Policy::default()).unwrap();
    let preview = pool::Preview::of(&report);
    service.report(report, preview, Sight::default()).await.unwrap();
    (service, store, dir)
}

fn place(pool: &mut Pool, now: Time, name: &str) -> Result<(), pool::Error> {
    let text = json!({"workloads": [{"name": name, "resources": {"cpu": "1m"}}]}).to_string();
    let request = wire::read_strict::<wire::AllocationRequest>(text.as_bytes()).unwrap().into_model().unwrap();
    pool.allocate(&request, &Context::new(now, new_id(pool))).map(drop)
}

fn names(pool: &Pool) -> Vec<Name> {
    pool.cluster("c").unwrap().engine().workloads_after(None).map(|placed| placed.workload.name.clone()).collect()
}

/// Keeps the keeper busy until the sender is dropped, so that what is sent meanwhile forms one batch.
async fn hold_keeper(service: &Service) -> mpsc::Sender<()> {
    let ((release, released), (enter, mut entered)) = (mpsc::channel(), tokio::sync::mpsc::unbounded_channel());
    let released = Mutex::new(released);
    let hold = move |_: &mut Pool, _| Ok((enter.send(()), released.lock().unwrap().recv()));
    tokio::spawn(service.door(&DEFAULT).knock(Intent::Try, Arc::new(hold)).unwrap());
    entered.recv().await;
    release
}

fn send(service: &Service, name: &'static str) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
    let action = move |pool: &mut Pool, now| {
        place(pool, now, name)?;
        assert_ne!(name, "bug", "this panic is the test's own, after the pool has changed");
        Ok(())
    };
    service.door(&DEFAULT).knock(Intent::Write, Arc::new(action))
}

#[tokio::test]
async fn a_panic_while_deciding_costs_that_request_alone() {
    let (service, store, _dir) = reported().await;
    let hold = hold_keeper(&service).await;
    let [before, bug, after] = ["before", "bug", "later"].map(|name| send(&service, name).unwrap());
    drop(hold);
    assert!(matches!((before.await, bug.await, after.await), (Ok(()), Err(Error::Internal), Ok(()))));

    let expected = ["a", "b", "before", "later", "spare"];
    assert_eq!(service.read(&POOL, |pool, _| Ok(names(pool))).await.unwrap(), expected);
    assert_eq!(names(&load_pool(&store, &DEFAULT).await.unwrap()), expected);
    assert_eq!((service.shared.metrics.panics.get(), service.shared.metrics.reloads.get()), (1, 2));
}

#[tokio::test]
async fn reads_are_answered_while_the_keeper_is_busy_and_show_what_any_replica_has_stored() {
    let (service, store, _dir) = reported().await;
    let read = async || service.read(&POOL, |pool, _| Ok(names(pool))).await.unwrap();
    send(&service, "own").unwrap().await.unwrap();
    let hold = hold_keeper(&service).await;
    let queued = send(&service, "queued").unwrap();
    assert_eq!(read().await, ["a", "b", "own", "spare"]);

    let other = start(&store, Clock::System, 8);
    other.write(&POOL, |pool, now| place(pool, now, "foreign")).await.unwrap();
    assert_eq!(read().await, ["a", "b", "foreign", "own", "spare"]);
    assert!(matches!(service.read::<()>(&POOL, |_, _| panic!("the test's own")).await, Err(Error::Internal)));
    drop(hold);
    queued.await.unwrap();
    assert_eq!(read().await, ["a", "b", "foreign", "own", "queued", "spare"]);
    assert_eq!(service.shared.metrics.reloads.get(), 1);
}

#[tokio::test]
async fn a_panic_in_a_question_frees_its_thread() {
    let (service, _, _dir) = reported().await;
    let (lane, fork) = (&service.workers().questions, |pool: &Pool| pool.fork(None, Sight::ALL));
    for _ in 0..=cores() {
        let asking = service.ask::<()>((lane, Intent::Read), &POOL, fork, |_, _, _| panic!("the test's own"));
        assert!(matches!(asking.await, Err(Error::Internal)));
    }
    assert_eq!(service.ask((lane, Intent::Read), &POOL, fork, |copy, _, _| Ok(copy.revision())).await.unwrap(), 1);
}

#[tokio::test]
async fn an_evacuation_searches_outside_the_queue_and_its_retry_not_at_all() {
    let (service, _, _dir) = reported().await;
    let take_all_threads = async || {
        let mut slots = Vec::new();
        for _ in 0..cores() {
            slots.push(service.workers().evacuations.reserve().await.unwrap());
        }
        slots
    };
    // The spare has room for only one of the two workloads, and it takes a search to know that.
    let remove = pool::Selection { nodes: vec!["a".into(), "b".into()], ..Default::default() };
    let key = pool::Idempotency { caller: "me".into(), key: "k".into(), digest: "d".into() };
    let evacuate = || {
        service.evacuate(
            "c".into(),
            pool::Evacuation { remove: remove.clone(), partial: true, ..Default::default() },
            Sight::default(),
            Some(key.clone()),
        )
    };
    let (slots, mut evacuating) = (take_all_threads().await, Box::pin(evacuate()));
    tokio::select! {
        biased;
        _ = &mut evacuating => panic!("it searched in the queue"),
        placed = service.write(&POOL, |pool, now| place(pool, now, "meanwhile")) => placed.unwrap(),
    }
    drop(slots);
    let (answer, revision) = evacuating.await.unwrap();
    assert_eq!((answer.stranded.len(), revision), (1, 3));
    let _slots = take_all_threads().await;
    assert_eq!(evacuate().await.unwrap(), (answer, revision));
}

#[tokio::test]
async fn staleness_and_the_end_of_history_follow_the_clock() {
    const YEAR: Time = 365 * 24 * 3600 * 1000;
    let (hands, time) = tokio::sync::watch::channel(YEAR);
    let (service, store, _dir) = reported_by(Clock::Driven(time)).await;
    for (now, is_stale, samples) in [(YEAR, false, 1), (2 * YEAR, true, 0)] {
        hands.send(now).unwrap();
        assert_eq!(service.cluster("c".into(), Sight::default()).await.unwrap().stale, is_stale);
        let settled = async { while store.samples("c", YEAR, YEAR, 0, 9).await.unwrap().len() != samples {} };
        tokio::time::timeout(std::time::Duration::from_secs(60), settled).await.unwrap();
    }
}

#[tokio::test]
async fn requests_that_wait_are_bounded_share_a_commit_and_are_skipped_once_abandoned() {
    let (service, store, _dir) = reported().await;
    let hold = hold_keeper(&service).await;
    let [abandoned, waiting @ ..] = ["0", "1", "2", "3", "4", "5", "6", "7"].map(|name| send(&service, name).unwrap());
    assert!(matches!(send(&service, "8"), Err(Error::Overloaded)));
    drop((abandoned, hold));
    for answer in waiting {
        answer.await.unwrap();
    }
    assert_eq!(names(&load_pool(&store, &DEFAULT).await.unwrap())[..8], ["1", "2", "3", "4", "5", "6", "7", "a"]);
    assert!(store.entries(&DEFAULT, 1).await.unwrap().len() < 7);
}

#[tokio::test]
async fn stored_cover_that_does_not_hold_is_planned_afresh_before_it_is_shown() {
    let (_, store, _dir) = reported().await;
    let pool = load_pool(&store, &DEFAULT).await.unwrap();
    // One is sent to a node that is too full for it, and the other to its own.
    let misplanned = ["a", "b"].map(|name| {
        let mut placed = pool.cluster("c").unwrap().workload(name).unwrap();
        (placed.failover, placed.cover) = (Some("b".into()), Cover::Covered);
        Effect::Workload { cluster: "c".into(), name: name.into(), placed: Some(placed) }
    });
    let (base, head) = (store.head(&DEFAULT).await.unwrap(), Head { revision: 2, stamp: 2 });
    let entry = Entry { base, head, at: 0, payload: encode_effects(&misplanned) };
    let append = Append { entry, clusters: Vec::new(), in_use: None };
    assert_eq!(store.append(&DEFAULT, &append, None).await.unwrap(), Appended::Done);

    let judge = |pool: &Pool| {
        let cluster = pool.cluster("c").unwrap();
        let faults = verify::audit(&pool.snapshot_of(cluster)).broken_promises.len();
        (pool.revision(), faults, cluster.engine().uncovered_count())
    };
    assert_eq!(judge(&load_pool(&store, &DEFAULT).await.unwrap()), (2, 3, 0));
    let service = start(&store, Clock::System, 8);
    for _ in 0..2 {
        assert_eq!(service.read(&POOL, move |pool, _| Ok(judge(pool))).await.unwrap(), (3, 0, 0));
    }
    assert_eq!(judge(&load_pool(&store, &DEFAULT).await.unwrap()), (3, 0, 0));
    assert_eq!(service.shared.metrics.broken_promises.get(), 3);
}

/// Has a first placement wait for the store, and a whole batch decided meanwhile. Returns the store's turn, all
/// answers, and the count of decisions.
async fn run_ahead(service: &Service, store: &Store) -> (Turn, JoinSet<Result<(), Error>>, Arc<AtomicUsize>) {
    let (turn, mut answers) = (store.take_turn(&DEFAULT).await.unwrap(), JoinSet::new());
    let (decisions, (decide, mut decided)) = (Arc::<AtomicUsize>::default(), tokio::sync::mpsc::unbounded_channel());
    for batch in [0..1, 1..1 + SMALLEST_EARLY_BATCH] {
        for index in batch.clone() {
            let (decisions, decide) = (decisions.clone(), decide.clone());
            let action = move |pool: &mut Pool, now| {
                decisions.fetch_add(1, Ordering::Relaxed);
                let _ = decide.send(());
                place(pool, now, &format!("w{index}"))
            };
            answers.spawn(service.door(&DEFAULT).knock(Intent::Write, Arc::new(action)).unwrap());
        }
        for _ in batch {
            decided.recv().await;
        }
    }
    assert!(answers.try_join_next().is_none(), "an answer came before its commit");
    (turn, answers, decisions)
}

#[tokio::test]
async fn the_next_batch_is_decided_during_a_commit_and_stored_after_it() {
    let (_, store, _dir) = reported().await;
    let service = start_with_room(&store, 64).await;
    let (turn, answers, decisions) = run_ahead(&service, &store).await;
    store.release(turn).await.unwrap();
    assert!(answers.join_all().await.iter().all(Result::is_ok));
    assert_eq!(decisions.load(Ordering::Relaxed), 1 + SMALLEST_EARLY_BATCH);
    assert_eq!(names(&load_pool(&store, &DEFAULT).await.unwrap()).len(), 3 + 1 + SMALLEST_EARLY_BATCH);
}

#[tokio::test]
async fn both_batches_are_decided_again_if_another_replica_gets_in_first() {
    let (_, store, _dir) = reported().await;
    let service = start_with_room(&store, 64).await;
    let mut other = load_pool(&store, &DEFAULT).await.unwrap();
    let (turn, answers, decisions) = run_ahead(&service, &store).await;
    place(&mut other, 0, "w7").unwrap();
    let (base, head) = (store.head(&DEFAULT).await.unwrap(), Head { revision: other.revision(), stamp: 2 });
    let entry = Entry { base, head, at: 0, payload: encode_effects(&other.take_batch().effects) };
    let append = Append { entry, clusters: Vec::new(), in_use: None };
    assert_eq!(store.append(&DEFAULT, &append, Some(turn)).await.unwrap(), Appended::Done);

    let failures: Vec<_> = answers.join_all().await.into_iter().filter_map(Result::err).collect();
    assert!(matches!(&failures[..], [Error::Pool(pool::Error::NameTaken { workload, .. })] if workload == "w7"));
    assert_eq!(decisions.load(Ordering::Relaxed), 2 * (1 + SMALLEST_EARLY_BATCH));
    let stored = names(&load_pool(&store, &DEFAULT).await.unwrap());
    assert_eq!(stored.len(), 3 + 1 + SMALLEST_EARLY_BATCH);
    assert_eq!(service.read(&POOL, |pool, _| Ok(names(pool))).await.unwrap(), stored);
    assert_eq!(service.shared.metrics.reloads.get(), 1);
}
