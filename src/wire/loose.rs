//! JSON of any shape, within the same bounds as the lists and maps whose shape is known.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::json::{admit, short_list};
use crate::model::limits;

/// A whole file is read without bounds.
pub struct Loose<const IS_BOUNDED: bool = true>(pub Value);

/// A map allocates room for this much at its first entry.
type MapBlock = [(String, Value); 11];

impl<'de, const IS_BOUNDED: bool> Deserialize<'de> for Loose<IS_BOUNDED> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Anything::<IS_BOUNDED>).map(Self)
    }
}

struct Anything<const IS_BOUNDED: bool>;

macro_rules! visit_scalars {
    ($($visit:ident($type:ty)),+) => {$(
        fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )+};
}

impl<'de, const IS_BOUNDED: bool> de::Visitor<'de> for Anything<IS_BOUNDED> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any JSON value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    /// Kubernetes writes hexadecimal text into YAML without quotes once it is too long for Go's integers.
    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(format!("{value:#x}").into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Loose::<IS_BOUNDED>(entry)) = entries.next_element()? {
            IS_BOUNDED.then(|| admit::<Value, _>(list.len(), limits::LIST_ENTRIES)).transpose()?;
            list.push(entry);
        }
        list.shrink_to_fit();
        Ok(list.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Loose::<IS_BOUNDED>(entry))) = entries.next_entry()? {
            let count = if map.is_empty() { admit::<MapBlock, _> } else { admit::<(String, Value), _> };
            IS_BOUNDED.then(|| count(map.len(), limits::LABELS)).transpose()?;
            map.insert(key, entry);
        }
        Ok(map.into())
    }
}

pub(super) fn value<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Ok(Option::<Loose>::deserialize(input)?.map(|loose| loose.0))
}

pub(super) fn values<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Value>>, D::Error> {
    Ok(short_list::<_, Loose>(input)?.map(|list| list.into_iter().map(|loose| loose.0).collect()))
}
