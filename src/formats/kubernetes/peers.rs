//! A pod's rules about other pods: affinity, anti-affinity and spread.

use super::{
    Context,
    node::expression,
    objects::{self, LabelSelector, PodTerm},
};
use crate::{
    model::{self, ANY_NAMESPACE},
    wire::{Labels, Name, Operator, PeerTerm, Selector, Spread, Text},
};

/// No namespace can have this name, so a term that looks only there picks nobody.
const NO_NAMESPACE: &str = "-";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

pub fn selector(given: &LabelSelector) -> Selector {
    Selector {
        match_labels: Some(Labels(given.match_labels.clone().into_iter().collect())),
        match_expressions: Some(given.match_expressions.clone()),
    }
}

/// Adds the pod's own values of some labels, unless the API server has done so.
fn narrow(selector: &mut Selector, keys: &[Text], operator: Operator, labels: &model::Labels) {
    let expressions = selector.match_expressions.get_or_insert_default();
    for own in keys.iter().filter_map(|key| Some(expression(key, operator, [labels.get(key)?.as_str()]))) {
        if !expressions.contains(&own) {
            expressions.push(own);
        }
    }
}

pub fn spread(given: &objects::Spread, labels: &model::Labels) -> Spread {
    let mut label_selector = given.label_selector.as_ref().map(selector).unwrap_or_default();
    if given.label_selector.is_some() {
        narrow(&mut label_selector, &given.match_label_keys, Operator::In, labels);
    }
    Spread {
        label_selector,
        topology_key: Some(given.topology_key.clone()),
        max_skew: given.max_skew,
        min_domains: given.min_domains,
        node_affinity_policy: given.node_affinity_policy.parse().ok(),
        node_taints_policy: given.node_taints_policy.parse().ok(),
        match_label_keys: None,
        when_unsatisfiable: None,
    }
}

/// The error is the term as if it looked in all namespaces, because those that it selects are not known.
pub fn term(given: &PodTerm, labels: &model::Labels, context: &Context) -> Result<PeerTerm, Box<PeerTerm>> {
    let mut label_selector = given.label_selector.as_ref().map(selector).unwrap_or_default();
    narrow(&mut label_selector, &given.match_label_keys, Operator::In, labels);
    narrow(&mut label_selector, &given.mismatch_label_keys, Operator::NotIn, labels);
    let only = |name: &str| vec![Name(name.into())];
    let term =
        |names| PeerTerm { label_selector, namespaces: Some(names), topology_key: Some(given.topology_key.clone()) };
    match &given.namespace_selector {
        _ if given.label_selector.is_none() => Ok(term(only(NO_NAMESPACE))),
        None => Ok(term(given.namespaces.clone())),
        Some(all) if *all == LabelSelector::default() => Ok(term(only(ANY_NAMESPACE))),
        Some(some) => match selected_namespaces(some, context) {
            Some(selected) => Ok(term([selected, given.namespaces.clone(), only(NO_NAMESPACE)].concat())),
            None => Err(Box::new(term(only(ANY_NAMESPACE)))),
        },
    }
}

fn selected_namespaces(given: &LabelSelector, context: &Context) -> Option<Vec<Name>> {
    let picker = selector(given).into_model().ok()?;
    if !context.namespaces.is_empty() {
        let picked = context.namespaces.iter().filter(|(_, labels)| picker.matches(labels));
        return Some(picked.map(|(name, _)| Name(name.into())).collect());
    }
    // A selector that only lists names needs no Namespace objects.
    let names = match (Vec::from_iter(&given.match_labels).as_slice(), given.match_expressions.as_slice()) {
        ([(key, name)], []) if *key == NAMESPACE_LABEL => vec![(*name).clone()],
        ([], [only]) if &*only.key == NAMESPACE_LABEL && only.operator == Operator::In => {
            only.values.iter().flatten().map(|name| name.0.clone()).collect()
        }
        _ => return None,
    };
    Some(names.into_iter().map(Name).collect())
}

pub fn namespace_labels(metadata: objects::Metadata) -> model::Labels {
    metadata.labels.into_iter().chain([(NAMESPACE_LABEL.into(), metadata.name.into())]).collect()
}
