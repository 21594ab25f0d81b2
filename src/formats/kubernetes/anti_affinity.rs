//! Required pod anti-affinity. In Kubernetes a rule keeps the pods that have it away from the pods that it selects;
//! in the model, all workloads that share a key avoid each other. So a rule becomes the keys of groups in which
//! every pair conflicts.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::{Pod, objects::PodTerm};
use crate::{
    model::{self, limits},
    wire::{AntiAffinity, Name, Text},
};

/// A rule that needs more groups than this gets one, which is stricter than the rule.
const MOST_GROUPS: usize = 64;

/// Pods by namespace and by a label's key and value. `None` stands for any.
type PodIndex<'a> =
    foldhash::HashMap<(Option<&'a Name>, Option<(&'a model::Name, Option<&'a model::Name>)>), Vec<usize>>;

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// Equal for equal rules.
    text: String,
    selector: model::Selector,
    /// `None` is all of them.
    namespaces: Option<BTreeSet<Name>>,
    topology_key: Text,
}

impl Rule {
    /// `None` if the term selects no pods. A dump does not have the namespaces' labels, so any selector of
    /// namespaces is taken to select all.
    pub fn of(term: &PodTerm, own_namespace: &Name) -> Option<Self> {
        let given = term.label_selector.as_ref()?;
        let expressions = given.match_expressions.iter().map(|expression| model::Expression {
            key: expression.key.0.clone(),
            operator: expression.operator.into(),
            values: expression.values.iter().flatten().map(|value| value.0.clone()).collect(),
        });
        let selector = model::Selector {
            labels: given.match_labels.clone().into_iter().collect(),
            expressions: expressions.collect(),
        };
        let namespaces = term.namespace_selector.is_none().then(|| match term.namespaces.as_slice() {
            [] => BTreeSet::from([own_namespace.clone()]),
            listed => listed.iter().cloned().collect(),
        });
        let mut parts: Vec<_> = selector.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        parts.extend(selector.expressions.iter().map(|each| match (each.operator, each.values.as_slice()) {
            (model::Operator::In, [value]) => format!("{}={value}", each.key),
            (operator, values) => format!("{} {operator:?} ({})", each.key, values.join(",")),
        }));
        parts.sort_unstable();
        let scope = namespaces.as_ref().map(|names| names.iter().map(|name| &**name).collect::<Vec<_>>().join(","));
        let text = format!("{}/{}", scope.as_deref().unwrap_or("*"), parts.join(","));
        Some(Self { text, selector, namespaces, topology_key: term.topology_key.clone() })
    }

    /// Holds every pod that it selects: those that meet the one requirement that the fewest do.
    fn candidates<'a>(&'a self, index: &'a PodIndex<'a>) -> impl Iterator<Item = usize> {
        let equal = self.selector.labels.iter().map(|(key, value)| vec![Some((key, Some(value)))]);
        let others = self.selector.expressions.iter().map(|each| match each.operator {
            model::Operator::In => each.values.iter().map(|value| Some((&each.key, Some(value)))).collect(),
            model::Operator::NotIn | model::Operator::DoesNotExist => vec![None],
            _ => vec![Some((&each.key, None))],
        });
        let namespaces = self.namespaces.as_ref().map_or(vec![None], |names| names.iter().map(Some).collect());
        let lists = |labels: Vec<_>| -> Vec<_> {
            let keys = namespaces.iter().flat_map(|namespace| labels.iter().map(|label| (*namespace, *label)));
            keys.filter_map(|key| index.get(&key)).collect()
        };
        let requirements = equal.chain(others).chain([vec![None]]).map(lists);
        let fewest = requirements.min_by_key(|lists| lists.iter().map(|pods| pods.len()).sum::<usize>());
        fewest.into_iter().flatten().flatten().copied()
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(&pod.namespace))
            && self.selector.matches(&pod.labels)
    }

    /// The entry of the group that the named pods join. With none, that of the pods that have and match the rule.
    pub fn entry(&self, guests: &[&str]) -> AntiAffinity {
        let text = [&[self.text.as_str()], guests].concat().join(" ");
        let key = text.parse().unwrap_or_else(|_| Name(hex::encode(Sha256::digest(&text)).into()));
        AntiAffinity { key, topology_key: Some(self.topology_key.clone()) }
    }
}

/// What one pod gets from all rules.
#[derive(Clone, Default)]
pub(super) struct Entries {
    pub entries: Vec<AntiAffinity>,
    pub is_approximate: bool,
}

impl Entries {
    fn add(&mut self, entry: &AntiAffinity) {
        let is_full = self.entries.len() >= limits::LIST_ENTRIES;
        self.entries.extend((!is_full).then(|| entry.clone()));
        self.is_approximate |= is_full;
    }
}

/// One for each pod, in their order.
pub(super) fn resolve(pods: &[&Pod]) -> Vec<Entries> {
    let mut rules = BTreeMap::<_, (&Rule, BTreeSet<usize>)>::new();
    let (mut by_label, has_rules) = (PodIndex::default(), pods.iter().any(|pod| !pod.avoids.is_empty()));
    for (index, pod) in pods.iter().enumerate() {
        for namespace in [Some(&pod.namespace), None] {
            by_label.entry((namespace, None)).or_default().push(index);
            for (key, value) in pod.labels.iter().filter(|_| has_rules) {
                by_label.entry((namespace, Some((key, Some(value))))).or_default().push(index);
                by_label.entry((namespace, Some((key, None)))).or_default().push(index);
            }
        }
        for rule in &pod.avoids {
            rules.entry((&rule.text, &rule.topology_key)).or_insert((rule, BTreeSet::new())).1.insert(index);
        }
    }
    let mut resolved = vec![Entries::default(); pods.len()];
    for (rule, owners) in rules.into_values() {
        let selected = rule.candidates(&by_label).filter(|index| rule.selects(pods[*index])).collect();
        apply(rule, &owners, &selected, pods, &mut resolved);
    }
    resolved
}

/// The pods that both have and match the rule are in every group, with at most one pod that only has it and one
/// that only matches it.
fn apply(rule: &Rule, owners: &BTreeSet<usize>, selected: &BTreeSet<usize>, pods: &[&Pod], resolved: &mut [Entries]) {
    let only = |these: &BTreeSet<usize>, others| {
        let guests: Vec<_> = these.difference(others).copied().map(Some).collect();
        if guests.is_empty() { vec![None] } else { guests }
    };
    let (only_owners, only_selected) = (only(owners, selected), only(selected, owners));
    if selected.is_empty() {
        return;
    }
    let shared = rule.entry(&[]);
    if only_owners.len() * only_selected.len() > MOST_GROUPS {
        owners.union(selected).for_each(|index| resolved[*index].add(&shared));
        owners.iter().for_each(|index| resolved[*index].is_approximate = true);
        return;
    }
    let core: Vec<_> = owners.intersection(selected).copied().collect();
    core.iter().for_each(|index| resolved[*index].add(&shared));
    for owner in &only_owners {
        for other in only_selected.iter().filter(|other| owner.or(**other).is_some()) {
            let guests = || owner.iter().chain(other);
            let entry = rule.entry(&guests().map(|index| &*pods[*index].workload.name).collect::<Vec<_>>());
            guests().chain(&core).for_each(|index| resolved[*index].add(&entry));
        }
    }
}
