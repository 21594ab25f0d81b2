//! The cluster as the watches have shown it.

use std::collections::BTreeMap;

use super::watch::{Change, Kind, Update};
use crate::{
    formats::kubernetes::{self, Pod},
    wire::Node,
};

#[derive(Default)]
pub struct View {
    nodes: Mirror<Node>,
    pods: Mirror<Pod>,
}

#[derive(smart_default::SmartDefault)]
struct Mirror<T> {
    /// By namespace and name. An object that could not be read is kept as the reason.
    objects: BTreeMap<String, Result<T, String>>,
    is_listed: bool,
    is_broken: bool,
}

impl<T> Mirror<T> {
    fn apply(&mut self, change: Change<T>) {
        match change {
            Change::ListStarted => (self.objects, self.is_listed) = (BTreeMap::new(), false),
            Change::ListEnded => self.is_listed = true,
            Change::Put(key, object) => drop(self.objects.insert(key, object)),
            Change::Removed(key) => drop(self.objects.remove(&key)),
        }
    }

    fn readable(&self, warnings: &mut Vec<String>) -> impl Iterator<Item = &T> + use<'_, T> {
        let faults = self.objects.iter().filter_map(|(key, object)| Some((key, object.as_ref().err()?)));
        warnings.extend(faults.map(|(key, cause)| format!("{key} cannot be read and is left out: {cause}")));
        self.objects.values().flatten()
    }
}

impl View {
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Nodes(change) => self.nodes.apply(*change),
            Update::Pods(change) => self.pods.apply(*change),
            Update::Broken(Kind::Nodes, _) => self.nodes.is_broken = true,
            Update::Broken(Kind::Pods, _) => self.pods.is_broken = true,
            Update::Resumed(Kind::Nodes) => self.nodes.is_broken = false,
            Update::Resumed(Kind::Pods) => self.pods.is_broken = false,
        }
    }

    /// Nodes without their pods would look empty, so both must be whole.
    pub fn is_current(&self) -> bool {
        self.nodes.is_listed && self.pods.is_listed && !self.nodes.is_broken && !self.pods.is_broken
    }

    pub fn nodes(&self, warnings: &mut Vec<String>) -> Vec<Node> {
        kubernetes::assemble(self.nodes.readable(warnings), self.pods.readable(warnings), warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Name;

    fn nodes(change: Change<Node>) -> Update {
        Update::Nodes(Box::new(change))
    }

    fn put(name: &str) -> Update {
        nodes(Change::Put(name.into(), Ok(Node { name: Name(name.into()), ..Node::default() })))
    }

    fn synced() -> View {
        let mut view = View::default();
        for update in [put("a"), put("b"), nodes(Change::ListEnded), Update::Pods(Box::new(Change::ListEnded))] {
            assert!(!view.is_current());
            view.apply(update);
        }
        view
    }

    #[test]
    fn a_view_is_not_current_while_a_watch_is_broken() {
        let mut view = synced();
        assert!(view.is_current());
        view.apply(Update::Broken(Kind::Pods, "connection reset".into()));
        view.apply(Update::Resumed(Kind::Nodes));
        assert!(!view.is_current());
        view.apply(Update::Resumed(Kind::Pods));
        assert!(view.is_current());
    }

    #[test]
    fn a_new_list_drops_what_was_deleted_unseen() {
        let mut view = synced();
        for update in [nodes(Change::ListStarted), put("b")] {
            view.apply(update);
            assert!(!view.is_current());
        }
        view.apply(nodes(Change::ListEnded));
        let names: Vec<_> = view.nodes(&mut Vec::new()).iter().map(|node| node.name.to_string()).collect();
        assert_eq!((view.is_current(), names), (true, vec!["b".to_owned()]));
    }
}
