//! Names, amounts, maps, times and enums: the values that are checked as they are read.

use std::{fmt, marker::PhantomData, str::FromStr};

use chrono::{DateTime, SecondsFormat, Utc};
use derive_more::{Deref, Display, Into};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::json;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use super::json::{admit, shorten};
use crate::{
    model::{self, SortedMap, Time, limits},
    quantity::{Amount, QuantityError},
};

pub(super) fn schema(description: serde_json::Value) -> RefOr<Schema> {
    serde_json::from_value(description).expect("the schemas in this module are valid")
}

macro_rules! described_by {
    ($type:ty, $($json:tt)+) => {
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                schema(json!($($json)+))
            }
        }
        impl ToSchema for $type {}
    };
}

macro_rules! text_type {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[derive(DeserializeFromStr, Deref, Display, Into)]
        #[serde(transparent)]
        #[deref(forward)]
        pub struct $type(pub model::Name);

        impl From<&model::Name> for $type {
            fn from(name: &model::Name) -> Self {
                Self(name.clone())
            }
        }

            };
}

text_type!(
    /// 1 to 253 characters, none of them a control character.
    Name
);
text_type!(
    /// A label's key or value, or the like. It may be empty.
    Text
);
described_by!(Name, {"type": "string", "minLength": 1, "maxLength": limits::NAME_CHARS, "pattern": "^[^\\x00-\\x1f\\x7f-\\x9f]+$"});
described_by!(Text, {"type": "string", "maxLength": limits::TEXT_CHARS, "pattern": "^[^\\x00]*$"});

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            Err("a name may not be empty".into())
        } else if text.len() > limits::NAME_CHARS && text.chars().count() > limits::NAME_CHARS {
            Err(format!("the name {:?} is longer than {} characters", shorten(text, 40), limits::NAME_CHARS))
        } else if text.chars().any(char::is_control) {
            Err(format!("the name {text:?} holds a control character"))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > limits::TEXT_CHARS && text.chars().count() > limits::TEXT_CHARS {
            Err(format!("{:?} is longer than {} characters", shorten(text, 40), limits::TEXT_CHARS))
        } else if text.contains('\0') {
            Err(format!("{:?} holds a NUL character", shorten(text, 40)))
        } else {
            Ok(Self(text.into()))
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, SerializeDisplay)]
pub struct Quantity(pub Amount);

described_by!(Quantity, {"type": "string", "description": "A Kubernetes Quantity."});

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|fault| format!("the amount {:?} {fault}", shorten(text, 40)))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl<'de> de::Visitor<'de> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an amount, such as 2, \"500m\" or \"1.5Gi\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Quantity, E> {
        Ok(Quantity(Amount::from_milli(i128::from(units) * 1000)))
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Quantity, E> {
        self.visit_str(&units.to_string())
    }

    /// The shortest text that gives this float is what its sender wrote, if they wrote 15 digits or fewer.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        let text = format!("{number:e}");
        let digits = text.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
        if number >= 2_f64.powi(53) && digits > 15 {
            return Err(E::custom("a JSON number this large cannot be read exactly; write it as a string"));
        }
        self.visit_str(&text)
    }

    /// `{"string": "2Gi"}` is how a generic protobuf printer writes a Quantity.
    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Quantity, A::Error> {
        match (map.next_entry::<String, String>()?, map.next_key::<de::IgnoredAny>()?) {
            (Some((key, text)), None) if key == "string" => self.visit_str(&text),
            _ => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }
}

/// Reads a map in which `null` means absent and a key may come only once.
pub(super) fn read_map<'de, D, K, V, U>(input: D, most: usize, convert: fn(V) -> U) -> Result<SortedMap<U>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Into<model::Name>,
    V: Deserialize<'de>,
{
    struct Entries<K, V, U>(usize, fn(V) -> U, PhantomData<K>);

    impl<'de, K: Deserialize<'de> + Into<model::Name>, V: Deserialize<'de>, U> de::Visitor<'de> for Entries<K, V, U> {
        type Value = SortedMap<U>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = smallvec::SmallVec::<[(model::Name, U); 8]>::new();
            while let Some((key, value)) = map.next_entry::<K, Option<V>>()? {
                admit::<(model::Name, U), _>(entries.len(), self.0)?;
                let key = key.into();
                if entries.iter().any(|(known, _)| *known == key) {
                    return Err(de::Error::custom(format_args!("{key:?} is given twice")));
                }
                entries.extend(value.map(|value| (key, self.1(value))));
            }
            Ok(entries.into_iter().collect())
        }
    }
    input.deserialize_map(Entries(most, convert, PhantomData::<K>))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub model::Resources);

described_by!(Resources, {
    "type": "object",
    "description": "Amounts by resource name, each a Kubernetes Quantity. Replies hold strings, and leave zeros out.",
    "maxProperties": limits::RESOURCE_NAMES,
    "additionalProperties": {"anyOf": [
        {"type": "string", "pattern": "^\\s*\\+?([0-9]+\\.?[0-9]*|\\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?\\s*$"},
        {"type": ["number", "null"], "minimum": 0},
    ]},
    "examples": [{"cpu": "500m", "memory": "1Gi"}],
});

impl Resources {
    /// For totals, in which a name that is left out is zero.
    pub fn total(amounts: model::Resources) -> Self {
        Self(amounts.without_zeros())
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|(name, amount)| (name, Quantity(*amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        read_map::<_, Name, _, _>(input, limits::RESOURCE_NAMES, |quantity: Quantity| quantity.0).map(Self)
    }
}

/// Reads what is left of a capacity. Armada subtracts without a floor, so a device that has failed under a pod leaves
/// less than nothing, which counts as nothing.
pub(super) fn remainder<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Resources>, D::Error> {
    #[derive(Deserialize)]
    struct Amounts(#[serde(deserialize_with = "amounts")] Resources);
    struct Left(Amount);

    impl<'de> Deserialize<'de> for Left {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let given = super::Loose::<true>::deserialize(input)?.0;
            let text = given.get("string").unwrap_or(&given).to_string();
            match text.trim_matches('"').parse::<Amount>() {
                Err(QuantityError::Negative) => Ok(Self(Amount::ZERO)),
                _ => Quantity::deserialize(given).map(|quantity| Self(quantity.0)).map_err(de::Error::custom),
            }
        }
    }

    fn amounts<'de, D: Deserializer<'de>>(input: D) -> Result<Resources, D::Error> {
        read_map::<_, Name, _, _>(input, limits::RESOURCE_NAMES, |left: Left| left.0).map(Resources)
    }
    Ok(Option::<Amounts>::deserialize(input)?.map(|amounts| amounts.0))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(pub model::Labels);

described_by!(Labels, {"type": "object", "maxProperties": limits::LABELS, "additionalProperties": {"type": ["string", "null"]}});

impl Labels {
    pub(super) fn unless_empty(labels: &model::Labels) -> Option<Self> {
        (!labels.is_empty()).then(|| Self(labels.clone()))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        read_map::<_, Text, _, _>(input, limits::LABELS, |value: Text| value.0).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{}", _0.to_rfc3339_opts(SecondsFormat::AutoSi, true))]
pub struct Timestamp(pub DateTime<Utc>);

described_by!(Timestamp, {"type": "string", "format": "date-time"});

impl Timestamp {
    pub fn at(time: Time) -> Self {
        Self(DateTime::from_timestamp_millis(time).unwrap_or_default())
    }

    pub fn time(self) -> Time {
        self.0.timestamp_millis()
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = |_| format!("{:?} is not an RFC 3339 time, such as 2026-03-02T09:15:00Z", shorten(text, 60));
        DateTime::parse_from_rfc3339(text).map(|time| Self(time.to_utc())).map_err(fault)
    }
}

/// An enum that is read in any letter case and written as given. With `for Model`, it converts to and from the
/// model's enum that has the same variants.
macro_rules! wire_enum {
    ($type:ident for $model:ty { $($variant:ident = $text:literal),+ $(,)? }) => {
        wire_enum!($type { $($variant = $text),+ });

        impl From<$type> for $model {
            fn from(value: $type) -> Self {
                match value { $($type::$variant => Self::$variant),+ }
            }
        }

        impl From<$model> for $type {
            fn from(value: $model) -> Self {
                match value { $(<$model>::$variant => Self::$variant),+ }
            }
        }
    };
    ($type:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde_with::DeserializeFromStr)]
        pub enum $type { $(#[serde(rename = $text)] $variant),+ }

        // The derived schema would miss the spellings, because they come through a macro.
        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.enum_values(Some([$($text),+])).into()
            }
        }

        impl utoipa::ToSchema for $type {}

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($text) { return Ok(Self::$variant); })+
                Err(format!("{:?} is not one of: {}", super::json::shorten(text, 40), [$($text),+].join(", ")))
            }
        }

        impl $type {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }

            };
}
pub(super) use wire_enum;
