//! Numbers as people read them. Exact values are in the JSON.

use crate::quantity::Amount;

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
