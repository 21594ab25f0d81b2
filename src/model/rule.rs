//! The rules that say where a workload may run or fail over. The engine and the verifier each match on this, so
//! neither compiles until it handles a new one.

macro_rules! rules {
    ($($rule:ident),+) => {
        /// In the order in which they are asked, so a node that several bar counts under the first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule { $($rule),+ }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule),+];
        }
    };
}

rules!(Group, Domain, State, Selector, Taint, Volume, Port, AntiAffinity, Repulsion, Affinity, Spread);
