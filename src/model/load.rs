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
    pub fn sum(mut loads: Vec<Self>) -> Self {
        if loads.len() == 1 {
            return loads.remove(0);
        }
        let sum = |part: fn(&Self) -> &Resources| Resources::sum(loads.iter().map(part));
        Self {
            capacity: sum(|load| &load.capacity),
            available: sum(|load| &load.available),
            allocated: sum(|load| &load.allocated),
            load_line: sum(|load| &load.load_line),
        }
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
    /// `None` in what the first release stored.
    pub verdict: Option<super::Verdict>,
    pub load: Load,
    /// Each queue's name, what it is allocated, and its measured use.
    pub queues: Vec<(Name, Resources, Resources)>,
}

impl Sample {
    /// Raises what is allocated and used to the other's, wherever that is more.
    pub fn keep_peaks(&mut self, other: Self) {
        self.load.allocated = self.load.allocated.union_max(&other.load.allocated);
        for (name, allocated, used) in other.queues {
            match self.queues.binary_search_by(|own| own.0.cmp(&name)) {
                Ok(index) => {
                    let own = &mut self.queues[index];
                    (own.1, own.2) = (own.1.union_max(&allocated), own.2.union_max(&used));
                }
                Err(index) => self.queues.insert(index, (name, allocated, used)),
            }
        }
    }
    pub fn is_redundant(&self) -> bool {
        self.verdict.map_or(self.uncovered_count == 0, super::Verdict::is_redundant)
    }
}
