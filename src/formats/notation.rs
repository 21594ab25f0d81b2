//! The short forms of labels, taints and rules that cells and flags share.

use super::quoted;
use crate::wire::{AntiAffinity, Labels, Taint, Text, Toleration, TolerationOperator};

/// The resources whose names need no `/`.
pub fn is_standard_resource(name: &str) -> bool {
    ["cpu", "memory", "disk", "gpu", "pods", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-")
}

/// Kubernetes keeps these prefixes for labels, some of which have numbers as values.
pub fn may_be_extended_resource(name: &str) -> bool {
    name.split_once('/').is_some_and(|(prefix, _)| !prefix.ends_with("kubernetes.io"))
}

/// Entries with commas, semicolons or bars between them.
pub fn list<T>(text: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    text.split([',', ';', '|']).map(str::trim).filter(|entry| !entry.is_empty()).map(read).collect()
}

/// `key=value`.
pub fn pair(text: &str) -> Result<(Text, Text), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().parse()?, value.trim().parse()?)),
        _ => Err(format!("{} is not of the form key=value", quoted(text))),
    }
}

pub fn labels(pairs: impl IntoIterator<Item = (Text, Text)>) -> Result<Labels, String> {
    let mut labels = Labels::default();
    for (key, value) in pairs {
        if let Some(other) = labels.0.get(&key).filter(|other| **other != value.0) {
            return Err(format!("label {key} is given as both {other} and {value}, but a label has one value"));
        }
        labels.0.insert(key.0, value.0);
    }
    Ok(labels)
}

/// `key[=value][:Effect]`, where a part that is left out matches anything.
pub fn toleration(text: &str) -> Result<Toleration, String> {
    let (rest, effect) = text.rsplit_once(':').map_or((text, None), |(rest, effect)| (rest, Some(effect)));
    let (key, value) = rest.split_once('=').map_or((rest, None), |(key, value)| (key, Some(value)));
    Ok(Toleration {
        key: Some(key.parse()?),
        operator: Some(if value.is_some() { TolerationOperator::Equal } else { TolerationOperator::Exists }),
        value: value.map(str::parse).transpose()?,
        effect: effect.map(str::parse).transpose()?,
        toleration_seconds: None,
    })
}

/// `key[=value]:Effect`, as `kubectl taint` takes it.
pub fn taint(text: &str) -> Result<Taint, String> {
    match toleration(text)? {
        Toleration { key: Some(key), value, effect: Some(effect), .. } if !key.is_empty() => {
            Ok(Taint { key, value, effect, time_added: None })
        }
        _ => Err(format!("{} is not a taint, such as dedicated=gpu:NoSchedule", quoted(text))),
    }
}

/// `key`, or `key@topologyKey`.
pub fn anti_affinity(text: &str) -> Result<AntiAffinity, String> {
    let (key, topology) = text.rsplit_once('@').map_or((text, None), |(key, topology)| (key, Some(topology)));
    Ok(AntiAffinity { key: key.parse()?, topology_key: topology.map(str::parse).transpose()? })
}
