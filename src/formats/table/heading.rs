//! A column's header, with what flags say of it and the resource and unit that it spells.

use super::{
    TableOptions,
    columns::Role,
    row::{is_among, key},
};
use crate::formats::{amount::Unit, notation::is_standard_resource};

const SYNONYMS: [(&str, &str); 4] = [
    ("cpu", "cpu cpus vcpu vcpus cores cpucores"),
    ("memory", "memory mem ram"),
    ("gpu", "gpu gpus"),
    ("disk", "disk"),
];
/// Words around a resource's name that leave it the size of the host or guest.
const FILLERS: [&str; 13] = [
    "#",
    "total",
    "numberof",
    "number",
    "num",
    "count",
    "size",
    "capacity",
    "installed",
    "physical",
    "configured",
    "host",
    "in",
];
/// Those that can be told from a word's end with nothing before them, as in `MemoryGB`.
const JOINED_UNITS: [&str; 9] = ["kib", "mib", "gib", "tib", "kb", "mb", "gb", "tb", "bytes"];

pub struct Heading {
    pub typed: String,
    /// In lower case, and after any renaming.
    pub text: String,
    pub key: String,
    /// What flags have made it.
    pub forced: Option<Role>,
    /// The text without its unit.
    pub stem: String,
    pub unit: Option<Unit>,
}

impl Heading {
    pub fn new(cell: &str, options: &TableOptions) -> Self {
        let typed = Vec::from_iter(cell.split_whitespace()).join(" ");
        let renamed = options.renamed.iter().find(|(old, _)| old.trim().to_lowercase() == typed.to_lowercase());
        let spelt = renamed.map_or(typed.as_str(), |(_, new)| new.trim());
        let (stem, unit) = stem_and_unit(spelt);
        // Renaming `Size (GB)` to `memory` does not take its unit away.
        let unit = unit.or(renamed.and_then(|_| Some(split_off_unit(&typed)?.1)));
        let mut heading = Self { text: spelt.to_lowercase(), key: key(spelt), forced: None, stem, unit, typed };
        let is_in = |names: &[String]| names.iter().any(|name| heading.is_called(name));
        heading.forced = if is_in(&options.ignored) {
            Some(Role::Ignored)
        } else if is_in(&options.labels) {
            Some(Role::Label(heading.text.as_str().into()))
        } else {
            is_in(&options.resources).then(|| Role::Resource(heading.stem.as_str().into()))
        };
        heading
    }

    pub fn is_called(&self, name: &str) -> bool {
        [&self.typed.to_lowercase(), &self.text, &self.stem].contains(&&name.trim().to_lowercase())
    }

    /// `fields` are keys with spaces between them.
    pub fn is_field(&self, fields: &str) -> bool {
        self.forced.is_none() && is_among(&self.key, fields)
    }

    /// The standard resource that it names exactly.
    pub fn proper_resource(&self) -> Option<&str> {
        (self.forced.is_none() && is_standard_resource(&self.stem)).then_some(&self.stem)
    }

    /// The one that it names in other words, such as `vCPUs`, `NumCpu` or `MemoryTotalGB`.
    pub fn resource(&self) -> Option<&str> {
        let stem = key(&self.stem);
        let mut rest = stem.as_str();
        while let Some(shorter) = FILLERS.iter().find_map(|word| rest.strip_prefix(word).or(rest.strip_suffix(word))) {
            rest = shorter;
        }
        let synonym = SYNONYMS.iter().find(|(_, synonyms)| self.forced.is_none() && is_among(rest, synonyms));
        self.proper_resource().or(synonym.map(|(proper, _)| *proper))
    }
}

/// `Memory (GiB)`, `memory_mib`, `MemoryGB` and `cpu [cores]` give a unit.
fn split_off_unit(spelt: &str) -> Option<(String, Unit)> {
    let lower = spelt.to_lowercase();
    let apart = spelt.trim_end_matches([')', ']', '）']).rsplit_once([' ', '_', '(', '[', '（']);
    let apart = apart.and_then(|(stem, unit)| Some((stem.to_lowercase(), unit.parse::<Unit>().ok()?)));
    let joined = || JOINED_UNITS.iter().find_map(|unit| Some((lower.strip_suffix(unit)?.into(), unit.parse().ok()?)));
    apart.or_else(joined).map(|(stem, unit)| (stem.trim_end_matches([' ', '-', '/', ',', '.']).to_owned(), unit))
}

fn stem_and_unit(spelt: &str) -> (String, Option<Unit>) {
    let (lower, split) = (spelt.to_lowercase(), split_off_unit(spelt));
    // In `Total CPU` and `baseline cpu` the last word is the resource, and in `hugepages-2MB` a part of its name.
    let is_stem = |stem: &str| {
        !["", "baseline"].contains(&stem) && !lower.starts_with("hugepages-") || is_standard_resource(stem)
    };
    match split.filter(|(stem, _)| is_stem(stem) && !is_filler(stem)) {
        Some((stem, unit)) => (stem, Some(unit)),
        None => (lower, None),
    }
}

fn is_filler(stem: &str) -> bool {
    FILLERS.contains(&key(stem).as_str())
}
