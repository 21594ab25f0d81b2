//! Real Postgres for tests: a fresh database on the instance that `scripts/test` starts, or an instance of a test's
//! own, which it may crash.

use std::{net::TcpListener, os::unix::fs::MetadataExt, path::PathBuf, process::Command};

use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; scripts/test sets it"))
}

/// Runs statements that a test has written itself.
pub fn execute(url: &str, statements: &str) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut connection = PgConnection::connect(url).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(statements.to_owned())).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    });
}

/// The URL of a new, empty database.
pub fn fresh_database() -> String {
    let (shared, name) = (variable("PLIMSOLL_TEST_POSTGRES_URL"), format!("test_{:016x}", fastrand::u64(..)));
    execute(&shared, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", shared.rsplit_once('/').unwrap().0)
}

/// One of Postgres's own programs.
pub fn tool(name: &str) -> Command {
    Command::new(PathBuf::from(variable("PLIMSOLL_TEST_POSTGRES_BIN")).join(name))
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub struct Instance {
    pub url: String,
    pub dir: TempDir,
    port: u16,
    /// Postgres refuses to run as root.
    is_root: bool,
}

impl Instance {
    pub fn create() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let is_root = dir.path().metadata().unwrap().uid() == 0;
        if is_root {
            succeed(Command::new("chown").arg("postgres").arg(dir.path()));
        }
        // Below the range from which the kernel picks, so that nothing takes the port while Postgres is down.
        let port = std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        let instance = Self { url: format!("postgres://postgres@127.0.0.1:{port}/postgres"), dir, port, is_root };
        succeed(instance.as_owner("initdb").args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]));
        instance.start("");
        instance
    }

    /// With more options for the server.
    pub fn start(&self, options: &str) {
        let options = format!("-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' {options}", self.port);
        succeed(self.as_owner("pg_ctl").args(["-D", "data", "-l", "log", "-w", "-t", "120", "-o", &options, "start"]));
    }

    /// Stops it without a checkpoint, as a crash would.
    pub fn crash(&self) {
        succeed(self.as_owner("pg_ctl").args(["-D", "data", "-m", "immediate", "-w", "stop"]));
    }

    fn as_owner(&self, name: &str) -> Command {
        let mut command = tool(name);
        if self.is_root {
            let program = command.get_program().to_owned();
            command = Command::new("runuser");
            command.args(["-u", "postgres", "--"]).arg(program);
        }
        command.current_dir(self.dir.path());
        command
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.as_owner("pg_ctl").args(["-D", "data", "-m", "immediate", "-w", "stop"]).output();
    }
}
