//! Runs our stand-ins, or Ganeti's own programs, in a scratch folder.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

#[derive(Clone, Copy)]
pub enum Maker {
    Ours,
    Ganeti,
}

pub struct Scratch(TempDir);

#[derive(Debug)]
pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub type Keys = BTreeMap<String, String>;

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let scratch = Self::new();
        fs::write(scratch.path(name), contents).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is a tool's name and its arguments, separated by spaces.
    pub fn command(&self, maker: Maker, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = match (maker, words.next().unwrap()) {
            (Maker::Ganeti, "hail") => Command::new("/usr/lib/ganeti/iallocators/hail"),
            (Maker::Ganeti, tool) => Command::new(tool),
            (Maker::Ours, tool) => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
                command.args(["ganeti", tool]);
                command
            }
        };
        command.args(words).current_dir(self.0.path());
        command
    }

    pub fn run(&self, maker: Maker, line: &str) -> Done {
        Done::of(&mut self.command(maker, line))
    }
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn reply(&self) -> Value {
        assert_eq!((self.code, self.stdout.lines().count()), (Some(0), 1), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Machine-readable output, without each key's first word or each value's quotes.
    #[track_caller]
    pub fn keys(&self) -> Keys {
        assert_eq!(self.code, Some(0), "{self:?}");
        let entry = |line: &str| {
            let (key, value) = line.split_once('_')?.1.split_once('=')?;
            Some((key.to_owned(), value.trim_matches('\'').to_owned()))
        };
        self.stdout.lines().map(|line| entry(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{self:?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:?}");
    }
}

pub fn number(keys: &Keys, key: &str) -> i64 {
    keys[key].parse().unwrap()
}
