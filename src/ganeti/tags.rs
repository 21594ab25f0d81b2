//! The meaning that `htools:` cluster tags give to the tags of nodes and instances.

use super::inventory::{Instance, Node};
use crate::model::Name;

#[derive(Clone, Debug, Default)]
pub struct TagRules {
    exclusion: Vec<String>,
    desired_location: Vec<String>,
    location: Vec<String>,
    migration: Vec<String>,
    /// A migration tag, and a tag whose nodes accept it.
    allowed_migrations: Vec<(Name, Name)>,
}

impl TagRules {
    pub fn new(cluster_tags: &[Name]) -> Self {
        let values = |key: &'static str| cluster_tags.iter().filter_map(move |tag| tag.strip_prefix(key));
        let prefixes = |key, ending: &str| values(key).map(|prefix| format!("{prefix}{ending}")).collect();
        let pairs = values("htools:allowmigration:").filter_map(|pair| pair.split_once("::"));
        Self {
            exclusion: prefixes("htools:iextags:", ""),
            desired_location: prefixes("htools:desiredlocation:", ""),
            location: prefixes("htools:nlocation:", ":"),
            migration: prefixes("htools:migration:", ":"),
            allowed_migrations: pairs.map(|(from, to)| (from.into(), to.into())).collect(),
        }
    }

    pub fn exclusions(&self, instance: &Instance) -> Vec<Name> {
        matching(&instance.tags, &self.exclusion)
    }

    pub fn desired_locations(&self, instance: &Instance) -> Vec<Name> {
        matching(&instance.tags, &self.desired_location)
    }

    pub fn locations(&self, node: &Node) -> Vec<Name> {
        matching(&node.tags, &self.location)
    }

    /// What a node must accept to take over this one's instances.
    pub fn migration_tags(&self, node: &Node) -> Vec<Name> {
        matching(&node.tags, &self.migration)
    }

    pub fn accepted_migration_tags(&self, node: &Node) -> Vec<Name> {
        let allowed = self.allowed_migrations.iter().filter(|(_, to)| node.tags.contains(to));
        self.migration_tags(node).into_iter().chain(allowed.map(|(from, _)| from.clone())).collect()
    }
}

/// Sorted, without repeats.
fn matching(tags: &[Name], prefixes: &[String]) -> Vec<Name> {
    let mut found: Vec<_> =
        tags.iter().filter(|tag| prefixes.iter().any(|prefix| tag.starts_with(prefix))).cloned().collect();
    found.sort_unstable();
    found.dedup();
    found
}
