//! The rules that count other workloads: pod anti-affinity, pod affinity and spread. Each distinct rule is counted
//! once, and then every failover that has to keep it is looked at.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Audit, Place, Seen, holds, is_selected, is_tolerated};
use crate::model::{
    ANY_NAMESPACE, Cover, Lifecycle, Name, Node, NodeState, PeerTerm, Rules, Selector, Spread, Status, Taint,
    TaintEffect,
};

/// Some workloads by place. The place `None` is everywhere.
#[derive(Default)]
struct Count<'a> {
    now: HashMap<Option<&'a str>, i64>,
    /// By loss.
    gone: HashMap<(Place<'a>, Option<&'a str>), i64>,
    arrived: HashMap<(Place<'a>, Option<&'a str>), i64>,
}

impl<'a> Count<'a> {
    /// `keeps_dead` counts those that are dead or stopping, unless their successor waits for them to go.
    fn of(all: &[&Seen<'a>], place: impl Fn(&'a Node) -> Option<&'a str>, keeps_dead: bool) -> Self {
        let mut count = Self::default();
        let places = |node| place(node).into_iter().flat_map(|own| [Some(own), None]);
        for seen in all {
            let lifecycle = seen.shape().scheduling().lifecycle;
            let stays = keeps_dead && lifecycle != Some(Lifecycle::Fenced);
            let runs = seen.home.state != NodeState::Offline && lifecycle != Some(Lifecycle::Terminating);
            for place in places(seen.home).filter(|_| stays || runs) {
                *count.now.entry(place).or_default() += 1;
                seen.losses().filter(|_| !stays).for_each(|loss| *count.gone.entry((loss, place)).or_default() += 1);
            }
            for place in seen.failover.into_iter().flat_map(places) {
                match seen.placed.cover {
                    Cover::DISPLACED => *count.now.entry(place).or_default() += 1,
                    Cover::Covered => {
                        seen.returns_from().for_each(|it| *count.arrived.entry((it, place)).or_default() += 1)
                    }
                    _ => {}
                }
            }
        }
        count
    }

    fn left(&self, loss: Place<'a>, place: Option<&'a str>) -> i64 {
        self.now.get(&place).unwrap_or(&0) - self.gone.get(&(loss, place)).unwrap_or(&0)
    }

    fn came(&self, loss: Place<'a>, place: Option<&'a str>) -> i64 {
        *self.arrived.get(&(loss, place)).unwrap_or(&0)
    }

    fn after(&self, loss: Place<'a>, place: &'a str) -> i64 {
        self.left(loss, Some(place)) + self.came(loss, Some(place))
    }
}

fn place<'a>(node: &'a Node, key: &Option<Name>) -> Option<&'a str> {
    key.as_ref().map_or(Some(&node.name), |key| node.labels.get(key)).map(Name::as_str)
}

fn picks(selector: &Selector, namespaces: &[Name], seen: &Seen) -> bool {
    let (labels, namespace) = (&seen.placed.workload.details().labels, seen.placed.workload.namespace());
    namespaces.iter().any(|it| it == namespace || it == ANY_NAMESPACE)
        && selector.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
        && selector.expressions.iter().all(|expression| holds(expression, labels))
}

/// With its owner's namespace filled in.
fn explicit(term: &PeerTerm, seen: &Seen) -> PeerTerm {
    let own = || vec![seen.placed.workload.namespace().clone()];
    PeerTerm { namespaces: if term.namespaces.is_empty() { own() } else { term.namespaces.clone() }, ..term.clone() }
}

fn covered<'s, 'a>(all: &'s [&'s Seen<'a>]) -> impl Iterator<Item = (&'s Seen<'a>, &'a Node)> {
    all.iter().filter(|it| it.placed.cover == Cover::Covered).filter_map(|it| Some((*it, it.failover?)))
}

struct Peers<'s, 'a> {
    all: Vec<&'s Seen<'a>>,
    /// The key `None` is the namespace.
    by_label: HashMap<(Option<&'a str>, &'a str), Vec<&'s Seen<'a>>>,
    faults: Vec<String>,
}

pub(super) fn check<'a>(audit: &mut Audit<'a>, all: &[Seen<'a>]) {
    let scheduling = |seen: &Seen<'a>| seen.shape().scheduling();
    let repelling =
        all.iter().flat_map(|it| scheduling(it).anti_affinity.iter().map(move |term| (explicit(term, it), it)));
    let following = all.iter().filter(|it| !scheduling(it).affinity.is_empty());
    let following =
        following.map(|it| (scheduling(it).affinity.iter().map(|term| explicit(term, it)).collect_vec(), it));
    let spreading = all.iter().flat_map(|it| {
        let keys = scheduling(it).spread.iter().map(|spread| &spread.topology_key).collect_vec();
        let rule = move |spread| (spread, it.placed.workload.namespace(), keys.clone(), Scope::rules(spread, it));
        scheduling(it).spread.iter().map(move |spread| (rule(spread), it))
    });
    let (repelling, following, spreading) =
        (repelling.into_group_map(), following.into_group_map(), spreading.into_group_map());
    if repelling.is_empty() && following.is_empty() && spreading.is_empty() {
        return;
    }
    let labelled = all.iter().flat_map(|seen| {
        let workload = &*seen.placed.workload;
        let labels = workload.details().labels.iter().map(|(key, value)| (Some(key.as_str()), value.as_str()));
        labels.chain([(None, workload.namespace().as_str())]).map(move |label| (label, seen))
    });
    let mut peers = Peers { all: all.iter().collect(), by_label: labelled.into_group_map(), faults: Vec::new() };
    let mut broken_today = Vec::new();
    repelling.iter().for_each(|(term, owners)| peers.anti_affinity(term, owners, &mut broken_today));
    following.iter().for_each(|(terms, owners)| peers.affinity(terms, owners));
    let mut scopes = HashMap::new();
    for ((spread, namespace, keys, rules), owners) in spreading {
        let key = (&spread.topology_key, spread.honors_taints, keys, rules);
        let scope = scopes.entry(key).or_insert_with_key(|(.., keys, rules)| Scope::of(audit, spread, keys, rules));
        peers.spread(spread, namespace, scope, &owners);
    }
    audit.findings.broken_promises.extend(peers.faults.into_iter().sorted().dedup());
    audit.findings.overloads.extend(broken_today.into_iter().sorted().dedup());
}

impl<'s, 'a> Peers<'s, 'a> {
    fn picked(&self, selector: &Selector, namespaces: &[Name]) -> Vec<&'s Seen<'a>> {
        let only = namespaces.iter().exactly_one().ok().filter(|it| *it != ANY_NAMESPACE);
        let labels = selector.labels.iter().map(|(key, value)| (Some(key.as_str()), value.as_str()));
        let by_label: &HashMap<(Option<&str>, &str), Vec<&'s Seen<'a>>> = &self.by_label;
        let lists =
            labels.chain(only.map(|it| (None, it.as_str()))).map(|it| by_label.get(&it).map_or(&[][..], |it| it));
        let fewest = lists.min_by_key(|list| list.len()).unwrap_or(&self.all);
        fewest.iter().copied().filter(|seen| picks(selector, namespaces, seen)).collect()
    }

    fn fault(&mut self, seen: &Seen, rule: &str) {
        self.faults.push(format!("losing {} makes {} break {rule}", seen.loss().1, seen.placed.workload.name));
    }

    fn anti_affinity(&mut self, term: &PeerTerm, owners: &[&'s Seen<'a>], broken_today: &mut Vec<String>) {
        let owners = owners.iter().copied().dedup_by(|a, b| std::ptr::eq(*a, *b)).collect_vec();
        let (picked, at) = (self.picked(&term.selector, &term.namespaces), |node| place(node, &term.topology_key));
        for (askers, others) in [(&owners, &picked), (&picked, &owners)] {
            let count = Count::of(others, at, true);
            let has_term =
                |it: &Seen| it.shape().scheduling().anti_affinity.iter().any(|own| explicit(own, it) == *term);
            let itself = |it: &Seen| i64::from(has_term(it) && picks(&term.selector, &term.namespaces, it));
            for (seen, failover) in covered(askers) {
                if at(failover).is_some_and(|place| count.after(seen.loss(), place) > itself(seen)) {
                    self.fault(seen, "pod anti-affinity");
                }
            }
            for seen in askers.iter().filter(|it| it.placed.workload.status == Status::Reserved) {
                if at(seen.home).is_some_and(|place| count.now.get(&Some(place)).is_some_and(|all| *all > itself(seen)))
                {
                    broken_today
                        .push(format!("{} breaks pod anti-affinity on {}", seen.placed.workload.name, seen.home.name));
                }
            }
        }
    }

    /// A failover may lean on another only if that one leans on nobody.
    fn affinity(&mut self, terms: &[PeerTerm], owners: &[&'s Seen<'a>]) {
        let is_peer = |seen: &Seen| terms.iter().all(|term| picks(&term.selector, &term.namespaces, seen));
        let peers =
            self.picked(&terms[0].selector, &terms[0].namespaces).into_iter().filter(|it| is_peer(it)).collect_vec();
        let leaders = peers.iter().copied().filter(|it| it.shape().scheduling().affinity.is_empty()).collect_vec();
        let count = |all: &[_], term: &PeerTerm| Count::of(all, |node| place(node, &term.topology_key), true);
        let counts = terms.iter().map(|term| (term, count(&peers, term), count(&leaders, term))).collect_vec();
        for (seen, failover) in covered(owners) {
            let loss = seen.loss();
            let anchors =
                |all: &Count<'a>, leaders: &Count<'a>, place| all.left(loss, place) + leaders.came(loss, place);
            let is_first = is_peer(seen) && counts.iter().all(|(_, all, leaders)| anchors(all, leaders, None) == 0);
            let is_kept = counts.iter().all(|(term, all, leaders)| {
                let here = place(failover, &term.topology_key);
                here.is_some()
                    && (anchors(all, leaders, here) > 0 || (is_first && all.came(loss, here) == all.came(loss, None)))
            });
            if !is_kept {
                self.fault(seen, "pod affinity");
            }
        }
    }

    fn spread(&mut self, spread: &Spread, namespace: &Name, scope: &Scope<'a>, owners: &[&'s Seen<'a>]) {
        let namespaces = std::slice::from_ref(namespace);
        let picked =
            if spread.selector == Selector::default() { Vec::new() } else { self.picked(&spread.selector, namespaces) };
        let count = Count::of(&picked, |node| scope.place_of.get(node.name.as_str()).copied(), false);
        let mut fewest = HashMap::new();
        for (seen, failover) in covered(owners) {
            let (loss, skew) = (seen.loss(), i64::from(spread.max_skew));
            let excess = scope.place_of.get(failover.name.as_str()).map(|place| count.after(loss, place) - skew);
            let mut fewest = || *fewest.entry(loss).or_insert_with(|| scope.fewest(&count, loss, spread));
            if excess.is_none_or(|excess| excess > 0 && excess > fewest()) {
                self.fault(seen, "its spread");
            }
        }
    }
}

/// The nodes that take part in a spread.
struct Scope<'a> {
    place_of: HashMap<&'a str, &'a str>,
    /// Each place's live nodes, as the losses that take them.
    places: HashMap<&'a str, Vec<[Place<'a>; 2]>>,
    keeps_dead: bool,
}

impl<'a> Scope<'a> {
    /// Those of the workload's rules that the spread honours.
    fn rules(spread: &Spread, seen: &Seen) -> Rules {
        let Rules { node_selector, node_affinity, tolerations, volumes: _ } = &seen.shape().rules;
        let mut rules = Rules::default();
        if spread.honors_affinity {
            (rules.node_selector, rules.node_affinity) = (node_selector.clone(), node_affinity.clone());
        }
        if spread.honors_taints {
            rules.tolerations = tolerations.clone();
        }
        rules
    }

    fn of(audit: &Audit<'a>, spread: &Spread, keys: &[&Option<Name>], rules: &Rules) -> Self {
        let dead = [TaintEffect::NoSchedule, TaintEffect::NoExecute].map(Taint::unreachable);
        let keeps_dead = !spread.honors_taints || is_tolerated(rules, &dead);
        let mut scope = Self { place_of: HashMap::new(), places: HashMap::new(), keeps_dead };
        for node in audit.nodes.values().copied() {
            let takes_part = keys.iter().all(|key| place(node, key).is_some())
                && is_selected(rules, node)
                && (!spread.honors_taints || is_tolerated(rules, &node.taints));
            let Some(place) = place(node, &spread.topology_key).filter(|_| takes_part) else { continue };
            scope.place_of.insert(&node.name, place);
            let live = (node.state != NodeState::Offline).then(|| [audit.domain(node), (false, node.name.as_str())]);
            scope.places.entry(place).or_default().extend(live);
        }
        scope
    }

    fn fewest(&self, count: &Count<'a>, loss: Place<'a>, spread: &Spread) -> i64 {
        let counted =
            self.places.iter().filter(|(_, live)| self.keeps_dead || live.iter().any(|it| !it.contains(&loss)));
        let counts =
            counted.map(|(place, _)| count.after(loss, place)).take_while_inclusive(|count| *count > 0).collect_vec();
        if counts.len() < spread.min_domains as usize { 0 } else { counts.into_iter().min().unwrap_or(0) }
    }
}
