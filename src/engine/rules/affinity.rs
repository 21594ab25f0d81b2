//! Pod affinity: under each term's label, a workload shares its place with one that all of its terms pick. The first of
//! a group that picks itself may go anywhere. Dead workloads count for as long as they are on the books.

use super::*;

pub struct Beside;

impl Check for Beside {
    fn about(&self) -> About {
        About {
            name: "affinity",
            node_is: "not beside a pod that its affinity needs",
            nodes_do: ["is not beside a workload that it needs", "are not beside a workload that it needs"],
            remedy: "run the pods that it needs in another place too, or make the affinity preferred",
            assumptions: Assumptions::COUNTED,
        }
    }

    fn binds(&self, shape: &Shape) -> bool {
        !shape.scheduling().affinity.is_empty()
    }

    fn watches(&self, shape: &Shape) -> Vec<Watch> {
        let terms = &shape.scheduling().affinity;
        let selectors = Vec::from_iter(terms.iter().map(|term| peers(shape, term)));
        let all = digest((Rule::Affinity, &selectors, terms));
        let watch = |term: &PeerTerm| {
            let (selectors, label) = (selectors.clone(), term.topology_key.clone());
            let digest = digest((all, &label));
            Watch { rule: Rule::Affinity, manner: Manner::Beside, selectors, label, scope: None, digest }
        };
        terms.iter().map(watch).collect()
    }

    /// A plan leans only on arrivals that lean on nobody, or two could each be the other's reason to be there.
    fn allows_place(&self, state: &State, question: &Question, tally: &Tally, place: Option<Place>) -> bool {
        let leaders = |counts: Counts| counts.members - counts.followers;
        let here = question.see(state, tally, place);
        let is_first = || {
            let mut own = question.bindings.watches.iter().filter(|watch| watch.rule == Rule::Affinity);
            let is_extinct = |tally| {
                let all = question.see(state, tally, None);
                all.present.members + leaders(all.arrived) == 0
            };
            question.is_member(tally)
                && own.all(|watch| is_extinct(state.census().tally(watch.digest)))
                && question.see(state, tally, None).arrived.members == here.arrived.members
        };
        place.is_some()
            && (here.present.members + leaders(here.arrived) + leaders(question.undecided(tally)) > 0 || is_first())
    }
}
