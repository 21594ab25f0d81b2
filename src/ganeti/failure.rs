//! Ganeti's names for why a candidate is refused, and their counts.

use std::{cmp::Reverse, fmt};

/// In Ganeti's order, which breaks ties between counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Memory,
    Disk,
    Cpu,
    Failover,
    Tags,
    Migration,
    DiskCount,
    Spindles,
    /// Never counted. Scripts expect its key all the same.
    Internal,
}

impl Failure {
    const ALL: [Self; 9] = [
        Self::Memory,
        Self::Disk,
        Self::Cpu,
        Self::Failover,
        Self::Tags,
        Self::Migration,
        Self::DiskCount,
        Self::Spindles,
        Self::Internal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "FailMem",
            Self::Disk => "FailDisk",
            Self::Cpu => "FailCPU",
            Self::Failover => "FailN1",
            Self::Tags => "FailTags",
            Self::Migration => "FailMig",
            Self::DiskCount => "FailDiskCount",
            Self::Spindles => "FailSpindles",
            Self::Internal => "FailInternal",
        }
    }

    pub fn when(self, is_broken: bool) -> Result<(), Self> {
        if is_broken { Err(self) } else { Ok(()) }
    }
}

/// How many candidates each failure stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failures([usize; Failure::ALL.len()]);

impl Failures {
    pub fn add(&mut self, failure: Failure, count: usize) {
        self.0[failure as usize] += count;
    }

    pub fn count(&self, failure: Failure) -> usize {
        self.0[failure as usize]
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    /// All nine, the commonest first, and among equals the earlier.
    pub fn ranked(&self) -> [Failure; 9] {
        let mut ranked = Failure::ALL;
        ranked.sort_by_key(|failure| Reverse(self.count(*failure)));
        ranked
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seen = Failure::ALL.into_iter().filter(|failure| self.count(*failure) > 0);
        let counts: Vec<_> = seen.map(|failure| format!("{}: {}", failure.name(), self.count(failure))).collect();
        out.write_str(&counts.join(", "))
    }
}
