//! The cluster as the watches have shown it, and whether that can be trusted.

use std::collections::BTreeSet;

use super::watch::Change;
use crate::formats::kubernetes::{Kind, Mirror};

#[derive(Default)]
pub struct View {
    pub mirror: Mirror,
    /// The kinds that are listed in full, and whose changes arrive.
    followed: BTreeSet<Kind>,
}

impl View {
    /// Returns whether an object may have changed.
    pub fn apply(&mut self, kind: Kind, change: Change) -> bool {
        match change {
            Change::Listed(objects) => {
                self.mirror.remove(kind, None);
                objects.into_iter().for_each(|object| _ = self.mirror.put(object));
            }
            Change::Put(object) => _ = self.mirror.put(object),
            Change::Followed => return !self.followed.insert(kind),
            Change::Paused | Change::Broken(_) => {
                self.followed.remove(&kind);
                return false;
            }
        }
        true
    }

    /// Nodes without their pods would look empty, so all kinds must be whole.
    pub fn is_current(&self) -> bool {
        self.followed.len() == Kind::ALL.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::kubernetes::Object;

    #[test]
    fn a_view_is_current_only_while_every_kind_is_followed() {
        let mut view = View::default();
        for (kind, ..) in Kind::ALL {
            view.apply(kind, Change::Listed(Vec::new()));
            assert!(!view.is_current());
            view.apply(kind, Change::Followed);
        }
        assert!(view.is_current());
        view.apply(Kind::Pod, Change::Broken("connection reset".into()));
        view.apply(Kind::Node, Change::Followed);
        assert!(!view.is_current());
    }

    #[test]
    fn a_new_list_drops_what_was_deleted_unseen() {
        let node = |name| Object::watched(Kind::Node, &format!(r#"{{"metadata": {{"name": "{name}"}}}}"#)).unwrap().0;
        let mut view = View::default();
        view.apply(Kind::Node, Change::Listed(vec![node("a"), node("b")]));
        view.apply(Kind::Node, Change::Listed(vec![node("b")]));
        let nodes = view.mirror.report(&mut Vec::new()).nodes.unwrap();
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| &*node.name)), ["b"]);
    }
}
