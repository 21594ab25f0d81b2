//! One suite for both backends.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::*;
use crate::model::{Effect, Name, Pulse, Time};

pub async fn sqlite() -> (Store, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", dir.path().join("test.db").display());
    (Store::open(&url, Access::Serve, 4).await.unwrap().0, dir)
}

async fn postgres() -> Store {
    let shared = std::env::var("PLIMSOLL_TEST_POSTGRES_URL").expect("scripts/test sets it");
    let name = format!("store_{:016x}", fastrand::u64(..));
    let mut connection = PgConnection::connect(&shared).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    Store::open(&format!("{}/{name}", shared.rsplit_once('/').unwrap().0), Access::Serve, 8).await.unwrap().0
}

macro_rules! on_both_backends {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn in_sqlite() {
                super::$test(&super::sqlite().await.0).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres: run scripts/test"]
            async fn in_postgres() {
                super::$test(&super::postgres().await).await;
            }
        }
    )+};
}

on_both_backends!(
    an_append_extends_only_the_head_that_it_names,
    of_racing_appends_one_is_stored,
    a_cluster_is_in_one_pool_and_a_refused_append_leaves_nothing,
    a_turn_outlasts_slow_work_and_the_next_in_line_sees_its_append,
    a_turn_that_is_released_or_dropped_frees_the_pool,
    compaction_keeps_two_checkpoints_and_the_log_since_the_older,
    history_keeps_the_first_of_each_slot_and_step,
);

fn head(revision: u64) -> Head {
    Head { revision, stamp: -(revision as i64) }
}

/// The append that leads to `revision`, at that time.
fn step(revision: u64) -> Append {
    let entry = Entry {
        base: head(revision - 1),
        head: head(revision),
        at: revision as Time,
        payload: vec![0, revision as u8],
    };
    Append { entry, clusters: Vec::new(), in_use: (revision == 1).then_some(true) }
}

fn joining(revision: u64, clusters: &[(&str, bool)]) -> Append {
    Append { clusters: clusters.iter().map(|(name, joins)| (Name::from(*name), *joins)).collect(), ..step(revision) }
}

async fn extend(store: &Store, pool: &str, appends: impl IntoIterator<Item = Append>) {
    for append in appends {
        assert_eq!(store.append(pool, &append, None).await.unwrap(), Appended::Done);
    }
}

async fn revisions(store: &Store, pool: &str) -> Vec<u64> {
    store.entries(pool, 0).await.unwrap().iter().map(|entry| entry.head.revision).collect()
}

async fn an_append_extends_only_the_head_that_it_names(store: &Store) {
    assert_eq!(store.head("p").await.unwrap(), Head::default());
    let mut large = step(3);
    large.entry.payload = vec![7; 3 << 20];
    let expected = [step(2).entry, large.entry.clone()];
    extend(store, "p", [step(1), step(2), large]).await;
    let mut other_history = step(4);
    other_history.entry.base.stamp = 99;
    for stale in [step(1), step(3), step(5), joining(3, &[("c", true)]), other_history] {
        assert_eq!(store.append("p", &stale, None).await.unwrap(), Appended::Stale);
    }
    assert_eq!(store.append("q", &step(2), None).await.unwrap(), Appended::Stale);
    assert_eq!(store.head("p").await.unwrap(), head(3));
    assert!(store.entries("p", 1).await.unwrap() == expected);
    assert_eq!(store.pools().await.unwrap(), ["p"]);
}

async fn of_racing_appends_one_is_stored(store: &Store) {
    for revision in 1..=5 {
        let race = |store: Store| async move { store.append("p", &step(revision), None).await.unwrap() };
        let outcomes = tokio::task::JoinSet::from_iter((0..4).map(|_| race(store.clone()))).join_all().await;
        assert_eq!(outcomes.iter().filter(|outcome| **outcome == Appended::Done).count(), 1);
    }
    assert_eq!(revisions(store, "p").await, [1, 2, 3, 4, 5]);
}

async fn a_cluster_is_in_one_pool_and_a_refused_append_leaves_nothing(store: &Store) {
    extend(store, "p", [joining(1, &[("c", true)]), joining(2, &[("c", true)])]).await;
    let both = || joining(1, &[("d", true), ("c", true)]);
    let taken = Appended::ClusterTaken { cluster: "c".into(), pool: "p".into() };
    assert_eq!(store.append("q", &both(), None).await.unwrap(), taken);
    assert_eq!((store.head("q").await.unwrap(), store.pool_of("d").await.unwrap()), (Head::default(), None));

    extend(store, "p", [Append { in_use: Some(false), ..joining(3, &[("c", false)]) }]).await;
    extend(store, "q", [both()]).await;
    assert_eq!(store.pool_of("c").await.unwrap().unwrap(), "q");
    assert_eq!((store.pools().await.unwrap(), store.head("p").await.unwrap()), (vec!["q".into()], head(3)));
}

async fn a_turn_outlasts_slow_work_and_the_next_in_line_sees_its_append(store: &Store) {
    extend(store, "p", [step(1)]).await;
    let mut turn = store.take_turn("p").await.unwrap();
    let slow = async {
        // Longer than Postgres lets a transaction idle, and than one round of waiting for the lock.
        store.holding(Some(&mut turn), tokio::time::sleep(Duration::from_secs(5))).await;
        store.append("p", &step(2), Some(turn)).await.unwrap()
    };
    let (outcome, next) = tokio::join!(slow, store.take_turn("p"));
    let (latest, entries) = store.news("p", 1, Some(&mut next.unwrap())).await.unwrap();
    assert_eq!((outcome, latest, entries), (Appended::Done, head(2), vec![step(2).entry]));
}

async fn a_turn_that_is_released_or_dropped_frees_the_pool(store: &Store) {
    store.release(store.take_turn("p").await.unwrap()).await.unwrap();
    drop(store.take_turn("p").await.unwrap());
    let turn = store.take_turn("p").await.unwrap();
    assert_eq!(store.append("p", &step(1), Some(turn)).await.unwrap(), Appended::Done);
}

async fn compaction_keeps_two_checkpoints_and_the_log_since_the_older(store: &Store) {
    extend(store, "p", (1..=7).map(step)).await;
    extend(store, "q", (1..=2).map(step)).await;
    let checkpoint =
        |revision| Checkpoint { head: head(revision), at: revision as Time, payload: vec![revision as u8] };
    // The last two come too late, and from a history that a restore has ended.
    let foreign = Checkpoint { head: Head { revision: 7, stamp: 99 }, ..checkpoint(7) };
    for checkpoint in [checkpoint(2), checkpoint(4), checkpoint(6), checkpoint(6), checkpoint(3), foreign] {
        store.compact("p", &checkpoint).await.unwrap();
    }
    assert_eq!((revisions(store, "p").await, revisions(store, "q").await), (vec![5, 6, 7], vec![1, 2]));
    assert_eq!(store.checkpoint_revision("p").await.unwrap(), 6);
    for (time, expected) in [(3, None), (5, Some(4)), (Time::MAX, Some(6))] {
        assert_eq!(store.checkpoint("p", time).await.unwrap(), expected.map(checkpoint));
    }
}

async fn history_keeps_the_first_of_each_slot_and_step(store: &Store) {
    extend(store, "p", [joining(1, &[("c", true), ("d", true)])]).await;
    for (cluster, kind) in [
        ("c", HistoryKind::Sample),
        ("c", HistoryKind::Snapshot),
        ("d", HistoryKind::Sample),
        ("gone", HistoryKind::Sample),
    ] {
        for at in [10, 11, 20, 30, 40, 50] {
            let row = HistoryRow {
                cluster: cluster.into(),
                kind,
                slot: at / 10 * 10,
                at,
                revision: 1,
                payload: vec![at as u8],
            };
            store.record(&row).await.unwrap();
        }
    }
    let samples =
        async |cluster, from, to, step, limit| store.samples(cluster, from, to, step, limit).await.unwrap().concat();
    assert_eq!(samples("c", 0, 99, 0, 9).await, [10, 20, 30, 40, 50]);
    assert_eq!(samples("c", 20, 40, 0, 2).await, [20, 30]);
    assert_eq!(samples("c", 0, 99, 20, 9).await, [10, 20, 40]);
    assert!(samples("gone", 0, 99, 0, 9).await.is_empty());

    store.thin(HistoryKind::Sample, 45, Some(30)).await.unwrap();
    assert_eq!(samples("d", 0, 99, 0, 9).await, [10, 30, 50]);
    store.thin(HistoryKind::Sample, 35, None).await.unwrap();
    assert_eq!(samples("c", 0, 99, 0, 9).await, [50]);
    assert_eq!(store.stored_snapshot("c", 29).await.unwrap(), Some((1, vec![20])));
    assert_eq!(store.stored_snapshot("c", 9).await.unwrap(), None);
}

#[test]
fn a_record_with_any_byte_changed_or_missing_is_refused() {
    for count in [1, 100] {
        let payload = encode_effects(vec![Effect::Pulse { cluster: "c".into(), pulse: Pulse::default() }; count]);
        assert_eq!(decode_effects(&payload).unwrap().len(), count);
        for index in 0..payload.len() {
            let mut changed = payload.clone();
            changed[index] ^= 1;
            assert!(decode_effects(&changed).is_err() && decode_effects(&payload[..index]).is_err());
        }
    }
}
