//! Where a workload may run, in Kubernetes' terms.

use super::{Labels, Name, Node, Taint, TaintEffect};

/// Alternatives, each a list of expressions that must all hold. An empty alternative matches nothing.
pub type NodeTerms = Vec<Vec<Expression>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    pub node_selector: Labels,
    pub node_affinity: NodeTerms,
    pub tolerations: Vec<Toleration>,
    /// The nodes that can reach each of its volumes.
    pub volumes: Vec<NodeTerms>,
}

/// How many CPUs a host has, whatever it overcommits. A guest's affinity for it keeps the guest off narrower hosts.
pub const CPUS_LABEL: &str = "plimsoll.io/cpus";

impl Rules {
    pub fn select_only_by_cpus(&self) -> bool {
        let mut expressions = self.node_affinity.iter().flatten().peekable();
        self.node_selector.is_empty() && expressions.peek().is_some() && expressions.all(|it| it.key == CPUS_LABEL)
    }
    pub fn selects(&self, node: &Node) -> bool {
        node.labels.has_all(&self.node_selector) && node.labels.meet(&self.node_affinity)
    }

    /// Each `NoSchedule` or `NoExecute` taint needs a toleration.
    pub fn tolerates(&self, taints: &[Taint]) -> bool {
        let mut binding = taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        binding.all(|taint| self.tolerations.iter().any(|toleration| toleration.covers(taint)))
    }
}

/// Picks workloads by their labels. An empty one picks all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub labels: Labels,
    pub expressions: Vec<Expression>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.has_all(&self.labels) && self.expressions.iter().all(|expression| expression.matches(labels))
    }
}

impl Labels {
    pub fn has_all(&self, wanted: &Self) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    /// No terms at all ask nothing.
    pub fn meet(&self, terms: &NodeTerms) -> bool {
        terms.is_empty() || terms.iter().any(|term| !term.is_empty() && term.iter().all(|each| each.matches(self)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    pub key: Name,
    pub operator: Operator,
    pub values: Values,
}

/// A list of label values in the order in which it was given, which a long one is searched without.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, derive_more::Deref)]
pub struct Values {
    #[deref]
    given: Vec<Name>,
    sorted: Vec<u32>,
}

impl Values {
    const LONGEST_UNSORTED: usize = 16;

    pub fn has(&self, value: &Name) -> bool {
        match self.sorted.as_slice() {
            [] => self.given.contains(value),
            sorted => sorted.binary_search_by(|index| self.given[*index as usize].cmp(value)).is_ok(),
        }
    }
}

impl FromIterator<Name> for Values {
    fn from_iter<I: IntoIterator<Item = Name>>(values: I) -> Self {
        let given = Vec::from_iter(values);
        let mut sorted = Vec::from_iter((0..given.len() as u32).filter(|_| given.len() > Self::LONGEST_UNSORTED));
        sorted.sort_by_key(|index| &given[*index as usize]);
        Self { given, sorted }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Expression {
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = || value.is_some_and(|value| self.values.has(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Name,
    /// `None` matches every value: the `Exists` operator.
    pub value: Option<Name>,
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }
}

/// Two workloads with the same entry never share a value of the node label `topology_key`, or without one, a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AntiAffinity {
    pub key: Name,
    pub topology_key: Option<Name>,
}
