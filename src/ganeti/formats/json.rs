//! Where Ganeti reads JSON otherwise than serde does.

use std::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, de};

use crate::{ganeti::Error, model::Name};

/// Reads a value that lies at the path `parent`, and names the key at fault.
pub fn explained<'de, T: Deserialize<'de>, D: Deserializer<'de>>(parent: &str, input: D) -> Result<T, Error> {
    serde_path_to_error::deserialize(input).map_err(|fault| {
        match format!("{parent}.{}", fault.path()).trim_matches(['.', '?']) {
            "" => Error::Unusable(fault.inner().to_string()),
            key => Error::key(key, fault.inner().to_string()),
        }
    })
}

/// An object's entries in the order written, which breaks ties between scores.
pub struct InOrder<T>(pub Vec<(Name, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for InOrder<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Object(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> FromEntries<'de> for InOrder<T> {
    fn from_entries<A: de::MapAccess<'de>>(mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

trait FromEntries<'de>: Sized {
    fn from_entries<A: de::MapAccess<'de>>(map: A) -> Result<Self, A::Error>;
}

struct Object<T>(PhantomData<T>);

impl<'de, T: FromEntries<'de>> de::Visitor<'de> for Object<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_entries(map)
    }
}

/// A map in which only the first of two equal keys counts, as Ganeti reads it.
struct FirstKeys<A> {
    map: A,
    seen: foldhash::HashSet<Name>,
}

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for FirstKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<Name>()? {
            if self.seen.insert(key.clone()) {
                return seed.deserialize(de::value::StrDeserializer::new(&key)).map(Some);
            }
            self.map.next_value::<de::IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

/// A struct whose keys may be repeated.
pub struct FirstWins<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FirstWins<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Object(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> FromEntries<'de> for FirstWins<T> {
    fn from_entries<A: de::MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(FirstKeys { map, seen: Default::default() })).map(Self)
    }
}
