//! Finds the unknown keys of a report that are slips for known ones. A report may carry keys of its own, but one
//! that says `Partial` and is taken for complete would retire every other node.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use foldhash::HashMap;
use itertools::Itertools;
use serde::{
    Deserializer,
    de::{self, DeserializeSeed, IgnoredAny},
};
use serde_json::{Value, json};
use smallvec::SmallVec;
use utoipa::{PartialSchema, ToSchema};

use super::{Invalid, UsageReport, json::shorten};
use crate::model::{Name, slips_between};

/// Replies have them, and nothing is lost if a report misspells one.
const NEVER_READ: [&str; 7] = ["allocation", "claim", "movingFrom", "node", "resizingTo", "revision", "warnings"];
const MOST_REMEMBERED_KEYS: usize = 4096;

/// An object's keys, each with those of the objects in its value. Empty for anything else, maps included.
#[derive(Default)]
struct Keys(BTreeMap<Name, Keys>);

static REPORT: LazyLock<Keys> = LazyLock::new(|| {
    let mut named = Vec::new();
    UsageReport::schemas(&mut named);
    Keys::of(&json!(UsageReport::schema()), &json!(BTreeMap::from_iter(named)))
});

impl Keys {
    fn of(schema: &Value, named: &Value) -> Self {
        if let Some(fields) = schema["properties"].as_object() {
            return Self(fields.iter().map(|(key, field)| (key.into(), Self::of(field, named))).collect());
        }
        let referenced = schema["$ref"].as_str().and_then(|path| named.get(path.rsplit('/').next()?));
        let alternatives = schema["oneOf"].as_array().into_iter().flatten();
        let inner = referenced.into_iter().chain(schema.get("items")).chain(alternatives);
        inner.map(|schema| Self::of(schema, named)).find(|keys| !keys.0.is_empty()).unwrap_or_default()
    }

    /// Protobuf's spelling, with underscores, is read too.
    fn get(&self, typed: &str) -> Option<(&Name, &Self)> {
        let snake_case = |key: &str| {
            let letters = key.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
            letters.flatten().eq(typed.chars())
        };
        self.0.get_key_value(typed).or_else(|| self.0.iter().find(|(key, _)| typed.contains('_') && snake_case(key)))
    }

    /// The closest first.
    fn near(&self, typed: &str) -> Vec<&Name> {
        let typed = typed.replace(['_', '-'], "");
        let read = self.0.keys().filter(|key| !NEVER_READ.contains(&key.as_str()));
        read.filter_map(|key| Some((slips_between(&typed, key)?, key))).sorted().map(|(_, key)| key).collect()
    }
}

#[derive(Default)]
struct Search {
    /// The same few unknown keys come with each of a million workloads.
    near: HashMap<(*const Keys, Name), Vec<&'static Name>>,
    /// Its path grows as the walk unwinds.
    found: Option<Invalid>,
}

/// Walks one value, and says whether it is not null.
struct Walk<'a>(&'static Keys, &'a mut Search);

/// The first slip in a report, in any format.
pub fn find_slip<'de>(report: impl Deserializer<'de>) -> Option<Invalid> {
    let mut search = Search::default();
    // Any other fault is for the real reading to name.
    let _ = Walk(&REPORT, &mut search).deserialize(report);
    search.found
}

impl Search {
    fn unwind<E>(&mut self, step: impl fmt::Display, error: E) -> E {
        if let Some(Invalid { field, .. }) = &mut self.found {
            *field = format!("{step}{}{field}", if field.starts_with('[') { "" } else { "." });
        }
        error
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<bool, D::Error> {
        if self.0.0.is_empty() {
            return Ok(<Option<IgnoredAny> as de::Deserialize>::deserialize(input)?.is_some());
        }
        input.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Walk<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or a list")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut entries: A) -> Result<bool, A::Error> {
        let (Self(keys, search), mut index) = (self, 0);
        loop {
            match entries.next_element_seed(Walk(keys, search)) {
                Ok(Some(_)) => index += 1,
                Ok(None) => return Ok(true),
                Err(error) => return Err(search.unwind(format_args!("[{index}]"), error)),
            }
        }
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        let Self(keys, search) = self;
        let (mut present, mut suspects) = (SmallVec::<[&Name; 16]>::new(), BTreeMap::new());
        while let Some(typed) = fields.next_key::<Name>()? {
            if let Some((key, inner)) = keys.get(&typed) {
                let is_given =
                    fields.next_value_seed(Walk(inner, search)).map_err(|error| search.unwind(&typed, error))?;
                present.extend((is_given && !present.contains(&key)).then_some(key));
            } else if fields.next_value::<Option<IgnoredAny>>()?.is_some() {
                if search.near.len() > MOST_REMEMBERED_KEYS {
                    search.near.clear();
                }
                let near = search.near.entry((keys, typed.clone())).or_insert_with(|| keys.near(&typed));
                for (rank, key) in near.iter().enumerate() {
                    suspects.entry(*key).or_insert_with(|| (rank, typed.clone()));
                }
            }
        }
        let absent = suspects.into_iter().filter(|(key, _)| !present.contains(key));
        let Some((meant, (_, typed))) = absent.min_by_key(|(_, (rank, _))| *rank) else { return Ok(true) };
        search.found =
            Some(Invalid::new(shorten(&typed, 100), format!("this key is not known; did you mean `{meant}`?")));
        Err(de::Error::custom("a slip"))
    }
}
