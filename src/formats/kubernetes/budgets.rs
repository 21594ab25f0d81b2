//! How many replicas each owner says that it needs, by an annotation or a PodDisruptionBudget.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Context,
    objects::{BudgetSpec, Share},
    peers,
    pod::Pod,
};
use crate::{
    model::{self, Name},
    wire::{Recovery, Workload},
};

/// What a budget sees of a protected pod.
pub struct Replica<'a> {
    owner: &'a Name,
    namespace: Option<&'a Name>,
    labels: Option<&'a model::Labels>,
}

impl<'a> Replica<'a> {
    pub fn of_pod(pod: &'a Pod) -> Option<Self> {
        let (namespace, labels) = (Some(&pod.template.namespace.0), Some(&pod.labels));
        pod.is_protected().then(|| Self { owner: pod.owner(), namespace, labels })
    }

    pub fn of_workload(workload: &'a Workload) -> Option<Self> {
        (workload.recovery != Some(Recovery::None)).then(|| Self {
            owner: workload.owner.as_ref().map(|it| &it.0).filter(|it| !it.is_empty()).unwrap_or(&workload.name.0),
            namespace: workload.scheduling.as_ref().and_then(|it| Some(&it.namespace.as_ref()?.0)),
            labels: workload.labels.as_ref().map(|labels| &labels.0),
        })
    }
}

/// By owner. An annotation overrides any budget.
pub fn min_available<'a>(
    all: impl Iterator<Item = Replica<'a>>,
    annotated: &BTreeMap<Name, &Share>,
    context: &Context,
) -> BTreeMap<Name, u32> {
    let budgets = context.budgets.values().filter_map(|(namespace, spec)| {
        Some((&namespace.0, peers::selector(spec.selector.as_ref()?).into_model().ok()?, spec))
    });
    let budgets = Vec::from_iter(budgets);
    // Under one label that all of its pods have, so that a pod is tried against few budgets.
    let anchored = budgets.iter().enumerate().map(|(at, it)| ((it.0, it.1.labels.iter().next()), at)).into_group_map();
    let (mut replicas, mut picked) = (HashMap::<&Name, u32>::default(), vec![BTreeMap::<_, u32>::new(); budgets.len()]);
    let no_labels = model::Labels::new();
    for Replica { owner, namespace, labels } in all.take_while(|_| budgets.len() + annotated.len() > 0) {
        *replicas.entry(owner).or_default() += 1;
        let Some(namespace) = namespace else { continue };
        let labels = labels.unwrap_or(&no_labels);
        let near = labels.iter().map(Some).chain([None]).filter_map(|label| anchored.get(&(namespace, label)));
        for &at in near.flatten().filter(|at| budgets[**at].1.matches(labels)) {
            *picked[at].entry(owner).or_default() += 1;
        }
    }
    let mut needs = BTreeMap::<Name, u32>::new();
    for ((.., spec), picked) in budgets.iter().zip(picked) {
        // What several owners may lose together says nothing of what each may lose, so such a budget spares none.
        let whole = picked.iter().exactly_one().ok().filter(|(owner, count)| replicas[*owner] == **count);
        let least = whole.and_then(|(_, count)| least(spec, *count));
        for owner in picked.into_keys() {
            let need = needs.entry(owner.clone()).or_default();
            *need = least.unwrap_or(replicas[owner]).max(*need);
        }
    }
    needs.extend(annotated.iter().filter_map(|(owner, share)| Some((owner.clone(), share.of(*replicas.get(owner)?)?))));
    needs
}

/// A budget that lets every replica go is there to allow drains, and does not accept an outage.
fn least(spec: &BudgetSpec, replicas: u32) -> Option<u32> {
    let least = match (&spec.min_available, &spec.max_unavailable) {
        (Some(least), _) => least.of(replicas)?,
        (None, most) => replicas.saturating_sub(most.as_ref()?.of(replicas)?),
    };
    Some(least.max(1))
}
