//! Running the service in production: replicas, faults, backups, history, access, limits and metrics.

#[path = "../support/mod.rs"]
pub mod support;

/// Runs a function of a [`database::Database`] on each kind of store.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn on_sqlite() {
                super::$test(&crate::database::Database::sqlite());
            }

            #[test]
            #[ignore = "needs Postgres: run scripts/test"]
            fn on_postgres() {
                super::$test(&crate::database::Database::postgres());
            }
        }
    )+};
}

mod database;
mod metrics_page;
mod proxy;
mod socket;

mod access;
mod amplification;
mod backup;
mod configuration;
mod connections;
mod durability;
mod faults;
mod fixtures;
mod history;
mod hosts;
mod lifecycle;
mod limits;
mod metrics;
mod openapi;
mod replicas;
mod report_parser;
mod router;
mod tenants;
mod tls;
