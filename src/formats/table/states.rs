//! The words in which files say whether a host or a guest is in service.

use super::row::{is_among, key};

/// Of several columns, the last in this order counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    #[default]
    InService,
    /// A host that takes nothing new.
    Closed,
    /// A host that is down, or a guest whose host is.
    Down,
    /// A guest that takes no room.
    Stopped,
    Template,
}

use Condition::*;

/// Each condition with the keys that mean it. `*` is any other, and the first key of each is shown as an example.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vocabulary(pub &'static [(Condition, &'static str)]);

const YES: &str =
    "true yes y 1 x on enabled wahr ja vrai oui verdadero sí si vero verdadeiro sim waar sant prawda да истина";
const NO: &str = "false no n 0 off disabled falsch nein faux non falso não onwaar nee falskt fałsz нет ложь";

pub const HOST: Vocabulary = Vocabulary(&[
    (
        InService,
        "ready online up active running connected poweredon on ok healthy enabled available inservice operational live \
         production normal",
    ),
    (
        Closed,
        "cordoned maintenance inmaintenance maintenancemode maint draining drained drain disabled quarantine \
         quarantined unschedulable schedulingdisabled readyschedulingdisabled",
    ),
    (
        Down,
        "offline down off poweredoff notready notreadyschedulingdisabled disconnected notresponding unreachable \
         unavailable inactive stopped shutdown failed broken dead outofservice decommissioned retired",
    ),
]);

/// A paused guest keeps its memory, and one that is not known to have stopped is counted.
pub const GUEST: Vocabulary = Vocabulary(&[
    (
        InService,
        "running poweredon on up active online started starting ready allocated reserved pending paused suspended unknown",
    ),
    (Stopped, "stopped poweredoff off shutoff shutdown halted deallocated succeeded completed"),
    (Template, "template"),
]);

pub const CLOSED_IF_SO: Vocabulary = Vocabulary(&[(Closed, YES), (InService, NO)]);
pub const CLOSED_UNLESS_SO: Vocabulary = Vocabulary(&[(InService, YES), (Closed, NO)]);
pub const DOWN_IF_SO: Vocabulary = Vocabulary(&[(Down, YES), (InService, NO)]);
pub const DOWN_UNLESS_SO: Vocabulary = Vocabulary(&[(InService, YES), (Down, NO)]);
pub const TEMPLATE_IF_SO: Vocabulary = Vocabulary(&[(Template, YES), (InService, NO)]);

pub fn is_yes(text: &str) -> bool {
    is_among(&key(text), YES)
}

impl Vocabulary {
    pub fn read(self, text: &str) -> Option<Condition> {
        // Tools that hold every number as a float write 1 as 1.0.
        let key = key(text.trim_end().trim_end_matches(".0"));
        let find = |word: &str| self.0.iter().find(|(_, words)| is_among(word, words));
        find(&key).or_else(|| find("*")).map(|(condition, _)| *condition)
    }

    /// Whether an empty cell leaves open that a host is out of service, once other cells say that theirs are in it.
    pub fn needs_every_cell(self) -> bool {
        [HOST, CLOSED_UNLESS_SO, DOWN_UNLESS_SO].contains(&self)
    }

    pub fn examples(self) -> String {
        Vec::from_iter(self.0.iter().filter_map(|(_, words)| words.split(' ').next())).join(", ")
    }
}
