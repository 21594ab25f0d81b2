//! Small maps kept as sorted lists: compact by the million, and ordered wherever they are shown.

use super::Name;
use crate::quantity::Amount;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, smart_default::SmartDefault)]
pub struct SortedMap<V>(Vec<(Name, V)>);

pub type Labels = SortedMap<Name>;

/// An absent name is zero, except where a type says that an explicit zero means more.
pub type Resources = SortedMap<Amount>;

impl<V> SortedMap<V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_ok()
    }

    pub fn insert(&mut self, name: Name, value: V) {
        match self.position(&name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (name, value)),
        }
    }

    pub fn entry(&mut self, name: &Name) -> &mut V
    where
        V: Default,
    {
        let index = self.position(name).unwrap_or_else(|index| {
            self.0.insert(index, (name.clone(), V::default()));
            index
        });
        &mut self.0[index].1
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Name, &V) -> bool) {
        self.0.retain(|(name, value)| keep(name, value));
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &V)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().map(|(name, _)| name)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        // Names are short and mostly differ in their first byte, where a call to compare memory would be the cost.
        self.0.binary_search_by(|(known, _)| known.bytes().cmp(name.bytes()))
    }
}

impl<K: Into<Name>, V> FromIterator<(K, V)> for SortedMap<V> {
    /// Of two entries with one name, the later stays.
    fn from_iter<I: IntoIterator<Item = (K, V)>>(given: I) -> Self {
        let given = given.into_iter();
        // Collecting would make room for at least four, and most hold fewer.
        let mut entries: Vec<(Name, V)> = Vec::with_capacity(given.size_hint().0);
        entries.extend(given.map(|(name, value)| (name.into(), value)));
        Self::sorted(entries)
    }
}

impl<V> SortedMap<V> {
    /// Apart from `from_iter`, or the sort would be compiled again for each kind of iterator.
    fn sorted(mut entries: Vec<(Name, V)>) -> Self {
        if !entries.is_sorted_by(|a, b| a.0 < b.0) {
            entries.reverse();
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            entries.dedup_by(|a, b| a.0 == b.0);
        }
        entries.shrink_to_fit();
        Self(entries)
    }
}

impl Resources {
    pub fn amount(&self, name: &str) -> Amount {
        self.get(name).copied().unwrap_or_default()
    }

    /// The entries above zero.
    pub fn positive(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.iter().map(|(name, amount)| (name, *amount)).filter(|(_, amount)| *amount > Amount::ZERO)
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|(_, amount)| amount.is_zero())
    }

    pub fn add_amount(&mut self, name: &Name, amount: Amount) {
        let total = self.entry(name);
        *total = *total + amount;
    }

    pub fn add(&mut self, other: &Self) {
        self.add_times(other, 1);
    }

    /// Adds `other` that many times; a negative count takes it away.
    pub fn add_times(&mut self, other: &Self, count: i128) {
        for (name, amount) in other.iter().filter(|(_, amount)| !amount.is_zero()) {
            self.add_amount(name, *amount * count);
        }
    }

    /// Linear in the entries, where adding one map after another would not be if their names differ.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = std::collections::BTreeMap::<&Name, Amount>::new();
        for (name, amount) in parts.into_iter().flat_map(Self::iter).filter(|(_, amount)| !amount.is_zero()) {
            total.entry(name).and_modify(|sum| *sum = *sum + *amount).or_insert(*amount);
        }
        Self(total.into_iter().map(|(name, amount)| (name.clone(), amount)).collect())
    }

    /// What is left of each resource after `other`, never negative.
    pub fn less(&self, other: &Self) -> Self {
        Self(self.iter().map(|(name, amount)| (name.clone(), amount.less(other.amount(name)))).collect())
    }

    pub fn at_least_zero(mut self) -> Self {
        self.0.iter_mut().for_each(|(_, amount)| *amount = Amount::ZERO.max(*amount));
        self
    }

    /// The larger of the two in each resource.
    pub fn union_max(&self, other: &Self) -> Self {
        let mut larger = self.clone();
        for (name, amount) in other.iter() {
            larger.insert(name.clone(), self.amount(name).max(*amount));
        }
        larger
    }

    /// "cpu 2, memory 4 GiB".
    pub fn in_words(&self) -> String {
        let parts: Vec<_> = self.iter().map(|(name, amount)| format!("{name} {}", amount.in_words(name))).collect();
        if parts.is_empty() { "-".into() } else { parts.join(", ") }
    }

    pub fn without_zeros(mut self) -> Self {
        self.retain(|_, amount| !amount.is_zero());
        self
    }
}
