//! Pod anti-affinity: a workload with a term and one that the term picks never share a place, whichever comes first.
//! It binds nowhere that lacks the label. A dead workload keeps its place for as long as it is on the books.

use super::*;

pub struct Repelled;

impl Check for Repelled {
    fn about(&self) -> About {
        About {
            name: "anti_affinity",
            node_is: "barred by pod anti-affinity, which counts dead pods until they are deleted",
            nodes_do: ["would break pod anti-affinity"; 2],
            remedy: "add a node or zone that has none of the pods that it avoids, or make the anti-affinity preferred",
            assumptions: Assumptions { monotone: true, ..Assumptions::COUNTED },
        }
    }

    fn binds(&self, shape: &Shape) -> bool {
        !shape.scheduling().anti_affinity.is_empty()
    }

    fn watches(&self, shape: &Shape) -> Vec<Watch> {
        let watch = |term: &PeerTerm| {
            let (selectors, label) = (vec![peers(shape, term)], term.topology_key.clone());
            let digest = digest((Rule::Repulsion, &selectors, &label));
            Watch { rule: Rule::Repulsion, manner: Manner::Apart, selectors, label, scope: None, digest }
        };
        shape.scheduling().anti_affinity.iter().map(watch).collect()
    }

    fn allows_place(&self, state: &State, question: &Question, tally: &Tally, place: Option<Place>) -> bool {
        place.is_none() || {
            let question::Sight { present: mut there, arrived } = question.see(state, tally, place);
            there += arrived;
            (there.members == 0 || !question.watches(tally)) && (there.watchers == 0 || !question.is_member(tally))
        }
    }
}
