//! A store of either kind that outlives its servers, and that a test can reach behind their backs.

use std::{path::Path, process::Output};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{Server, plimsoll, postgres};

pub struct Database {
    pub url: String,
    dir: Option<TempDir>,
}

/// One connection, which keeps its locks until it is dropped.
pub struct Session {
    link: Link,
    runtime: Runtime,
}

enum Link {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Database {
    pub fn sqlite() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}", dir.path().join("plimsoll.db").display()), dir: Some(dir) }
    }

    pub fn postgres() -> Self {
        Self::at(&postgres::fresh_database())
    }

    pub fn at(url: &str) -> Self {
        Self { url: url.into(), dir: None }
    }

    /// `None` for Postgres.
    pub fn file(&self) -> Option<&Path> {
        self.dir.as_ref().map(|_| Path::new(self.url.trim_start_matches("sqlite://")))
    }

    pub fn serve(&self, toml: &str) -> Server {
        Server::configured(toml, &["--database-url", &self.url])
    }

    pub fn session(&self) -> Session {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let link = match self.file() {
            Some(_) => Link::Sqlite(runtime.block_on(SqliteConnection::connect(&self.url)).unwrap()),
            None => Link::Postgres(runtime.block_on(PgConnection::connect(&self.url)).unwrap()),
        };
        Session { link, runtime }
    }

    pub fn execute(&self, statements: &str) {
        let mut session = self.session();
        session.execute(statements);
        session.close();
    }

    pub fn number(&self, query: &str) -> i64 {
        let (mut session, query) = (self.session(), AssertSqlSafe(query.to_owned()));
        let number = match &mut session.link {
            Link::Postgres(link) => session.runtime.block_on(sqlx::query_scalar(query).fetch_one(link)),
            Link::Sqlite(link) => session.runtime.block_on(sqlx::query_scalar(query).fetch_one(link)),
        };
        session.close();
        number.unwrap()
    }

    /// Makes writes wait until the session is dropped, or until they give up.
    pub fn block_writes(&self) -> Session {
        let mut session = self.session();
        session.execute(if self.file().is_some() { "BEGIN IMMEDIATE" } else { "BEGIN; LOCK log IN SHARE MODE" });
        session
    }

    /// The exit status of `plimsoll verify`, and what it printed.
    pub fn verify(&self) -> (i32, String) {
        outcome(plimsoll().args(["verify", "--database-url", &self.url]).output().unwrap())
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        let (status, text) = self.verify();
        assert!(status == 0 && text.contains("is sound"), "{text}");
    }
}

impl Session {
    pub fn execute(&mut self, statements: &str) {
        let statements = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        match &mut self.link {
            Link::Postgres(link) => drop(self.runtime.block_on(statements.execute(link)).unwrap()),
            Link::Sqlite(link) => drop(self.runtime.block_on(statements.execute(link)).unwrap()),
        }
    }

    pub fn close(self) {
        match self.link {
            Link::Postgres(link) => self.runtime.block_on(link.close()).unwrap(),
            Link::Sqlite(link) => self.runtime.block_on(link.close()).unwrap(),
        }
    }
}

/// A program's exit status, and all that it printed.
pub fn outcome(output: Output) -> (i32, String) {
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
