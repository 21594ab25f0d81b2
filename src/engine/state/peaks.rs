//! The largest of the loads that domains send to one node. A spare has thousands, and an attempt that is undone raises one
//! above the rest and takes it back, so the next largest is remembered too.

#[derive(Clone, Copy, Default)]
pub struct Peaks {
    /// The largest load, and the next.
    loads: [i128; 2],
    /// How many domains send exactly each. Where that is not known it is zero, and the load is only an upper bound.
    ties: [u32; 2],
}

impl Peaks {
    pub fn of(loads: impl Iterator<Item = i128>) -> Self {
        let mut peaks = Self::default();
        loads.for_each(|load| peaks.add(load));
        peaks
    }

    pub fn highest(self) -> i128 {
        self.loads[0]
    }

    /// Whether [`Self::highest`] is only an upper bound.
    pub fn is_lost(self) -> bool {
        self.loads[0] > 0 && self.ties[0] == 0
    }

    pub fn replace(&mut self, former: i128, load: i128) {
        if (former, self.ties[0]) == (self.loads[0], 1) && load > self.loads[1] {
            self.loads[0] = load;
            return;
        }
        self.add(load);
        let Some(rank) = self.rank_of(former) else { return };
        self.ties[rank] -= 1;
        if self.ties[0] == 0 {
            *self = Self { loads: [self.loads[1]; 2], ties: [self.ties[1], 0] };
        }
    }

    fn add(&mut self, load: i128) {
        if load > self.loads[0] {
            *self = Self { loads: [load, self.loads[0]], ties: [1, self.ties[0]] };
        } else if let Some(rank) = self.rank_of(load) {
            self.ties[rank] += 1;
        } else if load > self.loads[1] {
            (self.loads[1], self.ties[1]) = (load, 1);
        }
    }

    fn rank_of(self, load: i128) -> Option<usize> {
        (0..2).find(|rank| self.loads[*rank] == load && self.ties[*rank] > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::Peaks;

    #[test]
    fn the_highest_is_exact_unless_it_is_known_to_be_lost() {
        let (mut rng, mut loads, mut peaks, mut searches) = (fastrand::Rng::with_seed(1), [0; 6], Peaks::default(), 0);
        for _ in 0..20_000 {
            let (index, load) = (rng.usize(..loads.len()), rng.i128(0..8));
            peaks.replace(std::mem::replace(&mut loads[index], load), load);
            let highest = *loads.iter().max().unwrap();
            assert!(if peaks.is_lost() { peaks.highest() >= highest } else { peaks.highest() == highest });
            if peaks.is_lost() && rng.bool() {
                (peaks, searches) = (Peaks::of(loads.into_iter()), searches + 1);
            }
        }
        assert!((1..1_000).contains(&searches), "{searches}");
    }
}
