//! Hard topology spread: with the workload, its place holds at most `max_skew` picked workloads more than the emptiest.
//! Dead nodes still make places, unless their taints are honoured, so a dead zone caps every other at `max_skew`.

use super::*;
use crate::model::{NodeState, Spread, Taint, TaintEffect};

const DEAD: [Taint; 2] = [Taint::unreachable(TaintEffect::NoSchedule), Taint::unreachable(TaintEffect::NoExecute)];

pub struct Even;

impl Check for Even {
    fn about(&self) -> About {
        About {
            name: "spread",
            node_is: "barred by its topology spread",
            nodes_do: ["would break its topology spread"; 2],
            remedy: "let its spread leave dead nodes out (nodeTaintsPolicy: Honor, and a lower minDomains), raise \
                     maxSkew, or use ScheduleAnyway",
            assumptions: Assumptions::COUNTED,
        }
    }

    fn binds(&self, shape: &Shape) -> bool {
        !shape.scheduling().spread.is_empty()
    }

    fn watches(&self, shape: &Shape) -> Vec<Watch> {
        // As in Kubernetes, an empty selector counts nobody.
        let watch = |spread: &Spread| {
            let is_empty = spread.selector == Selector::default();
            let namespaces = Vec::from_iter((!is_empty).then(|| shape.scheduling().namespace.clone()));
            let (selectors, scope) = (vec![(spread.selector.clone(), namespaces)], scope(shape, spread));
            let (label, digest) = (spread.topology_key.clone(), digest((spread, &selectors, scope.digest)));
            Watch { rule: Rule::Spread, manner: Manner::Evenly, selectors, label, scope: Some(scope), digest }
        };
        shape.scheduling().spread.iter().map(watch).collect()
    }

    fn allows_place(&self, state: &State, question: &Question, tally: &Tally, place: Option<Place>) -> bool {
        let Some(scope) = tally.watch.scope.as_ref().filter(|_| place.is_some()) else { return false };
        let excess = count(state, question, tally, place) + i32::from(question.is_member(tally)) - scope.max_skew;
        excess <= 0
            || (!is_floor_fixed(state, question, tally)
                && excess <= fewest(state, question, tally) + question.undecided(tally).members)
    }
}

/// A node takes part only if it has the labels of all the shape's constraints.
fn scope(shape: &Shape, spread: &Spread) -> Scope {
    let labels = Vec::from_iter(shape.scheduling().spread.iter().filter_map(|each| each.topology_key.clone()));
    let (mut rules, honors_taints) = (Rules::default(), spread.honors_taints);
    if spread.honors_affinity {
        rules.node_selector = shape.rules.node_selector.clone();
        rules.node_affinity = shape.rules.node_affinity.clone();
    }
    if honors_taints {
        rules.tolerations = shape.rules.tolerations.clone();
    }
    let keeps_dead_nodes = !honors_taints || rules.tolerates(&DEAD);
    Scope {
        digest: digest((&labels, &rules, honors_taints)),
        keeps_dead_nodes,
        max_skew: spread.max_skew as i32,
        fewest_places: spread.min_domains as usize,
        has: Box::new(move |node| {
            labels.iter().all(|label| node.labels.contains(label))
                && rules.selects(node)
                && (!honors_taints || rules.tolerates(&node.taints))
                && (keeps_dead_nodes || node.state != NodeState::Offline)
        }),
    }
}

fn count(state: &State, question: &Question, tally: &Tally, place: Option<Place>) -> i32 {
    let sight = question.see(state, tally, place);
    sight.present.members + sight.arrived.members
}

/// Whether the emptiest place counts as empty whatever arrives.
fn is_floor_fixed(state: &State, question: &Question, tally: &Tally) -> bool {
    let (alive, dead) = state.layout(tally).after(question.loss);
    tally.watch.scope.as_ref().is_none_or(|scope| alive < scope.fewest_places || (dead > 0 && scope.keeps_dead_nodes))
}

/// In the emptiest place that is alive.
fn fewest(state: &State, question: &Question, tally: &Tally) -> i32 {
    let (layout, loss) = (state.layout(tally), question.loss);
    let places = layout.after(loss).0;
    if (count(state, question, tally, None) as usize) < places {
        return 0;
    }
    let shifted = || loss.into_iter().flat_map(|loss| tally.shifted_places(loss));
    let is_shifted = |place| loss.is_some_and(|loss| tally.shift_in(loss, Some(place)) != Default::default());
    let (mut known, mut least) = (tally.emptiest_first().len(), i32::MAX);
    for place in shifted() {
        known -= usize::from(tally.now(Some(place)).members > 0);
        if layout.outlives(place, loss) {
            (known, least) = (known + 1, least.min(count(state, question, tally, Some(place))));
        }
    }
    let unshifted = tally.emptiest_first().find(|(_, place)| !is_shifted(*place));
    if known < places {
        0
    } else {
        unshifted.map_or(least, |(_, it)| least.min(count(state, question, tally, Some(it))))
    }
}

/// Whether the tally allows the workload in one of its places whatever has arrived: the emptiest.
pub fn is_always_open_somewhere(state: &State, question: &Question, tally: &Tally) -> bool {
    tally.watch.rule == Rule::Spread && !is_floor_fixed(state, question, tally)
}
