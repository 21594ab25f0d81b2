//! Owns all SQL and the stored format, on Postgres or an embedded SQLite file: each pool's log and checkpoints, which
//! pool each cluster is in, and history. It must not know how anything is decided, nor the API's JSON.

mod connection;
mod format;
mod history;
mod log;
mod open;
mod postgres_url;
#[cfg(test)]
pub mod tests;
mod tunnel;
mod turn;

use std::sync::Arc;

pub use format::{decode_effects, decode_sample, encode_effects, encode_sample};
pub use history::{HistoryKind, HistoryRow};
pub use log::{Append, Appended, Checkpoint, Entry, Head};
pub use open::Access;
pub use turn::Turn;

#[derive(Clone)]
pub struct Store(Arc<Backend>);

enum Backend {
    Postgres {
        pool: sqlx::PgPool,
        _tunnel: Option<tunnel::Tunnel>,
    },
    Sqlite {
        pool: sqlx::SqlitePool,
        /// SQLite has one writer, and makes the others poll. Queueing them here is fair and quicker.
        writer: Arc<tokio::sync::Mutex<()>>,
        /// Held for as long as the store is open.
        _lock: Option<std::fs::File>,
    },
}

/// No variant holds the database's URL, which may contain a password.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Setup(String),
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the stored data is damaged: {0}")]
    Corrupt(String),
    #[error("a stored record needs a newer release, and is left as it is; this one does not know: {0}")]
    Newer(String),
}
