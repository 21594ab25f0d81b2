//! A type for each kind of id, so that one cannot stand in for another.

macro_rules! ids {
    ($($id:ident),+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub(super) u32);

        impl $id {
            pub const fn at(index: usize) -> Self {
                Self(index as u32)
            }

            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

ids!(NodeId, WorkloadId, DomainId);
