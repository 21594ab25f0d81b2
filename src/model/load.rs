use super::{Name, Resources, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub capacity: Resources,
    pub available: Resources,
    pub allocated: Resources,
    /// The most that can be loaded and still survive: a bound from sums.
    pub load_line: Resources,
}

impl Load {
    pub fn add(&mut self, other: &Self) {
        self.capacity.add(&other.capacity);
        self.available.add(&other.available);
        self.allocated.add(&other.allocated);
        self.load_line.add(&other.load_line);
    }
}

/// A cluster's totals at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub time: Time,
    pub revision: u64,
    pub node_count: usize,
    pub workload_count: usize,
    pub uncovered_count: usize,
    pub load: Load,
    /// Each queue's name, what it is allocated, and its measured use.
    pub queues: Vec<(Name, Resources, Resources)>,
}
