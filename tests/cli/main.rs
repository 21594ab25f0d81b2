//! The command line, through the real binary.

mod deploys;
mod doubts;
mod dumps;
mod exports;
mod handouts;
mod limits;
mod questions;
mod remedies;
mod reports;
mod served;
mod spreadsheets;
#[path = "../support/mod.rs"]
pub mod support;
mod terminal;
mod verdicts;
mod workbooks;

use std::{
    collections::BTreeSet,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

#[derive(Debug)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(mut command: Command, stdin: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early reads none of it.
        let _ = child.stdin.take().unwrap().write_all(stdin);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Runs of spaces count as one, so that a table's padding does not matter.
    #[track_caller]
    fn prints(self, text: &str) -> Self {
        let words: Vec<_> = self.stdout.split(' ').filter(|word| !word.is_empty()).collect();
        assert!(words.join(" ").contains(text), "{text:?} is not in:\n{}", self.stdout);
        self
    }

    /// The names that `check -o json` lists, sorted.
    #[track_caller]
    fn uncovered(&self) -> Vec<String> {
        let reply = self.json();
        let names = reply["uncovered"].as_array().unwrap().iter().map(|each| each["workload"].as_str().unwrap().into());
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

/// A folder with the fixtures, in which commands run.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures")).unwrap() {
            let entry = entry.unwrap();
            std::fs::copy(entry.path(), desk.0.path().join(entry.file_name())).unwrap();
        }
        desk
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// `line` is split at its spaces. A `~` is a space inside an argument.
    fn command(&self, line: &str) -> Command {
        let mut command = support::plimsoll();
        command
            .args(line.split(' ').map(|word| word.replace('~', " ")))
            .current_dir(self.0.path())
            .env("NO_PROXY", "127.0.0.1");
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command
    }

    fn run(&self, line: &str) -> Run {
        self.pipe("", line)
    }

    fn pipe(&self, stdin: impl AsRef<[u8]>, line: &str) -> Run {
        Run::of(self.command(line), stdin.as_ref())
    }
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The workload of that name in a usage report, or null.
fn workload<'a>(report: &'a Value, name: &str) -> &'a Value {
    let lists = report["nodes"].as_array().unwrap().iter().filter_map(|node| node["workloads"].as_array());
    lists.flatten().find(|workload| workload["name"] == name).unwrap_or(&Value::Null)
}
