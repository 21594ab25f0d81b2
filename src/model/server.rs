//! Warm servers, and the claims on them.

use super::{Name, SortedMap, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub state: Name,
    pub address: Option<Name>,
    pub ports: Vec<Port>,
    pub deleting: bool,
    pub counters: SortedMap<Counter>,
}

impl Server {
    pub fn is_ready(&self) -> bool {
        self.state.eq_ignore_ascii_case("Ready")
    }

    pub fn is_allocated(&self) -> bool {
        self.state.eq_ignore_ascii_case("Allocated")
    }
}

/// Seats of one kind, as the last report had them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    pub count: u32,
    pub capacity: u32,
}

/// One entry of a server's `ports`, as the JSON text that its executor sent. The service only hands it on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port(pub Name);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub id: Name,
    pub expires_at: Option<Time>,
    /// A report has said Allocated, so the next one that says Ready ends the claim.
    pub confirmed: bool,
    /// For each counter that it took seats from, how many of them no report's count includes yet.
    pub unreported: SortedMap<u32>,
    /// The values are JSON text.
    pub metadata: SortedMap<Name>,
}

impl Claim {
    pub fn holds_seats(&self) -> bool {
        self.unreported.iter().any(|(_, seats)| *seats > 0)
    }
}

impl super::Details {
    /// With the seats that claims have taken since.
    pub fn counter(&self, name: &str) -> Option<Counter> {
        let reported = self.server.as_ref()?.counters.get(name)?;
        let taken = self.claims.iter().filter_map(|claim| claim.unreported.get(name));
        Some(Counter { count: taken.fold(reported.count, |sum, seats| sum.saturating_add(*seats)), ..*reported })
    }
}
