//! Numbers as people read them. Exact values are in the JSON.

use crate::{formats::amount::is_bytes, model::Resources, quantity::Amount};

pub fn amount(resource: &str, amount: Amount) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let value = amount.as_f64();
    if !is_bytes(resource) || amount.is_zero() {
        return trimmed(value, if value < 100.0 { 3 } else { 1 });
    }
    let steps = ((value.log2() / 10.0) as usize).min(UNITS.len() - 1);
    let scaled = value / 1024_f64.powi(steps as i32);
    format!("{} {}", trimmed(scaled, if scaled < 10.0 { 2 } else { 1 }), UNITS[steps])
}

fn trimmed(value: f64, decimals: usize) -> String {
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// "cpu 2, memory 4 GiB".
pub fn amounts(resources: &Resources) -> String {
    let parts: Vec<_> = resources.iter().map(|(name, value)| format!("{name} {}", amount(name, *value))).collect();
    if parts.is_empty() { "-".into() } else { parts.join(", ") }
}

/// Infinite if something is taken of nothing.
pub fn share(part: Amount, whole: Amount) -> f64 {
    if part.is_zero() { 0.0 } else { part.as_f64() / whole.as_f64() }
}

/// Only an exact fit reads as 100%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        percent if percent >= 1000.0 => "over".into(),
        percent if percent > 100.0 => format!("{:.0}%", percent.max(101.0)),
        percent if percent < 100.0 => format!("{:.0}%", percent.min(99.0)),
        _ => "100%".into(),
    }
}

/// "1 node", "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
