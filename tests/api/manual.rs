//! Runs the `curl` examples in the README and the docs against the demo fleet. Each `sh` block that is followed by
//! a `json` block must answer with all that the second shows.

use std::process::Command;

use serde_json::Value;

use crate::support::{Server, eventually};

/// Ids are random, and a list in the docs may be cut short.
fn shows(answer: &Value, shown: &Value) -> bool {
    match (answer, shown) {
        (Value::Object(answer), Value::Object(shown)) => {
            shown.iter().all(|(key, shown)| answer.get(key).is_some_and(|answer| key == "id" || shows(answer, shown)))
        }
        (Value::Array(answer), Value::Array(shown)) => {
            answer.len() >= shown.len()
                && answer.is_empty() == shown.is_empty()
                && answer.iter().zip(shown).all(|(answer, shown)| shows(answer, shown))
        }
        _ => answer == shown,
    }
}

fn run(command: &str, server: &Server) -> Value {
    let script = format!(
        "curl() {{ command curl --noproxy '*' -sS \"$@\"; }}\n{}",
        command.replace("localhost:8080", &server.url)
    );
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{command}: {error}: {output:?}"))
}

#[test]
fn the_examples_give_the_answers_that_are_shown() {
    let mut wrong = Vec::new();
    for page in ["README.md", "docs/api.md", "docs/capacity-planning.md", "docs/queues.md", "docs/claims.md"] {
        let text = std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let blocks: Vec<_> = text.split("```").skip(1).step_by(2).collect();
        let examples: Vec<_> = blocks
            .windows(2)
            .filter_map(|pair| pair[0].strip_prefix("sh\n").zip(pair[1].strip_prefix("json\n")))
            .collect();
        assert!(!examples.is_empty(), "{page} has no examples");
        let server = Server::demo();
        for (command, shown) in examples {
            let answer = run(command, &server);
            if !shows(&answer, &serde_json::from_str(shown).unwrap()) {
                wrong.push(format!("{page}: {command}answers {answer}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn the_line_that_the_demo_prints_places_a_workload() {
    let server = Server::demo();
    let line = eventually("the welcome", || {
        server.log().lines().find(|line| line.trim_start().starts_with("curl ")).map(str::to_owned)
    });
    assert!(run(&line, &server)["placements"][0]["failoverNode"].is_string());
}
