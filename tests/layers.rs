//! Each module imports only what the architecture allows it.

use std::{collections::BTreeSet, fs, path::Path};

/// What each may import. A folder of the engine is held to the engine's rule too.
const RULES: [(&str, &str); 26] = [
    ("quantity", ""),
    ("model", "quantity"),
    ("engine", "quantity model"),
    ("engine/budget", ""),
    ("engine/state", "quantity model budget"),
    ("engine/idle", "quantity model state"),
    ("engine/rules", "quantity model state"),
    ("engine/failover", "quantity model budget state rules"),
    ("engine/placement", "quantity model budget state rules failover"),
    ("engine/remedy", "quantity model budget state rules failover placement"),
    ("engine/rehearsal", "quantity model budget state rules"),
    ("verify", "model"),
    ("pool", "quantity model engine"),
    ("wire", "quantity model engine pool"),
    ("store", "quantity model"),
    ("config", "model wire"),
    ("telemetry", "config"),
    ("service", "model pool verify wire store config telemetry"),
    ("http", "model pool wire service config telemetry"),
    ("embed", "model pool verify wire service"),
    ("ganeti", "quantity model engine wire"),
    ("formats", "quantity model wire ganeti"),
    ("client", "wire"),
    ("reporter", "model wire formats client"),
    ("extender", "quantity model pool wire formats client reporter"),
    (
        "cli",
        "quantity model pool verify wire store config telemetry service http ganeti formats client reporter extender",
    ),
];

const PURE: [&str; 5] = ["quantity", "model", "engine", "pool", "verify"];
const IMPURE_STD: [&str; 7] = ["time", "env", "fs", "io", "net", "process", "thread"];
const IMPURE_CRATES: [&str; 6] = ["chrono", "tokio", "serde", "serde_json", "tracing", "getrandom"];

fn src() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

/// The code of a module, without its comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    let file = fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
    let file = file.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let own = file.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).map(String::from);
    own.chain(fs::read_dir(path).into_iter().flatten().map(|entry| code(&entry.unwrap().path()))).collect()
}

/// The first word of each path under `root::`, whether alone or in braces.
fn named_under<'a>(code: &'a str, root: &str) -> BTreeSet<&'a str> {
    let is_outside_word = |c: char| !c.is_alphanumeric() && c != '_';
    let first_word = |text: &'a str| text.trim_start().split(is_outside_word).next().unwrap_or_default();
    let mut words = BTreeSet::new();
    for (start, found) in code.match_indices(&format!("{root}::")) {
        if !code[..start].chars().next_back().is_none_or(is_outside_word) {
            continue;
        }
        let (rest, mut depth) = (&code[start + found.len()..], 0);
        words.insert(first_word(rest));
        for (index, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => drop(words.insert(first_word(&rest[index + 1..]))),
                _ => {}
            }
        }
    }
    words
}

fn violations(module: &str, code: &str) -> Vec<String> {
    let (_, allowed) = RULES.iter().find(|(name, _)| *name == module).unwrap();
    let is_allowed = |name: &str| allowed.split(' ').chain(module.split('/')).any(|other| other == name);
    let mut found = Vec::new();
    for (other, _) in RULES {
        let (roots, name) = match other.strip_prefix("engine/") {
            Some(folder) if module.starts_with("engine/") => (["engine", "super"], folder),
            Some(_) => continue,
            None => (["crate", "super::super"], other),
        };
        if !is_allowed(name) && roots.iter().any(|root| named_under(code, root).contains(name)) {
            found.push(other.to_owned());
        }
    }
    if PURE.contains(&module) {
        let from_std = named_under(code, "std");
        found.extend(IMPURE_STD.iter().filter(|name| from_std.contains(*name)).map(|name| format!("std::{name}")));
        found.extend(IMPURE_CRATES.iter().filter(|name| !named_under(code, name).is_empty()).map(|it| it.to_string()));
    }
    found
}

#[test]
fn every_module_has_a_rule() {
    for (file, prefix, exempt) in [("lib.rs", "", &[][..]), ("engine/mod.rs", "engine/", &["read", "tests"])] {
        let text = fs::read_to_string(src().join(file)).unwrap();
        let declared =
            text.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
        for name in declared.filter(|name| !exempt.contains(name)) {
            assert!(RULES.iter().any(|(module, _)| *module == format!("{prefix}{name}")), "{prefix}{name} has no rule");
        }
    }
}

#[test]
fn modules_import_only_what_is_below_them() {
    for (module, _) in RULES {
        let code = code(&src().join(module));
        assert!(!code.is_empty(), "{module} is gone");
        assert_eq!(violations(module, &code), [""; 0], "in {module}");
    }
}

#[test]
fn a_planted_violation_is_found() {
    let planted = [
        ("store", "use crate::{model::{Name, cli}, pool};", "pool"),
        ("verify", "let _ = crate::engine::Cluster::new;", "engine"),
        ("service", "use crate::http::App;", "http"),
        ("engine/state", "use crate::engine::{budget_free, rules};", "engine/rules"),
        ("engine/rules", "use crate::{engine::{failover::settle}};", "engine/failover"),
        ("engine/failover", "use super::super::placement::place;", "engine/placement"),
        ("engine", "use std::{sync::Arc, time::Instant};", "std::time"),
        ("pool", "#[derive(serde::Serialize)]", "serde"),
    ];
    for (module, line, expected) in planted {
        assert_eq!(violations(module, &(code(&src().join(module)) + line)), [expected]);
    }
}
