//! The objects that pods refer to, or that refer to pods.

use std::collections::BTreeMap;

use super::objects::{BudgetSpec, ClaimSpec, CsiNodeSpec, PriorityClass, RuntimeClass, Volume};
use crate::{model, wire::Name};

/// Each map is by name, or by `namespace/name`.
#[derive(Clone, Default)]
pub struct Context {
    pub(super) claims: BTreeMap<String, ClaimSpec>,
    pub(super) volumes: BTreeMap<String, Box<Volume>>,
    pub(super) csi_nodes: BTreeMap<String, CsiNodeSpec>,
    pub(super) budgets: BTreeMap<String, (Name, BudgetSpec)>,
    pub(super) priorities: BTreeMap<String, PriorityClass>,
    pub(super) runtimes: BTreeMap<String, RuntimeClass>,
    pub(super) namespaces: BTreeMap<String, model::Labels>,
}

impl Context {
    /// `None` if the class is not known. No name stands for the default class.
    pub(super) fn priority(&self, name: &str) -> Option<PriorityClass> {
        let of_value = |value| Some(PriorityClass { value, ..PriorityClass::default() });
        let defaults = self.priorities.values().filter(|class| class.global_default);
        match name {
            "" => defaults.min_by_key(|class| class.value).cloned().or(of_value(0)),
            "system-cluster-critical" => of_value(2_000_000_000),
            "system-node-critical" => of_value(2_000_001_000),
            _ => self.priorities.get(name).cloned(),
        }
    }
}
