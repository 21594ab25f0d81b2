//! The cluster as the watches have shown it, and whether that can be trusted.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{printable, watch::Change};
use crate::formats::kubernetes::{Kind, Mirror};

#[derive(Default)]
pub struct View {
    pub mirror: Mirror,
    /// The kinds that are listed in full, and whose changes arrive.
    followed: BTreeSet<Kind>,
    broken: BTreeSet<Kind>,
    /// When it last ceased to be current.
    lapsed_at: Option<Instant>,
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
            Change::Followed => {
                if self.broken.remove(&kind) {
                    info!("the watch on {kind:?} resumed");
                }
                return !self.followed.insert(kind);
            }
            Change::Paused | Change::Broken(_) => {
                if let Change::Broken(cause) = change {
                    self.broken.insert(kind);
                    warn!("a watch broke; reports wait until it resumes: {}", printable(&cause));
                }
                self.lapsed_at = self.is_current().then(Instant::now).or(self.lapsed_at);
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

    /// For how long changes may have gone unseen.
    pub fn lag(&self) -> Duration {
        if self.is_current() { Duration::ZERO } else { self.lapsed_at.map_or(Duration::MAX, |at| at.elapsed()) }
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
