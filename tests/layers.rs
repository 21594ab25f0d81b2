//! Each module imports only what the architecture allows it.

use std::{fs, path::Path};

const MODULES: [&str; 18] = [
    "quantity",
    "model",
    "engine",
    "pool",
    "verify",
    "wire",
    "store",
    "config",
    "telemetry",
    "service",
    "http",
    "embed",
    "formats",
    "ganeti",
    "client",
    "reporter",
    "cli",
    "dashboard",
];

const RULES: [(&str, &[&str]); 9] = [
    ("quantity", &[]),
    ("model", &["quantity"]),
    ("engine", &["quantity", "model"]),
    ("verify", &["model"]),
    ("pool", &["quantity", "model", "engine"]),
    ("wire", &["quantity", "model", "engine", "pool"]),
    ("store", &["quantity", "model"]),
    ("service", &["model", "pool", "verify", "store", "config", "telemetry"]),
    ("http", &["model", "pool", "wire", "service", "config", "telemetry"]),
];

/// The text of a module, without its tests.
fn source(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

fn module(name: &str) -> String {
    source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name))
}

/// The first word of each path under `crate::`, whether alone or in braces.
fn imports(text: &str) -> Vec<&str> {
    let first_word =
        |text| str::split(str::trim_start(text), |c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let mut words = Vec::new();
    for rest in text.split("crate::").skip(1) {
        words.push(first_word(rest));
        let mut depth = 0;
        for (index, c) in rest.char_indices().filter(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => words.push(first_word(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    words.retain(|word| MODULES.contains(word));
    words
}

#[test]
fn modules_import_only_what_is_below_them() {
    assert_eq!(imports("use crate::{http::{App, cli}, pool}; crate::wire::Name"), ["http", "pool", "wire"]);
    for (name, allowed) in RULES {
        let text = module(name);
        let forbidden: Vec<_> =
            imports(&text).into_iter().filter(|import| *import != name && !allowed.contains(import)).collect();
        assert!(forbidden.is_empty(), "{name} imports {forbidden:?}");
    }
}

#[test]
fn decisions_depend_on_no_clock_environment_or_io() {
    for name in ["engine", "pool"] {
        let text = module(name);
        for word in ["std::time", "std::env", "std::fs", "chrono", "tokio", "serde::"] {
            assert!(!text.contains(word), "{name} uses {word}");
        }
    }
}
